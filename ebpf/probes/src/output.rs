//! Writing records to the ring buffer.
//!
//! Records are built in place. Per-CPU scratch space would be unsafe, since a uprobe program can be
//! preempted or interrupted by a sample.

use crate::settings::setting;
use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_PROD_POS},
    helpers::generated::{bpf_get_current_comm, bpf_ktime_get_ns, bpf_probe_read_user},
    macros::map,
    maps::RingBuf,
};
use gpuprof_abi::{
    event::{Event, Header, Kind, Who},
    stack::Piece,
};

/// Userspace sets the size.
#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Userspace drains on a timer. Waking it costs the target an interrupt, so that is done only for
/// news that cannot wait, and once per this many bytes.
const WAKE_EVERY: u64 = 1 << 20;

#[inline(always)]
pub fn now() -> u64 {
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn room_for_stacks() -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) < setting!(stack_limit)
}

/// Allocations can come in floods, so they give up their stacks first, and leave room for samples'.
#[inline(always)]
pub fn room_for_memory_stacks() -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) < setting!(stack_limit) / 4 * 3
}

#[inline(always)]
pub fn room_for_allocations() -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) < setting!(allocation_limit)
}

/// Sends a `T`, which starts with a [`Header`], if there is room and `fill` succeeds.
#[inline(always)]
pub fn send<T: 'static>(kind: Kind, stack: u32, fill: impl FnOnce(&mut T) -> bool) -> bool {
    let Some(mut entry) = EVENTS.reserve::<T>(0) else { return false };
    let record = entry.as_mut_ptr();
    unsafe { record.cast::<Header>().write(Header { kind: kind as u32, stack }) };
    if !fill(unsafe { &mut *record }) {
        entry.discard(BPF_RB_NO_WAKEUP.into());
        return false;
    }
    let urgent = matches!(kind, Kind::Fork | Kind::Exec | Kind::Exit | Kind::Signal);
    let crossed = EVENTS.query(BPF_RB_PROD_POS.into()) % WAKE_EVERY < (size_of::<T>() + 8) as u64;
    entry.submit(if urgent || crossed { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into());
    true
}

#[inline(always)]
pub fn send_event(kind: Kind, stack: u32, who: &Who, values: [u64; 4]) -> bool {
    send(kind, stack, |event: &mut Event| {
        event.time = now();
        event.who = *who;
        event.values = values;
        unsafe { bpf_get_current_comm(event.name.as_mut_ptr().cast(), 16) };
        true
    })
}

#[repr(C)]
struct Copy<const N: usize> {
    piece: Piece,
    bytes: [u8; N],
}

/// Sends `N` bytes of the target's memory. Aligned to `N`, they are resident all or not at all.
#[inline(always)]
pub fn send_memory<const N: usize>(kind: Kind, stack: u32, address: u64) -> bool {
    send(kind, stack, |copy: &mut Copy<N>| {
        copy.piece.address = address;
        unsafe { bpf_probe_read_user(copy.bytes.as_mut_ptr().cast(), N as u32, address as *const _) == 0 }
    })
}
