//! Sending the current thread's stack: its registers, the used part of its native stack, and its
//! Python frames. Userspace does the unwinding.

use crate::{
    explain,
    memory::kernel,
    output::{backlog, room_for_memory_stacks, room_for_stacks, send, send_memory},
    python,
    settings::{count, setting},
    steps::describe_step,
    task::{Task, user_registers},
};
use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_probe_read_kernel};
use core::ffi::c_void;
use gpuprof_abi::{
    arch::{RED_ZONE, Registers},
    event::{ExecId, Kind},
    settings::Counter,
    stack::{Context, KernelStack, MAX_STACK_PAGES, PAGE, PendingReturn, UNKNOWN_STACK},
    stack_cache::CacheLookup,
};

/// A stack's top is believed only if it is this close above the stack pointer.
const PLAUSIBLE_STACK: u64 = 1 << 28;

/// Stacks are numbered from 3. A wait that was chosen for a stack, and got none, carries 1.
#[inline(always)]
pub fn next_stack() -> u32 {
    ((count(Counter::NextStack) as u32) << 1 | 1).max(3)
}

/// Returns the number that the stack's event must carry, or 0 if the ring buffer has no room.
#[inline(always)]
pub fn send_stack(exec: ExecId) -> u32 {
    send_stack_unless_cached(exec, 0, 0, 0)
}

/// The last three are the fields of a [`CacheLookup`]. Of a stack that the cache knew, only the context is sent.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_stack_unless_cached(exec: ExecId, place: u64, hash: u64, key: u64) -> u32 {
    if !room_for_stacks() {
        explain::no_room_for_stack(backlog());
        return 0;
    }
    let stack = next_stack();
    let (mut pointer, mut top) = (0, 0);
    let sent = send(Kind::Context, stack, |context: &mut Context| {
        let size = size_of::<Registers>() as u32;
        // SAFETY: the helper writes at most the destination's size, and fails on a bad source instead of faulting.
        unsafe { bpf_probe_read_kernel((&raw mut context.registers).cast(), size, user_registers().cast()) };
        (context.exec, context.lookup) = (exec, CacheLookup { place, hash, stack: key });
        pointer = context.registers.sp;
        top = describe(Task::current(), context);
        // An exiting thread lets go of its memory, and from then on has only the kernel's frames.
        if Task::current().memory() == 0 {
            context.registers.ip = 0;
        }
        true
    });
    if !sent {
        return 0;
    }
    if hash == 0 {
        python::send_python_stack(stack, exec);
        send_stack_pages(stack, pointer, top);
    }
    stack
}

#[inline(always)]
pub fn send_memory_stack(exec: ExecId) -> u32 {
    send_memory_stack_unless_cached(exec, CacheLookup::default())
}

#[inline(always)]
pub fn send_memory_stack_unless_cached(exec: ExecId, lookup: CacheLookup) -> u32 {
    if lookup.hash != 0 || room_for_memory_stacks() {
        return send_stack_unless_cached(exec, lookup.place, lookup.hash, lookup.stack);
    }
    explain::no_room_for_stack(backlog());
    0
}

/// Fills in all of a context but its registers, and returns the top of the stack.
#[inline(always)]
pub fn describe(task: Task, context: &mut Context) -> u64 {
    describe_step(task.0, &raw mut context.step);
    let utask: u64 = task.field(setting!(offsets.task_utask));
    let mut pending: u64 = kernel(utask, setting!(offsets.utask_returns));
    for slot in &mut context.returns {
        *slot = PendingReturn { slot: 0, address: 0 };
        if pending != 0 {
            slot.slot = kernel(pending, setting!(offsets.return_stack));
            slot.address = kernel(pending, setting!(offsets.return_address));
            pending = kernel(pending, setting!(offsets.return_next));
        }
    }
    // The first thread's stack starts where the kernel says. Both glibc and musl put any other
    // thread's control block just above its stack.
    let first: u64 = kernel(task.memory(), setting!(offsets.mm_start_stack));
    let pointer = context.registers.sp;
    let distance = first.wrapping_sub(pointer).min(task.thread_pointer().wrapping_sub(pointer));
    context.stack_top = if distance < PLAUSIBLE_STACK { pointer + distance } else { 0 };
    context.stack_top
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_stack_pages(stack: u32, pointer: u64, top: u64) -> u32 {
    let end = if top == 0 { pointer.wrapping_add(UNKNOWN_STACK) } else { top };
    let mut page = pointer.wrapping_sub(RED_ZONE) & !(PAGE as u64 - 1);
    for _ in 0..MAX_STACK_PAGES {
        if page > end {
            break;
        }
        // A page may be missing in the middle of a large local array, so a failure is not the end.
        send_stack_page(stack, page);
        page = page.wrapping_add(PAGE as u64);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_stack_page(stack: u32, page: u64) -> u32 {
    u32::from(room_for_stacks() && send_memory::<PAGE>(Kind::StackPage, stack, page))
}

/// Adds the kernel's frames to a stack. Not `bpf_get_stackid`, which can panic kernels before 6.13.
#[inline(always)]
pub fn send_kernel_stack(context: *mut c_void, stack: u32) {
    send(Kind::KernelStack, stack, |record: &mut KernelStack| {
        let size = size_of_val(&record.frames) as u32;
        // SAFETY: the helper writes at most the destination's size, and fails on a bad source instead of faulting.
        let bytes = unsafe { bpf_get_stack(context, record.frames.as_mut_ptr().cast(), size, 0) };
        record.len = bytes as u64 / 8;
        bytes > 0
    });
}
