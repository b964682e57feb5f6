//! Which stacks count, and which of their frames show.

use crate::{Cost, Dimension, Measure, Metric, Phase, Profile, State, WaitFor, plumbing::is_plumbing};
use gpuprof_recording::{
    Frame, FrameId, FrameKind, Moment, Origin, Pool, ProcessId, StackId, ThreadId, marker,
};
use regex::Regex;
use rustc_hash::FxHashMap;
use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Frames {
    #[default]
    Mixed,
    Python,
    Native,
    Own,
}

#[derive(Clone, Debug, Default)]
pub struct ViewOptions {
    pub frames: Frames,
    /// Keep only the stacks with a frame that matches.
    pub focus: Option<Regex>,
    /// Drop the stacks with a frame that matches.
    pub ignore: Option<Regex>,
    /// If any are given, exactly the code under these paths is the user's own.
    pub own: Vec<PathBuf>,
    pub interpreter_frames: bool,
    pub native_lines: bool,
    /// Put every stack under its thread's name.
    pub threads: bool,
    /// What to call the recording in a command that is suggested.
    pub recording: String,
    /// Put every stack under this label's value, instead of under its process. For a spool, the default is `service`.
    pub by: Option<String>,
    /// Put every stack under its phase, or its modules, operators or ranges.
    pub within: Option<Dimension>,
}

/// One row of a stack as it is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    Process(ProcessId),
    /// The value that this process has for the label that stacks go by.
    Label(ProcessId),
    Thread(ThreadId),
    Frame(FrameId),
    /// A level of [`ViewOptions::within`] for this stack, counted from the innermost.
    Level(StackId, usize),
    /// The leaf of a stack that is off the CPU.
    Waiting(WaitFor),
    /// For a stack of which no frame shows.
    Placeholder(&'static str),
}

/// What the options make of one frame.
#[derive(Clone, Copy, Default)]
pub(crate) struct FrameFlags {
    own: bool,
    shown: bool,
    focused: bool,
    ignored: bool,
    pub phase: Option<Phase>,
}

pub struct View<'a> {
    pub profile: &'a Profile,
    pub options: ViewOptions,
    /// What the paths of all the user's own files begin with, but for headers.
    pub(crate) own_directory: String,
    /// Indexed by frame id.
    pub(crate) flags: Vec<FrameFlags>,
    pub has_several_processes: bool,
    /// Each embedded file's lines, by its path.
    sources: OnceLock<FxHashMap<String, Vec<String>>>,
    pub(crate) last_seen: OnceLock<FxHashMap<(ProcessId, u32), (Moment, State)>>,
}

impl<'a> View<'a> {
    pub fn new(profile: &'a Profile, options: ViewOptions) -> Self {
        Self::resume(profile, options, Vec::new())
    }

    /// `flags` are those of the frames that an earlier view of the same recording had.
    pub(crate) fn resume(profile: &'a Profile, mut options: ViewOptions, mut flags: Vec<FrameFlags>) -> Self {
        options.by = options
            .by
            .or(profile.merged.filter(|it| it.from_spools).map(|_| "service".into()))
            .filter(|key| key != "pid");
        let tables = &profile.tables;
        let processes = tables.threads.iter().map(|thread| thread.process);
        let mut pids =
            processes.filter(|&id| profile.scope.has_process(tables, id)).map(|id| tables[id].start.pid);
        let has_several_processes = pids.next().is_some_and(|first| pids.any(|pid| pid != first));
        let mut view = Self {
            profile,
            options,
            own_directory: String::new(),
            flags: Vec::new(),
            has_several_processes,
            sources: OnceLock::new(),
            last_seen: OnceLock::new(),
        };
        flags.extend(
            tables
                .frames
                .iter()
                .zip(0..)
                .skip(flags.len())
                .map(|(frame, id)| view.flags_of(FrameId(id), frame)),
        );
        view.flags = flags;
        let own_files = tables.frames.iter().zip(&view.flags).filter(|(_, flags)| flags.own);
        view.own_directory = common_directory(own_files.map(|(frame, _)| &tables[frame.file]));
        view
    }

