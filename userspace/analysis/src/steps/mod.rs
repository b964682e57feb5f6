//! A loop's steps. The JSON of `gpuprof steps` is these structs.
//!
//! Probes give the exact time of each step. Its phases, and what the slow ones did, come from the samples and the waits of the
//! loop's own thread.

mod limit;
mod log;
mod marks;
mod slow;

pub use limit::{GpuLimit, Idle, Limit, Run};
pub(crate) use limit::{HARDLY_WAITING, LAUNCH_GAP, QUEUE_FILLING};
pub(crate) use log::Log;
pub use marks::{Loop, Marker, Place};
pub use slow::{Extra, Slow};

use crate::{Activity, Metric, Phase, Row, View, units::time};
use gpuprof_recording::{Lens, Micros, Mode, Reason, StackId};
use log::Slice;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::{collections::BTreeMap, ops::Range};

/// With fewer steps, a trend is noise.
const FEWEST_FOR_TREND: usize = 15;

#[derive(Serialize)]
pub struct Steps {
    pub process: String,
    pub pid: u32,
    pub marked_by: Marker,
    /// The user's line at that mark.
    pub own_line: Option<Row<()>>,
    /// How many whole steps were seen.
    pub steps: usize,
    pub total_us: Micros,
    pub median_us: Micros,
    pub p99_us: Micros,
    pub longest_us: Micros,
    /// The length of the last third of them, over that of the first.
    pub trend: Option<f64>,
    pub phases: BTreeMap<Phase, PhaseFigures>,
    pub slow: Option<Slow>,
    /// Absent for a loop that launches no kernel, and if CUDA calls were lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuLimit>,
    /// The loops of the other processes, such as other ranks.
    pub others: Vec<OtherLoop>,
    pub warnings: Vec<String>,
}

/// The times are means for one step, of the loop's own thread.
#[derive(Default, Serialize)]
pub struct PhaseFigures {
    pub share: f64,
    pub cpu_us: Micros,
    pub waiting_us: Micros,
    /// Of the tensors that were made during the capture. It is absent unless every one was seen.
    pub peak_tensor_bytes: Option<u64>,
}

/// A sample, or a part of a wait, in one step.
pub struct StepPart {
    /// An index into [`Loop::steps`].
    pub step: usize,
    pub phase: Phase,
    pub is_running: bool,
    pub amount: Micros,
}

#[derive(Serialize)]
pub struct OtherLoop {
    pub process: String,
    pub steps: usize,
    pub median_us: Micros,
}

/// By the nearest rank.
fn quantile(values: impl IntoIterator<Item = Micros>, share: f64) -> Micros {
    let mut values: Vec<_> = values.into_iter().collect();
    let index = ((share * values.len() as f64).ceil() as usize).saturating_sub(1);
    if values.is_empty() { 0 } else { *values.select_nth_unstable(index).1 }
}

fn lengths(steps: &[Range<Micros>]) -> impl Iterator<Item = Micros> {
    steps.iter().map(|step| step.end - step.start)
}

fn is_imposed(activity: Activity) -> bool {
    matches!(activity, Activity::Waiting(Reason::Cpu) | Activity::Running(Mode::Probe))
}

impl Loop<'_> {
    pub fn median(&self) -> Micros {
        quantile(lengths(&self.steps), 0.5)
    }

    /// Each step's length without the time in probes and the waits for a CPU.
    fn own_lengths(&self) -> Vec<Micros> {
        let mut own: Vec<_> = lengths(&self.steps).collect();
        for (step, slice) in self.slices().filter(|it| is_imposed(it.1.activity)) {
            own[step] = own[step].saturating_sub(slice.amount);
        }
        own
    }

    /// The thread's time within steps, each with the index of its step.
    fn slices(&self) -> impl Iterator<Item = (usize, &Slice)> {
        self.slices.iter().filter_map(|slice| {
            let index = self.steps.partition_point(|step| step.end <= slice.time);
            self.steps.get(index)?.contains(&slice.time).then_some((index, slice))
        })
    }
}

/// The least change that both the median and the mean show. One long step moves the mean. The median leaps where short and long
/// steps take turns, as they do behind a DataLoader's workers.
fn trend(lengths: &[Micros]) -> Option<f64> {
    let third = (lengths.len() >= FEWEST_FOR_TREND).then_some(lengths.len() / 3)?;
    let ratio =
        |of: fn(&[Micros]) -> f64| of(&lengths[lengths.len() - third..]) / of(&lengths[..third]).max(1.0);
    let by_median = ratio(|part| quantile(part.iter().copied(), 0.5) as f64);
    let by_mean = ratio(|part| part.iter().map(|&length| length as f64).sum());
    Some(1f64.clamp(by_median.min(by_mean), by_median.max(by_mean)))
}

