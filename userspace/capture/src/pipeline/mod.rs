//! From a source's events to the recording's records: keeping the process table, unwinding, and calling each lens.

mod stacks;
mod state;
#[cfg(test)]
mod tests;

use crate::{
    Error,
    event::{Cause, Checkpoint, Event, Request, SeenThread, Started, Then},
    lens::{self, Lens, Site},
    probe_time::ProbeTime,
    process::{Modules, Process, ProcessTable},
    recorder::{self, Destination, Output},
    source::{Sink, replay::Preamble},
    stack::{KnownCode, RawStack, StackKey},
};
use gpuprof_abi::event::{Action, ExecId};
use gpuprof_inspect::Inventory;
use gpuprof_recording::{
    self as recording, Coverage, End, Ending, Losses, Micros, Moment, ProcessEnd, Progress, StackId,
    extension::Gap,
};
use rustc_hash::FxHashSet;
use stacks::Stacks;
use std::{collections::VecDeque, io, sync::Arc, thread::JoinHandle};

/// How many files that no process maps any more are kept, in case one does again.
const MAX_UNUSED_FILES: usize = 256;

/// How a capture stood at its last checkpoint.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    pub elapsed: Micros,
    pub processes: usize,
    pub samples: u64,
    pub allocations: u64,
    pub lost: u64,
}

pub struct Pipeline {
    processes: ProcessTable,
    stacks: Stacks,
    lenses: Vec<Box<dyn Lens>>,
    out: Output,
    recorder: JoinHandle<io::Result<()>>,
    /// How many losses without a field of their own the earlier files of a spool have told of.
    other_losses_recorded: u64,
    /// The threads whose names in Python have been recorded in this file.
    named_threads: FxHashSet<(ExecId, u32, String)>,
    status: Status,
}

impl Pipeline {
    /// `modules` may hold files that were opened ahead of time. See [`recorder::start`] for `probe_time`.
    pub fn start(
        preamble: Preamble,
        modules: Modules,
        destination: Destination,
        probe_time: Arc<ProbeTime>,
    ) -> Result<Self, Error> {
        let Preamble { options, start, origin } = preamble;
        let (records, recorder) = recorder::start(destination, options.clone(), origin, probe_time)
            .map_err(Error::system("start a thread"))?;
        let mut out =
            Output { records, requests: VecDeque::new(), losses: Losses::default(), other_losses: 0 };
        out.records.record(start);
        Ok(Self {
            processes: ProcessTable::new(modules, &options),
            stacks: Stacks::new(&options),
            lenses: lens::start(&options, &mut out),
            out,
            recorder,
            other_losses_recorded: 0,
            named_threads: FxHashSet::default(),
            status: Status::default(),
        })
    }

    pub fn status(&self) -> Status {
        self.status
    }

