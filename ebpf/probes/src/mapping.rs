//! The system calls that map and unmap memory. The `rss` lens needs to know what they release, and
//! the `heap` lens what is mapped without an allocator.

use crate::{
    allocation::is_in_allocator,
    output::send_event,
    resident::{Faults, Resident},
    settings::{count, setting},
    stack::send_memory_stack,
    task::{profiled, user_registers},
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use gpuprof_abi::{
    arch::system_call::{BRK, MADVISE, MMAP, MREMAP, MUNMAP},
    event::Kind,
    settings::Counter,
};

const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_STACK: u64 = 0x20000;
/// `MADV_DONTNEED`, `MADV_REMOVE` and `MADV_DONTNEED_LOCKED`. After `MADV_FREE`, pages stay resident.
const DISCARDING_ADVICE: [u64; 3] = [4, 9, 24];

#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn system_call_return(context: RawTracePointContext) -> u32 {
    on_return(context.arg(1));
    0
}

#[inline(always)]
fn on_return(result: u64) -> Option<()> {
    let registers = unsafe { &*user_registers() };
    let number = registers.system_call()?;
    if !matches!(number, MMAP | MUNMAP | MREMAP | BRK | MADVISE)
        || registers.is_32_bit()
        || (result as i64) < 0
    {
        return None;
    }
    let who = profiled()?;
    Faults::existing().into_iter().for_each(|faults| faults.address = 0);
    let [address, length, third, flags] = registers.system_call_arguments();
    let is_direct = || setting!(watches_mappings) != 0 && !is_in_allocator(registers.sp);
    let (kind, with_stack, values) = match number {
        MMAP if flags & MAP_FIXED != 0 => (Kind::Unmap, false, [result, length, 0, 0]),
        // A mapping that cannot be accessed only reserves addresses.
        MMAP if flags & (MAP_ANONYMOUS | MAP_STACK) == MAP_ANONYMOUS && third != 0 && is_direct() => {
            (Kind::Map, true, [result, length, 0, 0])
        }
        MUNMAP => (Kind::Unmap, false, [address, length, 0, 0]),
        MREMAP => (Kind::Remap, is_direct(), [result, third, address, length]),
        MADVISE if DISCARDING_ADVICE.contains(&third) => (Kind::Discard, false, [address, length, 0, 0]),
        BRK => {
            let old_end = core::mem::replace(&mut Resident::existing(who.image)?.heap_end, result);
            (Kind::Discard, false, [result, old_end.checked_sub(result).filter(|&freed| freed > 0)?, 0, 0])
        }
        _ => return None,
    };
    if !send_event(kind, if with_stack { send_memory_stack(who.image) } else { 0 }, &who, values) {
        count(if kind == Kind::Map { Counter::LostAllocations } else { Counter::LostUnmaps });
        // The totals of mappings are kept from these records.
        if kind == Kind::Map {
            count(Counter::UncountedCalls);
        }
    }
    Some(())
}
