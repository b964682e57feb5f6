//! Feeding each process's [`Governor`], and doing what it says.

use super::{
    Worker,
    governor::{Governor, Phase, SHORTEST_LOOK, Spent},
    launch_governor::ALLOWANCE,
    launch_pacing::Launchers,
    scheduling::Scheduling,
};
use crate::{
    Error,
    event::Event,
    lens::cpu::period,
    now,
    probe_time::ProbeTime,
    source::ebpf::probes::{Counters, Probes, Table},
};
use gpuprof_abi::{
    allocation::{IN_BURST, IN_WINDOW, Totals, WHOLE_WEIGHT},
    event::ExecId,
};
use gpuprof_recording::{Lens, ProcessId, extension::Gap};
use rustc_hash::FxHashMap;
use std::{sync::Arc, time::Duration};

/// What a `malloc` and its `free` are taken to cost, in nanoseconds, until samples tell.
const USUAL_COST: f64 = 3000.0;
/// How many samples that guess counts for.
const USUAL_COST_SAMPLES: f64 = 6.0;
/// Samples fall in other probes too, and far fewer calls than this are not to be billed for them.
const FEW_CALLS: f64 = 20_000.0;
/// A stack costs about as much as this many calls.
const CALLS_PER_STACK: u64 = 8;
/// What a call of CUDA's runtime costs, and a tensor with its free, in calls.
pub const CALLS_PER_GPU_CALL: u64 = 3;
pub const CALLS_PER_TENSOR: u64 = 2;
/// A tensor's call costs this many usual ones in a job that computes on the CPU, whose operators leave the caches cold.
const COLD_FACTOR: u64 = 2;

/// The part of the cap that the heap and the tensor lens share. The rest is left for the lenses that sample.
const GOVERNED_PART: f64 = 0.8;
/// Where a process has both, the heap has this much of that. It can go on in windows, and the tensor lens cannot.
const HEAP_BESIDE_TENSORS: f64 = 0.4;
/// Once a process's launches have been paused, each of the two has this part of the cap.
const PART_BESIDE_LAUNCHES: f64 = 0.25;

/// A process is growing if its anonymous memory has passed its earlier most by this many KiB.
const LEAST_GROWTH: u64 = 256;

/// A pid, and the lens that is governed.
type Key = (u32, Lens);

struct Paced {
    process: ProcessId,
    exec: ExecId,
    governor: Governor,
    looked: u64,
    due: u64,
    calls: u64,
    /// What a call was taken to cost at the last look.
    cost: f64,
    /// The time, and its CPU time, when it was first probed.
    start: (u64, u64),
    scheduling: Scheduling,
    /// The most anonymous memory that it has had at a look since its probes first came out, in KiB.
    most_anonymous: Option<u64>,
}

pub struct Pacing {
    max_overhead: f64,
    totals: Table<ExecId, Totals>,
    weights: Table<ExecId, u64>,
    counters: Counters,
    processes: FxHashMap<Key, Paced>,
    pub cost: CallCost,
    pub launchers: Launchers,
}

/// What a probed call costs, in nanoseconds.
pub struct CallCost {
    probe_time: Arc<ProbeTime>,
    /// The calls among which that time is shared out.
    calls: u64,
    /// The time that one sample stands for.
    period: f64,
}

impl CallCost {
    pub fn new(probe_time: Arc<ProbeTime>, frequency: u32) -> Self {
        Self { probe_time, calls: 0, period: period(frequency) as f64 }
    }

    /// While the heap's probes are between windows, neither samples nor calls count.
    pub fn add_calls(&mut self, count: u64) {
        self.calls += if self.probe_time.is_lull() { 0 } else { count };
    }

    /// For probes that no governor paces, whose samples would otherwise be billed to the calls.
    pub fn add_other(&mut self, nanoseconds: f64) {
        self.add_calls((nanoseconds / USUAL_COST) as u64);
    }

    fn sampled(&self) -> f64 {
        self.probe_time.total() as f64
    }

    /// For probes that are in now, whose latest samples have yet to arrive.
    pub fn at_most(&self) -> f64 {
        USUAL_COST.max(self.sampled() / (self.calls as f64 + FEW_CALLS))
    }

    pub fn likely(&self) -> f64 {
        let guessed = USUAL_COST_SAMPLES * self.period;
        match self.sampled() {
            0.0 => USUAL_COST,
            sampled => (sampled + guessed) / (self.calls as f64 + guessed / USUAL_COST),
        }
    }
}

pub fn heap_calls(totals: &Totals) -> u64 {
    totals.functions.iter().map(|sums| sums.count + sums.failures).sum::<u64>()
        + CALLS_PER_STACK * totals.stacks
}

pub fn process_name(pid: u32) -> String {
    let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
    stat.map(|stat| stat.comm).unwrap_or_default()
}