    /// The notices that the user has not been shown yet.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.out.records.fresh_notices)
    }

    /// Whether the recording can no longer be written.
    pub fn is_closed(&self) -> bool {
        self.out.records.is_closed
    }

    /// Waits until the recorder has written everything. The processes' mounts are held until then.
    pub fn finish(self) -> io::Result<()> {
        drop(self.out);
        self.recorder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn on_start(&mut self, started: &mut Started) {
        let replaced = match started.cause {
            Cause::Exec { old, .. } => self.end(old, started.time, Ending::Exec),
            Cause::Found { .. } | Cause::Fork { .. } => None,
        };
        self.processes.add(started, replaced.as_ref(), &mut self.out);
    }

    fn end(&mut self, exec: ExecId, time: u64, ending: Ending) -> Option<Process> {
        if !matches!(ending, Ending::Exited(0) | Ending::Exec | Ending::Unknown) {
            let out = &mut self.out;
            let (process, thread) = self.processes.first_thread(exec, out)?;
            let at = Moment { time: out.records.time(time), thread, stack: StackId::EMPTY };
            self.lenses.iter_mut().for_each(|lens| lens.on_failure(process, time, ending, at, out));
        }
        let mut process = self.processes.remove(exec)?;
        self.lenses.iter_mut().for_each(|lens| lens.on_exit(&process, &mut self.out));
        let records = &mut self.out.records;
        records.end_process(ProcessEnd { time: records.time(time), process: process.id, ending });
        process.mounts.take().into_iter().for_each(|mounts| records.release(mounts));
        Some(process)
    }

    fn on_action(&mut self, seen: &SeenThread, action: &Action, mut raw: Option<&mut RawStack>) {
        let out = &mut self.out;
        let Some((process, thread)) = self.processes.thread(seen, out) else {
            return count_stray(action, out);
        };
        let stack = self.stacks.resolve(action, process, raw.as_deref_mut(), out);
        let mut site = Site {
            process,
            who: seen.who,
            time: seen.time,
            at: Moment { time: out.records.time(seen.time), thread, stack: StackId::EMPTY },
            stack,
            caller: raw.as_ref().and_then(|_| self.stacks.last_caller(process)),
            raw: raw.as_deref(),
            step: match action {
                Action::CudaCall(call) => Some(call.step),
                _ => raw.as_ref().map(|raw| raw.step),
            },
            codes: &self.stacks.codes,
        };
        for lens in self.lenses.iter_mut().filter(|_| stack != StackKey::LOST) {
            site.stack = lens.add_context(&site, out);
        }
        self.lenses.iter_mut().for_each(|lens| lens.on_action(action, &site, out));
    }

    fn on_snapshot(&mut self, time: u64, exec: ExecId, inventory: &Inventory) -> Option<()> {
        let out = &mut self.out;
        let (process, thread) = self.processes.first_thread(exec, out)?;
        let at = Moment { time: out.records.time(time), thread, stack: StackId::EMPTY };
        self.lenses.iter_mut().for_each(|lens| lens.on_snapshot(inventory, process, at, out));
        Some(())
    }

    fn on_checkpoint(&mut self, checkpoint: &Checkpoint) {
        let out = &mut self.out;
        self.processes.modules.close_unused(MAX_UNUSED_FILES);
        self.processes.modules.release_pages();
        self.lenses.iter_mut().for_each(|lens| lens.flush(out));
        out.records.trim_stacks(self.lenses.iter().flat_map(|lens| lens.stacks_in_use()));
        let (time, losses) =
            (out.records.time(checkpoint.time), checkpoint.losses.combine(out.losses, u64::saturating_add));
        out.records.record(Progress { time, losses });
        let other_losses = checkpoint.other_losses + out.other_losses;
        if checkpoint.then != Then::Continue && other_losses > self.other_losses_recorded {
            let count = other_losses - std::mem::replace(&mut self.other_losses_recorded, other_losses);
            let text = format!(
                "{count} of the probes' records were malformed or lost, so any figure may be too low"
            );
            out.records.record(Gap::new(None, None, text));
        }
        if checkpoint.then == Then::End {
            self.lenses.iter_mut().for_each(|lens| lens.on_end(out));
            for name in &self.processes.unmatched {
                out.records.notice(format!("--probe {name} matched no program, script or service"));
            }
            out.records.record(End { time });
        }
        out.records.flush();
        let (samples, allocations) = (out.records.samples, out.records.allocations);
        self.status = Status {
            elapsed: time,
            processes: self.processes.count(),
            samples,
            allocations,
            lost: losses.events(),
        };
        if checkpoint.then == Then::Rotate {
            self.rotate();
        }
    }

    fn rotate(&mut self) {
        self.lenses.iter_mut().for_each(|lens| lens.on_rotate());
        // A file that is held open would keep its file system busy long after its last process.
        self.processes.modules.close_unused(0);
        self.processes.forget_threads();
        self.named_threads.clear();
        self.stacks.start_over(&mut self.out);
        self.out.records.rotate();
    }
}

/// Counts an event of a process that was gone before it was known.
fn count_stray(action: &Action, out: &mut Output) {
    let losses = &mut out.losses;
    match action {
        Action::Sample(_) => losses.samples += 1,
        Action::Allocation(_) | Action::FailedAllocation(_) | Action::Map(_) => losses.allocations += 1,
        Action::Touch(_) => losses.pages += 1,
        Action::Signal(_) => losses.process_events += 1,
        Action::CudaCall(_) => losses.gpu_calls += 1,
        // Any other only starts or moves something that is counted later, if its process is known by then.
        _ => {}
    }
}

impl Sink for Pipeline {
    fn handle(&mut self, event: &mut Event) {
        let out = &mut self.out;
        out.records.clock = out.records.clock.max(event.time().unwrap_or(0));
        match event {
            Event::Started(started) => self.on_start(started),
            Event::Mapped { exec, tid, mappings } => self.processes.map(*exec, *tid, mappings, out),
            Event::Code { exec, id, address, code, cell } => match self.processes.get(*exec) {
                Some(process) => {
                    let (code, cell, root) = (std::mem::take(code), cell.take(), process.root.clone());
                    self.stacks.add_code(KnownCode { id: *id, address: *address, code, cell, root }, out)
                }
                None => out.requests.push_back(Request::ForgetCodes(vec![*id])),
            },
            Event::Action { thread, action, stack } => self.on_action(thread, action, stack.as_deref_mut()),
            Event::Reading(reading) => {
                self.lenses.iter_mut().for_each(|lens| lens.on_reading(reading, &self.processes, out))
            }
            Event::Snapshot { time, exec, inventory } => _ = self.on_snapshot(*time, *exec, inventory),
            Event::State(state) => _ = self.on_state(state),
            &mut Event::Coverage { time, pid, process, lens, active } => {
                if active && lens == recording::Lens::Heap {
                    self.processes.note_heap_probed(pid, time);
                }
                out.records.record(Coverage { time: out.records.time(time), process, lens, active });
            }
            Event::Gap { process, lens, text } => {
                out.records.record_gap(Gap::new(*process, Some(lens.clone()), std::mem::take(text)))
            }
            Event::Notice(text) => out.records.notice(std::mem::take(text)),
            Event::Ended { exec, time, ending } => _ = self.end(*exec, *time, *ending),
            Event::Checkpoint(checkpoint) => self.on_checkpoint(checkpoint),
        }
    }

    fn next_request(&mut self) -> Option<Request> {
        self.out.requests.pop_front()
    }

    fn process(&self, exec: ExecId) -> Option<&Process> {
        self.processes.get(exec)
    }
}
