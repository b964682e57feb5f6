//! The stacks of allocations. Most recur, so they are looked up in the stack cache before they are copied.

use crate::{
    maps::Lookup,
    memory::kernel,
    settings::{counted, setting},
    stack::send_memory_stack_unless_cached,
    stack_cache::{Scratch, look_up_stack},
    task::{thread_key, user_registers},
};
use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{Array, HashMap},
};
use core::mem::offset_of;
use gpuprof_abi::{
    arch::Registers,
    event::ExecId,
    settings::Counter,
    stack_cache::{CacheLookup, mix},
};

/// By the kernel's thread id. Userspace sets the size. A thread that finds no room has its stacks copied.
#[map]
pub static SCRATCHES: HashMap<u32, Scratch> = HashMap::with_max_entries(1, 0);
/// A zeroed value to start an entry from.
#[map]
static NO_SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

#[inline(always)]
fn look_up(exec: ExecId) -> Option<CacheLookup> {
    (setting!(caches_allocations) != 0).then_some(())?;
    let scratch = SCRATCHES.value_mut(thread_key()).or_else(|| {
        let _ = SCRATCHES.insert(thread_key(), NO_SCRATCH.get(0)?, BPF_NOEXIST.into());
        SCRATCHES.value_mut(thread_key())
    })?;
    let register = |offset: usize| kernel::<u64>(user_registers() as u64, offset as u32);
    let (address, stack_pointer) = (register(offset_of!(Registers, ip)), register(offset_of!(Registers, sp)));
    let seed = mix(mix(mix(1, counted(Counter::CodeMappings)), address), stack_pointer);
    look_up_stack(scratch, exec, seed, stack_pointer);
    Some(scratch.lookup)
}

/// Returns the number that the allocation's event must carry.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_allocation_stack(exec: ExecId) -> u32 {
    send_memory_stack_unless_cached(exec, look_up(exec).unwrap_or_default())
}
