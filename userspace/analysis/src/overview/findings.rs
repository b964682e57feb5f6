//! The common faults that a recording shows, each with its evidence.

use super::Row;
use crate::{Cost, Group, Grouping, Measure, Metric, View, leaks::Verdict};
use gpuprof_recording::{Lens, Micros, Pool, ProcessId, Reason, ThreadId};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub evidence: Evidence,
    pub own_line: Option<Row<()>>,
    /// It shows more.
    pub command: String,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Evidence {
    Growth {
        process: String,
        verdict: Verdict,
        place: String,
        bytes_per_second: u64,
    },
    /// The share is of the loop's time. Without the `wall` lens only loading in the loop's own process is timed.
    StarvedLoop {
        process: String,
        share: f64,
        in_workers: bool,
    },
    BusyWorkers {
        workers: usize,
        loop_share_of_a_cpu: f64,
    },
    GilContention {
        waited_us: Micros,
        held_us: Micros,
    },
    SyncInLoop {
        call: String,
        calls: u64,
        wait_us: Micros,
    },
    Churn {
        blocks_per_second: u64,
    },
    /// The same memory is unmapped and faulted in again.
    PageChurn {
        bytes_per_second: u64,
        peak: u64,
    },
    Oversubscribed {
        threads: usize,
        cpus: u32,
    },
}

/// A shorter capture is mostly start-up.
const SHORTEST: Micros = 500_000;
const DATA_LOADER: &str = "torch/utils/data/dataloader.py";
const WORKER: &str = "torch/utils/data/_utils/worker.py";

fn sum<'a>(costs: impl IntoIterator<Item = &'a Cost>) -> f64 {
    costs.into_iter().map(|cost| cost.value as f64).sum()
}