    fn flags_of(&self, id: FrameId, frame: &Frame) -> FrameFlags {
        let (tables, options) = (&self.profile.tables, &self.options);
        let is_under = |root: &PathBuf| {
            let has = |path| Path::new(&tables[path]).starts_with(root);
            has(frame.file)
                || (has(frame.library) && !gpuprof_recording::is_toolchain_source(&tables[frame.file]))
        };
        let own = if options.own.is_empty() { frame.own } else { options.own.iter().any(is_under) };
        let shown = match (frame.kind, options.frames) {
            _ if frame.is_context() => false,
            (FrameKind::Marker, _) => true,
            (_, Frames::Own) => own,
            (kind, Frames::Python) => kind == FrameKind::Python,
            (FrameKind::Python, frames) => frames == Frames::Mixed,
            (FrameKind::Interpreter, _) => options.interpreter_frames || !is_plumbing(&tables[frame.name]),
            _ => true,
        };
        let matches = |pattern: &Option<Regex>| {
            pattern.as_ref().is_some_and(|it| it.is_match(&self.label(Entry::Frame(id))))
        };
        let (focused, ignored) = (matches(&options.focus), matches(&options.ignore));
        FrameFlags { own, shown, focused, ignored, phase: Phase::of(frame, tables) }
    }

    /// The first process in scope, as the last program that it ran.
    pub fn main_process(&self) -> Option<ProcessId> {
        let tables = &self.profile.tables;
        let mut ids = (0..tables.processes.len() as u32).map(ProcessId);
        let first = ids.find(|&id| self.profile.scope.has_process(tables, id))?;
        Some(
            ids.fold(first, |last, id| if tables[id].start.origin == Origin::Exec(last) { id } else { last }),
        )
    }

    /// The text of a line without its indentation, if the recording has the file.
    pub(crate) fn source_line(&self, file: &str, line: u32) -> Option<String> {
        let lines = self.sources.get_or_init(|| {
            self.profile
                .tables
                .sources
                .iter()
                .map(|(&id, text)| {
                    (self.profile.tables[id].into(), text.lines().map(|line| line.trim().into()).collect())
                })
                .collect()
        });
        lines.get(file)?.get((line as usize).checked_sub(1)?).cloned()
    }

    /// The length of the part of the capture that is in scope.
    pub fn duration(&self) -> u64 {
        self.profile.scope.overlap(0, self.profile.duration)
    }

    pub fn is_own(&self, frame: FrameId) -> bool {
        self.flags[frame.index()].own
    }

    pub(crate) fn is_shown(&self, frame: FrameId) -> bool {
        self.flags[frame.index()].shown
    }

    /// Whether `--focus` or `--ignore` leaves out stacks.
    pub(crate) fn is_filtered(&self) -> bool {
        self.options.focus.is_some() || self.options.ignore.is_some()
    }

    pub(crate) fn is_focused_on_nothing(&self) -> bool {
        self.options.focus.is_some() && !self.flags.iter().any(|flags| flags.focused)
    }

    /// Whether any filter leaves out part of a process.
    pub fn is_narrowed(&self) -> bool {
        self.is_filtered() || !self.profile.scope.takes_processes_whole()
    }

    /// Whether a stack passes `--focus` and `--ignore`.
    pub(crate) fn keeps(&self, stack: StackId) -> bool {
        let flags = || self.profile.tables.leaf_first(stack).map(|frame| self.flags[frame.index()]);
        (self.options.focus.is_none() || flags().any(|frame| frame.focused))
            && (self.options.ignore.is_none() || !flags().any(|frame| frame.ignored))
    }

    pub fn costs(&self, metric: Metric) -> Vec<Cost> {
        let mut costs = self.profile.costs(metric);
        costs.retain(|cost| self.keeps(cost.stack));
        costs
    }

    /// What was held at one moment, the job's end. The `live` metric also has what each earlier process held at its exit.
    pub(crate) fn held_at_end(&self, pool: Pool) -> Vec<Cost> {
        let (profile, end) = (self.profile, self.profile.job_end());
        let stats = profile
            .pools
            .get(&pool)
            .filter(|_| profile.unavailable(Metric::Memory(pool, Measure::Live)).is_none());
        let costs = stats
            .into_iter()
            .flat_map(|stats| stats.sites.iter().map(move |it| it.cost(end.held_by(stats, it))));
        let is_kept = |cost: &Cost| {
            profile.scope.has_thread(&profile.tables, &profile.tables[cost.thread]) && self.keeps(cost.stack)
        };
        costs.filter(|cost| cost.value > 0).filter(is_kept).collect()
    }

