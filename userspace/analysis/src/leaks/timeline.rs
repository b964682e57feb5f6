//! Memory over time, for each process and for all of them.

use crate::{View, gauges::Gauges};
use gpuprof_recording::{Micros, ProcessId, Usage};
use serde::Serialize;

pub const POINTS: usize = 48;

#[derive(Serialize)]
pub struct Point {
    pub time_us: Micros,
    pub anonymous: u64,
    pub file: u64,
    pub shared: u64,
    pub swap: u64,
    pub pss: Option<u64>,
    /// Absent unless every free was seen.
    pub heap_live: Option<u64>,
}

#[derive(Default, Serialize)]
pub struct TreePoint {
    pub time_us: Micros,
    /// A page that processes share is in each one's `rss`, and in `pss` once.
    pub rss: u64,
    pub pss: u64,
    pub swap: u64,
}

/// The reading at or before this time, or failing that the first.
fn reading(points: &[Usage], time: Micros) -> Option<&Usage> {
    points.get(points.partition_point(|usage| usage.time <= time).saturating_sub(1))
}

/// PSS is read less often than RSS. In between, what sharing takes off is held at its last figure.
fn proportional(gauges: &Gauges, now: &Usage) -> Option<u64> {
    let last = reading(&gauges.detailed, now.time)?;
    Some(now.resident().saturating_sub(last.resident().saturating_sub(last.proportional?)))
}

impl View<'_> {
    pub(super) fn timeline(&self, process: ProcessId, gauges: &Gauges) -> Vec<Point> {
        let heap_at = |time| gauges.heap.get(&time).copied().unwrap_or(0);
        let point = |usage: &Usage| Point {
            time_us: usage.time,
            anonymous: usage.anonymous,
            file: usage.file,
            shared: usage.shared,
            swap: usage.swap,
            pss: proportional(gauges, usage),
            heap_live: self.profile.sees_every_free(process).then(|| heap_at(usage.time)),
        };
        gauges.timeline.iter().step_by(gauges.timeline.len().div_ceil(POINTS).max(1)).map(point).collect()
    }

    pub(crate) fn tree_timeline(&self, points: usize) -> Vec<TreePoint> {
        let all = &self.profile.gauges;
        let start = all.values().filter_map(|gauges| gauges.first).map(|usage| usage.time).min().unwrap_or(0);
        let span = all.values().map(|gauges| gauges.last.time).max().unwrap_or(0).saturating_sub(start);
        let point = |step: u64| {
            let mut point =
                TreePoint { time_us: start + span / points as u64 * step, ..TreePoint::default() };
            let has_ended =
                |id: &ProcessId| self.profile.tables[*id].end.is_some_and(|end| end.time < point.time_us);
            let is_alive = |(id, gauges): &(&ProcessId, &Gauges)| {
                gauges.first.is_some_and(|first| first.time <= point.time_us) && !has_ended(id)
            };
            for (_, gauges) in all.iter().filter(is_alive).collect::<Vec<_>>() {
                let usage = reading(&gauges.timeline, point.time_us).copied().unwrap_or_default();
                let pss = proportional(gauges, &usage).unwrap_or(0);
                point.rss = point.rss.saturating_add(usage.resident());
                (point.pss, point.swap) =
                    (point.pss.saturating_add(pss), point.swap.saturating_add(usage.swap));
            }
            point
        };
        (1..=points as u64).filter(|_| span > 0).map(point).collect()
    }
}
