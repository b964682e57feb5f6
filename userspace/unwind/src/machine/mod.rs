//! The processor's registers and instructions.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod this;

pub use this::*;

use gpuprof_elf::Elf;
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Call {
    Direct(u64),
    Indirect,
}

pub fn follows_call(elf: &Elf, address: u64) -> bool {
    call_before(elf, address).is_some()
}

pub fn jump_targets(elf: &Elf, function: Range<u64>) -> impl Iterator<Item = u64> {
    branch_targets(elf, function, false)
}

/// Where a function calls or jumps to directly.
pub fn callees(elf: &Elf, function: Range<u64>) -> impl Iterator<Item = u64> {
    branch_targets(elf, function, true)
}
