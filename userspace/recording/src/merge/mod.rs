//! Several recordings as one: from many hosts, or the files of a spool. They come out as the bytes of an
//! ordinary recording, so every view can read them.

mod catalogue;
mod source;

pub use catalogue::{Catalogue, Part};

use crate::*;
use rustc_hash::{FxHashMap, FxHashSet};
use source::Source;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    io::{self, Read},
    ops::Range,
};

/// What the sources share: the output, and the ids that it has given.
struct Output {
    writer: Writer<Vec<u8>>,
    /// In Unix time. Its start is the output's time 0.
    window: Range<Micros>,
    has_several_hosts: bool,
    processes: u32,
    threads: FxHashMap<(ProcessId, u32, String), ThreadId>,
    allocators: FxHashMap<Allocator, AllocatorId>,
    devices: FxHashMap<(String, u32), u32>,
    said: FxHashSet<String>,
    sources: FxHashSet<String>,
    losses: Losses,
    /// By host, the processes that were running when its agent stopped, and when that was.
    survivors: FxHashMap<String, FxHashMap<Running, (ProcessId, Micros)>>,
    restarted: FxHashSet<String>,
}

/// A pid, a command and labels, by which the next agent knows a process again.
type Running = (u32, Vec<String>, BTreeMap<String, String>);

impl Output {
    fn notice(&mut self, text: String) {
        if self.said.len() < 100 && self.said.insert(text.clone()) {
            self.writer.write(Notice { time: 0, text });
        }
    }
}

pub struct Merge {
    output: Output,
    sources: Vec<Source>,
    /// By the Unix time that each source has reached.
    turns: BinaryHeap<Reverse<(Micros, usize)>>,
    reached: Micros,
    is_done: bool,
    taken: usize,
}

impl Merge {
    /// Only what happened within `window`, in Unix time, is kept.
    pub fn new(catalogue: &Catalogue, window: Range<Micros>) -> Self {
        let sessions = catalogue.sessions(&window);
        let starts = || sessions.iter().map(|parts| &parts[0].start);
        let began =
            sessions.iter().map(|parts| parts[0].began()).min().unwrap_or(window.start).max(window.start);
        let hosts: FxHashSet<_> = starts().map(|start| &start.host).collect();
        let mut start = Start {
            unix_time: began,
            launched: starts().all(|it| it.launched && it.unix_time >= began),
            ..starts().next().cloned().unwrap_or_default()
        };
        start.lenses = Lens::ALL
            .into_iter()
            .filter(|&lens| starts().any(|it| it.has(lens)))
            .map(|lens| lens.to_string())
            .collect();
        start.sample_bytes = starts().map(|it| it.sample_bytes).max().unwrap_or(0);
        if hosts.len() > 1 {
            (start.host, start.cpus) = (format!("{} hosts", hosts.len()), 0);
        }
        let mut writer = Writer::new(header());
        writer.write(start);
        writer.write(Merged {
            from_spools: sessions.iter().any(|parts| parts[0].segment.is_some()),
            summed: false,
        });
        let (threads, allocators, devices, said, sources) = Default::default();
        let mut output = Output {
            writer,
            window: began..window.end,
            has_several_hosts: hosts.len() > 1,
            processes: 0,
            threads,
            allocators,
            devices,
            said,
            sources,
            losses: Losses::default(),
            survivors: FxHashMap::default(),
            restarted: FxHashSet::default(),
        };
        catalogue.warnings.iter().for_each(|warning| output.notice(warning.clone()));
        let turns =
            sessions.iter().zip(0..).map(|(parts, index)| Reverse((parts[0].began(), index))).collect();
        Self {
            output,
            sources: sessions.into_iter().zip(0..).map(Source::new).collect(),
            turns,
            reached: 0,
            is_done: false,
            taken: 0,
        }
    }

    /// Moves the source that is furthest behind on a little.
    fn step(&mut self) -> io::Result<()> {
        let Some(Reverse((time, index))) = self.turns.pop() else {
            self.is_done = true;
            // Those that the next agent never saw ended in between.
            let Output { survivors, restarted, writer, .. } = &mut self.output;
            for &(process, time) in restarted.iter().flat_map(|host| survivors[host].values()) {
                writer.write(ProcessEnd { time, process, ending: Ending::Unknown });
            }
            self.output.writer.write(Progress { time: self.reached, losses: self.output.losses });
            self.output.writer.write(End { time: self.reached });
            return self.output.writer.flush();
        };
        let Range { start, end } = self.output.window;
        let before = std::mem::replace(&mut self.reached, time.min(end).saturating_sub(start));
        self.reached = self.reached.max(before);
        if self.reached > before {
            self.output.writer.write(Progress { time: self.reached, losses: self.output.losses });
        }
        self.turns.extend(
            (time < end)
                .then(|| self.sources[index].advance(&mut self.output))
                .flatten()
                .map(|time| Reverse((time, index))),
        );
        Ok(())
    }
}

impl Read for Merge {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.taken == self.output.writer.output().len() {
            self.output.writer.output().clear();
            self.taken = 0;
            while self.output.writer.output().is_empty() && !self.is_done {
                self.step()?;
            }
        }
        let length = (&self.output.writer.output()[self.taken..]).read(buffer)?;
        self.taken += length;
        Ok(length)
    }
}
