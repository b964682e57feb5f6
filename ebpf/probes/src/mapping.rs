//! The system calls that map and unmap memory. The `rss` lens needs to know what they release, and
//! the `heap` lens what is mapped without an allocator.

use crate::{
    allocation::{has_allocated, is_in_allocator, yield_to_mapping},
    failure::send_error_output,
    output::send_packed,
    resident::{Faults, Resident},
    settings::{count, setting},
    stack::send_memory_stack,
    task::{profiled, user_registers},
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use gpuprof_abi::{
    allocation::mapping,
    arch::system_call::{BRK, MADVISE, MMAP, MREMAP, MUNMAP, WRITE},
    event::{Discard, Kind, Map, Payload, Remap, Unmap},
    settings::Counter,
};

const STANDARD_ERROR: u32 = 2;
const PROT_EXEC: u64 = 4;
const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_NORESERVE: u64 = 0x4000;
const MAP_STACK: u64 = 0x20000;
/// `MADV_DONTNEED`, `MADV_REMOVE` and `MADV_DONTNEED_LOCKED`. After `MADV_FREE`, pages stay resident.
const DISCARDING_ADVICE: [u64; 3] = [4, 9, 24];

#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn system_call_return(context: RawTracePointContext) -> u32 {
    on_return(context.arg(1));
    0
}

#[inline(always)]
fn pack<P: Payload>(payload: P) -> (Kind, [u64; 4]) {
    (P::KIND, payload.words())
}

#[inline(always)]
fn on_return(result: u64) -> Option<()> {
    // SAFETY: the kernel keeps the current thread's saved registers for as long as it is in the kernel.
    let registers = unsafe { &*user_registers() };
    let number = registers.system_call()?;
    if !matches!(number, MMAP | MUNMAP | MREMAP | BRK | MADVISE | WRITE)
        || registers.is_32_bit()
        || (result as i64) < 0
    {
        return None;
    }
    // This is here because a second program on every system call's return would cost the whole machine more.
    if number == WRITE {
        let [descriptor, address, ..] = registers.system_call_arguments();
        return (descriptor as u32 == STANDARD_ERROR).then(|| send_error_output(address, result))?;
    }
    let who = profiled()?;
    Faults::existing().into_iter().for_each(|faults| faults.address = 0);
    let [address, length, third, flags] = registers.system_call_arguments();
    if number == MMAP && third & PROT_EXEC != 0 && flags & MAP_ANONYMOUS == 0 {
        count(Counter::CodeMappings);
    }
    let watches = setting!(watches_mappings) != 0;
    let ((kind, words), with_stack) = match number {
        MMAP if flags & MAP_FIXED != 0 => (pack(Unmap { address: result, length }), false),
        // A mapping that cannot be accessed only reserves addresses.
        MMAP if flags & (MAP_ANONYMOUS | MAP_STACK) == MAP_ANONYMOUS && third != 0 && watches => {
            let is_unprobed = yield_to_mapping(who.exec) || !has_allocated();
            (is_unprobed || !is_in_allocator(registers.sp)).then_some(())?;
            let unprobed = if is_unprobed { mapping::UNPROBED } else { 0 };
            let reserved = if flags & MAP_NORESERVE != 0 { mapping::RESERVED } else { 0 };
            (pack(Map { address: result, length, flags: unprobed | reserved }), true)
        }
        MUNMAP => (pack(Unmap { address, length }), false),
        // It goes without a stack if the probes on `realloc` count the block.
        MREMAP => {
            let with_stack = watches && (yield_to_mapping(who.exec) || !is_in_allocator(registers.sp));
            (
                pack(Remap { address: result, length: third, old_address: address, old_length: length }),
                with_stack,
            )
        }
        MADVISE if DISCARDING_ADVICE.contains(&third) => (pack(Discard { address, length }), false),
        BRK => {
            let old_end = core::mem::replace(&mut Resident::existing(who.exec)?.heap_end, result);
            if result < old_end {
                (pack(Discard { address: result, length: old_end - result }), false)
            } else if result > old_end && watches && !has_allocated() {
                let flags = mapping::UNPROBED | mapping::BRK;
                (pack(Map { address: old_end, length: result - old_end, flags }), true)
            } else {
                return None;
            }
        }
        _ => return None,
    };
    if !send_packed(kind, if with_stack { send_memory_stack(who.exec) } else { 0 }, &who, words) {
        count(if kind == Kind::Map { Counter::LostAllocations } else { Counter::LostUnmaps });
        // The totals of mappings are kept from these records.
        if kind == Kind::Map {
            count(Counter::UncountedCalls);
        }
    }
    Some(())
}