pub fn cpu_time(pid: u32) -> u64 {
    let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
    stat.map_or(0, |stat| (stat.utime + stat.stime) * 1_000_000_000 / procfs::ticks_per_second())
}

impl Paced {
    /// Its [stretch](Scheduling::stretch_since), and how many threads share its time in probes. A pool's threads keep CPUs busy, but if the first
    /// thread makes the calls, they all wait while that one is in a probe.
    fn load(&self, pid: u32, time: u64, totals: &Totals) -> (f64, f64) {
        let stretch = Scheduling::of(pid).stretch_since(self.scheduling);
        let busy = stretch * cpu_time(pid).saturating_sub(self.start.1) as f64 / (time - self.start.0) as f64;
        let most = (totals.stacks + totals.tensors) as f64 / totals.on_first_thread.max(1) as f64;
        (stretch, busy.min(most).max(1.0))
    }

    fn has_grown(&mut self, pid: u32) -> Option<bool> {
        let anonymous = procfs::process::Process::new(pid as i32).ok()?.status().ok()?.rssanon?;
        let most = self.most_anonymous.get_or_insert(anonymous);
        let has_grown = anonymous > *most + LEAST_GROWTH;
        if has_grown {
            *most = anonymous;
        }
        Some(has_grown)
    }
}

impl Pacing {
    pub fn open(probes: &Probes, max_overhead: f64, cost: CallCost) -> Result<Self, Error> {
        let (totals, weights) = (Table::open(probes, "TOTALS")?, Table::open(probes, "WINDOW_WEIGHTS")?);
        Ok(Self {
            max_overhead,
            totals,
            weights,
            counters: Counters::open(probes)?,
            cost,
            launchers: Launchers::open(probes, max_overhead)?,
            processes: FxHashMap::default(),
        })
    }

    pub fn watch(&mut self, key @ (pid, _): Key, process: ProcessId, exec: ExecId, can_pause: bool) {
        if self.processes.get(&key).is_none_or(|paced| paced.process != process) {
            self.forget(key);
            let (governor, looked) = (Governor::new(self.max_overhead, can_pause), now());
            let due = looked + SHORTEST_LOOK as u64;
            self.processes.insert(
                key,
                Paced {
                    process,
                    exec,
                    governor,
                    looked,
                    due,
                    calls: 0,
                    cost: USUAL_COST,
                    start: (looked, cpu_time(pid)),
                    scheduling: Scheduling::of(pid),
                    most_anonymous: None,
                },
            );
        }
    }

    pub fn forget(&mut self, key: Key) {
        let Some(paced) = self.processes.remove(&key) else { return };
        if key.1 == Lens::Heap {
            self.weights.remove(paced.exec);
            self.note_lull();
        }
    }

    pub fn is_continuous(&self, key: Key) -> bool {
        self.processes.get(&key).is_none_or(|paced| paced.governor.phase == Phase::Continuous)
    }

    pub fn leaves_all_in(&self) -> bool {
        self.processes.keys().all(|&key| self.is_continuous(key)) && self.launchers.are_all_in()
    }

    pub fn time_to_next(&self) -> Option<Duration> {
        let due = self.processes.values().map(|paced| paced.due).chain(self.launchers.next_due());
        due.min().map(|due| Duration::from_nanos(due.saturating_sub(now())))
    }

    /// The part of the cap that a lens has in a process.
    fn part(&self, (pid, lens): Key) -> f64 {
        let has_both =
            [Lens::Heap, Lens::Tensor].iter().all(|&lens| self.processes.contains_key(&(pid, lens)));
        match lens {
            _ if self.launchers.have_paused(pid) => PART_BESIDE_LAUNCHES,
            _ if !has_both => GOVERNED_PART,
            Lens::Heap => GOVERNED_PART * HEAP_BESIDE_TENSORS,
            _ => GOVERNED_PART * (1.0 - HEAP_BESIDE_TENSORS),
        }
    }

    /// Starts a window once all its probes are in. That takes a good part of its length, and what they saw meanwhile must not count.
    fn start_window(&mut self, key: Key, weight: f64, flag: u64) -> Option<()> {
        let paced = self.processes.get_mut(&key)?;
        self.counters.start_window();
        self.weights.set(paced.exec, (weight * WHOLE_WEIGHT as f64) as u64 | flag);
        let late = now() - paced.looked;
        (paced.looked, paced.due) = (paced.looked + late, paced.due + late);
        paced.calls = self.totals.get(paced.exec).map_or(paced.calls, |totals| heap_calls(&totals));
        Some(())
    }

    /// CUDA's calls are probed throughout, so a job that makes them has no lull.
    fn note_lull(&self) {
        let phases = || self.processes.iter().filter(|it| it.0.1 == Lens::Heap).map(|it| it.1.governor.phase);
        let is_lull = phases().any(|phase| phase != Phase::Continuous)
            && !phases().any(|phase| matches!(phase, Phase::Window { .. } | Phase::Burst { .. }))
            && !self.launchers.have_called();
        self.cost.probe_time.set_lull(now(), is_lull);
    }

