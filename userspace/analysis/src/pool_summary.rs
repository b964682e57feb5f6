//! The figures of one pool of memory, as `report` and `cuda` show them.

use crate::{Cost, Group, Grouping, Margins, Measure, Metric, Quality, View};
use crate::{Row, Sums};
use gpuprof_recording::{Micros, Place, Pool};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

#[derive(Serialize)]
pub struct Memory {
    /// Whether any process had this pool's allocator, and was probed.
    pub probed: bool,
    /// When the governor first took its probes out of a process.
    pub cut_back_us: Option<Micros>,
    /// Whether a process lost the lens, so that the figures are too low by an unknown amount.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
    /// Whether all but `exact` come from sampled stacks.
    pub estimated: bool,
    pub sample_bytes: u64,
    /// Counted in the kernel. Absent when a filter takes only part of a process, or the probes were out at times.
    pub exact: Option<Exact>,
    #[serde(flatten)]
    pub held: Held,
    pub peak_time_us: Micros,
    pub quality: Quality,
    pub own_lines: Vec<Row<Held>>,
    pub own_functions: Vec<Row<Held>>,
    pub failures: Vec<Row<Failure>>,
    /// For `gpu` and `tensor`, unless a filter takes only part of a process.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<InPlace>,
    /// For `tensor`: PyTorch's own figures, which include what it allocated before the attach.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub caches: Vec<Cache>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Exact {
    pub bytes: u64,
    pub count: u64,
    pub failures: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Held {
    pub allocated: u64,
    pub count: u64,
    /// These three are absent if frees went unseen.
    pub peak: Option<u64>,
    /// The `live` metric: with what each process that ended earlier held at its exit.
    pub live: Option<u64>,
    /// At one moment: the end of the capture, or of the job.
    pub live_at_end: Option<u64>,
    /// For the heap, where it is sampled. That of `live` is for `live_at_end`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margins: Option<Margins>,
}

/// One process's memory in one place, with its own peak.
#[derive(Serialize)]
pub struct InPlace {
    pub label: String,
    pub pid: u32,
    pub place: String,
    pub on_device: bool,
    pub peak: u64,
    pub live: u64,
}

#[derive(Serialize)]
pub struct Failure {
    pub function: String,
    /// 0 for a null pointer.
    pub code: u32,
    pub calls: u64,
    pub largest: u64,
}

/// PyTorch's own figures for one device.
#[derive(Serialize)]
pub struct Cache {
    pub label: String,
    pub pid: u32,
    pub place: String,
    pub allocated: u64,
    pub reserved: u64,
    pub most_allocated: u64,
    pub most_reserved: u64,
}

impl View<'_> {
    fn caches(&self) -> Vec<Cache> {
        let describe = |cache: &gpuprof_recording::TensorCache| Cache {
            label: self.process_label(cache.process),
            pid: self.profile.tables[cache.process].start.pid,
            place: Place::Device(Some(cache.device)).name(),
            allocated: cache.allocated,
            reserved: cache.reserved,
            most_allocated: cache.most_allocated,
            most_reserved: cache.most_reserved,
        };
        self.profile.gpu.caches.values().map(describe).collect()
    }

    pub(crate) fn has_exact_totals(&self, pool: Pool) -> bool {
        let is_counted = self.profile.first_lapse(pool.lens()).is_none()
            && ((pool == Pool::Heap && self.profile.merged.is_none())
                || (pool != Pool::Heap && pool != Pool::Rss && self.profile.losses.gpu_calls == 0));
        is_counted
            && !self.profile.lacks_calls(pool.lens())
            && self.profile.scope.takes_processes_whole()
            && !self.is_filtered()
    }

    pub(crate) fn memory(&self, pool: Pool, rows: usize) -> Memory {
        let profile = self.profile;
        let [allocated, count, peak, live] =
            Measure::ALL.map(|measure| self.total(Metric::Memory(pool, measure)));
        let is_known = profile.unavailable(Metric::Memory(pool, Measure::Peak)).is_none();
        let at_end = self.held_at_end(pool).iter().fold(0u64, |sum, cost| sum.saturating_add(cost.value));
        let [peak, live, live_at_end] = [peak, live, at_end].map(|bytes| is_known.then_some(bytes));
        let margins = (pool == Pool::Heap).then(|| {
            let [allocated, count, peak, live] = Measure::ALL.map(|measure| self.margin(measure));
            Margins { allocated, count, peak, live }
        });
        let margins = margins.filter(|margins| *margins != Margins::default());
        let held = Held { allocated, count, peak, live, live_at_end, margins };
        let totals = profile.totals.values().flat_map(|totals| &totals.allocators);
        let exact = totals.filter(|entry| profile.tables[entry.allocator].pool == pool).fold(
            Exact::default(),
            |sum, entry| Exact {
                bytes: sum.bytes.saturating_add(entry.bytes),
                count: sum.count.saturating_add(entry.count),
                failures: sum.failures.saturating_add(entry.failures),
            },
        );
        // Where every call is a record, the records are the totals.
        let failed = profile
            .failures
            .iter()
            .filter(|(key, _)| profile.tables[key.0].pool == pool)
            .map(|(_, sums)| sums.1);
        let exact = if pool == Pool::Heap {
            exact
        } else {
            Exact { bytes: allocated, count, failures: failed.sum() }
        };
        Memory {
            probed: profile.is_probed(pool.lens()),
            cut_back_us: profile.first_lapse(pool.lens()),
            dropped: profile.was_dropped(pool),
            estimated: profile.is_estimate(Metric::Memory(pool, Measure::Allocated)),
            sample_bytes: if pool == Pool::Heap { profile.start.sample_bytes } else { 0 },
            exact: Some(exact).filter(|_| self.has_exact_totals(pool)),
            held,
            peak_time_us: profile.pools.get(&pool).map_or(0, |stats| stats.peak_time),
            quality: profile.quality(pool.lens()),
            own_lines: self.top_held(pool, Grouping::OwnLine, held, rows),
            own_functions: self.top_held(pool, Grouping::OwnFunction, held, rows),
            failures: self.failures(pool, rows),
            places: if is_known { self.places(pool) } else { Vec::new() },
            caches: if pool == Pool::Tensor && is_known { self.caches() } else { Vec::new() },
        }
    }

