//! What the `state` lens read: each process's last surveys, its collectives, and why it failed.

mod jobs;

pub(crate) use jobs::{Job, Member, WORKER_NAME};

use crate::{Phase, State, View};
use gpuprof_recording::{
    Ending, FrameKind, Micros, Moment, ProcessEnd, ProcessId, Reason, StackId, Tables, extension::Extension,
    state::*,
};
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, sync::Arc};

/// A survey may have been made while a process failed, so a few are kept.
const KEPT_READINGS: usize = 3;
/// Of each process, this many of the latest collectives are kept.
const KEPT_CALLS: usize = 1 << 14;
/// A forked process prints its traceback under its parent's frames, and is gone within this long.
const LONGEST_UNWINDING: Micros = 200_000;
/// A process that claims a larger job is taken for no rank.
const MAX_WORLD_SIZE: u32 = 1 << 20;

/// One survey, with the records that followed it.
#[derive(Clone)]
pub(crate) struct Reading {
    pub survey: Survey,
    pub threads: Vec<ThreadState>,
    pub tasks: Vec<Task>,
    pub membership: Option<Membership>,
    pub groups: Vec<ProcessGroup>,
    /// The oldest first.
    pub unfinished: Vec<Collective>,
}

impl Reading {
    pub fn members(&self, group: &str) -> Option<&[Run]> {
        self.groups.iter().find(|it| it.name == group).map(|it| &it.members[..])
    }
}

#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Traffic {
    pub calls: u64,
    /// Of the calls' inputs.
    pub bytes: u64,
}

#[derive(Default)]
pub(crate) struct ProcessLog {
    /// The oldest first.
    readings: Vec<Arc<Reading>>,
    /// The same, when the first rank of its job failed.
    before_failure: Vec<Arc<Reading>>,
    /// By id and backend.
    pub calls: BTreeMap<(u64, String), Collective>,
    /// By name, the collectives that were called while the process was watched.
    pub traffic: BTreeMap<String, Traffic>,
    /// How many more were called between two that were read.
    pub unread_calls: u64,
    /// By backend.
    last_ids: BTreeMap<String, u64>,
    pub most_tasks: u32,
    pub failure: Option<Failure>,
}

/// When it was called, on the recording's clock. `None` if that was before the recording.
pub(crate) fn called_at(collective: &Collective) -> Option<Micros> {
    collective.at.time.checked_sub(collective.progress.age)
}

impl ProcessLog {
    pub fn latest(&self) -> Option<&Reading> {
        self.readings.last().map(|it| &**it)
    }

    /// The last reading before a failure at this time.
    pub fn before(&self, time: Micros) -> Option<&Reading> {
        let all = self.before_failure.iter().chain(&self.readings).map(|it| &**it);
        all.filter(|it| it.survey.at.time < time).max_by_key(|it| it.survey.at.time)
    }

    pub fn job(&self) -> Option<&Membership> {
        self.readings.iter().rev().chain(&self.before_failure).find_map(|it| it.membership.as_ref())
    }

    /// A process that went on with its work after a traceback had only logged it.
    fn without_handled_exception(&self, mut failure: Failure, tables: &Tables) -> Failure {
        let is_at_work =
            |thread: &ThreadState| tables.leaf_first(thread.at.stack).any(|frame| tables[frame].own);
        let readings = self.readings.iter().filter(|it| it.threads.first().is_some_and(is_at_work));
        let mut times =
            readings.map(|it| it.survey.at.time).chain(self.calls.values().next_back().and_then(called_at));
        if failure.exception.is_some()
            && times.any(|time| time > failure.at.time.saturating_add(LONGEST_UNWINDING))
        {
            (failure.exception, failure.symptom) = (None, None);
            failure.at = Moment { time: Micros::MAX, stack: StackId::EMPTY, ..failure.at };
        }
        failure
    }

    fn add_call(&mut self, collective: Collective, watched_since: Micros) {
        let key = (collective.call.id, collective.call.backend.clone());
        if !self.calls.contains_key(&key) && called_at(&collective).is_some_and(|time| time >= watched_since)
        {
            let last = self.last_ids.entry(key.1.clone()).or_insert(key.0);
            self.unread_calls =
                self.unread_calls.saturating_add(key.0.saturating_sub(*last).saturating_sub(1));
            *last = key.0.max(*last);
            let traffic = self.traffic.entry(collective.call.name.clone()).or_default();
            *traffic = Traffic {
                calls: traffic.calls + 1,
                bytes: traffic.bytes.saturating_add(collective.call.bytes),
            };
        }
        self.calls.insert(key, collective);
        if self.calls.len() > KEPT_CALLS {
            self.calls.pop_first();
        }
    }
}

#[derive(Default)]
pub(crate) struct StateLog(pub BTreeMap<ProcessId, ProcessLog>);

pub(crate) fn is_failure(ending: Ending) -> bool {
    !matches!(ending, Ending::Exited(0) | Ending::Exec | Ending::Unknown)
}

