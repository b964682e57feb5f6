//! Why each process's memory grows. The JSON of `gpuprof leaks` is these structs.
//!
//! The kernel's counters say whether it grows, and in which kind of page. Its snapshots and its heap then tell a leak
//! from fragmentation and name the holder, and the pool that shows the growth names the lines.

mod caches;
mod culprit;
mod on_devices;
mod pools;
mod process;
mod sites;
mod state;
mod store_line;
mod stores;
mod subject;
mod timeline;
mod trend;
mod words;

pub use caches::Cache;
pub use pools::PoolGrowth;
pub use sites::Site;
pub use state::{GrowingHolder, Retention};
pub use timeline::{Point, TreePoint};

use crate::{Metric, Row, View, snapshot::Held};
use gpuprof_recording::{Ending, Micros, Pool, ProcessId};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Growth over less time than this cannot be told from start-up.
const SHORTEST: Micros = 5_000_000;
/// A process that exits is judged without its last moments, which are at least the first of these long and at most the
/// second. A program frees everything on its way out, which says nothing of how it ran.
const TEARDOWN: Micros = 700_000;
const LONGEST_TEARDOWN: Micros = 4_000_000;

/// Under steps of varying sizes, an allocator's memory creeps up to the largest step's needs, and stops there, or is given back and
/// creeps up again. Within this long that cannot be told from lasting growth, unless it has added this share to the most that the
/// process had before.
const SETTLING: Micros = 60_000_000;
const BEYOND_SETTLING: f64 = 0.5;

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

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Fragmentation => "fragmentation or allocator retention",
            Self::WarmUp => "warm-up or bounded cache",
            Self::FileCache => "file cache",
            Self::SharedMemory => "shared memory",
            Self::CopyOnWrite => "copy-on-write in forked workers",
            Self::NoGrowth => "no growth",
            Self::TooShort => "too short to tell",
        }
    }
}

#[derive(Serialize)]
pub struct Leaks {
    /// The fastest growing first.
    pub processes: Vec<Growth>,
    /// All of them together, with shared pages counted once.
    pub tree: Vec<TreePoint>,
    /// Device memory, pinned memory and tensors, for each process and place.
    pub pools: Vec<PoolGrowth>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Growth {
    pub label: String,
    pub pid: u32,
    #[serde(skip)]
    pub process: ProcessId,
    pub verdict: Verdict,
    pub observed_us: Micros,
    /// The rate of the kind of memory that the verdict is about.
    pub bytes_per_second: u64,
    pub growth: u64,
    pub since_us: Option<Micros>,
    /// The rate of the live `malloc` blocks. It is absent unless every free was seen.
    pub heap_bytes_per_second: Option<i64>,
    /// Whether the process runs Python, and whether its file pages grow as well.
    pub is_python: bool,
    pub file_grows_too: bool,
    /// The variable that grows. Under fragmentation, its small blocks may be what pins the free ones.
    pub holder: Option<GrowingHolder>,
    /// What else leaks beside it: other holders, and native memory with its line.
    pub other_holders: Vec<GrowingHolder>,
    pub native_bytes_per_second: Option<u64>,
    pub native_line: Option<Row<()>>,
    #[serde(skip)]
    has_tensors: bool,
    /// Whether it grew too little, in too short a time, to rule out an allocator that is settling.
    #[serde(skip)]
    pub(crate) is_within_settling: bool,
    /// Whether what leaks is known to be outside Python's objects and the buffers that a snapshot reads. If so, `holder` is only
    /// one whose objects may own it.
    pub is_native: bool,
    /// The native library that asks for such memory; and its cache, if it is one that gpuprof knows.
    pub library: Option<String>,
    pub cache: Option<&'static Cache>,
    /// The line that makes the memory, and the line that adds to the holder. Each is absent unless the evidence singles one out.
    pub made_at: Option<Row<()>>,
    pub stored_at: Option<Row<()>>,
    /// By its snapshots, the rate of the memory that its allocators have in use, and that of the free, if it rises.
    pub in_use_bytes_per_second: Option<i64>,
    pub free_bytes_per_second: Option<u64>,
    /// What an allocator keeps after growth has stopped.
    pub retention: Option<Retention>,
    /// What importing libraries took. The time of that is not judged.
    pub imported: u64,
    pub held: Option<Held>,
    pub limit: Option<Limit>,
    pub killed_for_memory: bool,
    /// Which pool the sites come from.
    pub pool: Pool,
    pub sites: Vec<Row<Site>>,
    /// What was resident before the attach, by mapping.
    pub before: Vec<(String, u64)>,
    pub timeline: Vec<Point>,
    /// What came after this was the process giving its memory back as it exited.
    pub judged_until_us: Micros,
}

impl Growth {
    /// Whether it is only an allocator's free memory that grows, for no known reason, and for less time than settling takes.
    pub(crate) fn may_level_off(&self) -> bool {
        let is_explained = self.retention.is_some() || self.cache.is_some() || self.killed_for_memory;
        self.verdict == Verdict::Fragmentation && !is_explained && self.observed_us < SETTLING
    }

