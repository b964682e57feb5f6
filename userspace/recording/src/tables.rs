//! Everything that a recording has defined so far, by id.

use crate::{extension::*, snapshot::SnapshotRow, *};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{iter, ops::Index};

/// The most frames in a stack. Views work on whole stacks, so a deeper one would make them quadratic.
const MAX_DEPTH: u16 = 16384;
/// No name or path that gpuprof records is longer.
const MAX_TEXT: usize = 32 << 10;
/// The most metrics that a recording may define, and the longest name and description of one.
const MAX_METRICS: usize = 256;
const MAX_METRIC_NAME: usize = 64;
const MAX_DESCRIPTION: usize = 1024;

#[derive(Clone, Debug)]
pub struct ProcessInfo {
    pub start: Process,
    pub identity: Identity,
    pub end: Option<ProcessEnd>,
    pub labels: std::collections::BTreeMap<String, String>,
}

impl ProcessInfo {
    /// A process that belongs to no service is one of its own.
    pub fn label(&self, key: &str) -> Option<std::borrow::Cow<'_, str>> {
        match key {
            "rank" if let Some(rank) = self.identity.rank => Some(rank.to_string().into()),
            "process" => Some((&self.identity.name).into()),
            _ => self.labels.get(key).or((key == "service").then_some(&self.identity.name)).map(Into::into),
        }
    }
}

pub struct Tables {
    texts: Vec<Box<str>>,
    pub frames: Vec<Frame>,
    /// Each with its depth, and the last thread that had it.
    stacks: Vec<(Stack, u16, Option<ThreadId>)>,
    uses: FxHashSet<(ThreadId, StackId)>,
    pub processes: Vec<ProcessInfo>,
    pub threads: Vec<Thread>,
    pub allocators: Vec<Allocator>,
    pub sources: FxHashMap<TextId, String>,
    gaps: Vec<Gap>,
    /// Each with its depth.
    contexts: Vec<(Context, u16)>,
    metrics: Vec<MetricDefinition>,
    /// By process and thread id.
    python_names: FxHashMap<(ProcessId, u32), String>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            texts: vec!["".into()],
            frames: Vec::new(),
            stacks: vec![(Stack { parent: StackId::EMPTY, frame: FrameId(0) }, 0, None)],
            uses: FxHashSet::default(),
            processes: Vec::new(),
            threads: Vec::new(),
            allocators: Vec::new(),
            sources: FxHashMap::default(),
            gaps: Vec::new(),
            contexts: vec![(Context::new(ContextId::EMPTY, TextId::EMPTY, TextId::EMPTY, None), 0)],
            metrics: Vec::new(),
            python_names: FxHashMap::default(),
        }
    }
}

impl Tables {
    /// The stack's frames, from its leaf to its root.
    pub fn leaf_first(&self, mut stack: StackId) -> impl Iterator<Item = FrameId> {
        iter::from_fn(move || {
            let (node, ..) = (stack != StackId::EMPTY).then(|| self.stacks[stack.index()])?;
            stack = node.parent;
            Some(node.frame)
        })
    }

    /// Empty for the empty stack.
    pub fn leaf_name(&self, stack: StackId) -> &str {
        self.leaf_first(stack).next().map_or("", |frame| &self[self[frame].name])
    }

    /// Python's name for the thread, if the recording has told it so far, and otherwise the kernel's.
    pub fn thread_name<'a>(&'a self, thread: &'a Thread) -> &'a str {
        self.python_names.get(&(thread.process, thread.tid)).unwrap_or(&thread.name)
    }

    /// What the recording says that its figures lack.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// The metrics that the recording defines, by id.
    pub fn metrics(&self) -> &[MetricDefinition] {
        &self.metrics
    }

    /// The context's levels, from the innermost to the outermost.
    pub fn innermost_first(&self, mut context: ContextId) -> impl Iterator<Item = Context> {
        iter::from_fn(move || {
            let (level, _) = (context != ContextId::EMPTY).then(|| self.contexts[context.index()])?;
            context = level.parent;
            Some(level)
        })
    }

    pub(crate) fn has_context(&self, context: ContextId) -> bool {
        context.index() < self.contexts.len()
    }

