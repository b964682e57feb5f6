//! Cutting an endless capture into files that each open alone.
//!
//! The pipeline numbers processes and threads once. A file defines only those that it mentions, under
//! numbers of its own, so nothing here grows with the age of the capture.

use super::sources::Sources;
use gpuprof_recording::{
    extension::{Extension, Gap, Item},
    *,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

pub type OutputStream = Box<dyn Write + Send>;

pub struct Rotation {
    pub length: Duration,
    /// Starts the next file, once the last has been dropped.
    pub next: Box<dyn FnMut() -> OutputStream + Send>,
}

impl Rotation {
    pub(super) fn open(&mut self) -> Writer<OutputStream> {
        let mut sink = (self.next)();
        let _ = sink.write_all(&header());
        Writer::new(sink)
    }
}

struct Known {
    start: Process,
    /// What each file must say of it again. The last of each kind holds, and for coverage all do.
    standing: Vec<Record>,
    gaps: Vec<Gap>,
    in_file: Option<ProcessId>,
    has_ended: bool,
    blocks: FxHashSet<BlockId>,
}

struct Block {
    /// The process is the pipeline's.
    thread: Arc<Thread>,
    stack: StackId,
    allocator: AllocatorId,
    size: u64,
    weight: u64,
    /// Whether it was allocated in an earlier file. If so, its stack is in `older`.
    is_older: bool,
}

impl Block {
    fn allocation(&self, at: Moment, block: BlockId) -> Allocation {
        Allocation { at, allocator: self.allocator, size: self.size, weight: self.weight, block }
    }
}

#[derive(Default)]
pub struct Segments {
    session: u64,
    /// Whether each file must tell what is live, since the earlier ones will be removed: see [`kept`].
    carries: bool,
    /// What every file starts with: the start, the allocators, the metrics and the devices.
    preamble: Vec<Item>,
    pools: Vec<Pool>,
    processes: FxHashMap<ProcessId, Known>,
    threads: FxHashMap<ThreadId, Arc<Thread>>,
    /// How many processes and threads the pipeline has defined.
    counts: (u32, u32),
    process_count: u32,
    threads_in_file: FxHashMap<(ProcessId, u32, String), ThreadId>,
    blocks: FxHashMap<BlockId, Block>,
    older: Tables,
    copied: FxHashMap<StackId, StackId>,
    progress: Progress,
    earlier_losses: Losses,
}

impl Segments {
    pub fn new(carries: bool) -> Self {
        Self { session: RandomState::new().hash_one(()), carries, ..Self::default() }
    }

    fn introduce(&self, item: Item, writer: &mut Writer<OutputStream>) {
        let is_start = matches!(item, Item::Record(Record::Start(_)));
        writer.write_item(item);
        if is_start {
            writer.write(Segment { session: self.session, from: self.progress.time });
        }
    }

    pub fn rotate(
        &mut self,
        rotation: &mut Rotation,
        sources: &mut Sources,
        writer: &mut Writer<OutputStream>,
    ) {
        writer.write(End { time: self.progress.time });
        let (current, mut kept, mut moved) =
            (writer.definitions(), Writer::new(io::sink()), FxHashMap::default());
        let _ = std::mem::replace(writer, Writer::new(Box::new(io::sink()))).finish();
        *writer = rotation.open();
        self.preamble.iter().for_each(|item| self.introduce(item.clone(), writer));
        // So that the file has its start at once.
        let _ = writer.flush();
        for block in self.blocks.values_mut() {
            let from = if block.is_older { &self.older } else { &current };
            block.stack = *moved
                .entry((block.is_older, block.stack))
                .or_insert_with(|| kept.copy_stack(from, block.stack));
            block.is_older = true;
        }
        self.processes.retain(|_, known| {
            known.in_file = None;
            !known.has_ended
        });
        (self.threads, self.threads_in_file, self.copied, self.process_count) = Default::default();
        (self.older, self.earlier_losses) = (kept.definitions(), self.progress.losses);
        if self.carries {
            self.carry_over(sources, writer);
        }
    }

    fn carry_over(&mut self, sources: &mut Sources, writer: &mut Writer<OutputStream>) {
        // Readers name a job after its first process.
        for id in self.processes.keys().copied().collect::<BTreeSet<_>>() {
            self.process(id, writer);
        }
        sources.carry_over(&self.older, writer);
        let blocks = std::mem::take(&mut self.blocks);
        for (id, block) in &blocks {
            let at = self.moment_of_older(block, self.progress.time, writer);
            at.into_iter().for_each(|at| writer.write(block.allocation(at, id.carried())));
        }
        self.blocks = blocks;
    }

    fn moment_of_older(
        &mut self,
        block: &Block,
        time: Micros,
        writer: &mut Writer<OutputStream>,
    ) -> Option<Moment> {
        let thread = self.thread(&block.thread, writer)?;
        let stack =
            *self.copied.entry(block.stack).or_insert_with(|| writer.copy_stack(&self.older, block.stack));
        Some(Moment { time, thread, stack })
    }

    fn process(&mut self, id: ProcessId, writer: &mut Writer<OutputStream>) -> Option<ProcessId> {
        let known = self.processes.get_mut(&id)?;
        Some(*known.in_file.get_or_insert_with(|| {
            let id = ProcessId(self.process_count);
            self.process_count += 1;
            writer.write(known.start.clone());
            for mut record in known.standing.clone() {
                record.process_mut().into_iter().for_each(|process| *process = id);
                writer.write(record);
            }
            known
                .gaps
                .iter()
                .for_each(|gap| writer.write_item(Gap::new(Some(id), gap.lens.clone(), gap.text.clone())));
            id
        }))
    }

    fn thread(&mut self, thread: &Thread, writer: &mut Writer<OutputStream>) -> Option<ThreadId> {
        let (process, next) =
            (self.process(thread.process, writer)?, ThreadId(self.threads_in_file.len() as u32));
        Some(*self.threads_in_file.entry((process, thread.tid, thread.name.clone())).or_insert_with(|| {
            writer.write(Thread { process, ..thread.clone() });
            next
        }))
    }

    fn free(
        &mut self,
        id: BlockId,
        block: Block,
        time: Micros,
        writer: &mut Writer<OutputStream>,
    ) -> Option<()> {
        self.processes.get_mut(&block.thread.process)?.blocks.remove(&id);
        writer.write(Free { time, block: id });
        let at = block.is_older.then(|| self.moment_of_older(&block, time, writer))??;
        let (pool, bytes) = (self.pools[block.allocator.index()], block.allocation(at, id).stands_for().0);
        writer.write(Released { at, pool, bytes });
        Some(())
    }

    /// An event's stack is the file's own already. Whatever is about a process that has been forgotten is left out.
    pub fn write(&mut self, item: Item, writer: &mut Writer<OutputStream>) {
        match item {
            Item::Record(record) => self.write_record(record, writer),
            Item::Extension(extension) => self.write_extension(extension, writer),
        };
    }

    fn write_extension(&mut self, mut extension: Extension, writer: &mut Writer<OutputStream>) -> Option<()> {
        match &mut extension {
            Extension::MetricDefinition(definition) => self.preamble.push(definition.clone().into()),
            // Each file that mentions the process repeats its gaps.
            Extension::Gap(gap) if let Some(process) = gap.process => {
                let known = self.processes.get_mut(&process)?;
                known.gaps.push(gap.clone());
                gap.process = Some(known.in_file?);
            }
            Extension::Snapshot(snapshot) => snapshot.process = self.process(snapshot.process, writer)?,
            Extension::HighestRss(it) => it.process = self.process(it.process, writer)?,
            Extension::EarlierPeak(it) => it.process = self.process(it.process, writer)?,
            Extension::CpuQuota(quota) => quota.process = self.process(quota.process, writer)?,
            Extension::LaunchProbes(probes) => probes.process = self.process(probes.process, writer)?,
            _ => {}
        }
        if let Some(at) = extension.moment_mut() {
            at.thread = self.thread(&self.threads.get(&at.thread)?.clone(), writer)?;
        }
        writer.write_item(Item::Extension(extension));
        Some(())
    }

    fn write_record(&mut self, mut record: Record, writer: &mut Writer<OutputStream>) -> Option<()> {
        match &mut record {
            Record::Start(_) | Record::Allocator(_) | Record::Device(_) | Record::Unavailable(_) => {
                self.pools.extend(if let Record::Allocator(it) = &record { Some(it.pool) } else { None });
                self.preamble.push(record.clone().into());
                self.introduce(record.into(), writer);
                return None;
            }
            Record::Process(start) => {
                let start = Process { origin: Origin::Found, ..start.clone() };
                self.processes.insert(
                    ProcessId(self.counts.0),
                    Known {
                        start,
                        standing: Vec::new(),
                        gaps: Vec::new(),
                        in_file: None,
                        has_ended: false,
                        blocks: FxHashSet::default(),
                    },
                );
                self.counts.0 += 1;
                return None;
            }
            Record::Thread(thread) => {
                self.threads.insert(ThreadId(self.counts.1), thread.clone().into());
                self.counts.1 += 1;
                return None;
            }
            Record::Identity(_) | Record::Labels(_) | Record::Coverage(_) | Record::Limit(_) => {
                let known = self.processes.get_mut(record.process_mut()?)?;
                known.standing.retain(|old| {
                    matches!(old, Record::Coverage(_))
                        || std::mem::discriminant(old) != std::mem::discriminant(&record)
                });
                known.standing.extend(Some(record.clone()).filter(|_| known.standing.len() < 64));
                known.in_file?;
            }
            Record::Progress(progress) => {
                self.progress = progress.clone();
                progress.losses = progress.losses.combine(self.earlier_losses, u64::saturating_sub);
            }
            Record::Allocation(it) if it.block != BlockId::UNTRACKED => {
                let thread = self.threads.get(&it.at.thread)?.clone();
                self.processes.get_mut(&thread.process)?.blocks.insert(it.block);
                self.blocks.insert(
                    it.block,
                    Block {
                        thread,
                        stack: it.at.stack,
                        allocator: it.allocator,
                        size: it.size,
                        weight: it.weight,
                        is_older: false,
                    },
                );
            }
            Record::Free(Free { time, block }) => {
                return self.blocks.remove(block).and_then(|held| self.free(*block, held, *time, writer));
            }
            Record::ProcessEnd(end) => {
                let known = self.processes.get_mut(&end.process)?;
                known.has_ended = true;
                // Among a machine's thousands of processes, what each held at its exit would drown what is still held.
                let frees = !self.carries && end.ending != Ending::OutOfMemory;
                for id in std::mem::take(&mut known.blocks) {
                    if let Some(block) = self.blocks.remove(&id).filter(|_| frees) {
                        self.free(id, block, end.time, writer);
                    }
                }
                // One that was born and died without an event is not worth a record.
                let known = &self.processes[&end.process];
                (known.in_file.is_some() || known.start.time + 1_000_000 < end.time).then_some(())?;
            }
            Record::Mapping(_) | Record::Totals(_) => return None,
            _ => {}
        }
        if let Some(process) = record.process_mut() {
            *process = self.process(*process, writer)?;
        }
        if let Some(at) = record.moment_mut() {
            at.thread = self.thread(&self.threads.get(&at.thread)?.clone(), writer)?;
        }
        writer.write(record);
        Some(())
    }
}