    pub(crate) fn places(&self, pool: Pool) -> Vec<InPlace> {
        let tables = &self.profile.tables;
        let Some(stats) = self
            .profile
            .pools
            .get(&pool)
            .filter(|_| matches!(pool, Pool::Gpu | Pool::Tensor) && !self.is_narrowed())
        else {
            return Vec::new();
        };
        let mut live = BTreeMap::<_, u64>::new();
        for site in &stats.sites {
            let sum = live.entry((site.process, tables[site.allocator].place)).or_default();
            *sum = sum.saturating_add(site.live());
        }
        let mut levels: Vec<_> = stats.levels.iter().collect();
        levels.sort_by_key(|level| (level.process, level.place));
        let describe = |level: &crate::pool_stats::Level| InPlace {
            label: self.process_label(level.process),
            pid: tables[level.process].start.pid,
            place: level.place.name(),
            on_device: level.place.is_on_device(),
            peak: level.peak,
            live: live[&(level.process, level.place)],
        };
        levels.into_iter().map(describe).collect()
    }

    /// Ranked by their largest share of any of the three sizes, so that a line that keeps little by
    /// little is not hidden by those that churn.
    fn top_held(&self, pool: Pool, grouping: Grouping, whole: Held, rows: usize) -> Vec<Row<Held>> {
        let [allocated, count, peak, live] =
            Measure::ALL.map(|measure| self.sums(Metric::Memory(pool, measure), grouping));
        let own = |sums: &FxHashMap<Group, Sums>, group: &Group| sums.get(group).map_or(0, |sums| sums.own);
        let at_end = self.sums_of(&self.held_at_end(pool), grouping);
        let margins = whole.margins.and(self.profile.pools.get(&pool)).map(|stats| {
            let end = self.profile.job_end();
            let live = self.margins_of(Measure::Live, |site| end.held_by(stats, site), grouping);
            ([Measure::Allocated, Measure::Count, Measure::Peak].map(|it| self.margins(it, grouping)), live)
        });
        let figures = |group| Held {
            live_at_end: whole.live.map(|_| own(&at_end, group)),
            margins: margins.as_ref().map(|([allocated, count, peak], live)| {
                let [allocated, count, peak, live] =
                    [allocated, count, peak, live].map(|margins| margins.get(group).copied().unwrap_or(0));
                Margins { allocated, count, peak, live }
            }),
            allocated: own(&allocated, group),
            count: own(&count, group),
            peak: whole.peak.map(|_| own(&peak, group)),
            live: whole.live.map(|_| own(&live, group)),
        };
        let mut all: Vec<_> =
            count.keys().map(|group| (group, figures(group))).filter(|(_, held)| held.count > 0).collect();
        let share = |part: Option<u64>, whole: Option<u64>| {
            (part.unwrap_or(0) as f64 / whole.unwrap_or(0).max(1) as f64 * 1e9) as u64
        };
        let rank = |held: &Held| {
            // Next to the peak, a few bytes left at exit are no news.
            let shares = [
                share(Some(held.allocated), Some(whole.allocated)),
                share(held.peak, whole.peak),
                share(held.live_at_end, whole.peak),
            ];
            shares.into_iter().max()
        };
        all.sort_unstable_by_key(|(group, held)| (Reverse(rank(held)), *group));
        all.truncate(rows);
        all.sort_by_key(|(_, held)| Reverse(held.allocated));
        all.into_iter().map(|(group, held)| self.row(group.clone(), held)).collect()
    }

    fn failures(&self, pool: Pool, rows: usize) -> Vec<Row<Failure>> {
        let mut merged: BTreeMap<_, (u64, u64)> = BTreeMap::new();
        for (&(allocator, code, thread, stack), &(largest, calls)) in &self.profile.failures {
            let allocator = &self.profile.tables[allocator];
            if allocator.pool == pool && self.keeps(stack) {
                let group =
                    self.group(&Cost { thread, stack, waiting: None, value: calls }, Grouping::OwnLine);
                let sums = merged.entry((group, &allocator.name, code)).or_default();
                *sums = (sums.0.max(largest), sums.1 + calls);
            }
        }
        let mut merged: Vec<_> = merged.into_iter().collect();
        merged.sort_by_key(|(_, (_, calls))| Reverse(*calls));
        let row = |((group, function, code), (largest, calls)): ((_, &String, _), _)| {
            self.row(group, Failure { function: function.clone(), code, calls, largest })
        };
        merged.into_iter().take(rows).map(row).collect()
    }
}
