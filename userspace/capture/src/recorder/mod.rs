//! The thread that names frames and writes the recording. Reading a large library's symbols takes a
//! while, and the ring buffer must be drained meanwhile.

mod generated;
mod module_names;
mod ownership;
mod pools;
mod roles;
mod segments;
mod sender;
mod sources;
mod symbolizer;

pub use ownership::{is_own_python, python_path};
pub use segments::{OutputStream, Rotation};
pub use sender::{Output, RecordSender};

use crate::{
    Options,
    probe_time::ProbeTime,
    snapshot::held,
    stack::{Context, Leaf, RawFrame, StackKey},
};
use gpuprof_recording::{
    MetricId, Mode, Moment, Record, StackId, Writer,
    extension::{Item, SpanStart},
    kept, marker,
    snapshot::SnapshotRow,
};
use pools::{Callers, Part};
use rustc_hash::{FxHashMap, FxHashSet};
use segments::Segments;
use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, Receiver},
    },
    thread::{self, JoinHandle},
};
use symbolizer::Symbolizer;

/// When this many batches wait, the event loop waits too, and the probes count what they must drop.
const MAX_BATCHES: usize = 256;
/// Parsers of the target's files recurse. This is address space, not memory.
const STACK_SIZE: usize = 256 << 20;
const MAX_STACK_NODES: usize = 1 << 20;

enum Message {
    Item(Item),
    Stack(StackKey, Vec<RawFrame>),
    /// A known stack with one more frame.
    Leaf {
        key: StackKey,
        base: StackKey,
        leaf: Leaf,
    },
    /// A known stack, with what it is part of.
    Context {
        key: StackKey,
        base: StackKey,
        context: Context,
    },
    Blocked(StackKey, Moment),
    Span {
        key: StackKey,
        at: Moment,
        span: u64,
        category: &'static str,
        name: Arc<str>,
    },
    /// An event, whose stack is yet to be filled in.
    Event(StackKey, Item),
    Held {
        holders: Vec<SnapshotRow>,
        at: Moment,
        metric: MetricId,
    },
    KeepStacks(FxHashSet<StackKey>),
    Release(crate::process::Mounts),
    Flush,
    Rotate,
}

/// A stack that has been written.
#[derive(Clone)]
struct Written {
    id: StackId,
    in_probe: bool,
    /// Whether it is inside a node of a backward pass.
    in_node: bool,
    has_module: bool,
    is_spinning: bool,
    part: Part,
}

pub enum Destination {
    /// It has been given its header.
    File(OutputStream),
    Spool(Rotation),
}

/// Starts the thread. It adds the time of samples that fell in probes to `probe_time`, for the governor, and ends when the
/// sender is dropped, or when the file cannot be written.
pub fn start(
    output: Destination,
    options: Options,
    origin: u64,
    probe_time: Arc<ProbeTime>,
) -> io::Result<(RecordSender, JoinHandle<io::Result<()>>)> {
    let (sender, batches) = mpsc::sync_channel(MAX_BATCHES);
    let thread = thread::Builder::new().name("recorder".into()).stack_size(STACK_SIZE);
    Ok((
        RecordSender::new(sender, origin),
        thread.spawn(move || record(output, &options, &batches, origin, &probe_time))?,
    ))
}

