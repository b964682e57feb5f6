//! One session's records, in the merged recording's ids and times.

use super::{Output, Part, Running};
use crate::*;
use rustc_hash::FxHashMap;
use std::{
    collections::VecDeque,
    fs::File,
    io::{BufReader, Take},
};

/// Above every number that a capture gives a block.
const SESSION_SHIFT: u32 = 50;

pub struct Source {
    number: u64,
    waiting: VecDeque<Part>,
    open: Option<Open>,
    /// By pid and time of birth, which are the same in each file.
    processes: FxHashMap<(u32, Micros), ProcessId>,
    running: FxHashMap<ProcessId, Running>,
    /// In Unix time.
    reached: Micros,
}

struct Open {
    part: Part,
    reader: Reader<Take<BufReader<File>>>,
    stacks: FxHashMap<StackId, StackId>,
    threads: FxHashMap<ThreadId, ThreadId>,
    losses: Losses,
}

impl Source {
    pub fn new((parts, number): (Vec<Part>, u64)) -> Self {
        Self {
            number,
            waiting: parts.into(),
            open: None,
            processes: FxHashMap::default(),
            running: FxHashMap::default(),
            reached: 0,
        }
    }

    /// Copies records up to the next flush, and returns the Unix time reached; `None` after the last.
    pub fn advance(&mut self, output: &mut Output) -> Option<Micros> {
        let Some(mut open) = self.open.take() else {
            let part = self.waiting.pop_front()?;
            let host = &part.start.host;
            if self.reached == 0
                && part.segment.is_some()
                && output.survivors.get(host).is_some_and(|all| !all.is_empty())
            {
                output.restarted.insert(host.clone());
                output.notice(format!("the agent on {host} was restarted, so memory from before that counts as live even if it was freed since"));
            }
            if self.reached != 0 && part.began() > self.reached {
                output.notice(format!(
                    "some time is missing before {}, so memory that was freed then counts as live",
                    part.path.display()
                ));
            }
            self.reached = part.began();
            match part.open() {
                Ok(reader) => {
                    self.open = Some(Open {
                        part,
                        reader,
                        stacks: FxHashMap::default(),
                        threads: FxHashMap::default(),
                        losses: Losses::default(),
                    })
                }
                Err(error) => output.notice(format!("{} is left out: {error}", part.path.display())),
            }
            return Some(self.reached);
        };
        while let Ok(Some(record)) = open.reader.next_record() {
            let (Record::Progress(Progress { time, .. }) | Record::End(End { time })) = record else {
                self.copy(record, &mut open, output);
                continue;
            };
            self.reached = open.part.start.unix_time.saturating_add(time);
            if let Record::Progress(Progress { losses, .. }) = record {
                let fresh = losses.combine(std::mem::replace(&mut open.losses, losses), u64::saturating_sub);
                output.losses = output.losses.combine(
                    if self.reached < output.window.start { Losses::default() } else { fresh },
                    u64::saturating_add,
                );
            }
            self.open = Some(open);
            return Some(self.reached);
        }
        if self.waiting.is_empty() && open.part.segment.is_some() {
            let time = self.reached.saturating_sub(output.window.start);
            output
                .survivors
                .entry(open.part.start.host.clone())
                .or_default()
                .extend(self.running.drain().map(|(id, running)| (running, (id, time))));
        }
        // An agent's last file is always unfinished.
        if let Some(damage) =
            open.reader.damage().filter(|&damage| damage != Damage::Cut || open.part.segment.is_none())
        {
            output.notice(format!("{}: {damage}", open.part.path.display()));
        }
        Some(self.reached)
    }

    /// Defines a process when it is first needed.
    fn process(&mut self, id: ProcessId, open: &Open, output: &mut Output) -> ProcessId {
        let (tables, start) = (open.reader.tables(), &open.part.start);
        let key = |id: ProcessId| (tables[id].start.pid, tables[id].start.time);
        if let Some(&known) = self.processes.get(&key(id)) {
            return known;
        }
        let running = (tables[id].start.pid, tables[id].identity.command.clone(), tables[id].labels.clone());
        let survivors = output.survivors.get_mut(&start.host).filter(|_| open.part.segment.is_some());
        if let Some((known, _)) = survivors.and_then(|all| all.remove(&running)) {
            self.running.insert(known, running);
            return *self.processes.entry(key(id)).or_insert(known);
        }
        let parent = |id| self.processes.get(&key(id)).copied();
        let origin = match tables[id].start.origin {
            Origin::Found => None,
            Origin::FoundUnder(id) => parent(id).map(Origin::FoundUnder),
            Origin::Fork(id) => parent(id).map(Origin::Fork),
            Origin::Exec(id) => parent(id).map(Origin::Exec),
        };
        let (process, born) =
            (ProcessId(output.processes), start.unix_time.saturating_add(tables[id].start.time));
        output.processes += 1;
        self.processes.insert(key(id), process);
        self.running.insert(process, running);
        let origin = origin.filter(|_| born >= output.window.start).unwrap_or(Origin::Found);
        output.writer.write(Process {
            time: born.saturating_sub(output.window.start),
            pid: tables[id].start.pid,
            origin,
        });
        output.writer.write(Identity { process, ..tables[id].identity.clone() });
        output.writer.write(with_host(Labels { process, labels: tables[id].labels.clone() }, start));
        process
    }

