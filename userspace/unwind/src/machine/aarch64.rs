//! What is particular to AArch64. Each item is described beside its twin for x86-64.

use super::Call;
use gpuprof_elf::Elf;
use std::ops::Range;

pub const BX: u8 = 19;
pub const BP: u8 = 29;
pub const RA: u8 = 30;
pub const SP: u8 = 31;
pub const IP: u8 = 32;
/// `x19` to `x29`.
pub const CALLEE_SAVED: u64 = 0x7FF << 19;
pub const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// The few that matter here. Registers are by number.
#[derive(Clone, Copy)]
enum Instruction {
    Call(Call),
    Jump(u64),
    JumpThrough,
    Page { to: usize, address: u64 },
    Add { to: usize, from: usize, offset: u64 },
    Load { to: usize, from: usize, offset: u64 },
    Other,
}

fn decode(word: u32, at: u64) -> Instruction {
    let field = |low: u32, width: u32| u64::from(word >> low) & ((1 << width) - 1);
    let signed = |value: u64, width: u32| ((value << (64 - width)) as i64 >> (64 - width)) as u64;
    let target = |low, width| at.wrapping_add(signed(field(low, width), width) << 2);
    let is = |mask: u32, bits: u32| word & mask == bits;
    let (to, from) = (field(0, 5) as usize, field(5, 5) as usize);
    match () {
        () if is(0xFC00_0000, 0x9400_0000) => Instruction::Call(Call::Direct(target(0, 26))),
        () if is(0xFEFF_F000, 0xD63F_0000) => Instruction::Call(Call::Indirect),
        () if is(0xFEFF_F000, 0xD61F_0000) => Instruction::JumpThrough,
        () if is(0xFC00_0000, 0x1400_0000) => Instruction::Jump(target(0, 26)),
        // On a condition, on zero, and on a bit.
        () if is(0xFF00_0000, 0x5400_0000) || is(0x7E00_0000, 0x3400_0000) => {
            Instruction::Jump(target(5, 19))
        }
        () if is(0x7E00_0000, 0x3600_0000) => Instruction::Jump(target(5, 14)),
        () if is(0x9F00_0000, 0x9000_0000) => Instruction::Page {
            to,
            address: (at & !0xFFF).wrapping_add(signed(field(5, 19) << 2 | field(29, 2), 21) << 12),
        },
        () if is(0xFFC0_0000, 0x9100_0000) => Instruction::Add { to, from, offset: field(10, 12) },
        () if is(0xFFC0_0000, 0xF940_0000) => Instruction::Load { to, from, offset: 8 * field(10, 12) },
        () => Instruction::Other,
    }
}

fn instructions(elf: &Elf, code: Range<u64>) -> impl Iterator<Item = Instruction> {
    let words = elf.bytes(code.clone()).unwrap_or_default().as_chunks().0;
    words.iter().zip(code.step_by(4)).map(|(word, at)| decode(u32::from_le_bytes(*word), at))
}

pub fn call_before(elf: &Elf, address: u64) -> Option<Call> {
    match instructions(elf, address.checked_sub(4).filter(|at| at % 4 == 0)?..address).next()? {
        Instruction::Call(call) => Some(call),
        _ => None,
    }
}

pub fn is_trampoline(elf: &Elf, address: u64) -> bool {
    instructions(elf, address..address.saturating_add(20)).any(|one| matches!(one, Instruction::JumpThrough))
}

pub fn branch_targets(elf: &Elf, function: Range<u64>, with_calls: bool) -> impl Iterator<Item = u64> {
    instructions(elf, function).filter_map(move |one| match one {
        Instruction::Jump(target) => Some(target),
        Instruction::Call(Call::Direct(target)) if with_calls => Some(target),
        _ => None,
    })
}

pub fn addresses_taken(elf: &Elf, function: Range<u64>) -> impl Iterator<Item = u64> {
    let mut pages = [None; 32];
    instructions(elf, function).filter_map(move |one| match one {
        Instruction::Page { to, address } => {
            pages[to] = Some(address);
            None
        }
        Instruction::Add { from, offset, .. } => pages[from]?.checked_add(offset),
        _ => None,
    })
}

pub fn field_read_by(elf: &Elf, getter: Range<u64>, global: Range<u64>) -> Option<u64> {
    let mut values = [None::<u64>; 32];
    for one in instructions(elf, getter).take(8) {
        match one {
            Instruction::Page { to, address } => values[to] = Some(address),
            Instruction::Add { to, from, offset } => values[to] = values[from]?.checked_add(offset),
            Instruction::Load { to, from, offset } => match values[from]?.checked_add(offset)? {
                address if global.contains(&address) => return Some(address),
                // A library first loads the global's address.
                _ => values[to] = Some(global.start),
            },
            _ => {}
        }
    }
    None
}
