//! Reading the stack of a thread that is off the CPU, as the probes would have.

use super::{Codes, Parts};
use crate::process::{LiveMemory, Process};
use gpuprof_abi::{
    arch::RED_ZONE,
    python::{CodeFields, Frame, Interpreter, THREAD_VALUES, Walk, thread_value},
    stack::{MAX_PYTHON_FRAMES, MAX_STACK_PAGES, PAGE, UNKNOWN_STACK},
    wait::Sleeper,
};

/// The caller must check afterwards that the thread has not run meanwhile.
pub fn read(sleeper: &Sleeper, process: &Process, codes: &mut Codes) -> Parts {
    let mut parts = Parts::default();
    parts.context = sleeper.context;
    let Some(memory) = LiveMemory::open(sleeper.wait.who.tid) else { return parts };
    let (pointer, top) = (sleeper.context.registers.sp, sleeper.context.stack_top);
    let first = pointer.wrapping_sub(RED_ZONE) & !(PAGE as u64 - 1);
    let end = if top == 0 { pointer.saturating_add(UNKNOWN_STACK) } else { top };
    let mut page = [0; PAGE];
    for address in (first..=end).step_by(PAGE).take(MAX_STACK_PAGES as usize) {
        if memory.read(address, &mut page).is_some() {
            parts.pages.add(address, &page);
        }
    }
    if let Some(python) = &process.python {
        walk(&python.interpreter, &memory, sleeper.thread_pointer, &mut parts, |id, fields| {
            if codes.get(id.0).is_none() {
                codes.introduce(Some(process), id, fields, &memory);
            }
        });
    }
    parts
}

fn walk(
    interpreter: &Interpreter,
    memory: &LiveMemory,
    thread_pointer: u64,
    parts: &mut Parts,
    mut introduce: impl FnMut((u64, u64), &CodeFields),
) -> Option<()> {
    let (layout, thread_pointer) =
        (&interpreter.layout, thread_pointer.wrapping_sub(interpreter.thread_block_offset.into()));
    let mut values =
        (0..THREAD_VALUES).map_while(|index| thread_value(interpreter, memory, thread_pointer, index));
    let state = values.find(|&value| layout.is_thread_state(memory, value, thread_pointer))?;
    parts.holds_gil = interpreter.holds_gil(memory, state);
    let mut walk = Walk::start(layout, memory, state)?;
    while walk.next != 0 && parts.python.len() < MAX_PYTHON_FRAMES {
        let mut frame = Frame { code: 0, offset: 0, entry: 0 };
        let code = walk.step(interpreter, memory, &mut frame)?;
        let fields = CodeFields::read(layout, memory, code)?;
        frame.code = fields.id(layout, memory, code);
        introduce((frame.code, code), &fields);
        parts.python.push(frame);
        parts.anchor = walk.anchor;
    }
    parts.python_complete = walk.next == 0;
    Some(())
}
