//! Why each process's memory grows. The JSON of `gpuprof leaks` is these structs.
//!
//! The kernel's counters say whether it grows, and in which kind of page. The heap then tells a leak
//! from fragmentation, and the pool that shows the growth names the lines.

mod sites;
mod timeline;
mod trend;

pub use sites::Site;
pub use timeline::{Point, TreePoint};

use crate::{Metric, View, gauges::Gauges, overview::Row};
use gpuprof_recording::{Allocator, Ending, Micros, Origin, Pool, ProcessId, Usage, page_kind};
use serde::Serialize;
use trend::{Trend, trend};

const SHORTEST: Micros = 5_000_000;
/// A program frees everything on its way out, which says nothing of how it ran.
const TEARDOWN: Micros = 700_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Leak,
    Fragmentation,
    WarmUp,
    FileCache,
    SharedMemory,
    CopyOnWrite,
    NoGrowth,
    TooShort,
}

#[derive(Serialize)]
pub struct Leaks {
    /// The fastest growing first.
    pub processes: Vec<Growth>,
    /// All of them together, with shared pages counted once.
    pub tree: Vec<TreePoint>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Growth {
    pub label: String,
    pub pid: u32,
    pub verdict: Verdict,
    pub observed_us: Micros,
    /// Of the kind of memory that the verdict is about.
    pub bytes_per_second: u64,
    pub growth: u64,
    pub since_us: Option<Micros>,
    /// Of live `malloc` blocks. Absent unless every free was seen.
    pub heap_bytes_per_second: Option<i64>,
    pub limit: Option<Limit>,
    pub killed_for_memory: bool,
    /// Which pool the sites come from.
    pub pool: Pool,
    pub sites: Vec<Row<Site>>,
    /// What was resident before the attach, by mapping.
    pub before: Vec<(String, u64)>,
    pub timeline: Vec<Point>,
}

#[derive(Serialize)]
pub struct Limit {
    pub bytes: u64,
    pub used: u64,
    /// If not, it is the machine's memory.
    pub is_cgroup: bool,
    pub seconds_left: Option<u64>,
}

fn is_malloc(allocator: &Allocator) -> bool {
    allocator.name != "mmap"
}

impl View<'_> {
    pub fn leaks(&self, rows: usize) -> Leaks {
        let profile = self.profile;
        let is_worth_a_word =
            |id: &ProcessId| profile.tables[*id].end.is_none_or(|end| end.ending != Ending::Exec);
        let all = profile.gauges.iter().filter(|(id, gauges)| is_worth_a_word(id) && gauges.first.is_some());
        let mut processes: Vec<_> = all.map(|(&id, gauges)| self.growth(id, gauges, rows)).collect();
        processes.sort_by_key(|it| {
            std::cmp::Reverse((it.killed_for_memory, it.bytes_per_second, it.growth, it.observed_us))
        });
        let metrics = Metric::all().filter(|metric| matches!(metric, Metric::Memory(..)));
        Leaks { processes, tree: self.tree_timeline(), warnings: self.warnings(metrics) }
    }