impl StateLog {
    /// Passes over a record of any other lens.
    pub fn add(&mut self, extension: Extension, at: Moment, tables: &Tables) -> Option<()> {
        let process = tables[at.thread].process;
        if let Extension::Survey(survey) = extension {
            let log = self.0.entry(process).or_default();
            log.most_tasks = log.most_tasks.max(survey.tasks);
            let (threads, tasks, membership, groups, unfinished) = Default::default();
            log.readings.push(Arc::new(Reading { survey, threads, tasks, membership, groups, unfinished }));
            log.readings.drain(..log.readings.len().saturating_sub(KEPT_READINGS));
            return None;
        } else if let Extension::Failure(failure) = extension {
            let log = self.0.entry(process).or_default();
            log.failure = Some(log.without_handled_exception(failure, tables));
            return None;
        }
        let log = self.0.get_mut(&process)?;
        let reading = Arc::make_mut(log.readings.last_mut()?);
        match extension {
            Extension::ThreadState(thread) => reading.threads.push(thread),
            Extension::Task(task) => reading.tasks.push(task),
            Extension::Membership(membership) => {
                reading.membership = Some(membership).filter(|it| it.job.world_size <= MAX_WORLD_SIZE)
            }
            Extension::ProcessGroup(group) => reading.groups.push(group),
            Extension::Collective(collective) => {
                reading.unfinished.extend((!collective.progress.is_finished).then(|| collective.clone()));
                log.add_call(collective, tables[process].start.time);
            }
            _ => {}
        }
        Some(())
    }

    /// Keeps the state of a rank's whole job, since what follows a failure is only its end.
    pub fn end_process(&mut self, end: &ProcessEnd) -> Option<()> {
        let failed =
            self.0.get(&end.process).filter(|it| is_failure(end.ending) && it.before_failure.is_empty())?;
        let job = failed.job()?.job.id;
        for log in self
            .0
            .values_mut()
            .filter(|it| it.before_failure.is_empty() && it.job().is_some_and(|it| it.job.id == job))
        {
            log.before_failure.clone_from(&log.readings);
        }
        Some(())
    }
}

impl View<'_> {
    /// By process and thread id, where each thread was last sampled or began to wait. A stack that was lost comes last.
    pub(crate) fn last_seen(&self) -> &FxHashMap<(ProcessId, u32), (Moment, State)> {
        self.last_seen.get_or_init(|| {
            let tables = &self.profile.tables;
            let is_lost =
                |at: Moment| self.has_frame(at.stack, |name, _| name == gpuprof_recording::marker::LOST);
            let mut all: Vec<_> = self.profile.times.latest.values().copied().collect();
            // A thread that was renamed has several ids.
            all.sort_by_cached_key(|&(at, _)| (!is_lost(at), at.time, at.thread));
            all.into_iter()
                .map(|seen| ((tables[seen.0.thread].process, tables[seen.0.thread].tid), seen))
                .collect()
        })
    }

    pub(crate) fn last_seen_of(&self, at: Moment) -> Option<(Moment, State)> {
        let thread = &self.profile.tables[at.thread];
        self.last_seen().get(&(thread.process, thread.tid)).copied()
    }

    /// A surveyed thread's stack with its native frames, if it has been seen so.
    pub(crate) fn whole_stack(&self, at: Moment) -> Option<StackId> {
        self.last_seen_of(at).map(|seen| seen.0.stack)
    }

    /// Whether Python has called a collective here. The idle threads of a process group have not.
    pub(crate) fn is_in_collective(&self, stack: StackId) -> bool {
        let tables = &self.profile.tables;
        tables.leaf_first(stack).find_map(|frame| self.flags[frame.index()].phase)
            == Some(Phase::Communication)
            && tables.leaf_first(stack).any(|frame| tables[frame].kind == FrameKind::Python)
    }

    /// Whether a thread has handed a backward pass to autograd's threads. They wait in the same queue when they are idle.
    fn awaits_backward(&self, stack: StackId) -> bool {
        let has = |start| self.has_frame(stack, |name, _| name.starts_with(start));
        has("torch::autograd::ReadyQueue::pop") && has("torch::autograd::Engine::execute")
    }

    /// What a wait under this stack was for.
    pub fn wait_for(&self, reason: Reason, stack: StackId) -> crate::WaitFor {
        let may_be_peers = matches!(reason, Reason::Lock | Reason::Io | Reason::Sleep);
        if may_be_peers && self.is_in_collective(stack) {
            crate::WaitFor::Collective
        } else if reason == Reason::Lock && self.awaits_backward(stack) {
            crate::WaitFor::Backward
        } else {
            crate::WaitFor::Kernel(reason)
        }
    }

    /// Each process's children that were surveyed.
    pub(crate) fn children(&self, parent: ProcessId) -> impl Iterator<Item = (ProcessId, &Reading)> {
        let tables = &self.profile.tables;
        let is_child = move |(id, reading): &(ProcessId, &Reading)| {
            reading.survey.parent_pid == tables[parent].start.pid
                && tables[*id].labels.get("host") == tables[parent].labels.get("host")
        };
        self.profile.state.0.iter().filter_map(|(&id, log)| Some((id, log.latest()?))).filter(is_child)
    }
}