    /// Small blocks that pile up can keep the free memory between them from ever being used again.
    pub(crate) fn is_unproven(&self) -> bool {
        self.may_level_off() && self.holder.is_none()
    }

    /// For how many seconds its rate can be carried forward.
    fn horizon(&self) -> u64 {
        match self.verdict {
            // A page is copied only once.
            Verdict::CopyOnWrite => {
                let pages = self.timeline.last().map_or(0, |point| point.anonymous);
                pages.saturating_sub(self.growth) / self.bytes_per_second.max(1)
            }
            _ if self.is_unproven() => SETTLING / 1_000_000,
            _ => u64::MAX,
        }
    }
}

#[derive(Serialize)]
pub struct Limit {
    pub bytes: u64,
    pub used: u64,
    /// If not, it is the machine's memory.
    pub is_cgroup: bool,
    /// At the rate of all the processes that grow under this limit. It is absent unless this one's growth is steady, and may last
    /// that long.
    pub seconds_left: Option<u64>,
    pub growing_processes: usize,
}

/// When a process that was seen for this period, and then exited, last held as much as it ever did near its end.
fn before_teardown(points: impl Iterator<Item = (Micros, f64)>, start: Micros, end: Micros) -> Micros {
    let earliest = end.saturating_sub(LONGEST_TEARDOWN.min(end.saturating_sub(start) / 3));
    let highest =
        points.filter(|point| (earliest..=end).contains(&point.0)).max_by(|a, b| a.1.total_cmp(&b.1));
    highest.map_or(end, |point| point.0).min(end.saturating_sub(TEARDOWN))
}

impl View<'_> {
    /// Processes that grow under one limit reach it together.
    fn share_limits(&self, processes: &mut [Growth]) {
        let limit_of = |growth: &Growth| {
            let (info, limit) = (&self.profile.tables[growth.process], growth.limit.as_ref()?);
            let takes_room =
                growth.bytes_per_second > 0 && growth.verdict != Verdict::FileCache && info.end.is_none();
            takes_room
                .then(|| (info.labels.get("host"), info.labels.get("cgroup").filter(|_| limit.is_cgroup)))
        };
        let mut sums: FxHashMap<_, (f64, usize)> = FxHashMap::default();
        for (key, growth) in processes.iter().filter_map(|growth| Some((limit_of(growth)?, growth))) {
            let sum = sums.entry(key).or_default();
            *sum = (sum.0 + growth.bytes_per_second as f64, sum.1 + 1);
        }
        for growth in processes {
            let horizon = growth.horizon();
            if let Some(((rate, count), limit)) =
                limit_of(growth).map(|key| sums[&key]).zip(growth.limit.as_mut())
            {
                let share = growth.bytes_per_second as f64 / rate;
                let left = limit.seconds_left.map(|alone| (alone as f64 * share) as u64);
                limit.seconds_left = left.filter(|&left| left < horizon);
                limit.growing_processes = count;
            }
        }
    }

    pub fn leaks(&self, rows: usize) -> Leaks {
        let profile = self.profile;
        let is_worth_a_word =
            |id: &ProcessId| profile.tables[*id].end.is_none_or(|end| end.ending != Ending::Exec);
        let all = profile.gauges.iter().filter(|(id, gauges)| is_worth_a_word(id) && gauges.first.is_some());
        let mut processes: Vec<_> =
            all.map(|(&id, gauges)| process::growth(self, id, gauges, rows)).collect();
        self.share_limits(&mut processes);
        processes.sort_by_key(|it| {
            std::cmp::Reverse((
                it.killed_for_memory,
                it.bytes_per_second,
                it.retention.is_some(),
                it.growth,
                it.observed_us,
            ))
        });
        let metrics = Metric::built_in().filter(|metric| matches!(metric, Metric::Memory(..)));
        Leaks {
            processes,
            tree: self.tree_timeline(),
            pools: self.pool_growth(rows),
            warnings: self.warnings(metrics),
        }
    }
}
