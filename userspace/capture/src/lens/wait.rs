//! The `wall` and `gil` lenses: what each wait was for, and the stack that it began under.

use crate::{
    Error,
    probes::{Probes, Table},
    process::Process,
    recorder::Outbox,
    stack::StackKey,
};
use gpuprof_abi::wait::{Sleeper, ThreadWaits, Wait};
use gpuprof_recording::{self as recording, Moment, Reason, StackId, ThreadId};
use rustc_hash::FxHashMap;
use std::io::Read;
use zerocopy::FromBytes;

/// A wait that goes on is written in parts of about this length.
const PART: u64 = 1_000_000_000;

const MAX_PLACES: usize = 1 << 16;
const STOPPED_OR_TRACED: u32 = 0x4 | 0x8;

/// The number of a system call that only x86-64 has, or elsewhere one that no call has.
const fn on_x86(number: libc::c_long) -> libc::c_long {
    if cfg!(target_arch = "x86_64") { number } else { -number }
}
const SYS_POLL: libc::c_long = on_x86(7);
const SYS_SELECT: libc::c_long = on_x86(23);
const SYS_PAUSE: libc::c_long = on_x86(34);
const SYS_VFORK: libc::c_long = on_x86(58);

/// A wait whose stack is known, or is known to be missing.
#[derive(Clone, Copy)]
pub struct Begun {
    pub thread: ThreadId,
    pub stack: StackKey,
    pub reason: Reason,
    pub holds_gil: bool,
}

struct Ongoing {
    begun: Begun,
    recorded_until: u64,
    /// Whether it was already over at the last look. If it still is here, its end was lost.
    is_stale: bool,
}

pub struct Waits {
    table: Table<u32, ThreadWaits>,
    iterator: crate::probes::TaskIterator,
    /// By the kernel's thread id and the wait's start.
    ongoing: FxHashMap<(u32, u64), Ongoing>,
    /// The last stack that each thread had at each place.
    by_place: FxHashMap<(u32, u64), Begun>,
}

impl Waits {
    pub fn start(probes: &mut Probes) -> Result<Self, Error> {
        probes.attach_tracepoints("thread_wakeup", &["sched_wakeup"])?;
        probes.attach_tracepoints("thread_switch", &["sched_switch"])?;
        let iterator = probes.task_iterator("list_sleepers")?;
        Ok(Self {
            table: Table::open(probes, "WAITS")?,
            iterator,
            ongoing: FxHashMap::default(),
            by_place: FxHashMap::default(),
        })
    }

    /// The threads that are off the CPU, and whose stacks are not known.
    pub fn sleepers(&self) -> Vec<Sleeper> {
        let mut bytes = Vec::new();
        let _ = self.iterator.open().and_then(|mut file| file.read_to_end(&mut bytes));
        let all =
            bytes.chunks(size_of::<Sleeper>()).filter_map(|record| Sleeper::read_from_bytes(record).ok());
        all.filter(|sleeper| !self.ongoing.contains_key(&(sleeper.wait.key, sleeper.wait.since))).collect()
    }

    /// The wait as it stands now, unless it is over.
    pub fn current(table: &Table<u32, ThreadWaits>, key: u32, since: u64) -> Option<Wait> {
        table.get(key).map(|waits| waits.last).filter(|wait| wait.since == since && wait.until == 0)
    }

    pub fn goes_on(&self, wait: &Wait) -> bool {
        Self::current(&self.table, wait.key, wait.since).is_some()
    }

    pub fn begin(&mut self, wait: &Wait, mut begun: Begun) {
        if self.by_place.len() > MAX_PLACES {
            self.by_place.clear();
        }
        // A wait whose stack was not taken borrows that of the last one at the same place.
        match (begun.stack, wait.place) {
            (_, 0) => {}
            (StackKey::LOST, place) => {
                begun = self
                    .by_place
                    .get(&(wait.key, place))
                    .copied()
                    .filter(|old| old.thread == begun.thread)
                    .unwrap_or(begun)
            }
            (_, place) => _ = self.by_place.insert((wait.key, place), begun),
        }
        self.ongoing.entry((wait.key, wait.since)).or_insert(Ongoing {
            begun,
            recorded_until: wait.since,
            is_stale: false,
        });
    }