    /// Takes in what an item defines. Refuses one that refers to something undefined.
    pub(crate) fn admit_item(&mut self, item: &Item) -> bool {
        let extension = match item {
            Item::Record(record) => return self.admit(record),
            Item::Extension(extension) => extension,
        };
        let is_full =
            matches!(extension, Extension::MetricDefinition(_)) && self.metrics.len() == MAX_METRICS;
        if is_full || !self.is_sound_item(item) {
            return false;
        }
        match extension {
            Extension::Gap(gap) => self.gaps.push(gap.clone()),
            Extension::Context(level) => {
                self.contexts.push((*level, self.contexts[level.parent.index()].1 + 1))
            }
            Extension::MetricDefinition(metric) => self.metrics.push(metric.clone()),
            Extension::ThreadName(named) => {
                let Thread { process, tid, .. } = self[named.at.thread];
                self.python_names.insert((process, tid), named.name.clone());
            }
            Extension::Survey(_)
            | Extension::ThreadState(_)
            | Extension::Task(_)
            | Extension::Collective(_)
            | Extension::ProcessGroup(_)
            | Extension::Failure(_)
            | Extension::Membership(_)
            | Extension::Measurement(_)
            | Extension::SpanStart(_)
            | Extension::SpanEnd(_)
            | Extension::Snapshot(_)
            | Extension::GraphUse(_)
            | Extension::LaunchProbes(_)
            | Extension::UnseenLaunches(_)
            | Extension::DeviceFigures(_)
            | Extension::HighestRss(_)
            | Extension::EarlierPeak(_)
            | Extension::CpuQuota(_) => {}
        }
        true
    }

    /// Whether all that an item refers to is defined.
    pub fn is_sound_item(&self, item: &Item) -> bool {
        let extension = match item {
            Item::Record(record) => return self.is_sound(record),
            Item::Extension(extension) => extension,
        };
        let text = |id: TextId| id.index() < self.texts.len();
        let process = |id: ProcessId| id.index() < self.processes.len();
        let is_name = |name: &str| {
            let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
            (1..=MAX_METRIC_NAME).contains(&name.len()) && name.bytes().all(is_allowed)
        };
        match extension {
            Extension::Gap(gap) => gap.process.is_none_or(process),
            Extension::Context(level) => {
                let has_room =
                    self.contexts.get(level.parent.index()).is_some_and(|&(_, depth)| depth < MAX_DEPTH);
                has_room && text(level.dimension) && text(level.name)
            }
            Extension::MetricDefinition(metric) => {
                is_name(&metric.name) && is_name(&metric.lens) && metric.description.len() <= MAX_DESCRIPTION
            }
            Extension::Measurement(it) => self.has_moment(it.at) && it.metric.index() < self.metrics.len(),
            Extension::SpanStart(it) => self.has_moment(it.at) && text(it.category) && text(it.name),
            Extension::SpanEnd(_) | Extension::DeviceFigures(_) => true,
            only_at!(at) => self.has_moment(*at),
            Extension::CpuQuota(quota) => process(quota.process),
            Extension::HighestRss(highest) => process(highest.process),
            Extension::EarlierPeak(peak) => process(peak.process),
            Extension::LaunchProbes(probes) => process(probes.process),
            Extension::Snapshot(snapshot) => {
                let follows_parent =
                    |(row, index): (&SnapshotRow, u32)| row.parent.is_none_or(|it| it < index);
                process(snapshot.process) && snapshot.rows.iter().zip(0..).all(follows_parent)
            }
        }
    }

    fn has_moment(&self, at: Moment) -> bool {
        at.thread.index() < self.threads.len() && at.stack.index() < self.stacks.len()
    }

    /// Does for an extension what [`Self::weigh`] does for a record.
    pub(crate) fn weigh_extension(&mut self, extension: &Extension) -> usize {
        match extension {
            Extension::Gap(_) | Extension::MetricDefinition(_) => 512,
            Extension::Snapshot(it) => {
                it.rows.iter().map(|row| 128 + 64 * (row.figures.len() + row.texts.len())).sum()
            }
            Extension::Measurement(Measurement { at, .. }) | Extension::SpanStart(SpanStart { at, .. }) => {
                32 + self.weigh_use(*at).unwrap_or(0)
            }
            Extension::DeviceFigures(it) => 32 + 128 * it.figures.len(),
            only_at!(at) => 128 + self.weigh_use(*at).unwrap_or(0),
            Extension::Context(_)
            | Extension::SpanEnd(_)
            | Extension::HighestRss(_)
            | Extension::EarlierPeak(_)
            | Extension::CpuQuota(_)
            | Extension::LaunchProbes(_) => 32,
        }
    }

    /// Roughly the memory that a record makes a view take, beyond its own bytes.
    pub(crate) fn weigh(&mut self, record: &Record) -> usize {
        match record {
            Record::Source(source) => 64 * source.content.iter().filter(|&&byte| byte == b'\n').count(),
            Record::Identity(identity) => 32 * identity.command.len(),
            Record::Baseline(baseline) => 64 * baseline.regions.len(),
            Record::Process(_) | Record::Thread(_) | Record::Frame(_) | Record::Notice(_) => 512,
            _ => 32 + record.moment().and_then(|at| self.weigh_use(at)).unwrap_or(0),
        }
    }

    /// Views spell out each stack of each thread, once. Real ones that are so deep are few, so depth counts twice.
    fn weigh_use(&mut self, at: Moment) -> Option<usize> {
        let (_, depth, last) = self.stacks.get_mut(at.stack.index())?;
        let is_new = last.replace(at.thread) != Some(at.thread) && self.uses.insert((at.thread, at.stack));
        is_new.then(|| usize::from(*depth) * (2 + usize::from(*depth) / 512))
    }

