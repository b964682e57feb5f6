//! Reading the settings, and keeping the counters.

use crate::maps::Lookup;
use aya_ebpf::{macros::map, maps::Array};
use core::{
    intrinsics::{AtomicOrdering, atomic_xadd},
    mem::MaybeUninit,
};
use gpuprof_abi::settings::{Counter, Settings};

#[unsafe(no_mangle)]
pub static SETTINGS: MaybeUninit<Settings> = MaybeUninit::zeroed();

/// Reads one setting. The read is volatile, or the compiler would use the zero above.
macro_rules! setting {
    ($($field:ident).+) => {{
        let settings = $crate::settings::SETTINGS.as_ptr();
        #[allow(unused_unsafe)]
        // SAFETY: the loader has filled in the settings, and nothing changes them afterwards.
        unsafe { (&raw const (*settings).$($field).+).read_volatile() }
    }};
}
pub(crate) use setting;

#[map]
static COUNTERS: Array<u64> = Array::with_max_entries(Counter::ALL.len() as u32, 0);

/// Adds atomically, and returns the sum.
#[inline(always)]
pub fn add(target: &mut u64, amount: u64) -> u64 {
    // SAFETY: the pointer comes from a reference, so it is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::SeqCst }>(target, amount) }.wrapping_add(amount)
}

/// Counts one more, and returns the new count.
#[inline(always)]
pub fn count(counter: Counter) -> u64 {
    COUNTERS.value_mut(counter as u32).map_or(0, |value| add(value, 1))
}

#[inline(always)]
pub fn counted(counter: Counter) -> u64 {
    COUNTERS.get(counter as u32).copied().unwrap_or(0)
}

#[inline(always)]
pub fn window() -> u64 {
    counted(Counter::Window)
}

#[inline(always)]
pub fn stopped() -> bool {
    COUNTERS.get(Counter::Stopped as u32).is_none_or(|&stopped| stopped != 0)
}

#[inline(always)]
pub fn dozing() -> bool {
    counted(Counter::Dozing) != 0
}

#[inline(always)]
pub fn resting() -> bool {
    counted(Counter::Resting) != 0
}