    pub fn has_begun(&self, wait: &Wait) -> bool {
        self.ongoing.contains_key(&(wait.key, wait.since))
    }

    pub fn end(&mut self, wait: &Wait, outbox: &mut Outbox) {
        if let Some(mut ongoing) = self.ongoing.remove(&(wait.key, wait.since)) {
            ongoing.record(wait, wait.until, outbox);
        }
    }

    /// Records the long waits up to now, or with `is_last` all of them.
    pub fn checkpoint(&mut self, time: u64, is_last: bool, outbox: &mut Outbox) {
        self.ongoing.retain(|&(key, since), ongoing| {
            if !is_last && time.saturating_sub(ongoing.recorded_until) < PART {
                return true;
            }
            let Some(wait) = Self::current(&self.table, key, since) else {
                return !std::mem::replace(&mut ongoing.is_stale, true);
            };
            // Its weight is settled only once it stands for itself alone.
            if is_last || wait.weight(time.saturating_sub(since)) == 1 {
                ongoing.record(&wait, time, outbox);
            }
            true
        });
    }

    pub fn stacks_in_use(&self) -> impl Iterator<Item = StackKey> {
        self.ongoing
            .values()
            .map(|ongoing| &ongoing.begun)
            .chain(self.by_place.values())
            .map(|begun| begun.stack)
    }
}

impl Ongoing {
    fn record(&mut self, wait: &Wait, until: u64, outbox: &mut Outbox) {
        let Begun { thread, stack, reason, holds_gil } = self.begun;
        let from = std::mem::replace(&mut self.recorded_until, until).min(until);
        let weight = wait.weight(until.saturating_sub(wait.since));
        let woken = if wait.woken == 0 { until } else { wait.woken.clamp(from, until) };
        for (start, end, reason) in [(from, woken, reason), (woken, until, Reason::Cpu)] {
            let (time, length) = (outbox.time(start), outbox.time(end) - outbox.time(start));
            if length > 0 {
                let at = Moment { time, thread, stack: StackId::EMPTY };
                outbox.event(stack, recording::Wait { at, length, weight, reason, holds_gil });
            }
        }
    }
}

pub fn reason(wait: &Wait, process: &Process) -> Reason {
    let [number, first, second] = wait.call;
    let is_gil = || process.python.as_ref().is_some_and(|python| python.gil_locks.contains(&first));
    match number as libc::c_long {
        _ if wait.state == 0 => Reason::Cpu,
        _ if wait.state & STOPPED_OR_TRACED != 0 => Reason::Stopped,
        libc::SYS_futex if is_gil() => Reason::Gil,
        libc::SYS_futex
        | libc::SYS_futex_waitv
        | libc::SYS_flock
        | libc::SYS_fcntl
        | libc::SYS_semop
        | libc::SYS_semtimedop => Reason::Lock,
        libc::SYS_nanosleep
        | libc::SYS_clock_nanosleep
        | SYS_PAUSE
        | libc::SYS_rt_sigsuspend
        | libc::SYS_rt_sigtimedwait => Reason::Sleep,
        // With no descriptors to watch. Python slept this way until 3.11.
        SYS_SELECT | libc::SYS_pselect6 if first as u32 == 0 => Reason::Sleep,
        SYS_POLL | libc::SYS_ppoll if second as u32 == 0 => Reason::Sleep,
        libc::SYS_wait4 | libc::SYS_waitid | SYS_VFORK | libc::SYS_clone | libc::SYS_clone3 => Reason::Child,
        // A call that was interrupted no longer says what it is, and neither does a 32-bit one.
        libc::SYS_restart_syscall => Reason::Other,
        -1 if wait.state == 1 || process.identity.command.is_empty() => Reason::Other,
        // This includes page faults, which are outside any system call.
        _ => Reason::Io,
    }
}
