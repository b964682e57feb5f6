//! The `heap` lens: one program at the entry of every allocator function and one at its
//! return. The attach cookie says which function it is.

mod blocks;
mod sampler;
pub mod stacks;
pub mod totals;

use crate::{
    explain,
    maps::Lookup,
    memory::{User, arguments},
    output::{backlog, room_for_allocations, send_event},
    settings::{count, stopped, window},
    task::{profiled, thread_key},
};
use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_attach_cookie, bpf_get_func_ip},
    macros::{map, uprobe, uretprobe},
    maps::HashMap,
    programs::{ProbeContext, RetProbeContext},
};
use core::ffi::c_void;
use gpuprof_abi::{
    allocation::{BlockKey, Function, MAPS_LARGE_BLOCKS, PART_TIME, WHOLE_WEIGHT},
    arch::Registers,
    event::{Allocation, ExecId, FailedAllocation, Payload, Who},
    python::Memory,
    settings::{Counter, MAX_PROCESSES, MAX_THREADS},
};
use sampler::Sampler;

#[map]
pub static THREADS: HashMap<u32, Thread> = HashMap::with_max_entries(MAX_THREADS, 0);

/// By exec, for those that the governor has put on windows: how much each allocation stands for, or
/// 0 between windows.
#[map]
static WINDOW_WEIGHTS: HashMap<ExecId, u64> = HashMap::with_max_entries(MAX_PROCESSES, 0);

#[repr(C)]
pub struct Thread {
    who: Who,
    sampler: Sampler,
    call: Call,
    /// Nonzero once a probe has seen the thread ask for memory.
    has_allocated: u64,
}

/// A call that has not returned yet.
#[repr(C)]
#[derive(Clone, Copy)]
struct Call {
    /// The stack pointer at its entry; 0 if no call is in progress.
    stack_pointer: u64,
    function: u64,
    size: u64,
    /// The block that it releases if it succeeds, or where it writes its result.
    pointer: u64,
    /// That block's number, if it was sampled.
    released: u64,
    /// The sampler's verdict, if it was asked at the entry.
    weight: u64,
    /// If the probes were out since, its return went unseen.
    window: u64,
    /// Nonzero if the allocator gives each large block a mapping of its own.
    maps_large_blocks: u32,
    /// Nonzero if it did so for this block, and the mapping has been reported in the block's place.
    is_reported: u32,
}

impl Call {
    const NONE: Self = Self {
        stack_pointer: 0,
        function: 0,
        size: 0,
        pointer: 0,
        released: 0,
        weight: 0,
        window: 0,
        maps_large_blocks: 0,
        is_reported: 0,
    };

    /// `realloc` and `calloc` may call `malloc`, and `reallocarray` jumps to `realloc`: only the
    /// outermost call counts.
    #[inline(always)]
    fn encloses(&self, stack_pointer: u64) -> bool {
        self.stack_pointer.wrapping_sub(stack_pointer) < NESTING_REACH && self.window == window()
    }
}

/// An allocator's own calls lie at most this far down the stack from the call into it.
const NESTING_REACH: u64 = 64 << 10;

const MALLOC: u32 = Function::Malloc as u32;
const CALLOC: u32 = Function::Calloc as u32;
const REALLOC: u32 = Function::Realloc as u32;
const REALLOC_ARRAY: u32 = Function::ReallocArray as u32;
const POSIX_MEMALIGN: u32 = Function::PosixMemalign as u32;
const ALIGNED_ALLOC: u32 = Function::AlignedAlloc as u32;
const MEMALIGN: u32 = Function::Memalign as u32;
const FREE: u32 = Function::Free as u32;
const NEW: u32 = Function::New as u32;

impl Thread {
    #[inline(always)]
    fn existing() -> Option<&'static mut Self> {
        THREADS.value_mut(thread_key())
    }

    #[inline(always)]
    fn current() -> Option<&'static mut Self> {
        Self::existing().or_else(|| {
            let thread =
                Self { who: profiled()?, sampler: Sampler::new(), call: Call::NONE, has_allocated: 0 };
            if THREADS.insert(thread_key(), &thread, 0).is_err() {
                count(Counter::UncountedCalls);
            }
            Self::existing()
        })
    }
}

