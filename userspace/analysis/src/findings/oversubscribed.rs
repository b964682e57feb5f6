//! More busy threads than there are CPUs.

use super::{Finding, fills_the_cpus, queued, sum};
use crate::{Metric, View, units::counted};
use gpuprof_recording::ThreadId;
use serde::Serialize;
use std::collections::BTreeMap;

/// A thread is busy if it has this share of the mean thread's CPU time, and lives for this share of the capture. Threads
/// that take turns do not compete.
const BUSY_SHARE: f64 = 0.25;
const LASTING_SHARE: f64 = 0.5;
/// A job that has this many threads ready to run for each CPU would fill them even where a neighbour keeps it from doing so.
const READY_PER_CPU: f64 = 2.0;
/// A thread or two more than there are CPUs is usual, and costs little.
const THREADS_PER_CPU: f64 = 1.5;

#[derive(Serialize)]
#[serde(tag = "kind", rename = "oversubscribed")]
struct Evidence {
    threads: usize,
    cpus: u32,
}

pub(super) fn find(view: &View) -> Option<Finding> {
    let (times, cpus, duration) = (&view.profile.times, view.profile.start.cpus, view.duration() as f64);
    let running = [view.costs(Metric::Cpu), view.costs(Metric::Probes)].concat();
    let mut by_thread: BTreeMap<ThreadId, f64> = BTreeMap::new();
    running.iter().for_each(|cost| *by_thread.entry(cost.thread).or_default() += cost.value as f64);
    let (total, mean) = (sum(&running), sum(&running) / by_thread.len() as f64);
    let lasts = |id: &ThreadId| {
        times.latest[id].0.time.saturating_sub(times.first_seen[id]) as f64 > LASTING_SHARE * duration
    };
    let threads = by_thread.iter().filter(|(id, time)| **time > BUSY_SHARE * mean && lasts(id)).count();
    let queued = queued(&view.costs(Metric::Wall));
    let is_full = fills_the_cpus(view) || total + queued > READY_PER_CPU * f64::from(cpus) * duration;
    (is_full && cpus > 0 && threads as f64 > THREADS_PER_CPU * f64::from(cpus)).then(|| {
        let explanation = format!(
            "{threads} busy threads share {}. Lower OMP_NUM_THREADS, or the number of workers",
            counted(cpus.into(), "CPU")
        );
        Finding::new("More threads than cores", explanation, Evidence { threads, cpus }).shown_by(
            view,
            "summary",
            "--by thread",
        )
    })
}