    /// Takes in what a record defines. Refuses one that refers to something undefined.
    pub(crate) fn admit(&mut self, record: &Record) -> bool {
        if !self.is_sound(record) {
            return false;
        }
        match record {
            Record::Text(Text(text)) if text.len() > MAX_TEXT => {
                self.texts.push(format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT)]).into())
            }
            Record::Text(Text(text)) => self.texts.push(text.as_str().into()),
            Record::Frame(frame) => self.frames.push(*frame),
            Record::Stack(stack) => self.stacks.push((*stack, self.stacks[stack.parent.index()].1 + 1, None)),
            Record::Source(source) => drop(self.sources.insert(source.file, Source::decode(&source.content))),
            Record::Process(start) => {
                let identity =
                    Identity { process: ProcessId(self.processes.len() as u32), ..Identity::default() };
                self.processes.push(ProcessInfo {
                    start: start.clone(),
                    identity,
                    end: None,
                    labels: Default::default(),
                });
            }
            Record::Identity(identity) => {
                self.processes[identity.process.index()].identity = identity.clone()
            }
            Record::Labels(Labels { process, labels }) => {
                self.processes[process.index()].labels.clone_from(labels)
            }
            Record::ProcessEnd(end) => self.processes[end.process.index()].end = Some(*end),
            Record::Thread(thread) => self.threads.push(thread.clone()),
            Record::Allocator(allocator) => self.allocators.push(allocator.clone()),
            _ => {}
        }
        true
    }

    /// Whether all that a record refers to is defined.
    pub fn is_sound(&self, record: &Record) -> bool {
        let text = |id: &TextId| id.index() < self.texts.len();
        let process = |id: &ProcessId| id.index() < self.processes.len();
        let allocator = |id: &AllocatorId| id.index() < self.allocators.len();
        let moment = |at: &Moment| self.has_moment(*at);
        match record {
            Record::Frame(frame) => [&frame.name, &frame.file, &frame.library].into_iter().all(text),
            Record::Stack(stack) => {
                let has_room =
                    self.stacks.get(stack.parent.index()).is_some_and(|&(_, depth, _)| depth < MAX_DEPTH);
                has_room && stack.frame.index() < self.frames.len()
            }
            Record::Source(source) => text(&source.file),
            Record::Process(Process {
                origin: Origin::FoundUnder(id) | Origin::Fork(id) | Origin::Exec(id),
                ..
            })
            | Record::Coverage(Coverage { process: id, .. })
            | Record::Identity(Identity { process: id, .. })
            | Record::Labels(Labels { process: id, .. })
            | Record::Usage(Usage { process: id, .. })
            | Record::Limit(Limit { process: id, .. })
            | Record::Baseline(Baseline { process: id, .. })
            | Record::Completion(Completion { process: id, .. })
            | Record::TensorCache(TensorCache { process: id, .. })
            | Record::DeviceUse(DeviceUse { process: id, .. })
            | Record::Mapping(Mapping { process: id, .. })
            | Record::Thread(Thread { process: id, .. })
            | Record::ProcessEnd(ProcessEnd { process: id, .. }) => process(id),
            Record::Sample(_)
            | Record::Wait(_)
            | Record::Calls(_)
            | Record::Crash(_)
            | Record::Released(_)
            | Record::Launch(_)
            | Record::Transfer(_)
            | Record::GpuWait(_)
            | Record::GpuError(_)
            | Record::TensorShortage(_) => record.moment().as_ref().is_some_and(moment),
            Record::Allocation(Allocation { at, allocator: id, .. })
            | Record::FailedAllocation(FailedAllocation { at, allocator: id, .. }) => {
                moment(at) && allocator(id)
            }
            Record::Totals(totals) => {
                process(&totals.process) && totals.allocators.iter().all(|entry| allocator(&entry.allocator))
            }
            Record::Process(Process { origin: Origin::Found, .. })
            | Record::Start(_)
            | Record::Progress(_)
            | Record::Notice(_)
            | Record::End(_)
            | Record::Segment(_)
            | Record::Merged(_)
            | Record::Text(_)
            | Record::Allocator(_)
            | Record::Device(_)
            | Record::DeviceReading(_)
            | Record::Unavailable(_)
            | Record::Free(_) => true,
        }
    }
}

macro_rules! index_by {
    ($($id:ty => $field:ident: $output:ty,)*) => {$(
        impl Index<$id> for Tables {
            type Output = $output;

            fn index(&self, id: $id) -> &$output {
                &self.$field[id.index()]
            }
        }
    )*};
}

index_by! {
    TextId => texts: str,
    FrameId => frames: Frame,
    ProcessId => processes: ProcessInfo,
    ThreadId => threads: Thread,
    AllocatorId => allocators: Allocator,
    MetricId => metrics: MetricDefinition,
}
