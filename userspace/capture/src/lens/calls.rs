//! The `calls` lens: reading the counts that the probe keeps.

use crate::{
    Error,
    probes::{Probes, Table},
    recorder::Outbox,
    stack::StackKey,
};
use gpuprof_abi::{event::Event, python::CallKey};
use gpuprof_recording::{Moment, StackId, ThreadId};
use rustc_hash::FxHashMap;

struct Tally {
    key: CallKey,
    thread: ThreadId,
    stack: StackKey,
    recorded: u64,
}

pub struct Calls {
    counts: Table<CallKey, u64>,
    /// By image.
    tallies: FxHashMap<u32, Vec<Tally>>,
}

impl Calls {
    pub fn open(probes: &Probes) -> Result<Self, Error> {
        Ok(Self { counts: Table::open(probes, "CALLS")?, tallies: FxHashMap::default() })
    }

    pub fn add(&mut self, first_call: &Event, thread: ThreadId, stack: StackKey) {
        let key =
            CallKey { code: first_call.values[0], image: first_call.who.image, tid: first_call.who.tid };
        self.tallies.entry(key.image).or_default().push(Tally { key, thread, stack, recorded: 0 });
    }

    /// Records the calls since the last time.
    pub fn record(&mut self, image: u32, time: u64, outbox: &mut Outbox) {
        for tally in self.tallies.get_mut(&image).into_iter().flatten() {
            if let Some(total) = self.counts.get(tally.key).filter(|&total| total > tally.recorded) {
                let at = Moment { time: outbox.time(time), thread: tally.thread, stack: StackId::EMPTY };
                let count = total - std::mem::replace(&mut tally.recorded, total);
                outbox.event(tally.stack, gpuprof_recording::Calls { at, count });
            }
        }
    }

    pub fn end(&mut self, image: u32, time: u64, outbox: &mut Outbox) {
        self.record(image, time, outbox);
        self.tallies.remove(&image).into_iter().flatten().for_each(|tally| _ = self.counts.remove(tally.key));
    }

    pub fn stacks_in_use(&self) -> impl Iterator<Item = StackKey> {
        self.tallies.values().flatten().map(|tally| tally.stack)
    }
}
