//! Every thread as it was last seen. The JSON of `gpuprof dump` is these structs.

use crate::{Activity, Entry, View, time::describe};
use gpuprof_recording::{FrameId, FrameKind, Moment, ProcessId, StackId, TextId, ThreadId, marker};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Dump {
    pub processes: Vec<Process>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Process {
    pub label: String,
    pub pid: u32,
    pub inner_pid: Option<u32>,
    pub rank: Option<u32>,
    pub command: Vec<String>,
    pub python: Option<String>,
    pub threads: Vec<Thread>,
}

#[derive(Serialize)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    pub state: &'static str,
    pub holds_gil: bool,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

#[derive(PartialEq, Serialize)]
pub struct Frame {
    pub kind: &'static str,
    pub name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub library: Option<String>,
    pub own: bool,
    pub source: Option<String>,
    #[serde(skip)]
    pub label: String,
}

impl View<'_> {
    pub fn dump(&self) -> Dump {
        let (tables, latest) = (&self.profile.tables, &self.profile.times.latest);
        let is_lost =
            |at: Moment| tables.leaf_first(at.stack).any(|frame| &tables[tables[frame].name] == marker::LOST);
        let freshness = |id: &ThreadId| latest.get(id).map(|&(at, _)| (!is_lost(at), at.time));
        // A thread that was renamed has several ids.
        let mut ids: Vec<_> = (0..tables.threads.len() as u32).map(ThreadId).collect();
        ids.sort_by_key(freshness);
        let mut processes: BTreeMap<ProcessId, BTreeMap<u32, ThreadId>> = BTreeMap::new();
        for id in ids.into_iter().filter(|&id| tables[tables[id].process].end.is_none()) {
            processes.entry(tables[id].process).or_default().insert(tables[id].tid, id);
        }
        let process = |(id, threads): (ProcessId, BTreeMap<u32, ThreadId>)| {
            let identity = tables[id].identity.clone();
            Process {
                label: self.process_label(id),
                pid: tables[id].start.pid,
                inner_pid: identity.inner_pid,
                rank: identity.rank,
                command: identity.command,
                python: identity.python,
                threads: threads.into_values().map(|thread| self.thread(thread)).collect(),
            }
        };
        Dump {
            processes: processes.into_iter().map(process).collect(),
            warnings: self.profile.notices.clone(),
        }
    }

    fn thread(&self, id: ThreadId) -> Thread {
        let (thread, seen) = (&self.profile.tables[id], self.profile.times.latest.get(&id));
        Thread {
            tid: thread.tid,
            name: thread.name.clone(),
            state: match seen.map(|(_, state)| state.activity) {
                Some(Activity::Waiting(reason)) => describe(reason),
                Some(Activity::Running(_)) | None => "running",
            },
            holds_gil: seen.is_some_and(|(_, state)| state.holds_gil),
            frames: seen.map(|(at, _)| self.frames(at.stack)).unwrap_or_default(),
        }
    }

    /// Innermost first.
    pub fn frames(&self, stack: StackId) -> Vec<Frame> {
        self.shown_leaf_first(stack).map(|id| self.frame(id)).collect()
    }

    fn frame(&self, id: FrameId) -> Frame {
        let tables = &self.profile.tables;
        let frame = &tables[id];
        let text = |id: TextId| Some(tables[id].to_owned()).filter(|text: &String| !text.is_empty());
        Frame {
            kind: match frame.kind {
                FrameKind::Python => "python",
                FrameKind::Native | FrameKind::Interpreter | FrameKind::Kernel => "native",
                FrameKind::Marker => "marker",
                FrameKind::Gpu => "gpu",
            },
            name: tables[frame.name].into(),
            file: text(frame.file),
            line: Some(frame.line).filter(|&line| line != 0),
            library: text(frame.library),
            own: self.is_own(id),
            source: self.source_line(&tables[frame.file], frame.line),
            label: self.short_label(Entry::Frame(id)),
        }
    }
}