    pub fn total(&self, metric: Metric) -> u64 {
        self.costs(metric).iter().fold(0, |sum, cost| sum.saturating_add(cost.value))
    }

    pub fn shown_leaf_first(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        self.profile.tables.leaf_first(stack).filter(|frame| self.flags[frame.index()].shown)
    }

    /// A stack's frames of code, without its markers.
    pub(crate) fn code_leaf_first(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        let tables = &self.profile.tables;
        tables.leaf_first(stack).filter(|&frame| tables[frame].kind != FrameKind::Marker)
    }

    /// Whether a stack has a frame with this name and file.
    pub(crate) fn has_frame(&self, stack: StackId, is_wanted: impl Fn(&str, &str) -> bool) -> bool {
        let tables = &self.profile.tables;
        tables.leaf_first(stack).any(|id| is_wanted(&tables[tables[id].name], &tables[tables[id].file]))
    }

    /// Whether it is a pool thread's stack, under the call that is inferred to have started its work.
    pub(crate) fn is_pools(&self, stack: StackId) -> bool {
        self.has_frame(stack, |name, _| name == marker::POOL)
    }

    /// Whether this is a Python process's thread, but not one that runs Python: a pool's worker, say.
    pub(crate) fn is_native_thread(&self, thread: ThreadId, stack: StackId) -> bool {
        let tables = &self.profile.tables;
        let process = &tables[tables[thread].process];
        let has_python = || tables.leaf_first(stack).any(|frame| tables[frame].kind == FrameKind::Python);
        self.options.by.is_none()
            && process.identity.python.is_some()
            && tables[thread].tid != process.start.pid
            && !has_python()
    }

    pub(crate) fn placeholder(&self) -> &'static str {
        match self.options.frames {
            Frames::Python => "[no Python frames]",
            Frames::Own => "[no own code]",
            Frames::Mixed | Frames::Native => "[no frames]",
        }
    }

    /// A cost's stack as it is shown, root first.
    pub fn entries(&self, cost: &Cost) -> Vec<Entry> {
        let Cost { thread, stack, waiting, .. } = *cost;
        let mut entries: Vec<_> = self.shown_leaf_first(stack).map(Entry::Frame).collect();
        if self.options.threads || self.is_native_thread(thread, stack) {
            entries.push(Entry::Thread(thread));
        }
        if entries.is_empty() {
            entries.push(Entry::Placeholder(self.placeholder()));
        }
        if let Some(dimension) = self.options.within {
            entries.extend((0..self.levels(stack, dimension).len()).map(|index| Entry::Level(stack, index)));
        }
        if self.options.by.is_some() {
            entries.push(Entry::Label(self.profile.tables[thread].process));
        } else if self.has_several_processes {
            entries.push(Entry::Process(self.profile.tables[thread].process));
        }
        entries.reverse();
        entries.extend(waiting.map(|reason| Entry::Waiting(self.wait_for(reason, stack))));
        entries
    }
}

/// Headers have no say. They are included from anywhere, and one sample in an inlined function would lengthen every path.
fn common_directory<'a>(paths: impl Iterator<Item = &'a str>) -> String {
    let is_header = |path: &str| [".h", ".hh", ".hpp", ".cuh"].iter().any(|end| path.ends_with(end));
    let sources = paths.filter(|path| path.starts_with('/') && !is_header(path));
    let directories = sources.filter_map(|path| Path::new(path).parent());
    let common = directories
        .reduce(|common, next| common.ancestors().find(|up| next.starts_with(up)).unwrap_or(common));
    common
        .filter(|path| path.parent().is_some())
        .map(|path| format!("{}/", path.display()))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_header_from_elsewhere_leaves_paths_short() {
        let with = |other| super::common_directory(["/srv/job/a.py", other].into_iter());
        assert_eq!(
            ["/opt/include/b.h", "/srv/job/c/b.c", "/srv/lib/b.c"].map(with),
            ["/srv/job/", "/srv/job/", "/srv/"]
        );
    }
}
