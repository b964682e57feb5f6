//! The registers of one frame, as far as they are known.

use crate::machine::{CALLEE_SAVED, IP, RA, SP};
use gpuprof_abi::arch::{RETURN_SLOT, Registers, code_address};

#[derive(Clone, Copy)]
pub struct State {
    values: [u64; IP as usize + 1],
    known: u64,
    pub after_call: bool,
    /// Whether the stack pointer may really be higher.
    pub is_approximate: bool,
}

impl State {
    pub fn new(registers: &Registers, after_call: bool, pointers_only: bool) -> Self {
        let mut values = [registers.ip; IP as usize + 1];
        values[..IP as usize].copy_from_slice(&registers.by_dwarf_number());
        Self {
            values,
            known: if pointers_only { 1 << SP | 1 << IP } else { u64::MAX },
            after_call,
            is_approximate: false,
        }
    }

    /// The caller's state before any rule applies: only what a callee must preserve is kept.
    pub fn caller(&self, stack_pointer: u64) -> Self {
        let mut caller =
            Self { known: self.known & CALLEE_SAVED, after_call: true, is_approximate: false, ..*self };
        caller.set(SP, Some(stack_pointer));
        caller
    }

    /// The state after a `ret` that took `address` from `slot`, with nothing else known.
    pub fn returned(slot: u64, address: u64) -> Self {
        let mut state = Self {
            values: [0; IP as usize + 1],
            known: 0,
            after_call: true,
            is_approximate: RETURN_SLOT == 0,
        };
        state.set(SP, Some(slot.wrapping_add(8)));
        state.set(IP, Some(address));
        state
    }

    /// The caller's state, if the function keeps its return address in a register and has no frame.
    pub fn linked(&self) -> Option<Self> {
        let (address, mut caller) =
            (self.get(RA).filter(|_| RA != IP && !self.after_call)?, self.caller(self.sp()));
        caller.set(IP, Some(address));
        Some(caller)
    }

    pub fn get(&self, register: u8) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known & 1 << register != 0)
    }

    pub fn set(&mut self, register: u8, value: Option<u64>) {
        self.values[usize::from(register)] =
            value.map_or(0, |value| if register == IP { code_address(value) } else { value });
        self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(SP)]
    }

    pub fn address(&self) -> u64 {
        self.values[usize::from(IP)].wrapping_sub(u64::from(self.after_call))
    }
}