impl View<'_> {
    /// Why there are no steps, as a sentence for the user.
    pub fn why_no_steps(&self) -> String {
        let otherwise =
            "no loop was seen to take three steps: for one that is not PyTorch's, give --step-at FILE:LINE";
        self.step_warnings().into_iter().next().unwrap_or(otherwise.into())
    }

    /// Of the first of these loops. `None` if there is none.
    pub fn steps(&self, loops: &[Loop], rows: usize) -> Option<Steps> {
        let (tables, (main, others)) = (&self.profile.tables, loops.split_first()?);
        let (steps, process) = (&main.steps[..], tables[main.at.thread].process);
        let other = |it: &Loop| OtherLoop {
            process: self.process_label(tables[it.at.thread].process),
            steps: it.steps.len(),
            median_us: it.median(),
        };
        let cut = self
            .profile
            .step_log
            .full_at
            .map(|at| format!("only the first {} are counted: see later steps with --from", time(at)));
        let no_waits = (!self.profile.has(Metric::Wall)).then(|| {
            "it was captured without the wall lens, so the phases are shares of CPU time alone".into()
        });
        let lost = (self.profile.losses.gpu_calls > 0).then(|| {
            "CUDA calls were lost, so whether the GPU is the limit is unknown: capture with a larger --buffer-size".into()
        });
        let gaps = if main.marker == Marker::Samples { Vec::new() } else { self.step_warnings() };
        Some(Steps {
            process: self.process_label(process),
            pid: tables[process].start.pid,
            marked_by: main.marker,
            own_line: Some(self.own_line(main.at)).filter(|it| it.line.is_some()).map(|it| self.row(it, ())),
            steps: steps.len(),
            total_us: lengths(steps).fold(0, u64::saturating_add),
            median_us: main.median(),
            p99_us: quantile(lengths(steps), 0.99),
            longest_us: quantile(lengths(steps), 1.0),
            trend: trend(&lengths(steps).collect::<Vec<_>>()),
            phases: self.phases(main),
            slow: self.slow_steps(main, rows),
            gpu: self.gpu_limit(main, rows),
            others: others.iter().map(other).collect(),
            warnings: gaps.into_iter().chain(cut).chain(no_waits).chain(lost).collect(),
        })
    }

    /// The loop's thread's time within its steps, in order, with the phase of each part.
    pub fn phase_timeline(&self, main: &Loop) -> Vec<(Micros, Phase)> {
        let mut known = FxHashMap::default();
        let mut phase = |stack: StackId| *known.entry(stack).or_insert_with(|| self.phase(stack));
        let mut timeline: Vec<_> = main.slices().map(|(_, slice)| (slice.time, phase(slice.stack))).collect();
        timeline.sort_unstable();
        timeline
    }

    /// The loop's thread's time within its steps, but for that in probes.
    pub fn step_parts(&self, main: &Loop) -> impl Iterator<Item = StepPart> {
        let mut known = FxHashMap::default();
        let slices = main.slices().filter(|it| it.1.activity != Activity::Running(Mode::Probe));
        slices.map(move |(step, slice)| StepPart {
            step,
            phase: *known.entry(slice.stack).or_insert_with(|| self.phase(slice.stack)),
            is_running: matches!(slice.activity, Activity::Running(_)),
            amount: slice.amount,
        })
    }

    fn phases(&self, main: &Loop) -> BTreeMap<Phase, PhaseFigures> {
        let mut phases = BTreeMap::from(Phase::ALL.map(|phase| (phase, PhaseFigures::default())));
        let mut total = 0.0;
        for part in self.step_parts(main) {
            let figures = phases.entry(part.phase).or_default();
            let sum = if part.is_running { &mut figures.cpu_us } else { &mut figures.waiting_us };
            *sum = sum.saturating_add(part.amount);
            total += part.amount as f64;
        }
        for figures in phases.values_mut() {
            figures.share = (figures.cpu_us as f64 + figures.waiting_us as f64) / f64::max(total, 1.0);
            figures.cpu_us /= main.steps.len() as u64;
            figures.waiting_us /= main.steps.len() as u64;
        }
        let process = self.profile.tables[main.at.thread].process;
        let sees_tensors = !self.profile.lapsed.contains_key(&(Lens::Tensor, process));
        for (&(_, stack), &held) in
            self.profile.step_log.tensor_peaks.iter().filter(|it| it.0.0 == main.at.thread && sees_tensors)
        {
            let peak = &mut phases.entry(self.phase(stack)).or_default().peak_tensor_bytes;
            *peak = Some(held).max(*peak);
        }
        phases
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trend_is_neither_one_long_step_nor_steps_that_take_turns() {
        let of = |length: fn(u64) -> Micros| trend(&(0..99).map(length).collect::<Vec<_>>()).unwrap();
        assert_eq!(of(|step| if step < 50 { 100 } else { 150 }), 1.5);
        assert_eq!(of(|step| if step == 90 { 9000 } else { 100 }), 1.0);
        // The turns fall out of phase halfway, so that the first third has one more long step than the last.
        let turns = of(|step| if (step % 2 == 0) == (step < 50) { 480 } else { 20 });
        assert!((0.9..1.0).contains(&turns), "{turns}");
    }
}