/// `count * size`, or a size that is sure to fail if that overflows.
#[inline(always)]
fn product(count: u64, size: u64) -> u64 {
    // A checked multiplication would call into compiler-rt, which BPF lacks.
    // Whatever needs more bits than this is at least 2^63, which no allocator gives.
    let bits = 128 - count.leading_zeros() - size.leading_zeros();
    if bits > 64 { u64::MAX } else { count.wrapping_mul(size) }
}

#[uprobe]
pub fn allocator_entry(context: ProbeContext) -> u32 {
    // SAFETY: a uprobe's context is the thread's registers.
    let registers = unsafe { &*context.as_ptr().cast::<Registers>() };
    // SAFETY: the helper is given the program's own context.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    let function = cookie as u32;
    let [first, second, third] = arguments(registers);
    if function == FREE && first == 0 {
        return 0;
    }
    let Some(thread) = Thread::current() else { return 0 };

    let key = BlockKey { address: first, exec: thread.who.exec, reserved: 0 };
    if function == FREE {
        blocks::send_free(blocks::take(&key));
        return 0;
    }
    thread.has_allocated = 1;
    let call = &mut thread.call;
    if call.encloses(registers.sp) {
        return 0;
    }
    if function == NEW {
        totals::count_allocation(thread.who.exec, NEW, first);
        let weight = thread.sampler.weigh(first);
        if weight != 0 && !stopped() {
            sample(&thread.who, NEW, first, weight, None);
        }
        return 0;
    }
    let size = match function {
        CALLOC => product(first, second),
        REALLOC_ARRAY => product(second, third),
        REALLOC | ALIGNED_ALLOC | MEMALIGN => second,
        POSIX_MEMALIGN => third,
        _ => first,
    };
    // The old block leaves the map now. By the return, another thread may own its address.
    let released = if matches!(function, REALLOC | REALLOC_ARRAY) { blocks::take(&key) } else { 0 };
    *call = Call {
        stack_pointer: registers.sp,
        function: function.into(),
        size,
        pointer: first,
        released,
        weight: 0,
        window: window(),
        maps_large_blocks: (cookie / MAPS_LARGE_BLOCKS) as u32,
        is_reported: 0,
    };
    0
}

#[uretprobe]
pub fn allocator_return(context: RetProbeContext) -> u32 {
    // SAFETY: a uprobe's context is the thread's registers.
    on_return(unsafe { &*context.as_ptr().cast() });
    0
}

/// From Linux 6.13 one program can run at both ends of a call, and decline the return. That saves a
/// third of the cost of each `malloc` that is not sampled.
///
/// aya's `#[uprobe]` would discard the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
pub extern "C" fn malloc_session(context: *mut c_void) -> u32 {
    const WATCH_RETURN: u32 = 0;
    const SKIP_RETURN: u32 = 1;
    // SAFETY: a uprobe's context is the thread's registers.
    let registers = unsafe { &*context.cast::<Registers>() };
    // The kernel function that would tell the two ends apart changes its signature between releases.
    // SAFETY: the helper is given the program's own context.
    if registers.ip != unsafe { bpf_get_func_ip(context) } {
        on_return(registers);
        return 0;
    }
    let Some(thread) = Thread::current() else { return SKIP_RETURN };
    thread.has_allocated = 1;
    if thread.call.encloses(registers.sp) || stopped() {
        return SKIP_RETURN;
    }
    let [size, ..] = arguments(registers);
    let weight = thread.sampler.weigh(size);
    if weight == 0 {
        totals::count_allocation(thread.who.exec, MALLOC, size);
        return SKIP_RETURN;
    }
    thread.call = Call {
        stack_pointer: registers.sp,
        function: MALLOC.into(),
        size,
        weight,
        window: window(),
        // Only glibc's `malloc` is probed this way.
        maps_large_blocks: 1,
        ..Call::NONE
    };
    WATCH_RETURN
}

