//! A line that waits for large copies through memory that is not pinned, while the device has nothing else to do.

use super::{Finding, own_time};
use crate::{
    Cost, Group, Grouping, View,
    units::{bytes, count, time},
};
use gpuprof_recording::{Direction, Micros};
use serde::Serialize;

/// Loading or saving a model is many copies, but one round of them.
const FEWEST_ROUNDS: u64 = 20;
/// A smaller copy's time is that of the call, which pinning does not shorten.
const SMALLEST_MEAN: u64 = 256 << 10;
/// Of the thread's time.
const LEAST_SHARE: f64 = 0.1;

#[derive(Serialize)]
#[serde(tag = "kind", rename = "pageable-copies")]
struct Evidence {
    copies: u64,
    bytes: u64,
    wait_us: Micros,
    /// After a late attach, memory that was pinned earlier looks like any other.
    is_known_pageable: bool,
}

fn worst(view: &View) -> Option<(Group, Evidence, f64)> {
    // A kernel whose launch was lost may have been what the line waited for.
    let gpu = (view.profile.losses.gpu_calls == 0).then_some(&view.profile.gpu)?;
    let sites = gpu.waits.iter().filter(|(_, site)| site.for_copies > 0);
    let waits: Vec<_> = sites
        .map(|(&(thread, stack), site)| Cost { thread, stack, waiting: None, value: site.for_copies })
        .collect();
    let top = view.top_of(&waits, Grouping::OwnLine, 1).pop()?;
    let is_here = |cost: &Cost| view.is_on(&top.group, cost.thread, cost.stack);
    let thread = waits.iter().filter(|cost| is_here(cost)).max_by_key(|cost| cost.value)?.thread;
    let of_thread = super::sum(waits.iter().filter(|cost| cost.thread == thread && is_here(cost)));
    let mut found = Evidence { copies: 0, bytes: 0, wait_us: top.figures.own, is_known_pageable: true };
    for (&(route, thread, stack), &(size, copies)) in &gpu.copies {
        let crosses = matches!(route.direction, Direction::HostToDevice | Direction::DeviceToHost);
        if crosses && route.pinned != Some(true) && view.is_on(&top.group, thread, stack) {
            (found.copies, found.bytes) = (found.copies + copies, found.bytes.saturating_add(size));
            found.is_known_pageable &= route.pinned.is_some();
        }
    }
    let share = of_thread / own_time(view, thread).max(of_thread);
    (view.wait_rounds(&top.group) >= FEWEST_ROUNDS
        && found.bytes.checked_div(found.copies)? >= SMALLEST_MEAN
        && share >= LEAST_SHARE)
        .then_some((top.group, found, share))
}

/// With the time for which it waited.
pub(super) fn line(view: &View) -> Option<(Group, Micros)> {
    worst(view).map(|found| (found.0, found.1.wait_us))
}

pub(super) fn find(view: &View) -> Option<Finding> {
    let (line, evidence, share) = worst(view)?;
    let (title, memory) = match evidence.is_known_pageable {
        true => ("Pageable copies", "pageable memory"),
        false => ("Blocking copies", "memory that was not seen to be pinned"),
    };
    let explanation = format!(
        "one line waited {} for {} copies of {} in all, through {memory}, while no kernel ran. \
         Pin it, as pin_memory=True does, and copy with non_blocking=True",
        time(evidence.wait_us),
        count(evidence.copies),
        bytes(evidence.bytes)
    );
    let finding = Finding { urgency: share, ..Finding::new(title, explanation, evidence) };
    Some(finding.at(view, Some(line)).shown_by(view, "cuda", ""))
}
