//! A thread's stack as a source captured it, before it is unwound.

use super::Pieces;
use crate::process::{AddressSpace, Backing};
use gpuprof_abi::{
    arch::{RETURN_SLOT, Registers, code_address},
    as_bytes,
    python::{Frame, Memory},
    stack::{MAX_PENDING_RETURNS, PendingReturn},
    stack_cache::CacheLookup,
    steps::StepContext,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use zerocopy::FromZeros;

/// How far below a probed function's first stack pointer its saved return address is looked for.
const LARGEST_PROBED_FRAME: u64 = 8 << 10;

/// How much of a thread's state its source could read.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Known {
    Registers,
    /// Of the registers, only the instruction and stack pointers.
    Pointers,
    /// Nothing native, but the Python frames.
    Python,
    /// Those, and that they have set off a garbage collection.
    Collecting,
    /// Only the outer Python frames.
    OuterPython,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RawStack {
    pub known: Known,
    /// The thread's user registers.
    #[serde(with = "as_bytes")]
    pub registers: Registers,
    /// Where the thread's stack begins; 0 if that is not known.
    pub top: u64,
    /// Return addresses that return probes have replaced with the kernel's trampoline.
    #[serde(with = "as_bytes")]
    pub returns: [PendingReturn; MAX_PENDING_RETURNS],
    pub pages: Pieces,
    /// Innermost first, as is `kernel`.
    pub python: Vec<Frame>,
    /// Whether `python` ends at the thread's outermost frame.
    pub python_complete: bool,
    pub holds_gil: bool,
    /// See [`gpuprof_abi::python::Walk::anchor`].
    pub anchor: u64,
    pub kernel: Vec<u64>,
    pub step: StepContext,
    /// For an allocation. If the cache knew the stack, there are no pages and no Python frames.
    #[serde(skip)]
    pub lookup: CacheLookup,
    /// The innermost PyTorch module that the thread is in.
    pub module: Option<Arc<ModulePath>>,
}

#[derive(Hash, Serialize, Deserialize)]
pub struct ModulePath {
    /// The class of the outermost module, with a number if another model has it too.
    pub model: String,
    /// Empty for that module itself.
    pub path: String,
}

impl Default for RawStack {
    fn default() -> Self {
        Self {
            known: Known::Registers,
            registers: Registers::new_zeroed(),
            top: 0,
            returns: FromZeros::new_zeroed(),
            pages: Pieces::default(),
            python: Vec::new(),
            python_complete: false,
            holds_gil: false,
            anchor: 0,
            kernel: Vec::new(),
            step: StepContext::default(),
            lookup: CacheLookup::default(),
            module: None,
        }
    }
}

impl RawStack {
    /// Empties it for another stack, and keeps its buffers.
    pub fn restart(&mut self, context: &gpuprof_abi::stack::Context) {
        self.pages.clear();
        self.python.clear();
        self.kernel.clear();
        (self.registers, self.top, self.returns) = (context.registers, context.stack_top, context.returns);
        (self.python_complete, self.holds_gil, self.anchor) = (false, false, 0);
        (self.step, self.lookup, self.module) = (context.step, context.lookup, None);
    }

    /// If the fault at this address was in fetching an instruction, steps back to the caller, and says so.
    pub fn undo_wild_call(&mut self, fault: u64) -> bool {
        let registers = &mut self.registers;
        let caller =
            registers.link().copied().or(self.pages.word(registers.sp)).filter(|_| registers.ip == fault);
        caller
            .inspect(|&caller| {
                (registers.ip, registers.sp) = (caller, registers.sp.wrapping_add(RETURN_SLOT))
            })
            .is_some()
    }

    /// False if the ring buffer filled up, or a read failed, while it was being sent.
    pub fn is_whole(&self) -> bool {
        let top = self.top;
        (self.python.is_empty() || self.python_complete) && (top == 0 || self.pages.word(top & !7).is_some())
    }

    /// A pending return probe leaves the kernel's trampoline where the return address was. One that a
    /// `longjmp` passed over stays on the kernel's list, and its slot may hold real code by now.
    pub fn restore_return_addresses(&mut self, space: &AddressSpace) {
        let is_trampoline = |word| matches!(space.find(code_address(word)), Some(Backing::Probes));
        let (registers, returns) = (&mut self.registers, self.returns);
        if let Some(link) = registers.link().filter(|link| is_trampoline(**link)) {
            *link = returns[0].address;
        }
        for pending in returns {
            let slot = match RETURN_SLOT {
                // The function has saved it somewhere in its own frame, if at all.
                0 => (1..=LARGEST_PROBED_FRAME / 8)
                    .map_while(|words| {
                        pending.slot.checked_sub(8 * words).filter(|&slot| slot >= registers.sp)
                    })
                    .find(|&slot| self.pages.word(slot).is_some_and(is_trampoline)),
                _ => Some(pending.slot).filter(|&slot| {
                    self.pages
                        .word(slot)
                        .is_some_and(|word| !matches!(space.find(word), Some(Backing::File(_))))
                }),
            };
            slot.into_iter().for_each(|slot| self.pages.set_word(slot, pending.address));
        }
    }
}
