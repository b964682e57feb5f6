//! The kernel's own figures for each process's memory, read from `/proc` as time goes by.

use crate::{
    now,
    process::{Process, live_thread},
    recorder::Outbox,
    target::cgroup,
};
use gpuprof_recording::{Baseline, Limit, Usage};
use procfs::{
    Current, Meminfo,
    process::{MMapPath, Process as Proc},
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const PERIOD: u64 = 100_000_000;
const PERIOD_PER_PROCESS: u64 = 4_000_000;
/// On a whole machine, a process is read this often while it touches new pages, and otherwise far less.
const FRUGAL_PERIOD: u64 = 2_000_000_000;
const IDLE_PERIOD_PER_PROCESS: u64 = 100_000_000;
/// Reading `smaps` walks a process's page tables, and can hold up its `mmap`. So the time to the next
/// reading is this many times what the last one took.
const WALK_SPACING: u64 = 150;
const LIMIT_PERIOD: u64 = 5_000_000_000;
const MAX_BASELINE_ROWS: usize = 100;

#[derive(Default)]
struct Due {
    usage: u64,
    walk: u64,
    limit: u64,
}

pub struct Gauges {
    /// Then `smaps` is not read at all, and the rest less often.
    is_frugal: bool,
    next: u64,
    idle_period: u64,
    /// By image.
    due: FxHashMap<u32, Due>,
    /// The nearest limit of each set of cgroups, in this round of readings.
    limits: FxHashMap<Vec<u8>, Option<(u64, u64, bool)>>,
}

impl Gauges {
    pub fn new(is_frugal: bool) -> Self {
        Self { is_frugal, next: 0, idle_period: 0, due: FxHashMap::default(), limits: FxHashMap::default() }
    }

    /// Whether it is time to read them all again.
    pub fn is_due(&mut self, processes: usize) -> bool {
        let is_due = now() >= self.next;
        if is_due {
            self.next = now()
                + if self.is_frugal {
                    FRUGAL_PERIOD
                } else {
                    PERIOD.max(PERIOD_PER_PROCESS * processes as u64)
                }
                - PERIOD / 10;
            self.idle_period = if self.is_frugal { IDLE_PERIOD_PER_PROCESS * processes as u64 } else { 0 };
            self.limits.clear();
        }
        is_due
    }

    pub fn wants(&self, image: u32) -> bool {
        self.due.get(&image).is_none_or(|due| due.usage <= now())
    }

    pub fn on_touch(&mut self, image: u32) {
        self.due.entry(image).and_modify(|due| due.usage = 0);
    }

    /// Returns the resident bytes.
    pub fn read(&mut self, process: &Process, outbox: &mut Outbox) -> Option<u64> {
        let open = |tid| {
            Proc::new(tid as i32)
                .ok()
                .and_then(|proc| Some((proc.status().ok().filter(|it| it.rssanon.is_some())?, proc)))
        };
        let (status, proc) = open(process.pid).or_else(|| open(live_thread(process.pid)?))?;
        let [anonymous, file, shared, swap, mapped] =
            [status.rssanon, status.rssfile, status.rssshmem, status.vmswap, status.vmdata]
                .map(|kib| kib.unwrap_or(0) << 10);
        let (time, is_new) = (now(), !self.due.contains_key(&process.image));
        let mut usage = Usage {
            time: outbox.time(time),
            process: process.id,
            anonymous,
            file,
            shared,
            swap,
            mapped,
            ..Usage::default()
        };
        let due = self.due.entry(process.image).or_default();
        due.usage = time + self.idle_period;
        if is_new && process.was_found && !self.is_frugal {
            outbox.record(Baseline { process: process.id, regions: regions(&proc) });
        }
        // A process that has only just started may be gone again before it is worth a walk.
        if time >= due.walk && !is_new && !self.is_frugal {
            let started = now();
            let rollup =
                proc.smaps_rollup().ok().and_then(|rollup| rollup.memory_map_rollup.0.into_iter().next());
            let field = |name| rollup.as_ref()?.extension.map.get(name).copied();
            (usage.proportional, usage.private_dirty) = (field("Pss"), field("Private_Dirty"));
            due.walk = time + (now() - started) * WALK_SPACING;
        }
        if time >= due.limit && (!is_new || process.was_found) {
            due.limit = time + LIMIT_PERIOD * if self.is_frugal { 60 } else { 1 };
            let cgroups = std::fs::read(format!("/proc/{}/cgroup", proc.pid)).unwrap_or_default();
            if let Some((bytes, used, is_cgroup)) =
                *self.limits.entry(cgroups).or_insert_with(|| nearest_limit(&proc))
            {
                outbox.record(Limit { time: usage.time, process: process.id, bytes, used, is_cgroup });
            }
        }
        outbox.record(usage);
        Some(anonymous + file + shared)
    }

    pub fn end(&mut self, image: u32) {
        self.due.remove(&image);
    }
}

/// Its size, how much of it is used, and whether it is a cgroup's.
fn nearest_limit(proc: &Proc) -> Option<(u64, u64, bool)> {
    let machine = Meminfo::current()
        .ok()
        .map(|it| (it.mem_total, it.mem_total.saturating_sub(it.mem_available.unwrap_or(0)), false));
    let limits = cgroup::memory_limits(proc).into_iter().map(|(bytes, used)| (bytes, used, true));
    limits.chain(machine).min_by_key(|(bytes, used, _)| bytes.saturating_sub(*used))
}

/// Resident bytes by mapping's name, largest first.
fn regions(proc: &Proc) -> Vec<(String, u64)> {
    let mut sums: BTreeMap<String, u64> = BTreeMap::new();
    for map in proc.smaps().into_iter().flatten() {
        let name = match map.pathname {
            MMapPath::Path(path) if path.to_string_lossy().starts_with("/dev/zero") => {
                "[shared anonymous]".into()
            }
            MMapPath::Path(path) => path.to_string_lossy().into_owned(),
            MMapPath::Heap => "[heap]".into(),
            MMapPath::Stack | MMapPath::TStack(_) => "[stack]".into(),
            MMapPath::Anonymous => "[anonymous]".into(),
            MMapPath::Vsys(_) => "[System V shared memory]".into(),
            _ => "[other]".into(),
        };
        *sums.entry(name).or_default() += map.extension.map.get("Rss").unwrap_or(&0);
    }
    let mut regions: Vec<_> = sums.into_iter().filter(|region| region.1 > 0).collect();
    regions.sort_by_key(|region| std::cmp::Reverse(region.1));
    let rest: u64 = regions.drain(regions.len().min(MAX_BASELINE_ROWS)..).map(|region| region.1).sum();
    regions.extend((rest > 0).then(|| ("[the rest]".into(), rest)));
    regions
}