    fn copy(&mut self, mut record: Record, open: &mut Open, output: &mut Output) -> Option<()> {
        let (tables, start) = (open.reader.tables(), &open.part.start);
        let lasts = matches!(record, Record::Coverage(_) | Record::Limit(_) | Record::Notice(_));
        if let Some(time) = record.time_mut() {
            let unix = Some(start.unix_time.saturating_add(*time))
                .filter(|unix| output.window.contains(unix) || (lasts && *unix < output.window.end))?;
            *time = unix.saturating_sub(output.window.start);
        }
        let session = |block: &mut BlockId| {
            block.0 ^= if *block == BlockId::UNTRACKED { 0 } else { self.number << SESSION_SHIFT }
        };
        let mut allocator = |id: &mut AllocatorId| {
            let next = AllocatorId(output.allocators.len() as u32);
            *id = *output.allocators.entry(tables[*id].clone()).or_insert_with_key(|allocator| {
                output.writer.write(allocator.clone());
                next
            });
        };
        let mut device = |index: &mut u32| {
            let next = if output.has_several_hosts { output.devices.len() as u32 } else { *index };
            *index = *output.devices.entry((start.host.clone(), *index)).or_insert(next);
        };
        match &mut record {
            Record::Allocation(it) => _ = (allocator(&mut it.allocator), session(&mut it.block)),
            Record::FailedAllocation(it) => allocator(&mut it.allocator),
            Record::Free(it) => session(&mut it.block),
            Record::Device(it) => {
                device(&mut it.index);
                it.name +=
                    &if output.has_several_hosts { format!(" on {}", start.host) } else { String::new() };
            }
            Record::DeviceReading(DeviceReading { device: index, .. })
            | Record::DeviceUse(DeviceUse { device: index, .. }) => device(index),
            Record::Labels(labels) => *labels = with_host(std::mem::take(labels), start),
            Record::Source(source) => {
                source.file = output
                    .sources
                    .insert(tables[source.file].into())
                    .then(|| output.writer.text(&tables[source.file]))?
            }
            Record::Unavailable(it) => output.said.insert(it.subject.clone()).then_some(())?,
            Record::Notice(notice) => {
                output.notice(std::mem::take(&mut notice.text));
                return None;
            }
            // Definitions are copied when they are used. Totals and baselines are of whole captures.
            Record::Start(_)
            | Record::Segment(_)
            | Record::Merged(_)
            | Record::Text(_)
            | Record::Frame(_)
            | Record::Stack(_)
            | Record::Process(_)
            | Record::Thread(_)
            | Record::Allocator(_)
            | Record::Mapping(_)
            | Record::Totals(_)
            | Record::Baseline(_)
            | Record::Released(_) => return None,
            _ => {}
        }
        let only_describes =
            matches!(record, Record::Identity(_) | Record::Labels(_) | Record::ProcessEnd(_));
        if let Some(id) = record.process_mut() {
            let known = self.processes.get(&(tables[*id].start.pid, tables[*id].start.time)).copied();
            *id = if only_describes { known? } else { self.process(*id, open, output) };
        }
        if let Record::ProcessEnd(end) = &record {
            self.running.remove(&end.process);
        }
        if let Some(at) = record.moment_mut() {
            if !open.threads.contains_key(&at.thread) {
                let thread = Thread {
                    process: self.process(tables[at.thread].process, open, output),
                    ..tables[at.thread].clone()
                };
                let next = ThreadId(output.threads.len() as u32);
                let id = output
                    .threads
                    .entry((thread.process, thread.tid, thread.name.clone()))
                    .or_insert_with(|| {
                        output.writer.write(thread);
                        next
                    });
                open.threads.insert(at.thread, *id);
            }
            at.thread = open.threads[&at.thread];
            at.stack =
                *open.stacks.entry(at.stack).or_insert_with(|| output.writer.copy_stack(tables, at.stack));
        }
        output.writer.write(record);
        Some(())
    }
}

fn with_host(mut labels: Labels, start: &Start) -> Labels {
    labels.labels.entry("host".into()).or_insert(start.host.clone());
    labels
}
