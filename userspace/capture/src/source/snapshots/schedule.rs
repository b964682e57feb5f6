//! Which process to take a snapshot of, and when.
//!
//! A snapshot takes a second or two of gpuprof's CPU for a PyTorch process, and more for a large one. So a capture takes one
//! near its start and one at its end, and others only of a process that has grown, at ever longer intervals. Tensors on
//! a device can pile up inside PyTorch's cache with no outward sign, so a process that has any gets a few more. A capture
//! that has no end takes one only after long growth. Either takes one each time a growing process's room is halved,
//! and when a process runs out of memory on a device. All times are in nanoseconds.

use gpuprof_abi::event::ExecId;
use rustc_hash::FxHashMap;

const SECOND: u64 = 1_000_000_000;
/// A process is left alone for this long, so that the many which live for a moment cost nothing.
const YOUNGEST: u64 = SECOND / 2;
/// Two snapshots of one process are at least this far apart, and after the second, this many times the cost of one.
const SHORTEST_GAP: u64 = 3 * SECOND / 2;
const GAP_OVER_COST: u64 = 2;
/// A process's floor is the least anonymous memory that it had in a stretch of this length.
const FLOOR_STRETCH: u64 = SECOND / 2;
/// A process has grown if its floor has risen by this much. A forked child needs more for its first snapshot, since
/// most are workers that hold only what their parent does.
const LEAST_GROWTH: u64 = 1 << 20;
const LEAST_FORK_GROWTH: u64 = 16 << 20;
/// In a capture without an end, growth is long if it has gone on for this long, and is this large, in bytes and as a
/// part of what the process had.
const LONG: u64 = 600 * SECOND;
const LEAST_LONG_GROWTH: u64 = 64 << 20;
const LONG_GROWTH_DIVISOR: u64 = 10;
/// A limit is near if less than this part of it is left. A process counts if it has grown by the second part of it.
const NEAR_DIVISOR: u64 = 4;
const NEARING_GROWTH_DIVISOR: u64 = 100;
/// An allocator that has this much free may be between two steps, or keep it for good. It takes more snapshots to tell.
const MUCH_FREE: u64 = 64 << 20;
const SNAPSHOTS_OF_MUCH_FREE: u32 = 4;
/// A process with tensors on a device is due after this many times the span of its snapshots so far.
const DEVICE_GAP_FACTOR: u64 = 2;
/// All snapshots together may take this much CPU, and then one part in so many of the time.
const ALLOWANCE: u64 = 6 * SECOND;
const COST_DIVISOR: u64 = 20;
const ENDLESS_COST_DIVISOR: u64 = 200;
/// While libraries are being imported, a snapshot is put off for this long, or for what finding that out cost times
/// [`COST_DIVISOR`]. An import that takes no more memory for this many pauses is stuck, and is waited for no longer.
const IMPORT_PAUSE: u64 = SECOND / 2;
const MOST_IDLE_PAUSES: u32 = 6;

#[derive(Default)]
struct Watched {
    is_fork: bool,
    anonymous: u64,
    floor: u64,
    /// When the current stretch began, and its least value so far.
    stretch: (u64, u64),
    /// The time and the floor of its last snapshot, or else of its first reading.
    last: (u64, u64),
    first_snapshot: Option<u64>,
    snapshots: u32,
    /// How many of the last snapshots in a row found [`MUCH_FREE`].
    with_much_free: u32,
    has_device_tensors: bool,
    cost: u64,
    not_before: u64,
    /// Its anonymous memory when it was last found importing, and how often in a row it had just that much.
    import: (u64, u32),
    /// Its limit, and how much anonymous memory it would have on reaching that.
    limit: Option<(u64, u64)>,
    room_at_last: Option<u64>,
    /// What it has taken on devices since its last snapshot. Frees are not taken off, since they do not say their size.
    on_devices: u64,
    /// Whether it has run out of memory on a device since its last snapshot began, and whether it had before.
    is_short: bool,
    was_short: bool,
}

impl Watched {
    fn growth(&self) -> u64 {
        self.floor.saturating_sub(self.last.1)
    }

    fn room(&self) -> Option<u64> {
        self.limit.map(|(_, reach)| reach.saturating_sub(self.anonymous))
    }

    fn nears_limit(&self) -> bool {
        self.limit.zip(self.room()).is_some_and(|((limit, _), room)| {
            room < limit / NEAR_DIVISOR
                && self.room_at_last.is_none_or(|last| room < last / 2)
                && self.growth() > limit / NEARING_GROWTH_DIVISOR
        })
    }

    fn is_pressed(&self) -> bool {
        self.is_short || self.nears_limit()
    }

    fn has_grown_long(&self, time: u64) -> bool {
        time >= self.last.0 + LONG
            && self.growth() >= LEAST_LONG_GROWTH.max(self.last.1 / LONG_GROWTH_DIVISOR)
    }

