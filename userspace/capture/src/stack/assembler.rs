//! Collecting each stack's records until its event arrives. Other CPUs' records come in between.

use super::pieces::Pieces;
use crate::process::{AddressSpace, Backing};
use gpuprof_abi::{
    arch::{RETURN_SLOT, code_address},
    event::Kind,
    python::{Frame, Memory},
    stack::{Context, KernelStack, Piece, PythonFrames},
};
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, FromZeros};

const LARGEST_PROBED_FRAME: u64 = 8 << 10;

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
        let top = self.context.stack_top;
        (self.python.is_empty() || self.python_complete) && (top == 0 || self.pages.word(top & !7).is_some())
    }

    /// A pending return probe leaves the kernel's trampoline where the return address was. One that a
    /// `longjmp` passed over stays on the kernel's list, and its slot may hold real code by now.
    pub fn restore_return_addresses(&mut self, space: &AddressSpace) {
        let is_trampoline = |word| matches!(space.find(code_address(word)), Some(Backing::Probes));
        let (registers, returns) = (&mut self.context.registers, self.context.returns);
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

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use zerocopy::IntoBytes;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_records_give_no_more_frames_than_they_have_room_for(
            records in vec((0..6u32, vec(prop_oneof![4 => 0..80u64, 1 => any::<u64>(), 1 => Just(u64::MAX)], 0..70)), 1..8),
        ) {
            let mut assembler = Assembler::default();
            for (kind, words) in &records {
                assembler.add(Kind::ALL[*kind as usize], 3, words.as_bytes());
            }
            if let Some(mut parts) = assembler.take(3) {
                parts.restore_return_addresses(&AddressSpace::default());
                parts.undo_wild_call(parts.context.registers.ip);
                prop_assert!(parts.kernel.len() + 2 * parts.python.len() <= records.iter().map(|record| record.1.len()).sum());
            }
        }
    }
}