    fn growth(&self, id: ProcessId, gauges: &Gauges, rows: usize) -> Growth {
        let (profile, info) = (self.profile, &self.profile.tables[id]);
        let killed_for_memory = info.end.is_some_and(|end| end.ending == Ending::OutOfMemory);
        let has_exited = info.end.is_some_and(|end| matches!(end.ending, Ending::Exited(_)));
        let start = gauges.first.map_or(0, |usage| usage.time);
        let period = start..=gauges.last.time.saturating_sub(if has_exited { TEARDOWN } else { 0 });
        let series = |points: &[Usage], value: fn(&Usage) -> f64| {
            let points: Vec<_> = points
                .iter()
                .filter(|usage| period.contains(&usage.time))
                .map(|usage| (usage.time, value(usage)))
                .collect();
            trend(&points)
        };
        let was_forked = matches!(info.start.origin, Origin::Fork(_) | Origin::FoundUnder(_));
        // Pages that became its own without its having any more of them.
        let copied = series(&gauges.detailed, |usage| {
            usage.private_dirty.unwrap_or(0) as f64 - usage.resident() as f64
        });
        let dirtied = series(&gauges.detailed, |usage| usage.private_dirty.unwrap_or(0) as f64)
            .is_some_and(|it| it.has_grown);
        let kinds = [
            (
                Verdict::Leak,
                page_kind::ANONYMOUS,
                series(&gauges.timeline, |usage| usage.anonymous as f64 + usage.swap as f64),
            ),
            (Verdict::FileCache, page_kind::FILE, series(&gauges.timeline, |usage| usage.file as f64)),
            (Verdict::SharedMemory, page_kind::SHARED, series(&gauges.timeline, |usage| usage.shared as f64)),
            (Verdict::CopyOnWrite, page_kind::COPY_ON_WRITE, copied.filter(|_| was_forked && dirtied)),
        ];
        let observed_us = gauges.last.time.saturating_sub(start);
        let kinds: Vec<_> =
            kinds.into_iter().filter_map(|(verdict, kind, trend)| Some((verdict, kind, trend?))).collect();
        let growing = kinds.iter().filter(|it| it.2.is_growing).max_by(|a, b| a.2.rate.total_cmp(&b.2.rate));
        let grown = kinds.iter().filter(|it| it.2.has_grown).max_by(|a, b| a.2.growth.total_cmp(&b.2.growth));
        let (mut verdict, kind, shape) = match (growing, grown) {
            _ if kinds.is_empty() || (observed_us < SHORTEST && !killed_for_memory) => {
                (Verdict::TooShort, "", Trend::default())
            }
            (Some(&found), _) => found,
            (None, Some(&(_, kind, shape))) => (Verdict::WarmUp, kind, Trend { rate: 0.0, ..shape }),
            (None, None) => (Verdict::NoGrowth, "", Trend::default()),
        };

        let heap_is_whole = profile.sees_every_free(id);
        let heap = trend(&self.held_over_time(id, Pool::Heap, &period, is_malloc)).filter(|_| heap_is_whole);
        // A small block takes several times its size, with its header and its rounding.
        let heap_explains = heap.is_some_and(|heap| match verdict {
            Verdict::Leak => heap.is_growing && heap.rate > shape.rate / 5.0,
            _ => kind == page_kind::ANONYMOUS && heap.growth > shape.growth / 2.0,
        });
        if verdict == Verdict::Leak && heap.is_some() && !heap_explains {
            // Only what was freed can be retained; and mappings, such as Python's arenas, are held too.
            let mapped =
                trend(&self.held_over_time(id, Pool::Heap, &period, |it| !is_malloc(it))).unwrap_or_default();
            if self.freed_by(id, is_malloc) as f64 > shape.growth / 2.0 && mapped.rate < shape.rate / 2.0 {
                verdict = Verdict::Fragmentation;
            }
        }
        let pool = if heap_explains { Pool::Heap } else { Pool::Rss };
        let counts =
            |allocator: &Allocator| if heap_explains { is_malloc(allocator) } else { allocator.name == kind };
        let limit = gauges.limit.map(|limit| {
            let used =
                limit.used as f64 + shape.rate * gauges.last.time.saturating_sub(limit.time) as f64 / 1e6;
            // The kernel takes file pages back when it needs room.
            let runs_out = shape.rate > 0.0
                && verdict != Verdict::FileCache
                && info.end.is_none_or(|_| !killed_for_memory);
            let seconds_left = runs_out.then(|| ((limit.bytes as f64 - used) / shape.rate) as u64);
            Limit { bytes: limit.bytes, used: limit.used, is_cgroup: limit.is_cgroup, seconds_left }
        });
        Growth {
            label: self.process_label(id),
            pid: info.start.pid,
            verdict,
            observed_us,
            bytes_per_second: shape.rate as u64,
            growth: shape.growth as u64,
            since_us: (!kind.is_empty()).then_some(shape.since),
            heap_bytes_per_second: heap.map(|heap| heap.rate as i64),
            limit,
            killed_for_memory,
            pool,
            sites: self.growing_sites(id, pool, &period, counts, rows),
            before: gauges.baseline.clone(),
            timeline: self.timeline(id, gauges),
        }
    }
}
