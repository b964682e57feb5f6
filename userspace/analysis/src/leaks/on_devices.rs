//! The variable that gains tensors on a device, by a process's snapshots.
//!
//! The governor drops the `tensor` lens from most training jobs, and PyTorch's cache grows only seldom, on whichever line finds it
//! full. So neither pool need show a leak. A step's activations can be many times the leak, and a snapshot meets them at any
//! moment. So the holder must rise through more snapshots than one on the host, and a second sign must agree.

use super::{GrowingHolder, SHORTEST, state::growing_holders};
use crate::snapshot::{Holder, State, Totals, sum};
use gpuprof_recording::{
    Micros,
    snapshot::{SnapshotRow, figure, subject, text},
};

const SNAPSHOTS: usize = 4;
const LEAST_GROWTH: u64 = 1 << 20;
/// The allocator's peak rises with a holder if it gains this part of what the holder does.
const PEAK_DIVISOR: u64 = 2;

pub(super) struct DeviceLeak {
    pub holder: GrowingHolder,
    /// The device, unless the process has tensors on several.
    pub place: Option<String>,
    /// What the holder had on devices, at each snapshot that was compared.
    pub timeline: Vec<(Micros, u64)>,
}

fn device_bytes(row: &SnapshotRow) -> u64 {
    row.figure(figure::DEVICE_BYTES)
}

fn peak(state: &State) -> u64 {
    sum(state.rows(subject::CACHES).iter().map(|row| row.figure(figure::MOST_ALLOCATED)))
}

pub(super) fn leak(states: &[State]) -> Option<DeviceLeak> {
    let states: Vec<_> = states.iter().filter(|state| !state.rows(subject::DEVICES).is_empty()).collect();
    let states @ [first, .., last] = states.last_chunk::<SNAPSHOTS>()?;
    (last.time - first.time >= SHORTEST).then_some(())?;
    let rows = last.rows(subject::HOLDERS);
    let totals = states.map(|state| Totals::new(state.rows(subject::HOLDERS), device_bytes, rows));
    let peak_rise = peak(last).saturating_sub(peak(first));
    let (holder, held) = growing_holders(states, device_bytes).into_iter().find_map(|holder| {
        // A container's items have two rows if it shares a part of them, and the objects may be in either.
        let Holder { path, shared_with, .. } = &holder.holder;
        let named = || rows.iter().filter(|row| row.name == *path);
        let row = named().find(|row| row.text(text::SHARED_WITH) == shared_with.as_deref())?;
        let held = totals.each_ref().map(|totals| totals.of(row).0);
        let gains_objects = !path.starts_with('[')
            && named().any(|row| totals.is_sorted_by(|a, b| a.of(row).1 < b.of(row).1));
        let is_confirmed = gains_objects || peak_rise > holder.growth / PEAK_DIVISOR;
        (holder.is_steady && holder.growth >= LEAST_GROWTH && held[0] > 0 && is_confirmed)
            .then_some((holder, held))
    })?;
    let place = match last.rows(subject::DEVICES) {
        [only] => Some(only.name.clone()),
        _ => None,
    };
    Some(DeviceLeak { holder, place, timeline: states.iter().map(|state| state.time).zip(held).collect() })
}