#[inline(always)]
fn on_return(registers: &Registers) {
    let Some(thread) = Thread::existing() else { return };
    let slot = &mut thread.call;
    if slot.stack_pointer == 0 || slot.window != window() || !registers.has_left(slot.stack_pointer) {
        return;
    }
    let call = *slot;
    slot.stack_pointer = 0;
    if !stopped() {
        finish(thread, &call, registers.result());
    }
}

#[inline(always)]
fn finish(thread: &mut Thread, call: &Call, result: u64) {
    let function = call.function as u32;
    let exec = thread.who.exec;
    let key = |address| BlockKey { address, exec, reserved: 0 };
    let returns_status = function == POSIX_MEMALIGN;
    let error = if returns_status { result as u32 } else { 0 };
    // A null result for no bytes is no failure: `realloc(p, 0)` frees.
    if error != 0 || (!returns_status && result == 0 && call.size != 0) {
        blocks::put_back(&key(call.pointer), call.released);
        totals::count_failure(exec, function);
        if let Some(function) = Function::from_number(function) {
            report(FailedAllocation { function, size: call.size, error }, &thread.who);
        }
        return;
    }
    blocks::send_free(call.released);
    let address = if returns_status { User.word(call.pointer).unwrap_or(0) } else { result };
    if address == 0 {
        return;
    }
    totals::count_allocation(exec, function, call.size);
    let weight = if call.weight == 0 { thread.sampler.weigh(call.size) } else { call.weight };
    if weight != 0 && call.is_reported == 0 {
        sample(&thread.who, function, call.size, weight, Some(&key(address)));
    }
}

/// Without a key, the block's free will not be seen.
#[inline(always)]
fn sample(who: &Who, function: u32, size: u64, weight: u64, key: Option<&BlockKey>) {
    let (weight, flags) = match WINDOW_WEIGHTS.value(who.exec) {
        Some(0) => return,
        Some(scale) => (weight.wrapping_mul(*scale & !PART_TIME) / WHOLE_WEIGHT, *scale & PART_TIME),
        None => (weight, 0),
    };
    let Some(function) = Function::from_number(function) else { return };
    totals::count_stack(who.exec, (who.tid == who.pid).into());
    let block = key.map_or(0, blocks::put) | flags;
    if !report(Allocation { function, size, weight, block }, who) {
        key.map(blocks::take);
    }
}

/// Whether the thread is inside a call to an allocator whose return is awaited.
#[inline(always)]
pub fn is_in_allocator(stack_pointer: u64) -> bool {
    Thread::existing().is_some_and(|thread| thread.call.encloses(stack_pointer))
}

/// Whether a probe has ever seen the thread ask for memory. In a new process, none has until the probes are in.
#[inline(always)]
pub fn has_allocated() -> bool {
    Thread::existing().is_some_and(|thread| thread.has_allocated != 0)
}

/// Whether the governor has cut back the probes of this program. If so, a mapping is reported in place of the block that
/// it holds, in a window or not: weighting up the rare large block that a window happens to catch would be a wild guess.
#[inline(always)]
pub fn yield_to_mapping(exec: ExecId) -> bool {
    let is_governed = WINDOW_WEIGHTS.get_ptr(exec).is_some();
    if is_governed && let Some(thread) = Thread::existing() {
        thread.call.is_reported = thread.call.maps_large_blocks;
    }
    is_governed
}

#[inline(always)]
fn report(event: impl Payload, who: &Who) -> bool {
    // Past the point where stacks are refused, allocations go without one for a while, and then stop.
    let sent = room_for_allocations() && send_event(event, stacks::send_allocation_stack(who.exec), who);
    if !sent {
        count(Counter::LostAllocations);
        explain::no_room_for_allocation(backlog());
    }
    sent
}
