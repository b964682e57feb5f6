//! The `rss` pool beside the kernel's own counters, and deaths for want of memory.

use super::{Row, Sums};
use crate::{Grouping, View};
use gpuprof_recording::{Ending, Pool, ProcessId, page_kind};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

/// Summed over processes.
#[derive(Serialize)]
pub struct Resident {
    /// What was there before the attach, and is charged to no line.
    pub before: u64,
    pub before_by_mapping: Vec<(String, u64)>,
    /// At the end, or when each exited.
    pub after: u64,
    /// What stacks are charged with at the end, by kind of page.
    pub attributed: BTreeMap<String, u64>,
    /// Growth that no stack is charged with. Negative if older memory was released.
    pub unattributed: i64,
}

#[derive(Serialize)]
pub struct OutOfMemory {
    pub label: String,
    pub pid: u32,
    pub resident: u64,
    pub limit: Option<u64>,
    pub own_lines: Vec<Row<Sums>>,
}

impl View<'_> {
    pub(super) fn resident(&self, rows: usize) -> Resident {
        let (profile, tables) = (self.profile, &self.profile.tables);
        let (mut before, mut after, mut mappings) = (0u64, 0u64, BTreeMap::<_, u64>::new());
        for (&id, gauges) in profile
            .gauges
            .iter()
            .filter(|(id, _)| tables[**id].end.is_none_or(|end| end.ending != Ending::Exec))
        {
            let is_new = profile.starts_empty(id);
            before =
                before.saturating_add(gauges.first.filter(|_| !is_new).map_or(0, |usage| usage.resident()));
            after = after.saturating_add(gauges.last.resident());
            for (name, bytes) in &gauges.baseline {
                mappings
                    .entry(name.clone())
                    .and_modify(|sum| *sum = sum.saturating_add(*bytes))
                    .or_insert(*bytes);
            }
        }
        let mut attributed = BTreeMap::<String, u64>::new();
        for site in profile
            .pools
            .get(&Pool::Rss)
            .into_iter()
            .flat_map(|books| &books.sites)
            .filter(|site| site.live() > 0)
        {
            let sum = attributed.entry(tables[site.allocator].name.clone()).or_default();
            *sum = sum.saturating_add(site.live());
        }
        let added = attributed
            .iter()
            .filter(|(kind, _)| *kind != page_kind::COPY_ON_WRITE)
            .map(|(_, &bytes)| bytes as f64)
            .sum::<f64>();
        let mut before_by_mapping: Vec<_> = mappings.into_iter().collect();
        before_by_mapping.sort_by_key(|entry| Reverse(entry.1));
        before_by_mapping.truncate(rows);
        Resident {
            before,
            before_by_mapping,
            after,
            attributed,
            unattributed: (after as f64 - before as f64 - added) as i64,
        }
    }

    pub(super) fn out_of_memory(&self, rows: usize) -> Vec<OutOfMemory> {
        let (profile, tables) = (self.profile, &self.profile.tables);
        let was_killed =
            |&id: &ProcessId| tables[id].end.is_some_and(|end| end.ending == Ending::OutOfMemory);
        let death = |id: ProcessId| {
            let sites = profile
                .pools
                .get(&Pool::Rss)
                .filter(|books| !books.sites.is_empty())
                .or(profile.pools.get(&Pool::Heap))
                .into_iter()
                .flat_map(|books| &books.sites);
            let held: Vec<_> =
                sites.filter(|site| site.process == id).map(|site| site.cost(site.live())).collect();
            let gauges = profile.gauges.get(&id);
            OutOfMemory {
                label: self.process_label(id),
                pid: tables[id].start.pid,
                resident: gauges.map_or(0, |gauges| gauges.most_resident),
                limit: gauges.and_then(|gauges| gauges.limit).map(|limit| limit.bytes),
                own_lines: self.top_of(&held, Grouping::OwnLine, rows),
            }
        };
        self.processes_in_scope().filter(was_killed).map(death).collect()
    }
}
