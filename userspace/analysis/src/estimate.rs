//! How far a sampled heap figure may be off.
//!
//! There are two kinds of chance. Each block is picked in proportion to its size, independently enough that the usual
//! Horvitz-Thompson variance applies. And under the governor only short windows are watched, where a burst may be caught
//! whole or missed whole. For that the windows are dealt into a few groups in turn: each group gives an estimate of its
//! own, and how far those differ tells the error of their sum.

use crate::{Group, Grouping, Measure, View, pool_stats::Site};
use gpuprof_recording::{Allocation, BlockId, Micros, Pool, ProcessId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

const GROUPS: usize = 16;
/// A window and the gap after it are at least this long together, and no window is as long alone.
const WINDOW_REACH: Micros = 125_000;
/// The truth is within this many standard deviations 19 times out of 20.
const DEVIATIONS: f64 = 2.0;

/// Whether the governor weighted this allocation up. The sampler alone gives a block its own size, or one or two intervals.
pub fn is_from_window(allocation: &Allocation, sample_bytes: u64) -> bool {
    let by_sampler = [allocation.size.max(1), sample_bytes, sample_bytes.saturating_mul(2)];
    allocation.block == BlockId::UNTRACKED && !by_sampler.contains(&allocation.weight)
}

/// Counts one process's windows, from the times of the allocations that were seen in them.
#[derive(Default)]
pub struct Windows {
    count: usize,
    began: Micros,
}

impl Windows {
    pub fn group_at(&mut self, time: Micros) -> usize {
        if self.count == 0 || time.saturating_sub(self.began) > WINDOW_REACH {
            (self.count, self.began) = (self.count + 1, time);
        }
        (self.count - 1) % GROUPS
    }
}

/// What the error of one sum, of bytes or of blocks, is worked out from.
#[derive(Clone, Default)]
pub struct Spread {
    variance: f64,
    by_group: Option<Box<[f64; GROUPS]>>,
}

impl Spread {
    /// Adds a sample of size `seen` that stands for `amount`.
    pub fn add(&mut self, amount: f64, seen: f64, window_group: Option<usize>) {
        match window_group {
            Some(group) => self.by_group.get_or_insert_default()[group] += amount,
            None => self.variance += amount * (amount - seen).max(0.0),
        }
    }

    /// Adds `share` of another's samples.
    fn merge(&mut self, other: &Self, share: f64) {
        self.variance += other.variance * share;
        for (group, amount) in other.by_group.iter().flat_map(|groups| groups.iter().enumerate()) {
            self.by_group.get_or_insert_default()[group] += amount * share;
        }
    }

    fn total_variance(&self, windows: usize) -> f64 {
        // A single window says nothing of the others, which comes out as if a second had been empty.
        let groups = self.by_group.as_ref().map_or(&[][..], |groups| &groups[..windows.clamp(2, GROUPS)]);
        let (count, sum) = (groups.len() as f64, groups.iter().sum::<f64>());
        let squares: f64 = groups.iter().map(|amount| (amount - sum / count).powi(2)).sum();
        self.variance + squares * count / (count - 1.0).max(1.0)
    }
}

/// How far each figure may be off either way, 19 times out of 20.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Margins {
    pub allocated: u64,
    pub count: u64,
    pub peak: u64,
    pub live: u64,
}

impl View<'_> {
    /// The margin of a heap figure for each key, where `amount` is a site's part of the figure.
    fn margins_by<K: Clone + Eq + std::hash::Hash>(
        &self,
        measure: Measure,
        amount: impl Fn(&Site) -> u64,
        key: impl Fn(&Site) -> K,
    ) -> FxHashMap<K, u64> {
        let (profile, mut spreads) = (self.profile, FxHashMap::<(K, ProcessId), Spread>::default());
        let Some(stats) = profile.pools.get(&Pool::Heap) else { return FxHashMap::default() };
        // No margin can cover the time for which a dropped lens saw nothing.
        let dropped: FxHashSet<_> = profile.dropped_from(Pool::Heap).collect();
        let is_kept = |site: &&Site| {
            !dropped.contains(&site.process)
                && self.keeps(site.stack)
                && profile.scope.has_thread(&profile.tables, &profile.tables[site.thread])
        };
        for site in stats.sites.iter().filter(|site| amount(site) > 0).filter(is_kept) {
            let (spread, share) = match measure {
                Measure::Count => (&site.count_spread, 1.0),
                // What is held is taken to be made of blocks like the rest.
                _ => (
                    &site.byte_spread,
                    amount(site) as f64 / site.allocated.saturating_add(site.carried).max(1) as f64,
                ),
            };
            spreads.entry((key(site), site.process)).or_default().merge(spread, share);
        }
        let mut variances = FxHashMap::<K, f64>::default();
        for ((key, process), spread) in spreads {
            let windows = stats.windows.get(&process).map_or(0, |windows| windows.count);
            *variances.entry(key).or_default() += spread.total_variance(windows);
        }
        variances.into_iter().map(|(key, variance)| (key, (DEVIATIONS * variance.sqrt()) as u64)).collect()
    }

    /// Of each innermost group's part of a heap figure. `amount` is a site's part.
    pub(crate) fn margins_of(
        &self,
        measure: Measure,
        amount: impl Fn(&Site) -> u64,
        grouping: Grouping,
    ) -> FxHashMap<Group, u64> {
        self.margins_by(measure, amount, |site| self.group(&site.cost(0), grouping))
    }

    fn heap_value(&self, measure: Measure) -> impl Fn(&Site) -> u64 {
        let stats = self.profile.pools.get(&Pool::Heap);
        move |site| stats.map_or(0, |stats| stats.value(site, measure))
    }

    /// Of each innermost group's part of a heap metric.
    pub(crate) fn margins(&self, measure: Measure, grouping: Grouping) -> FxHashMap<Group, u64> {
        self.margins_of(measure, self.heap_value(measure), grouping)
    }

    /// The margin of error of a heap metric's total.
    pub(crate) fn margin(&self, measure: Measure) -> u64 {
        self.margins_by(measure, self.heap_value(measure), |_| ()).into_values().sum()
    }
}