impl View<'_> {
    pub(super) fn findings(&self) -> Vec<Finding> {
        // Shares of the time mean nothing once stacks are left out.
        if self.duration() < SHORTEST || self.is_filtered() {
            return Vec::new();
        }
        let found = [
            self.growth_found(),
            self.starvation(),
            self.sync_in_loop(),
            self.gil_contention(),
            self.oversubscription(),
            self.churn(),
            self.page_churn(),
        ];
        found.into_iter().flatten().collect()
    }

    fn finding(
        &self,
        evidence: Evidence,
        line: Option<Group>,
        command: &str,
        flags: &str,
    ) -> Option<Finding> {
        let own_line = line.filter(|group| group.line.is_some()).map(|group| self.row(group, ()));
        Some(Finding {
            evidence,
            own_line,
            command: format!("gpuprof {command} {} {flags}", self.options.recording).trim_end().into(),
        })
    }

    fn top_line(&self, costs: &[Cost]) -> Option<Group> {
        self.top_of(costs, Grouping::OwnLine, 1).pop().map(|row| row.group)
    }

    fn is_under(&self, cost: &Cost, file: &str) -> bool {
        let tables = &self.profile.tables;
        tables.leaf_first(cost.stack).any(|frame| tables[tables[frame].file].ends_with(file))
    }

    fn growth_found(&self) -> Option<Finding> {
        let leaks = self.leaks(1);
        let in_pools = leaks.pools.into_iter().map(|it| {
            (
                it.verdict,
                it.bytes_per_second,
                it.label,
                format!("{} memory on {}", it.pool.name(), it.place),
                it.sites,
            )
        });
        let in_processes = leaks
            .processes
            .into_iter()
            .map(|it| (it.verdict, it.bytes_per_second, it.label, "memory".into(), it.sites));
        let (verdict, bytes_per_second, process, place, mut sites) =
            in_pools.chain(in_processes).find(|it| it.1 > 0 && it.0 != Verdict::FileCache)?;
        self.finding(
            Evidence::Growth { process, verdict, place, bytes_per_second },
            sites.pop().map(|row| row.group),
            "leaks",
            "",
        )
    }

    fn starvation(&self) -> Option<Finding> {
        let (tables, duration) = (&self.profile.tables, self.duration() as f64);
        let metric = if self.profile.start.has(Lens::Wall) { Metric::Wall } else { Metric::Cpu };
        let (in_workers, rest): (Vec<_>, Vec<_>) =
            self.costs(metric).into_iter().partition(|cost| self.is_under(cost, WORKER));
        let mut loops: BTreeMap<ThreadId, Vec<Cost>> = BTreeMap::new();
        rest.iter()
            .filter(|cost| self.is_under(cost, DATA_LOADER))
            .for_each(|cost| loops.entry(cost.thread).or_default().push(*cost));
        let (&thread, loading) = loops.iter().max_by_key(|(_, costs)| sum(*costs) as u64)?;
        let (line, all) = (self.top_line(loading), sum(rest.iter().filter(|cost| cost.thread == thread)));
        let share = sum(loading) / if metric == Metric::Wall { all } else { duration.max(all) };
        if share > 0.25 {
            let evidence = Evidence::StarvedLoop {
                process: self.process_label(tables[thread].process),
                share,
                in_workers: !in_workers.is_empty(),
            };
            return self.finding(
                evidence,
                line,
                "flamegraph",
                &format!("--metric {metric} --focus utils/data -o loader.svg"),
            );
        }
        let mut workers: BTreeMap<ProcessId, f64> = BTreeMap::new();
        in_workers
            .iter()
            .for_each(|cost| *workers.entry(tables[cost.thread].process).or_default() += cost.value as f64);
        let is_saturated = metric == Metric::Cpu
            && !workers.is_empty()
            && workers.values().all(|&time| time > 0.8 * duration)
            && all < 0.5 * duration;
        is_saturated.then_some(())?;
        self.finding(
            Evidence::BusyWorkers { workers: workers.len(), loop_share_of_a_cpu: all / duration },
            line,
            "flamegraph",
            "--focus _worker_loop -o loader.svg",
        )
    }

    fn gil_contention(&self) -> Option<Finding> {
        let (waited_us, held_us) = (self.total(Metric::Gil), self.total(Metric::GilHeld));
        (waited_us > self.duration() / 5 && waited_us > held_us / 5).then_some(())?;
        self.finding(
            Evidence::GilContention { waited_us, held_us },
            self.top_line(&self.costs(Metric::GilHeld)),
            "report",
            "--metric gil",
        )
    }

    fn sync_in_loop(&self) -> Option<Finding> {
        let is_hot = |row: &Row<crate::cuda::Waiting>| {
            row.figures.calls >= 20 && row.figures.wait_us > self.duration() / 10
        };
        let Row { group, figures: it, .. } = self.gpu_activity(5).waiting_lines.into_iter().find(is_hot)?;
        self.finding(
            Evidence::SyncInLoop { call: it.call, calls: it.calls, wait_us: it.wait_us },
            Some(group),
            "cuda",
            "",
        )
    }

    fn per_second(&self, amount: f64) -> u64 {
        (amount * 1e6 / self.duration() as f64) as u64
    }

    /// Only where one line does most of it: a framework's steady background is nothing that its user can mend.
    fn churn(&self) -> Option<Finding> {
        let top = self.top(Metric::Memory(Pool::Heap, Measure::Count), Grouping::OwnLine, 1).pop()?;
        let blocks_per_second = self.per_second(top.figures.own as f64);
        let is_most = top.figures.own > self.total(Metric::Memory(Pool::Heap, Measure::Count)) / 3 * 2;
        (blocks_per_second > 100_000 && is_most).then_some(())?;
        self.finding(Evidence::Churn { blocks_per_second }, Some(top.group), "stats", "")
    }

    fn page_churn(&self) -> Option<Finding> {
        let (touched, peak) = (
            self.costs(Metric::Memory(Pool::Rss, Measure::Allocated)),
            self.total(Metric::Memory(Pool::Rss, Measure::Peak)),
        );
        let bytes_per_second = self.per_second(sum(&touched));
        (bytes_per_second > 200 << 20 && sum(&touched) > 8.0 * peak as f64).then_some(())?;
        self.finding(
            Evidence::PageChurn { bytes_per_second, peak },
            self.top_line(&touched),
            "stats",
            "--metric rss-allocated",
        )
    }

    fn oversubscription(&self) -> Option<Finding> {
        let (times, cpus, duration) = (&self.profile.times, self.profile.start.cpus, self.duration() as f64);
        let mut threads: BTreeMap<ThreadId, f64> = BTreeMap::new();
        let running = [self.costs(Metric::Cpu), self.costs(Metric::Probes)].concat();
        running.iter().for_each(|cost| *threads.entry(cost.thread).or_default() += cost.value as f64);
        let (total, fair) = (sum(&running), sum(&running) / threads.len() as f64);
        let lasts = |id: &ThreadId| {
            times.latest[id].0.time.saturating_sub(times.first_seen[id]) as f64 > duration / 2.0
        };
        let threads = threads.iter().filter(|(id, time)| **time > fair / 4.0 && lasts(id)).count();
        let queued = sum(self.costs(Metric::Wall).iter().filter(|cost| cost.waiting == Some(Reason::Cpu)));
        let is_full = total > 0.75 * f64::from(cpus) * duration || queued > total;
        (is_full && cpus > 0 && 2 * threads > 3 * cpus as usize).then_some(())?;
        self.finding(Evidence::Oversubscribed { threads, cpus }, None, "summary", "--by thread")
    }
}