    /// Returns the phase before and after.
    fn step(&mut self, key @ (pid, lens): Key) -> Option<(Phase, &Paced)> {
        let totals = self.totals.get(self.processes.get(&key)?.exec);
        // As with launches, it takes whole steps to see which lines hold a device's memory.
        let is_of_device = lens == Lens::Tensor && totals.is_some_and(|totals| totals.gpu_calls > 0);
        let (part, paced) = (self.part(key), self.processes.get_mut(&key)?);
        let calls = totals.map_or(paced.calls, |totals| match lens {
            Lens::Heap => heap_calls(&totals),
            _ => CALLS_PER_TENSOR * totals.tensors,
        });
        let new_calls = calls.saturating_sub(std::mem::replace(&mut paced.calls, calls));
        let is_cold = lens == Lens::Tensor && !is_of_device;
        self.cost.add_calls(if is_cold { COLD_FACTOR * new_calls } else { new_calls });
        let before = paced.governor.phase;
        let cost = if before == Phase::Continuous { self.cost.at_most() } else { self.cost.likely() };
        let cost = if is_cold { cost.max(COLD_FACTOR as f64 * USUAL_COST) } else { cost };
        let time = now();
        // Most processes of a large job are idle, and reading `/proc` for each would be most of this thread's work.
        let (stretch, parallelism) =
            totals.filter(|_| new_calls > 0).map_or((1.0, 1.0), |totals| paced.load(pid, time, &totals));
        let elapsed = (time - std::mem::replace(&mut paced.looked, time)) as f64;
        let is_growing = matches!(before, Phase::Gap | Phase::Dropped) && paced.has_grown(pid) == Some(true);
        paced.due = time.saturating_add(paced.governor.step(&Spent {
            elapsed,
            probes: new_calls as f64 * cost * stretch,
            revision: cost / std::mem::replace(&mut paced.cost, cost),
            parallelism,
            is_growing,
            part,
            allowance: if is_of_device { ALLOWANCE } else { 0.0 },
        }) as u64);
        if lens == Lens::Heap && matches!(paced.governor.phase, Phase::Gap | Phase::Dropped) {
            self.weights.set(paced.exec, 0);
        }
        Some((before, paced))
    }
}

impl Worker {
    pub(super) fn pace(&mut self) -> Option<()> {
        let due = self.pacing.as_ref()?.processes.iter().filter(|(_, paced)| paced.due <= now());
        for (pid, lens) in due.map(|(&key, _)| key).collect::<Vec<_>>() {
            let cap = 100.0 * self.pacing.as_ref()?.max_overhead;
            let (before, paced) = self.pacing.as_mut()?.step((pid, lens))?;
            let (process, phase, windows) = (paced.process, paced.governor.phase, paced.governor.windows);
            match phase {
                Phase::Continuous => continue,
                Phase::Window { weight } | Phase::Burst { weight } => {
                    self.resume(pid, lens);
                    let flag = if matches!(phase, Phase::Burst { .. }) { IN_BURST } else { IN_WINDOW };
                    self.pacing.as_mut()?.start_window((pid, lens), weight, flag);
                }
                Phase::Gap | Phase::Dropped => self.pause(pid, lens),
            }
            self.pacing.as_ref()?.note_lull();
            if before == Phase::Continuous {
                self.report(Event::Coverage { time: now(), pid, process, lens, active: false });
            }
            let done = match (before, phase) {
                (Phase::Dropped | Phase::Burst { .. }, _) => continue,
                (_, Phase::Dropped) if lens == Lens::Heap => {
                    let text = "the heap lens was dropped, so its totals are too low".into();
                    self.report(Event::Gap { process: Some(process), lens: Gap::HEAP_WINDOWS.into(), text });
                    "was dropped, so its totals are too low: from then on it counts only blocks that are large enough to be mapped"
                }
                (_, Phase::Dropped) => "was dropped, so its figures cover only the time until then",
                (_, Phase::Window { .. }) if windows == 1 => {
                    "went on in short windows, from which bytes allocated and counts are estimated"
                }
                _ => continue,
            };
            let name = process_name(pid);
            self.report(Event::Notice(format!(
                "the {lens} lens cost {name} more than {cap:.0}%, and {done}; for what memory is held, see rss, or pass `--max-overhead off`"
            )));
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_samples_outweigh_the_guess_and_one_does_not() {
        let likely = |frequency| {
            let mut cost = CallCost::new(Arc::default(), frequency);
            cost.add_calls(10_000);
            cost.probe_time.add(0, 10_000 * 1000);
            cost.likely()
        };
        assert!((1000.0..1050.0).contains(&likely(9999)), "{}", likely(9999));
        assert!((2000.0..USUAL_COST).contains(&likely(99)), "{}", likely(99));
    }
}
