//! What is particular to each processor.

#[cfg_attr(any(target_arch = "aarch64", bpf_target_arch = "aarch64"), path = "aarch64.rs")]
#[cfg_attr(not(any(target_arch = "aarch64", bpf_target_arch = "aarch64")), path = "x86_64.rs")]
mod this;

pub use this::*;

impl Registers {
    /// Whether the call that was entered with this stack pointer is over.
    #[inline(always)]
    pub fn has_left(&self, entered: u64) -> bool {
        self.sp >= entered.wrapping_add(RETURN_SLOT)
    }
}
