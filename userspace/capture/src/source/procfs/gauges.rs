//! The kernel's own figures for each process's memory.

use super::smaps::{self, Subject, Walker};
use crate::{event::Reading, now, stalls, target::cgroup};
use gpuprof_abi::event::ExecId;
use gpuprof_recording::Usage;
use procfs::{Current, Meminfo, process::Process as Proc};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;

/// The nanoseconds between two rounds of readings, or this many for each process if that is longer.
const PERIOD: u64 = 100_000_000;
const PERIOD_PER_PROCESS: u64 = 4_000_000;
/// In system-wide mode, a process is read this often while it touches new pages, and otherwise far less.
const SYSTEM_WIDE_PERIOD: u64 = 2_000_000_000;
const IDLE_PERIOD_PER_PROCESS: u64 = 100_000_000;
const LIMIT_PERIOD: u64 = 5_000_000_000;
const SYSTEM_WIDE_LIMIT_PERIOD: u64 = 60 * LIMIT_PERIOD;
/// A doze skips no more than this. A longer gap means that gpuprof was held up, and cannot vouch for the figures.
const LONGEST_SKIP: u64 = 1_000_000_000;
/// A child of `vfork` has its parent's memory until its exec, which comes sooner than this.
const YOUNGEST_FORK: u64 = 30_000_000;
/// How long the end of a capture waits for a last reading of PSS.
const LAST_WALK: Duration = Duration::from_millis(200);

/// When a process's figures are next to be read, and what they last were.
#[derive(Default)]
struct Due {
    usage: u64,
    limit: u64,
    last: Usage,
}

#[derive(Clone, Copy)]
pub struct Limit {
    bytes: u64,
    used: u64,
    is_cgroup: bool,
}

impl Limit {
    pub fn room(&self) -> u64 {
        self.bytes.saturating_sub(self.used)
    }
}

pub struct Gauges {
    /// In system-wide mode `smaps` is not read at all, and the rest less often.
    system_wide: bool,
    walker: Option<Walker>,
    period: u64,
    next_round: u64,
    idle_period: u64,
    due: FxHashMap<ExecId, Due>,
    /// The nearest limit of each set of cgroups, in this round of readings.
    limits: FxHashMap<Vec<u8>, Option<Limit>>,
}

impl Gauges {
    pub fn new(system_wide: bool) -> Self {
        Self {
            system_wide,
            walker: (!system_wide).then(Walker::start).flatten(),
            period: PERIOD,
            next_round: 0,
            idle_period: 0,
            due: FxHashMap::default(),
            limits: FxHashMap::default(),
        }
    }

    /// Whether it is time to read them all again. If so, this starts the next period.
    pub fn is_due(&mut self, processes: usize) -> bool {
        if now() < self.next_round {
            return false;
        }
        let (period, idle_period) = match self.system_wide {
            true => (SYSTEM_WIDE_PERIOD, IDLE_PERIOD_PER_PROCESS * processes as u64),
            false => (PERIOD.max(PERIOD_PER_PROCESS * processes as u64), 0),
        };
        // A little early, or the poll that falls just short of the period would put the round off to the next one.
        (self.period, self.next_round, self.idle_period) =
            (period, now() + period - PERIOD / 10, idle_period);
        self.limits.clear();
        true
    }

    /// For a job that is known to have been idle: its last figures, at the time of each round that was left out. Growth is
    /// judged from readings that are evenly spread, so a long rest must weigh as much as it lasted.
    pub fn skipped_rounds(&mut self) -> Vec<Reading> {
        let (mut readings, until) = (Vec::new(), now().min(self.next_round + LONGEST_SKIP));
        while self.next_round + self.period <= until {
            let time = self.next_round;
            readings.extend(self.due.iter().map(|(&exec, due)| Reading::Usage {
                time,
                exec,
                usage: due.last,
            }));
            self.next_round += self.period;
        }
        readings
    }

    pub fn wants(&self, process: &Subject) -> bool {
        let may_be_vfork = process.forked.is_some_and(|time| now() - time < YOUNGEST_FORK);
        !may_be_vfork && self.due.get(&process.exec).is_none_or(|due| due.usage <= now())
    }

