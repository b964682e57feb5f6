//! What is particular to x86-64: its registers, and its call instruction.

use super::Call;
use gpuprof_elf::Elf;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, OpKind, Register};
use std::ops::Range;

/// DWARF's numbers.
pub const BX: u8 = 3;
pub const BP: u8 = 6;
pub const SP: u8 = 7;
pub const IP: u8 = 16;

/// The column that has the return address.
pub const RA: u8 = IP;
/// `rbx`, `rbp` and `r12` to `r15`.
pub const CALLEE_SAVED: u64 = 1 << BX | 1 << BP | 0xF000;
pub const VENDOR: gimli::Vendor = gimli::Vendor::Default;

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

/// Whether the code at `address` only jumps on through a pointer, as a PLT entry does.
pub fn is_trampoline(elf: &Elf, address: u64) -> bool {
    let code = elf.bytes_from(address).unwrap_or_default();
    let mut instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().take(2);
    instructions.any(|instruction| instruction.flow_control() == FlowControl::IndirectBranch)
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

pub fn branch_targets(elf: &Elf, function: Range<u64>, with_calls: bool) -> impl Iterator<Item = u64> {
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
