//! What is particular to x86-64: its registers, and its call instruction.

use gpuprof_abi::arch::Registers;
use gpuprof_elf::Elf;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, OpKind, Register};
use std::ops::Range;

/// DWARF's numbers.
pub const BX: u8 = 3;
pub const BP: u8 = 6;
pub const SP: u8 = 7;
pub const IP: u8 = 16;

/// `rbx`, `rbp` and `r12` to `r15`.
const CALLEE_SAVED: u32 = 1 << BX | 1 << BP | 0xF000;

/// The registers of one frame, as far as they are known.
#[derive(Clone, Copy)]
pub struct State {
    values: [u64; IP as usize + 1],
    known: u32,
    pub after_call: bool,
}

impl State {
    pub fn new(registers: &Registers, after_call: bool, pointers_only: bool) -> Self {
        let mut values = [registers.ip; IP as usize + 1];
        values[..IP as usize].copy_from_slice(&registers.by_dwarf_number());
        Self { values, known: if pointers_only { 1 << SP | 1 << IP } else { u32::MAX }, after_call }
    }

    /// The caller's state before any rule applies: only what a callee must preserve is kept.
    pub fn caller(&self, stack_pointer: u64) -> Self {
        let mut caller = Self { known: self.known & CALLEE_SAVED, after_call: true, ..*self };
        caller.set(SP, Some(stack_pointer));
        caller
    }

    /// The state after a `ret` that took `address` from `slot`, with nothing else known.
    pub fn returned(slot: u64, address: u64) -> Self {
        let mut state = Self { values: [0; IP as usize + 1], known: 0, after_call: true };
        state.set(SP, Some(slot.wrapping_add(8)));
        state.set(IP, Some(address));
        state
    }

    pub fn get(&self, register: u8) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known & 1 << register != 0)
    }

    pub fn set(&mut self, register: u8, value: Option<u64>) {
        self.values[usize::from(register)] = value.unwrap_or(0);
        self.known = self.known & !(1 << register) | u32::from(value.is_some()) << register;
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(SP)]
    }

    pub fn address(&self) -> u64 {
        self.values[usize::from(IP)].wrapping_sub(u64::from(self.after_call))
    }
}

#[derive(Clone, Copy)]
pub enum Call {
    Direct(u64),
    Indirect,
}

/// The call that ends just before `address`, if the bytes there can be read as one.
pub fn call_before(elf: &Elf, address: u64) -> Option<Call> {
    // The commonest length first: the tail of a direct call can look like a short indirect one.
    [5, 2, 3, 6, 7, 4].into_iter().find_map(|length| {
        let start = address.checked_sub(length)?;
        let instruction =
            Decoder::with_ip(64, elf.bytes(start..address)?, start, DecoderOptions::NONE).decode();
        match instruction.flow_control() {
            _ if instruction.next_ip() != address => None,
            FlowControl::Call if instruction.is_call_near() => elf
                .offset_of(instruction.near_branch_target())
                .map(|_| Call::Direct(instruction.near_branch_target())),
            FlowControl::IndirectCall => Some(Call::Indirect),
            _ => None,
        }
    })
}

pub fn follows_call(elf: &Elf, address: u64) -> bool {
    call_before(elf, address).is_some()
}

/// Whether the code at `address` only jumps on through a pointer, as a PLT entry does.
pub fn is_trampoline(elf: &Elf, address: u64) -> bool {
    let code = elf.bytes_from(address).unwrap_or_default();
    let mut instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().take(2);
    instructions.any(|instruction| instruction.flow_control() == FlowControl::IndirectBranch)
}

pub fn jump_targets(elf: &Elf, function: Range<u64>) -> impl Iterator<Item = u64> {
    branch_targets(elf, function, false)
}

/// Where a function calls or jumps to directly.
pub fn callees(elf: &Elf, function: Range<u64>) -> impl Iterator<Item = u64> {
    branch_targets(elf, function, true)
}

/// The addresses that a function takes, such as those of other functions.
pub fn addresses_taken(elf: &Elf, function: Range<u64>) -> impl Iterator<Item = u64> {
    let instructions = Decoder::with_ip(
        64,
        elf.bytes(function.clone()).unwrap_or_default(),
        function.start,
        DecoderOptions::NONE,
    )
    .into_iter();
    instructions
        .filter(|one| one.code() == Code::Lea_r64_m && one.is_ip_rel_memory_operand())
        .map(|one| one.ip_rel_memory_address())
}

fn branch_targets(elf: &Elf, function: Range<u64>, with_calls: bool) -> impl Iterator<Item = u64> {
    let code = elf.bytes(function.clone()).unwrap_or_default();
    Decoder::with_ip(64, code, function.start, DecoderOptions::NONE)
        .into_iter()
        .filter(move |one| {
            one.is_jmp_short_or_near() || one.is_jcc_short_or_near() || (with_calls && one.is_call_near())
        })
        .map(|instruction| instruction.near_branch_target())
}

/// The field of a global struct that a getter returns, if the getter is no more than a load or two.
pub fn field_read_by(elf: &Elf, getter: Range<u64>, global: Range<u64>) -> Option<u64> {
    let instructions =
        Decoder::with_ip(64, elf.bytes(getter.clone())?, getter.start, DecoderOptions::NONE).into_iter();
    let loads: Vec<_> = instructions
        .filter(|load| load.code() == Code::Mov_r64_rm64 && load.op1_kind() == OpKind::Memory)
        .collect();
    let last = loads.last().filter(|_| loads.len() <= 2)?;
    let is_absolute = matches!(last.memory_base(), Register::RIP | Register::None);
    let address = last.memory_displacement64().checked_add(if is_absolute { 0 } else { global.start })?;
    global.contains(&address).then_some(address)
}