    pub fn on_touch(&mut self, exec: ExecId) {
        self.due.entry(exec).and_modify(|due| due.usage = 0);
    }

    pub fn forget(&mut self, exec: ExecId) {
        self.due.remove(&exec);
    }

    /// One round. The quick figures of every process come first, so that they are of one moment.
    pub fn read(&mut self, processes: &[Subject], is_last: bool) -> Vec<Reading> {
        let is_unlisted =
            |it: &&Subject| it.was_found && !self.system_wide && !self.due.contains_key(&it.exec);
        let (unlisted, mut readings): (Vec<_>, _) =
            (processes.iter().filter(is_unlisted).collect(), Vec::new());
        processes.iter().for_each(|process| self.read_quick_figures(process, &mut readings));
        readings.extend(unlisted.into_iter().filter_map(read_baseline).flatten());
        if let Some(walker) = &mut self.walker {
            let mut walked = walker.collect(Duration::ZERO);
            walker.request(processes.iter().copied().filter(|it| self.due.contains_key(&it.exec)), is_last);
            walked.extend(is_last.then(|| walker.collect(LAST_WALK)).into_iter().flatten());
            let current: FxHashSet<_> = processes.iter().map(|process| process.exec).collect();
            walked.retain(|(exec, ..)| current.contains(exec));
            readings.extend(walked.into_iter().map(|(exec, time, usage)| Reading::Usage {
                time,
                exec,
                usage,
            }));
        }
        readings
    }

    fn read_quick_figures(&mut self, process: &Subject, readings: &mut Vec<Reading>) {
        let Some((usage, proc)) = smaps::read_usage(process.pid) else { return };
        let (time, exec, is_new) = (now(), process.exec, !self.due.contains_key(&process.exec));
        let due = self.due.entry(exec).or_default();
        (due.usage, due.last) = (time + self.idle_period, usage);
        // A new process may still be on its way into its cgroup.
        if time >= due.limit && (!is_new || process.was_found) {
            due.limit = time + if self.system_wide { SYSTEM_WIDE_LIMIT_PERIOD } else { LIMIT_PERIOD };
            let cgroups = std::fs::read(format!("/proc/{}/cgroup", proc.pid)).unwrap_or_default();
            if let Some(Limit { bytes, used, is_cgroup }) =
                *self.limits.entry(cgroups).or_insert_with(|| nearest_limit(&proc))
            {
                readings.push(Reading::Limit { time, exec, bytes, used, is_cgroup });
            }
        }
        readings.push(Reading::Usage { time, exec, usage });
    }
}

/// What a process had resident before the attach.
fn read_baseline(&Subject { pid, exec, .. }: &Subject) -> Option<[Reading; 2]> {
    let (mut usage, proc) =
        smaps::read_usage(pid).filter(|(_, proc)| stalls::process_answers(proc.pid as u32))?;
    let time = now();
    let maps = proc
        .smaps()
        .inspect_err(|error| log::info!("cannot list the memory of process {pid}: {error}"))
        .ok()?;
    smaps::add_details(&mut usage, &maps);
    let peak = proc.status().ok().and_then(|status| status.vmhwm).unwrap_or(0) << 10;
    Some([
        Reading::Usage { time, exec, usage },
        Reading::Baseline { exec, peak, regions: smaps::regions(maps) },
    ])
}

/// Of the machine's size and the limits of the process's cgroups, the one with the least room left.
pub fn nearest_limit(proc: &Proc) -> Option<Limit> {
    let machine = Meminfo::current().ok().map(|it| Limit {
        bytes: it.mem_total,
        used: it.mem_total.saturating_sub(it.mem_available.unwrap_or(0)),
        is_cgroup: false,
    });
    let limits =
        cgroup::memory_limits(proc).into_iter().map(|(bytes, used)| Limit { bytes, used, is_cgroup: true });
    limits.chain(machine).min_by_key(Limit::room)
}