    fn is_worth_a_first(&self) -> bool {
        !self.is_fork || self.growth().max(self.on_devices) >= LEAST_FORK_GROWTH
    }

    fn is_due(&self, time: u64) -> bool {
        let Some(first) = self.first_snapshot else {
            return time >= self.last.0 + YOUNGEST && self.is_worth_a_first();
        };
        let gap = SHORTEST_GAP.max(if self.last.0 == first { 0 } else { GAP_OVER_COST * self.cost });
        let is_unsettled = (1..SNAPSHOTS_OF_MUCH_FREE).contains(&self.with_much_free);
        (is_unsettled && time >= self.last.0 + gap)
            || (self.has_device_tensors
                && time >= self.last.0 + gap.max(DEVICE_GAP_FACTOR * (self.last.0 - first)))
            || (self.growth().max(self.on_devices) >= LEAST_GROWTH
                && time >= self.last.0 + gap.max((self.last.0 - first) / 2))
    }
}

/// A snapshot to take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    pub exec: ExecId,
    /// Whether to leave it if the process is importing a library.
    pub may_wait: bool,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    /// With the bytes that its allocators had free and resident.
    Taken {
        free: u64,
        has_device_tensors: bool,
    },
    Importing,
    Failed,
}

pub struct Schedule {
    is_endless: bool,
    started: u64,
    spent: u64,
    processes: FxHashMap<ExecId, Watched>,
}

impl Schedule {
    pub fn new(is_endless: bool, started: u64) -> Self {
        Self { is_endless, started, spent: 0, processes: FxHashMap::default() }
    }

    pub fn on_usage(&mut self, exec: ExecId, is_fork: bool, time: u64, anonymous: u64) {
        let now = (time, anonymous);
        let new = || Watched { is_fork, floor: anonymous, stretch: now, last: now, ..Watched::default() };
        let process = self.processes.entry(exec).or_insert_with(new);
        (process.anonymous, process.stretch.1) = (anonymous, process.stretch.1.min(anonymous));
        if time >= process.stretch.0 + FLOOR_STRETCH {
            process.floor = std::mem::replace(&mut process.stretch, now).1;
            // What it gave back is no credit against later growth.
            process.last.1 = process.last.1.min(process.floor);
        }
    }

    pub fn on_limit(&mut self, exec: ExecId, bytes: u64, used: u64) {
        if let Some(process) = self.processes.get_mut(&exec) {
            process.limit = Some((bytes, process.anonymous + bytes.saturating_sub(used)));
        }
    }

    pub fn on_device_allocation(&mut self, exec: ExecId, bytes: u64) {
        self.processes.entry(exec).and_modify(|it| it.on_devices = it.on_devices.saturating_add(bytes));
    }

    pub fn on_shortage(&mut self, exec: ExecId) {
        self.processes.entry(exec).and_modify(|process| process.is_short = true);
    }

    /// What happens to a process from now on is news to this snapshot.
    pub fn on_order(&mut self, exec: ExecId) {
        self.processes.entry(exec).and_modify(|process| {
            process.was_short |= std::mem::take(&mut process.is_short);
            process.on_devices = 0;
        });
    }

    pub fn forget(&mut self, exec: ExecId) {
        self.processes.remove(&exec);
    }

    /// Of the processes that are due, one that is at or near its limit goes first, and then the one with the most memory that is new.
    pub fn next(&self, time: u64) -> Option<Order> {
        let divisor = if self.is_endless { ENDLESS_COST_DIVISOR } else { COST_DIVISOR };
        let has_allowance = self.spent < ALLOWANCE + time.saturating_sub(self.started) / divisor;
        let is_due = |process: &Watched| match self.is_endless {
            // A job that tries one batch size after another runs out again and again.
            _ if process.is_short && (has_allowance || !process.was_short) => true,
            _ if process.nears_limit() => time >= process.last.0 + GAP_OVER_COST * process.cost,
            _ if time < process.not_before => false,
            true => has_allowance && process.has_grown_long(time),
            // One snapshot cannot say what grows, so the largest process has its second whatever that costs.
            false => {
                (has_allowance || (process.snapshots == 1 && 2 * process.cost > ALLOWANCE))
                    && process.is_due(time)
            }
        };
        let unseen =
            |process: &Watched| if process.snapshots == 0 { process.anonymous } else { process.growth() };
        let due = self.processes.iter().filter(|(_, process)| is_due(process));
        let (&exec, process) = due.max_by_key(|(_, process)| (process.is_pressed(), unseen(process)))?;
        Some(Order { exec, may_wait: !process.is_pressed() && process.import.1 < MOST_IDLE_PAUSES })
    }

    /// The last snapshots of a capture that ends now and can wait for this long, the largest process first.
    pub fn last_orders(&self, time: u64, patience: u64) -> Vec<Order> {
        let is_wanted = |process: &Watched| match process.snapshots {
            0 => process.is_worth_a_first(),
            _ => time >= process.last.0 + SHORTEST_GAP && process.cost < patience,
        };
        let mut wanted: Vec<_> =
            self.processes.iter().filter(|it| !self.is_endless && is_wanted(it.1)).collect();
        wanted.sort_by_key(|(_, process)| std::cmp::Reverse(process.anonymous));
        wanted.into_iter().map(|(&exec, _)| Order { exec, may_wait: false }).collect()
    }

