//! A pool's allocations in numbers. The JSON of `gpuprof stats` is these structs.

use crate::{Grouping, Measure, Metric, Row, Sums, View};
use gpuprof_recording::Pool;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

#[derive(Serialize)]
pub struct Stats {
    pub pool: Pool,
    /// Whether the totals, sizes and allocators are counted, rather than estimated.
    pub totals_are_exact: bool,
    /// Whether the peak and the sites come from sampled stacks.
    pub sites_are_estimated: bool,
    /// Whether a process lost the lens, so that the figures are too low by an unknown amount.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
    pub allocations: u64,
    pub bytes: u64,
    /// Absent if frees went unseen.
    pub peak: Option<u64>,
    pub sizes: Vec<SizeClass>,
    pub allocators: Vec<AllocatorRow>,
    pub failed_calls: u64,
    /// Which device or kind of memory has the bytes. Only `gpu` and `tensor` have any.
    pub places: Vec<crate::pool_summary::InPlace>,
    pub by_bytes: Vec<Row<Estimated>>,
    pub by_count: Vec<Row<Estimated>>,
    /// By how many of their blocks were freed within a millisecond.
    pub short_lived: Vec<Row<ShortLived>>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Estimated {
    #[serde(flatten)]
    pub sums: Sums,
    /// For the heap: how far `own` may be off either way, 19 times out of 20.
    pub margin: Option<u64>,
}

#[derive(Serialize)]
pub struct SizeClass {
    pub from: u64,
    pub below: u64,
    pub count: u64,
}

#[derive(Default, Serialize)]
pub struct AllocatorRow {
    pub name: String,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Default, Serialize)]
pub struct ShortLived {
    pub count: u64,
    pub bytes: u64,
}

impl View<'_> {
    pub fn stats(&self, pool: Pool, rows: usize) -> Stats {
        let (profile, metric) = (self.profile, |measure| Metric::Memory(pool, measure));
        let totals_are_exact = self.has_exact_totals(pool);
        let sites = profile.pools.get(&pool).into_iter().flat_map(|stats| &stats.sites);
        let sites: Vec<_> = sites
            .filter(|site| {
                self.keeps(site.stack)
                    && profile.scope.has_thread(&profile.tables, &profile.tables[site.thread])
            })
            .collect();
        let (mut allocators, mut sizes) = (BTreeMap::<&str, (f64, u64)>::new(), [0.0; 65]);
        let mut add = |name, count, bytes: u64| {
            let sums = allocators.entry(name).or_default();
            *sums = (sums.0 + count, sums.1.saturating_add(bytes));
        };
        let is_counted = |name: &str| totals_are_exact && pool == Pool::Heap && name != "mmap";
        for site in &sites {
            let name = &*profile.tables[site.allocator].name;
            if !is_counted(name) {
                add(name, site.count, site.allocated);
                site.sizes.iter().for_each(|&(class, count)| sizes[usize::from(class)] += count);
            }
        }
        for totals in profile.totals.values().filter(|_| is_counted("")) {
            let entries = totals.allocators.iter().map(|entry| (&profile.tables[entry.allocator], entry));
            for (allocator, entry) in
                entries.filter(|(it, entry)| it.pool == pool && is_counted(&it.name) && entry.count > 0)
            {
                add(&allocator.name, entry.count as f64, entry.bytes);
            }
            sizes.iter_mut().zip(&totals.heap_sizes).for_each(|(sum, &count)| *sum += count as f64);
        }
        let row = |(name, (count, bytes)): (&str, (f64, _))| AllocatorRow {
            name: name.into(),
            count: count.round() as u64,
            bytes,
        };
        let mut allocators: Vec<_> = allocators.into_iter().map(row).collect();
        allocators.sort_by_key(|row| Reverse(row.count));
        let power = |bits: u32| 1u64.checked_shl(bits).unwrap_or(u64::MAX);
        let class = |(count, bits): (&f64, u32)| SizeClass {
            from: power(bits) / 2,
            below: power(bits),
            count: count.round() as u64,
        };

        let mut short_lived = BTreeMap::<_, (f64, u64)>::new();
        for site in sites.iter().filter(|site| site.short_lived.0 > 0.0) {
            let sums = short_lived.entry(self.group(&site.cost(0), Grouping::OwnLine)).or_default();
            *sums = (sums.0 + site.short_lived.0, sums.1.saturating_add(site.short_lived.1));
        }
        let short_lived = short_lived
            .into_iter()
            .map(|(group, (count, bytes))| (group, ShortLived { count: count.round() as u64, bytes }));
        let mut short_lived: Vec<_> = short_lived.collect();
        short_lived.sort_by_key(|entry| Reverse(entry.1.count));
        let top = |measure| {
            let margins = (pool == Pool::Heap).then(|| self.margins(measure, Grouping::OwnLine));
            let with_margin = |Row { group, source, figures: sums }| {
                let margin = margins.as_ref().and_then(|margins| margins.get(&group).copied());
                Row { group, source, figures: Estimated { sums, margin } }
            };
            self.top(metric(measure), Grouping::OwnLine, rows).into_iter().map(with_margin).collect()
        };
        Stats {
            pool,
            totals_are_exact: totals_are_exact || !profile.is_estimate(metric(Measure::Allocated)),
            sites_are_estimated: profile.is_estimate(metric(Measure::Allocated)),
            dropped: profile.was_dropped(pool),
            allocations: allocators.iter().fold(0, |sum, row| sum.saturating_add(row.count)),
            bytes: allocators.iter().fold(0, |sum, row| sum.saturating_add(row.bytes)),
            peak: profile
                .unavailable(metric(Measure::Peak))
                .is_none()
                .then(|| self.total(metric(Measure::Peak))),
            sizes: sizes.iter().zip(0..).map(class).filter(|class| class.count > 0).collect(),
            allocators,
            failed_calls: profile
                .failures
                .iter()
                .filter(|(key, _)| profile.tables[key.0].pool == pool && self.keeps(key.3))
                .map(|(_, sums)| sums.1)
                .sum(),
            places: if profile.unavailable(metric(Measure::Peak)).is_none() {
                self.places(pool)
            } else {
                Vec::new()
            },
            by_bytes: top(Measure::Allocated),
            by_count: top(Measure::Count),
            short_lived: short_lived
                .into_iter()
                .take(rows)
                .map(|(group, figures)| self.row(group, figures))
                .collect(),
            warnings: self
                .warnings([metric(Measure::Peak)])
                .into_iter()
                .chain(self.reading_note(metric(Measure::Allocated)))
                .collect(),
        }
    }
}
