//! Turning the ring buffer's records into the recording's, in the order in which they came.

mod lifecycle;
mod mappings;
mod roster;

pub use roster::Roster;

use crate::{
    Error, Options, Status,
    lens::{allocation::Allocations, cpu},
    now,
    probes::{Counters, Probes},
    recorder::Outbox,
    stack::{Assembler, Codes, RawFrame, Resolver, StackKey},
};
use aya::maps::{MapData, RingBuf};
use gpuprof_abi::{
    event::{Event, Free, Header, Kind},
    stack::Code,
};
use gpuprof_recording::{End, Losses, Micros, Moment, Progress, Record, StackId, marker};
use zerocopy::FromBytes;

/// Under overload the ring buffer never empties, and signals and flushes must still get their turn.
const LONGEST_DRAIN: u64 = 50_000_000;

pub struct Tracker {
    pub roster: Roster,
    pub outbox: Outbox,
    counters: Counters,
    assembler: Assembler,
    resolver: Resolver,
    codes: Codes,
    allocations: Allocations,
    sample_period: Micros,
    /// Events of processes that were gone before they were known.
    strays: Losses,
    status: Status,
}

impl Tracker {
    pub fn new(
        probes: &Probes,
        options: &Options,
        roster: Roster,
        mut outbox: Outbox,
    ) -> Result<Self, Error> {
        Allocations::declare(&mut outbox);
        Ok(Self {
            roster,
            outbox,
            counters: Counters::open(probes)?,
            assembler: Assembler::default(),
            resolver: Resolver::default(),
            codes: Codes::open(probes)?,
            allocations: Allocations::open(probes)?,
            sample_period: cpu::period(options.frequency),
            strays: Losses::default(),
            status: Status::default(),
        })
    }

    /// Returns whether the ring buffer was emptied.
    pub fn drain(&mut self, ring: &mut RingBuf<MapData>) -> bool {
        let (started, unsent_frees) = (now(), self.allocations.unsent_frees(&self.counters));
        let mut handled = 0u32;
        while let Some(record) = ring.next() {
            self.handle(&record);
            handled += 1;
            if handled.is_multiple_of(256) && now() - started > LONGEST_DRAIN {
                return false;
            }
        }
        self.allocations.collect_frees(unsent_frees, &mut self.outbox);
        self.roster.catch_up_all(started, &mut self.outbox);
        for (process, ending) in self.roster.vanished(self.counters.losses().process_events) {
            self.end_process(process, started, ending);
        }
        true
    }

    fn handle(&mut self, record: &[u8]) -> Option<()> {
        let (header, _) = Header::ref_from_prefix(record).ok()?;
        let event = || Event::ref_from_prefix(record).ok().map(|(event, _)| event);
        match Kind::from_number(header.kind)? {
            Kind::Code => {
                let (code, _) = Code::ref_from_prefix(record).ok()?;
                let parts = self.assembler.get_mut(header.stack)?;
                self.codes.introduce(
                    self.roster.get(parts.context.image),
                    code.id,
                    &code.fields,
                    &parts.objects,
                );
                parts.objects.clear();
            }
            Kind::Fork => self.on_fork(event()?),
            Kind::Exec => self.on_exec(event()?),
            Kind::Exit => self.on_exit(event()?),
            Kind::Free => Allocations::record_free(Free::ref_from_prefix(record).ok()?.0, &mut self.outbox),
            kind @ (Kind::Sample | Kind::Allocation | Kind::FailedAllocation) => {
                self.on_stack_event(kind, event()?)
            }
            kind => self.assembler.add(kind, header.stack, record)?,
        }
        Some(())
    }

    fn on_stack_event(&mut self, kind: Kind, event: &Event) {
        let mut parts = self.assembler.take(event.header.stack);
        let Some((process, thread)) = self.roster.thread_of(event, &mut self.outbox) else {
            *if kind == Kind::Sample { &mut self.strays.samples } else { &mut self.strays.allocations } += 1;
            return;
        };
        let mut key = StackKey::LOST;
        if let Some(parts) = &mut parts {
            key = self.resolver.resolve(process, parts, kind != Kind::Sample, &self.codes);
        }
        self.outbox.stack(key, || match &parts {
            Some(parts) => self.resolver.frames(process, parts, &self.codes),
            None => vec![RawFrame::Marker(marker::LOST)],
        });
        let at = Moment { time: self.outbox.time(event.time), thread, stack: StackId::EMPTY };
        let record: Record = match kind {
            Kind::Sample => cpu::sample(event, at, self.sample_period, process, parts.as_deref()).into(),
            Kind::Allocation => self.allocations.allocation(event, at).into(),
            _ => Allocations::failure(event, at).into(),
        };
        *if kind == Kind::Sample { &mut self.status.samples } else { &mut self.status.allocations } += 1;
        self.outbox.event(key, record);
        parts.into_iter().for_each(|parts| self.assembler.recycle(parts));
    }

    /// Writes out everything so far.
    pub fn checkpoint(&mut self) -> Status {
        self.assembler.drop_orphans();
        self.roster.tidy(&mut self.outbox);
        for process in self.roster.all() {
            self.allocations.record_totals(process, &mut self.outbox);
        }
        let mut losses = self.counters.losses();
        losses.samples += self.strays.samples;
        losses.allocations += self.strays.allocations;
        let time = self.outbox.time(now());
        self.outbox.record(Progress { time, losses });
        self.outbox.flush();
        let lost = losses.samples + losses.allocations + losses.frees;
        Status { elapsed: time, processes: self.roster.all().count(), lost, ..self.status }
    }

    pub fn finish(&mut self, ring: &mut RingBuf<MapData>) {
        self.counters.stop();
        let time = self.outbox.time(now());
        // A probe that was running has a moment to finish its event.
        std::thread::sleep(std::time::Duration::from_millis(2));
        while !self.drain(ring) {}
        self.checkpoint();
        self.outbox.record(End { time });
        self.outbox.flush();
    }
}