fn record(
    output: Destination,
    options: &Options,
    batches: &Receiver<Vec<Message>>,
    origin: u64,
    probe_time: &ProbeTime,
) -> io::Result<()> {
    let (mut segments, mut writer) = match output {
        Destination::File(file) => (None, Writer::new(file)),
        Destination::Spool(mut rotation) => {
            let writer = rotation.open();
            (Some((Segments::new(options.has_named(kept::LENS)), rotation)), writer)
        }
    };
    let write = |item: Item, segments: &mut Option<(Segments, _)>, writer: &mut Writer<OutputStream>| {
        match segments {
            Some((segments, _)) => segments.write(item, writer),
            None => writer.write_item(item),
        }
    };
    let mut symbolizer = Symbolizer::new(options);
    let mut stacks: FxHashMap<StackKey, Written> = FxHashMap::default();
    let mut callers = Callers::default();
    for message in batches.iter().flatten() {
        match message {
            Message::Item(item) => {
                if let Item::Record(Record::Thread(thread)) = &item {
                    callers.add_thread(thread);
                }
                write(item, &mut segments, &mut writer)
            }
            Message::Stack(key, raw) => {
                let named = symbolizer.name(&raw, &mut writer);
                let roles: Vec<_> = named.frames.iter().map(|&frame| symbolizer.role(frame)).collect();
                let written = Written {
                    in_probe: named.in_probe,
                    in_node: roles.iter().any(|role| role.runs_node),
                    has_module: false,
                    is_spinning: roles::is_spinning(&roles),
                    part: Part::of(&named.frames, &roles, &mut writer),
                    id: writer.stack(named.frames),
                };
                stacks.insert(key, written);
            }
            Message::Leaf { key, base, leaf } => {
                let (base, frame) = (stacks[&base].clone(), symbolizer.leaf(&leaf, &mut writer));
                let id = writer.stack_under(base.id, [frame]);
                stacks.insert(key, Written { id, in_probe: false, part: Part::None, ..base });
            }
            Message::Context { key, base, mut context } => {
                let mut base = stacks[&base].clone();
                match &mut context {
                    Context::Module(_) => base.has_module = true,
                    // A checkpoint runs its modules again, and then they are on the stack themselves.
                    Context::Forward { module, .. } if base.has_module => *module = None,
                    _ => {}
                }
                let frames = symbolizer.context(&context, base.in_node, &mut writer);
                let part = base.part.within(&frames);
                stacks.insert(key, Written { id: writer.stack_under(base.id, frames), part, ..base });
            }
            Message::Blocked(key, at) => callers.note(&stacks[&key].part, at.thread, at.time, true),
            Message::Span { key, at, span, category, name } => {
                let (category, name) = (writer.text(category), writer.text(&name));
                let start = SpanStart::new(Moment { stack: stacks[&key].id, ..at }, span, category, name);
                write(start.into(), &mut segments, &mut writer);
            }
            Message::Event(key, mut item) => {
                let written = &stacks[&key];
                let at = *item.moment_mut().expect("an event");
                let stack = match &mut item {
                    Item::Record(Record::Wait(wait)) => {
                        callers.prolong(&written.part, at.thread, at.time + wait.length);
                        None
                    }
                    Item::Record(Record::Sample(sample)) => {
                        if written.in_probe || sample.mode == Mode::Probe {
                            sample.mode = Mode::Probe;
                            probe_time.add(origin + at.time * 1000, sample.weight * 1000);
                        }
                        callers.note(&written.part, at.thread, at.time, false);
                        if written.is_spinning {
                            let spinning = symbolizer.marker(marker::SPINNING, &mut writer);
                            Some(writer.stack_under(written.id, [spinning]))
                        } else {
                            callers.under_caller(&written.part, at, &mut symbolizer, &mut writer)
                        }
                    }
                    _ => callers.under_caller(&written.part, at, &mut symbolizer, &mut writer),
                };
                item.moment_mut().expect("an event").stack = stack.unwrap_or(written.id);
                write(item, &mut segments, &mut writer);
            }
            Message::Held { holders, at, metric } => held::write(&holders, at, metric, &mut writer),
            Message::KeepStacks(kept) => stacks.retain(|key, _| kept.contains(key)),
            Message::Release(mounts) => drop(mounts),
            Message::Rotate => {
                segments.iter_mut().for_each(|(segments, rotation)| {
                    segments.rotate(rotation, &mut symbolizer.sources, &mut writer)
                });
                stacks.clear();
                callers.start_over();
                symbolizer.start_over(options.embed_source);
            }
            Message::Flush => {
                writer.flush()?;
                symbolizer.trim();
                callers.trim();
                if writer.remembered_stacks() > MAX_STACK_NODES && segments.is_none() {
                    writer.forget_stacks();
                }
            }
        }
    }
    writer.flush()
}
