//! A training loop that waits for its DataLoader.
//!
//! With the `wall` lens the wait itself is timed. Without it, only loading in the loop's own process is, and workers that
//! never rest beside a loop that does are reported as a suspicion.

use super::{Finding, Share, keeps_busy, largest_share, queued, sum, top_line};
use crate::{Cost, Metric, View, units::counted};
use gpuprof_recording::{ProcessId, Reason};
use serde::Serialize;
use std::collections::BTreeMap;

const DATA_LOADER: &str = "torch/utils/data/dataloader.py";
const WORKER: &str = "torch/utils/data/_utils/worker.py";
const FETCHER: &str = "torch/utils/data/_utils/fetch.py";
/// Workers that together fetch for less than this share of the time that the loop waits are not what it waits for.
const BUSY_FETCHING: f64 = 0.5;
/// A loop that spends less of its time on batches has little to win.
const LEAST_LOADING_SHARE: f64 = 0.25;
/// Workers that each use more of a CPU than the first share, beside a loop that uses less than the second, set the pace.
const BUSY_WORKER: f64 = 0.8;
const IDLE_LOOP: f64 = 0.5;

#[derive(Serialize)]
#[serde(tag = "kind", rename = "starved-loop")]
struct Starved {
    process: String,
    /// The share of the loop's time.
    share: f64,
    in_workers: bool,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "busy-workers")]
struct BusyWorkers {
    workers: usize,
    loop_share_of_a_cpu: f64,
}

pub(super) fn find(view: &View) -> Option<Finding> {
    let is_under = |cost: &Cost, end| view.has_frame(cost.stack, |_, file| file.ends_with(end));
    let Share { thread, costs: loading, share } =
        largest_share(view, |cost| is_under(cost, DATA_LOADER) && !is_under(cost, WORKER))?;
    let (metric, all) = (view.time_metric(), view.costs(view.time_metric()));
    let in_workers: Vec<_> = all.iter().copied().filter(|cost| is_under(cost, WORKER)).collect();
    let fetching: Vec<_> = in_workers.iter().copied().filter(|cost| is_under(cost, FETCHER)).collect();
    // No change to the loader helps workers that a neighbour keeps off the CPUs. A job may be confined to any number of those, so
    // only one that does not fill a single CPU is sure not to be crowding itself.
    let crowded_out = if keeps_busy(view, 1) { 0.0 } else { queued_share(&in_workers, &fetching) };
    let lost = share * crowded_out * blocked(&loading) / sum(&loading).max(1.0);
    let share = (share - lost) / (1.0 - lost);
    if share <= LEAST_LOADING_SHARE {
        let loop_time = sum(all.iter().filter(|cost| cost.thread == thread)) / view.duration() as f64;
        let finding = (metric == Metric::Cpu).then(|| busy_workers(view, &in_workers, loop_time))??;
        return Some(finding.at(view, top_line(view, &loading)));
    }
    let (remedy, costs) = if in_workers.is_empty() {
        ("Give it workers, with num_workers", &loading)
    } else if metric == Metric::Wall && sum(&fetching) < BUSY_FETCHING * sum(&loading) {
        (
            "Its workers are mostly starting or handing batches over: try persistent_workers=True, and fewer, larger tensors",
            &loading,
        )
    } else if blocked(&fetching) > sum(&fetching) / 2.0 {
        ("Its workers mostly wait: add many more of them, or fetch ahead", &fetching)
    } else {
        ("Add workers, or make each item cheaper", &fetching)
    };
    let process = view.process_label(view.profile.tables[thread].process);
    let explanation = format!(
        "{process} spends {:.0}% of its time getting batches from its DataLoader. {remedy}",
        100.0 * share
    );
    let finding = Finding::new(
        "Starved loop",
        explanation,
        Starved { process, share, in_workers: !in_workers.is_empty() },
    );
    let flags = format!("--metric {metric} --focus utils/data -o loader.svg");
    Some(finding.winning(share).at(view, top_line(view, costs)).shown_by(view, "flamegraph", &flags))
}

/// The time spent waiting for anything but a CPU.
fn blocked(costs: &[Cost]) -> f64 {
    sum(costs.iter().filter(|cost| cost.waiting.is_some_and(|it| it != Reason::Cpu)))
}

/// Of the time for which the workers had work to do, the share that they waited for a CPU. It is less than 1.
fn queued_share(in_workers: &[Cost], fetching: &[Cost]) -> f64 {
    queued(in_workers) / (sum(in_workers) - blocked(in_workers) + blocked(fetching) + 1.0)
}

fn busy_workers(view: &View, in_workers: &[Cost], loop_share_of_a_cpu: f64) -> Option<Finding> {
    let mut workers: BTreeMap<ProcessId, f64> = BTreeMap::new();
    for cost in in_workers {
        *workers.entry(view.profile.tables[cost.thread].process).or_default() += cost.value as f64;
    }
    let never_rest = workers.values().all(|&time| time > BUSY_WORKER * view.duration() as f64);
    (!workers.is_empty() && never_rest && loop_share_of_a_cpu < IDLE_LOOP).then(|| {
        let explanation = format!(
            "the DataLoader's {} never rest, while its loop runs for {:.0}% of the time. `--lenses wall` would tell for sure",
            counted(workers.len() as u64, "worker"),
            100.0 * loop_share_of_a_cpu
        );
        Finding::new("Starved loop?", explanation, BusyWorkers { workers: workers.len(), loop_share_of_a_cpu })
            .shown_by(view, "flamegraph", "--focus _worker_loop -o loader.svg")
    })
}
