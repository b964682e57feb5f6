//! Feeding each process's [`LaunchGovernor`], and taking its launch probes out and in.

use super::{
    Worker,
    launch_governor::{Costs, LaunchGovernor, Tally, Turn},
    pacing::{CALLS_PER_GPU_CALL, CALLS_PER_TENSOR, CallCost, cpu_time, heap_calls, process_name},
    scheduling::Scheduling,
};
use crate::{
    Error,
    event::{Event, Reading},
    now,
    source::ebpf::probes::{Probes, Table},
};
use gpuprof_abi::{
    allocation::Totals,
    cuda::{Caller, MAX_CALLERS, Request},
    event::ExecId,
};
use gpuprof_recording::Lens;
use rustc_hash::FxHashMap;

const PERIOD: u64 = 100_000_000;
/// Each look during a pause records an estimate for every stack.
const PERIOD_IN_PAUSE: u64 = 200_000_000;
/// The probes are taken out this long after they were told to pass launches over, or after the last try.
const UNLINK_DELAY: u64 = 5_000_000;

struct Launcher {
    exec: ExecId,
    governor: LaunchGovernor,
    due: u64,
    gpu_calls: u64,
    scheduling: Scheduling,
    has_paused: bool,
}

pub struct Launchers {
    max_overhead: f64,
    totals: Table<ExecId, Totals>,
    paused: Table<ExecId, u32>,
    callers: Table<u32, Caller>,
    /// By pid.
    processes: FxHashMap<u32, Launcher>,
}

impl Launchers {
    pub fn open(probes: &Probes, max_overhead: f64) -> Result<Self, Error> {
        Ok(Self {
            max_overhead,
            totals: Table::open(probes, "TOTALS")?,
            paused: Table::open(probes, "LAUNCHES_PAUSED")?,
            callers: Table::open(probes, "CALLERS")?,
            processes: FxHashMap::default(),
        })
    }

    pub fn watch(&mut self, pid: u32, exec: ExecId) {
        if self.processes.get(&pid).is_none_or(|launcher| launcher.exec != exec) {
            self.forget(pid);
            let tally = self.tally(pid, exec);
            let (governor, due) = (LaunchGovernor::new(self.max_overhead, tally), tally.time + PERIOD);
            self.processes.insert(
                pid,
                Launcher {
                    exec,
                    governor,
                    due,
                    gpu_calls: 0,
                    scheduling: Scheduling::of(pid),
                    has_paused: false,
                },
            );
        }
    }

    pub fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid).into_iter().for_each(|launcher| _ = self.paused.remove(launcher.exec));
    }

    pub fn have_paused(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|launcher| launcher.has_paused)
    }

    pub fn have_called(&self) -> bool {
        self.processes.values().any(|launcher| launcher.gpu_calls > 0)
    }

    pub fn are_all_in(&self) -> bool {
        !self.processes.values().any(|launcher| launcher.governor.is_paused())
    }

    pub fn next_due(&self) -> Option<u64> {
        self.processes.values().map(|launcher| launcher.due).min()
    }

    fn tally(&self, pid: u32, exec: ExecId) -> Tally {
        let idle = Tally { time: now(), cpu_time: cpu_time(pid), ..Tally::default() };
        self.totals.get(exec).map_or(idle, |it| Tally {
            launches: it.launches,
            others: it.gpu_calls.saturating_sub(it.launches),
            calls: CALLS_PER_GPU_CALL * it.gpu_calls + CALLS_PER_TENSOR * it.tensors + heap_calls(&it),
            ..idle
        })
    }

    /// A launch whose return was not seen would seem to last for ever, and hide every later call of its thread.
    fn is_in_launch(&self, exec: ExecId) -> bool {
        let keys = self.callers.keys().take(MAX_CALLERS as usize);
        keys.filter_map(|key| self.callers.get(key)).any(|caller| {
            caller.who.exec == exec
                && caller.stack_pointer != 0
                && Request(caller.request).has(Request::LAUNCH)
        })
    }

    fn step(&mut self, pid: u32, exec: ExecId, cost: &mut CallCost) -> Option<(Turn, &mut Launcher)> {
        let tally = self.tally(pid, exec);
        let launcher = self.processes.get_mut(&pid)?;
        let gpu_calls = launcher.gpu_calls.max(tally.launches + tally.others);
        cost.add_calls(
            CALLS_PER_GPU_CALL * (gpu_calls - std::mem::replace(&mut launcher.gpu_calls, gpu_calls)),
        );
        let stretch = Scheduling::of(pid).stretch_since(launcher.scheduling);
        let of_launch = CALLS_PER_GPU_CALL as f64 * cost.at_most() * stretch;
        let turn = launcher.governor.step(tally, &Costs { of_launch, of_call: cost.likely() });
        launcher.due = tally.time
            + match turn {
                Turn::StayIn | Turn::GoIn(_) => PERIOD,
                Turn::GoOut => UNLINK_DELAY,
                Turn::StayOut(_) => PERIOD_IN_PAUSE,
            };
        Some((turn, launcher))
    }
}

impl Worker {
    pub(super) fn pace_launches(&mut self) -> Option<()> {
        let due = self.pacing.as_ref()?.launchers.processes.iter().filter(|(_, it)| it.due <= now());
        for (pid, exec) in due.map(|(&pid, it)| (pid, it.exec)).collect::<Vec<_>>() {
            self.pace_launcher(pid, exec);
        }
        Some(())
    }

    /// The pipeline hears of a pause before it begins, and of its end after that, so it never trusts what was not seen.
    fn pace_launcher(&mut self, pid: u32, exec: ExecId) -> Option<()> {
        let news =
            |are_in, unseen| Event::Reading(Reading::LaunchProbes { time: now(), exec, are_in, unseen });
        let pacing = self.pacing.as_mut()?;
        let cap = 100.0 * pacing.launchers.max_overhead;
        let (turn, launcher) = pacing.launchers.step(pid, exec, &mut pacing.cost)?;
        match turn {
            Turn::StayIn => {}
            Turn::GoOut => {
                if !std::mem::replace(&mut launcher.has_paused, true) {
                    self.report(Event::Notice(format!(
                        "probing its kernel launches cost {} more than {cap:.0}%, so they were seen only part of the time",
                        process_name(pid)
                    )));
                }
                self.report(news(false, 0));
                self.pacing.as_mut()?.launchers.paused.set(exec, 1);
            }
            Turn::StayOut(unseen) => {
                if !pacing.launchers.is_in_launch(exec) {
                    self.pause(pid, Lens::Gpu);
                }
                self.report(news(false, unseen));
            }
            Turn::GoIn(unseen) => {
                self.resume(pid, Lens::Gpu);
                self.pacing.as_mut()?.launchers.paused.remove(exec);
                self.report(news(true, unseen));
            }
        }
        Some(())
    }
}
