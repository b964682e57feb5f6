//! Finding the caller of code that has no usable unwind table: oneDNN's generated kernels,
//! hand-written assembly, Go.
//!
//! The stack is littered with return addresses from calls that have ended. So a candidate counts
//! only if it follows a call that could have led here, and the tables lead from it to the root.

use crate::{
    AddressSpace, File, Place, Walk,
    machine::{BP, BX, Call, IP, call_before, is_trampoline},
    rule::Step,
    state::State,
};
use gpuprof_abi::{arch::code_address, python::Memory};
use std::ops::Range;

/// Steps and slots that the searches on one stack may try between them.
pub const BUDGET: u32 = 1 << 15;
/// Registers are pushed just below the return address.
const SAVED_REGISTERS: u64 = 8;
/// How many frames without tables may lie between a candidate and the root.
const MAX_GAPS: u32 = 3;

impl<'a, M: Memory, A: AddressSpace> Walk<'a, M, A> {
    pub(crate) fn search(&mut self, state: &State) -> Step {
        let linked = state.linked().filter(|caller| {
            let call = caller.get(IP).and_then(|address| self.call_ending_at(address));
            call.is_some_and(|(file, call)| self.could_lead_to(file, call, state))
                && self.reaches_root(*caller, MAX_GAPS)
        });
        linked.map_or_else(|| self.search_within(state, MAX_GAPS), Step::Caller)
    }

    fn search_within(&mut self, state: &State, gaps: u32) -> Step {
        // A frame pointer may be the caller's, left alone by this function, so look below it first.
        let chained = self.by_frame_pointer(state);
        let end = chained.map_or(self.top.unwrap_or(u64::MAX), |caller| caller.sp());
        let mut is_outermost = self.top.is_some() && state.after_call;
        for slot in (state.sp()..end).step_by(8) {
            let Some(word) = self.stack.word(slot).filter(|_| self.spend()) else {
                is_outermost = false;
                break;
            };
            let Some((file, call)) = self.call_ending_at(word) else { continue };
            is_outermost = false;
            if self.could_lead_to(file, call, state)
                && let Some(caller) = self.confirm(state, slot, word, gaps)
            {
                return Step::Caller(caller);
            }
        }
        match chained {
            Some(caller) => Step::Caller(caller),
            // Nothing above could be a caller; or, as in Go, a chain of frame pointers has ended.
            None if is_outermost
                || (state.after_call && state.get(BP) == Some(0) && state.get(BX).is_none()) =>
            {
                Step::Root
            }
            None => Step::Unknown,
        }
    }

    fn spend(&mut self) -> bool {
        self.budget = self.budget.saturating_sub(1);
        self.budget > 0
    }

    fn call_ending_at(&self, address: u64) -> Option<(File<'a>, Call)> {
        let Place::File(file, address) = self.space.place(code_address(address)) else { return None };
        Some((file, call_before(file.elf, address)?))
    }

    fn could_lead_to(&self, caller: File, call: Call, callee: &State) -> bool {
        let Call::Direct(target) = call else { return true };
        let Place::File(file, address) = self.space.place(callee.address()) else { return false };
        let same_function = |function: Range<u64>| file.id == caller.id && function.contains(&address);
        is_trampoline(caller.elf, target)
            || caller.tables.function(caller.elf, target).is_none_or(same_function)
    }

    fn by_frame_pointer(&self, state: &State) -> Option<State> {
        let base = state.get(BP).filter(|&base| base >= state.sp() && base % 8 == 0)?;
        let (outer, address) = (self.stack.word(base)?, self.stack.word(base.checked_add(8)?)?);
        let is_return = match self.space.place(code_address(address)) {
            Place::File(..) => outer == 0 || self.call_ending_at(address).is_some(),
            Place::Generated => outer > base,
            Place::NotCode => false,
        };
        let mut caller = State::returned(base + 8, address);
        caller.set(BP, Some(outer));
        is_return.then_some(caller)
    }

    /// The caller's state if `address`, found at `slot`, is the true return address.
    fn confirm(&mut self, state: &State, slot: u64, address: u64, gaps: u32) -> Option<State> {
        // Outer frames may be addressed from `rbp`, or from `rbx` where the stack is realigned. Each
        // either still holds its value, or was pushed by the callee.
        let pushed = (1..=SAVED_REGISTERS).filter_map(|below| self.stack.word(slot.wrapping_sub(8 * below)));
        let points_up = |&value: &u64| value > slot && self.stack.word(value).is_some();
        let mut values: Vec<_> = pushed.chain(state.get(BP)).chain(state.get(BX)).filter(points_up).collect();
        // A frame pointer from further out would also reach the root, skipping frames on its way.
        values.sort_unstable();
        values.dedup();
        let options = || [None].into_iter().chain(values.iter().copied().map(Some));
        let pairs = options().flat_map(|bx| options().map(move |bp| (bp, bx)));
        for (bp, bx) in pairs {
            let mut caller = State::returned(slot, address);
            caller.set(BP, bp);
            caller.set(BX, bx);
            if self.reaches_root(caller, gaps) {
                return Some(caller);
            }
        }
        None
    }

    fn has_table(&self, state: &State) -> bool {
        let place = self.space.place(state.address());
        matches!(place, Place::File(file, address) if file.tables.function(file.elf, address).is_some())
    }

    fn reaches_root(&mut self, mut state: State, mut gaps: u32) -> bool {
        let mut steps = 0;
        while self.spend() {
            let step = match self.by_table(&state) {
                Step::Unknown if steps > 0 && gaps > 0 && !self.has_table(&state) => {
                    gaps -= 1;
                    self.search_within(&state, gaps)
                }
                step => step,
            };
            match step {
                Step::Caller(caller) => state = caller,
                Step::Root => return true,
                Step::Unknown | Step::Unreadable => break,
            }
            steps += 1;
        }
        false
    }
}
