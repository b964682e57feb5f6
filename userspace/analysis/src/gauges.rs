//! Each process's memory over time, as the kernel counts it.

use gpuprof_recording::{Limit, Micros, Usage};
use std::collections::BTreeMap;

/// A longer timeline is thinned, so that days take no more memory than minutes.
const MAX_POINTS: usize = 2048;

#[derive(Default)]
pub struct Gauges {
    pub first: Option<Usage>,
    pub last: Usage,
    pub most_resident: u64,
    pub timeline: Vec<Usage>,
    /// The readings that have the figures from `smaps`.
    pub detailed: Vec<Usage>,
    /// The live heap, by the time of each reading in `timeline`.
    pub heap: BTreeMap<Micros, u64>,
    pub limit: Option<Limit>,
    pub baseline: Vec<(String, u64)>,
}

fn push_thinning(points: &mut Vec<Usage>, usage: Usage) {
    if points.len() == MAX_POINTS {
        let spacing = usage.time.saturating_sub(points[0].time) / (MAX_POINTS as u64 / 2) + 1;
        // The lowest of each stretch is kept: growth shows in the floor.
        points.dedup_by(|next, kept| {
            let is_together = next.time / spacing == kept.time / spacing;
            if is_together && next.resident() < kept.resident() {
                *kept = *next;
            }
            is_together
        });
        points.truncate(MAX_POINTS - 1);
    }
    points.push(usage);
}

impl Gauges {
    pub fn add(&mut self, usage: Usage, heap: u64) {
        self.first.get_or_insert(usage);
        (self.last, self.most_resident) = (usage, self.most_resident.max(usage.resident()));
        push_thinning(&mut self.timeline, usage);
        self.heap.extend((heap > 0).then_some((usage.time, heap)));
        if self.heap.len() > MAX_POINTS {
            self.heap = self.timeline.iter().filter_map(|kept| self.heap.remove_entry(&kept.time)).collect();
        }
        if usage.proportional.is_some() {
            push_thinning(&mut self.detailed, usage);
        }
    }
}
