//! Exact counts and sums of every allocation, sampled or not.

use crate::{
    maps::Lookup,
    memory::opaque,
    settings::{add, count},
};
use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{Array, HashMap},
};
use gpuprof_abi::{
    allocation::{SIZE_CLASSES, Totals},
    event::ExecId,
    settings::{Counter, MAX_PROCESSES},
};

/// By exec. Userspace reads an entry for the last time, and removes it, when its program ends.
#[map]
static TOTALS: HashMap<ExecId, Totals> = HashMap::with_max_entries(MAX_PROCESSES, 0);

/// A zeroed value to start an entry from: one is too large for the BPF stack.
#[map]
static NO_TOTALS: Array<Totals> = Array::with_max_entries(1, 0);

#[inline(always)]
fn totals(exec: ExecId) -> Option<&'static mut Totals> {
    let entry = TOTALS.value_mut(exec).or_else(|| {
        let _ = TOTALS.insert(exec, NO_TOTALS.get(0)?, BPF_NOEXIST.into());
        TOTALS.value_mut(exec)
    });
    if entry.is_none() {
        count(Counter::UncountedCalls);
    }
    entry
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_allocation(exec: ExecId, function: u32, size: u64) -> u32 {
    let Some(totals) = totals(exec) else { return 0 };
    if let Some(entry) = totals.functions.get_mut(opaque(function.into())) {
        add(&mut entry.count, 1);
        add(&mut entry.bytes, size);
    }
    let class = u64::from(64 - size.leading_zeros()).min(SIZE_CLASSES as u64 - 1);
    if let Some(entry) = totals.heap_sizes.get_mut(opaque(class)) {
        add(entry, 1);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_failure(exec: ExecId, function: u32) -> u32 {
    if let Some(entry) = totals(exec).and_then(|totals| totals.functions.get_mut(opaque(function.into()))) {
        add(&mut entry.failures, 1);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_stack(exec: ExecId, on_first_thread: u64) -> u32 {
    let Some(totals) = totals(exec) else { return 0 };
    add(&mut totals.on_first_thread, on_first_thread);
    add(&mut totals.stacks, 1) as u32
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_tensor(exec: ExecId, on_first_thread: u64) -> u32 {
    let Some(totals) = totals(exec) else { return 0 };
    add(&mut totals.on_first_thread, on_first_thread);
    add(&mut totals.tensors, 1) as u32
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_gpu_call(exec: ExecId, launches: u64) -> u32 {
    let Some(totals) = totals(exec) else { return 0 };
    add(&mut totals.gpu_calls, 1);
    add(&mut totals.launches, launches) as u32
}
