//! Collecting each stack's records until its event arrives. Other CPUs' records come in between.

use super::pieces::Pieces;
use gpuprof_abi::{
    event::Kind,
    python::{Frame, Memory},
    stack::{Context, KernelStack, Piece, PythonFrames},
};
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, FromZeros};

pub struct Parts {
    pub context: Context,
    pub pages: Pieces,
    /// The objects of the code object that is being introduced.
    pub objects: Pieces,
    /// Innermost first, as is `kernel`.
    pub python: Vec<Frame>,
    pub python_complete: bool,
    pub holds_gil: bool,
    pub anchor: u64,
    pub kernel: Vec<u64>,
    is_stale: bool,
}

impl Default for Parts {
    fn default() -> Self {
        Self {
            context: Context::new_zeroed(),
            pages: Pieces::default(),
            objects: Pieces::default(),
            python: Vec::new(),
            python_complete: false,
            holds_gil: false,
            anchor: 0,
            kernel: Vec::new(),
            is_stale: false,
        }
    }
}

impl Parts {
    fn restart(&mut self, context: Context) {
        self.pages.clear();
        self.objects.clear();
        self.python.clear();
        self.kernel.clear();
        self.holds_gil = false;
        (self.context, self.python_complete, self.anchor, self.is_stale) = (context, false, 0, false);
    }

    /// If the fault at this address was in fetching an instruction, steps back to the caller, and says so.
    pub fn undo_wild_call(&mut self, fault: u64) -> bool {
        let registers = &mut self.context.registers;
        let caller = self.pages.word(registers.sp).filter(|_| registers.ip == fault);
        caller.inspect(|&caller| (registers.ip, registers.sp) = (caller, registers.sp + 8)).is_some()
    }

    /// False if the ring buffer filled up, or a read failed, while it was being sent.
    pub fn is_whole(&self) -> bool {
        let top = self.context.stack_top;
        (self.python.is_empty() || self.python_complete) && (top == 0 || self.pages.word(top & !7).is_some())
    }

    /// A pending return probe leaves the kernel's trampoline where the return address was. One that a
    /// `longjmp` passed over stays on the kernel's list, and its slot may hold real code by now.
    pub fn restore_return_addresses(&mut self, is_code: impl Fn(u64) -> bool) {
        for pending in self.context.returns {
            if self.pages.word(pending.slot).is_some_and(|word| !is_code(word)) {
                self.pages.set_word(pending.slot, pending.address);
            }
        }
    }
}

#[derive(Default)]
pub struct Assembler {
    open: FxHashMap<u32, Box<Parts>>,
    #[expect(clippy::vec_box, reason = "they move to and from the map")]
    spare: Vec<Box<Parts>>,
}

impl Assembler {
    pub fn add(&mut self, kind: Kind, stack: u32, record: &[u8]) -> Option<()> {
        if kind == Kind::Context {
            let mut parts = self.spare.pop().unwrap_or_default();
            parts.restart(Context::read_from_prefix(record).ok()?.0);
            self.open.insert(stack, parts);
            return Some(());
        }
        let parts = self.open.get_mut(&stack)?;
        match kind {
            Kind::StackPage | Kind::ObjectBlock | Kind::ObjectPage => {
                let (piece, bytes) = Piece::ref_from_prefix(record).ok()?;
                if kind == Kind::StackPage { &mut parts.pages } else { &mut parts.objects }
                    .add(piece.address, bytes);
            }
            Kind::KernelStack => {
                let (kernel, _) = KernelStack::ref_from_prefix(record).ok()?;
                parts.kernel.extend(kernel.frames.get(..kernel.len as usize)?);
            }
            Kind::PythonFrames => {
                let (python, _) = PythonFrames::ref_from_prefix(record).ok()?;
                parts.python.extend(python.frames.get(..python.len as usize)?);
                parts.holds_gil = python.holds_gil != 0;
                (parts.python_complete, parts.anchor) = (python.complete != 0, python.anchor);
            }
            _ => return None,
        }
        Some(())
    }

    pub fn get_mut(&mut self, stack: u32) -> Option<&mut Parts> {
        self.open.get_mut(&stack).map(|parts| &mut **parts)
    }

    pub fn take(&mut self, stack: u32) -> Option<Box<Parts>> {
        self.open.remove(&stack)
    }

    pub fn recycle(&mut self, parts: Box<Parts>) {
        self.spare.push(parts);
    }

    /// Drops the stacks that were already open at the last call: their events were lost.
    pub fn drop_orphans(&mut self) {
        self.open.retain(|_, parts| !std::mem::replace(&mut parts.is_stale, true));
    }
}