    /// `time` is when the snapshot began, and `cost` is the CPU time that it took.
    pub fn on_outcome(&mut self, exec: ExecId, time: u64, cost: u64, outcome: Outcome) {
        self.spent += if matches!(outcome, Outcome::Importing) { 0 } else { cost };
        let Some(process) = self.processes.get_mut(&exec) else { return };
        process.with_much_free = match outcome {
            Outcome::Importing => {
                let idle_pauses =
                    if process.import.0 == process.anonymous { process.import.1 + 1 } else { 0 };
                process.import = (process.anonymous, idle_pauses);
                // Growth is followed closely from the end of the last import on.
                process.first_snapshot = None;
                return process.not_before = time + IMPORT_PAUSE.max(COST_DIVISOR * cost);
            }
            Outcome::Taken { free: MUCH_FREE.., .. } => process.with_much_free + 1,
            Outcome::Taken { .. } | Outcome::Failed => 0,
        };
        process.has_device_tensors = matches!(outcome, Outcome::Taken { has_device_tensors: true, .. });
        process.first_snapshot.get_or_insert(time);
        (process.last, process.cost, process.import) = ((time, process.floor), cost, (0, 0));
        (process.snapshots, process.room_at_last) = (process.snapshots + 1, process.room());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const TAKEN: Outcome = Outcome::Taken { free: 0, has_device_tensors: false };

    /// The seconds at which a process that has this many MiB at each second gets a snapshot that costs a second.
    fn times(is_endless: bool, seconds: u64, limit: u64, mebibytes: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut schedule, exec, mut times) = (Schedule::new(is_endless, SECOND), ExecId(1), Vec::new());
        for second in 1..=seconds {
            let (time, anonymous) = (second * SECOND, mebibytes(second) * MIB);
            schedule.on_usage(exec, false, time, anonymous);
            schedule.on_limit(exec, limit * MIB, anonymous);
            if schedule.next(time).is_some() {
                schedule.on_outcome(exec, time, SECOND, TAKEN);
                times.push(second);
            }
        }
        times
    }

    #[test]
    fn a_steady_process_has_one_snapshot_and_none_from_an_agent() {
        assert_eq!(times(false, 3600, 1 << 20, |_| 500), [2]);
        assert_eq!(times(true, 3600, 501, |_| 500), [0; 0]);
    }

    #[test]
    fn a_growing_process_has_several_soon_and_few_in_a_day() {
        let times = times(false, 86_400, 1 << 30, |second| 500 + 2 * second);
        assert!(times.partition_point(|&it| it < 15) >= 4 && times.len() < 30, "{times:?}");
    }

    #[test]
    fn a_device_that_fills_brings_snapshots_and_running_out_brings_one_at_once() {
        let (mut schedule, exec, mut times) = (Schedule::new(false, 0), ExecId(1), Vec::new());
        for second in 1..=100 {
            schedule.on_usage(exec, false, second * SECOND, 500 * MIB);
            match second {
                ..=9 => schedule.on_device_allocation(exec, 20 * MIB),
                50 | 80.. => schedule.on_shortage(exec),
                _ => {}
            }
            if schedule.next(second * SECOND).is_some() {
                schedule.on_order(exec);
                schedule.on_outcome(exec, second * SECOND, SECOND, TAKEN);
                times.push(second);
            }
        }
        // Twenty failures in a row get only what the allowance has left: it is 10.2 s by the 84th second.
        assert_eq!(times, [2, 4, 6, 8, 11, 50, 80, 81, 82, 83, 84]);
    }

    #[test]
    fn a_steady_process_with_tensors_on_a_device_has_three_soon_and_few_in_a_day() {
        let (mut schedule, exec) = (Schedule::new(false, 0), ExecId(1));
        let is_taken = |&second: &u64| {
            schedule.on_usage(exec, false, second * SECOND, 500 * MIB);
            let outcome = Outcome::Taken { free: 0, has_device_tensors: true };
            schedule
                .next(second * SECOND)
                .map(|_| schedule.on_outcome(exec, second * SECOND, SECOND, outcome))
                .is_some()
        };
        let times: Vec<_> = (0..86_400).filter(is_taken).collect();
        assert!(times[..4] == [1, 3, 7, 19] && times.len() <= 12, "{times:?}");
    }

    #[test]
    fn an_agent_waits_for_long_growth_or_a_near_limit() {
        assert_eq!(times(true, 1300, 1 << 20, |second| 500 + second), [601, 1201]);
        assert_eq!(times(true, 45, 1000, |second| 500 + 10 * second), [26, 39, 45]);
    }
}
