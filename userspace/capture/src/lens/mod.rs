//! The lenses. Each turns some of the events into records, and none knows of another, or of where events come from.
//!
//! To add one, write its file, and name it in [`LENSES`].

pub mod cpu;
pub mod gpu;

mod calls;
mod crash;
mod devices;
mod failure;
mod heap;
mod ranges;
mod rss;
mod snapshot;
mod steps;
mod usage;
mod wall;

pub use failure::PrintedFrame;

use crate::{
    Options,
    event::Reading,
    process::{Module, Process, ProcessTable},
    recorder::Output,
    stack::{Codes, RawStack, StackKey},
};
use gpuprof_abi::{
    event::{Action, Who},
    steps::StepContext,
};
use gpuprof_inspect::Inventory;
use gpuprof_recording::{Ending, MetricId, Moment, extension::MetricDefinition};

/// Every lens, in the order in which each event reaches them.
const LENSES: &[LensInfo] = &[
    cpu::LENS,
    wall::LENS,
    calls::LENS,
    rss::LENS,
    heap::LENS,
    gpu::LENS,
    snapshot::LENS,
    steps::LENS,
    failure::LENS,
    crash::LENS,
    usage::LENS,
    devices::LENS,
];

pub struct LensInfo {
    /// Its names in `--lenses`, any of which turns it on. A lens without a name is always on.
    names: &'static [&'static str],
    /// The metrics that it defines in the recording. Readers know those of format 1's lenses already.
    metrics: fn() -> Vec<MetricDefinition>,
    start: Start,
}

/// Makes a lens for one capture. It is given the ids of its metrics, for its measurements.
type Start = fn(&Options, &[MetricId], &mut Output) -> Box<dyn Lens>;

/// Each method is called on every lens that is on. A lens picks out the events that it knows, and passes over the rest.
pub trait Lens {
    /// Returns an action's stack with what the lens knows that it was part of. This comes before any lens gets the action.
    fn add_context(&mut self, site: &Site, _out: &mut Output) -> StackKey {
        site.stack
    }

    fn on_action(&mut self, _action: &Action, _site: &Site, _out: &mut Output) {}

    fn on_reading(&mut self, _reading: &Reading, _processes: &ProcessTable, _out: &mut Output) {}

    /// `at` has the process's first thread, and the empty stack.
    fn on_snapshot(&mut self, _inventory: &Inventory, _process: &Process, _at: Moment, _out: &mut Output) {}

    /// Records whatever the lens has held back, since the file is about to be flushed.
    fn flush(&mut self, _out: &mut Output) {}

    /// A process has ended with a signal or a status other than 0. `at` is as for a snapshot, and [`Self::on_exit`] follows.
    fn on_failure(
        &mut self,
        _process: &Process,
        _time: u64,
        _ending: Ending,
        _at: Moment,
        _out: &mut Output,
    ) {
    }

    /// A program has ended, by an exit or an exec. No more events of it will come.
    fn on_exit(&mut self, _process: &Process, _out: &mut Output) {}

    /// The capture is over.
    fn on_end(&mut self, _out: &mut Output) {}

    /// A spool has begun its next file, in which no earlier stack or thread is known.
    fn on_rotate(&mut self) {}

    /// The stacks under which the lens may yet record something. The recorder is free to forget any other.
    fn stacks_in_use(&self) -> Vec<StackKey> {
        Vec::new()
    }
}

/// Who did something, when, and under which stack.
pub struct Site<'a> {
    pub process: &'a Process,
    pub who: Who,
    /// On the events' clock.
    pub time: u64,
    /// For the record. Its stack is left empty, and the recorder fills it in.
    pub at: Moment,
    pub stack: StackKey,
    /// `None` if the stack was lost, or came from the stack cache.
    pub raw: Option<&'a RawStack>,
    /// `None` if the stack was lost.
    pub step: Option<StepContext>,
    /// The file whose code called the innermost function.
    pub caller: Option<&'a Module>,
    /// The code objects that `raw` refers to.
    pub codes: &'a Codes,
}

impl Site<'_> {
    pub fn holds_gil(&self) -> bool {
        self.raw.is_some_and(|raw| raw.holds_gil)
    }
}

/// Every name that `--lenses` takes.
pub fn lens_names() -> impl Iterator<Item = &'static str> {
    LENSES.iter().flat_map(|lens| lens.names).copied()
}

/// The metrics that any lens may define, at its start or once it has something to measure.
pub fn metric_definitions() -> impl Iterator<Item = MetricDefinition> {
    LENSES
        .iter()
        .flat_map(|lens| (lens.metrics)())
        .chain([crate::snapshot::held::metric(), heap::kept::metric()])
}

pub fn start(options: &Options, out: &mut Output) -> Vec<Box<dyn Lens>> {
    let is_on =
        |lens: &&LensInfo| lens.names.is_empty() || lens.names.iter().any(|name| options.has_named(name));
    let start = |lens: &LensInfo| {
        let metrics: Vec<_> = (lens.metrics)().into_iter().map(|it| out.records.define_metric(it)).collect();
        (lens.start)(options, &metrics, out)
    };
    LENSES.iter().filter(is_on).map(start).collect()
}
