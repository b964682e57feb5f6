//! The live source: eBPF programs in the kernel, with `/proc` and NVML beside them.
//!
//! This is the only part of gpuprof that knows aya or a BPF map, apart from the raw system calls in [`crate::sys::bpf`].

mod codes;
mod controls;
mod decoder;
mod doze;
mod lifecycle;
mod probes;
mod programs;
mod refusal;
mod ring_reader;
mod signal_log;
mod sleepers;
mod surveying;
mod tallies;
mod timers;
pub mod uprobes;
mod waits;

pub use refusal::Refusal;
pub use signal_log::SignalLog;

use super::{
    Sink, Source,
    mapping_feed::MappingFeed,
    nvml::Monitor,
    surveys::{Surveys, orders},
};
use crate::{
    Duty, Error, Options,
    event::{Checkpoint, Event, OpenCudaCall, Reading, Then},
    kernel::{self, Kernel},
    now,
    probe_time::ProbeTime,
    process::Modules,
    stalls,
    target::Newcomers,
};
use aya::maps::{MapData, RingBuf};
use controls::{Controls, Outlet};
use decoder::Decoder;
use doze::Doze;
use gpuprof_abi::{
    cuda::{Caller, MAX_CALLERS},
    settings::Counter,
};
use gpuprof_recording::{Lens, extension::category, state, unix_time};
use lifecycle::Processes;
use probes::{Counters, Logger, Probes, Table};
use ring_reader::RingReader;
use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    sync::{Arc, mpsc::Receiver},
    thread::{self, JoinHandle},
    time::Duration,
};
use timers::Timers;
use uprobes::{Linker, Uprobes};
use waits::Waits;

/// Under overload the ring buffer never empties, so a drain stops after this many nanoseconds.
const LONGEST_DRAIN: u64 = 50_000_000;
/// Setting a probe waits for every process on the machine that maps the file, and one of them may be stuck.
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// At the end, a probe that was running has this long to finish its event.
const LAST_EVENT: Duration = Duration::from_millis(2);

/// And the uprobes thread has this long to finish what it was asked to do.
const LAST_REPORT: Duration = Duration::from_millis(200);

/// Probes that the kernel has accepted. They have no process to watch yet.
pub struct Loaded {
    probes: Probes,
    linker: Linker,
    waits: Option<Waits>,
    kernel: Kernel,
    cpus: Vec<u32>,
}

impl Loaded {
    pub fn new(options: &Options) -> Result<Self, Refusal> {
        let kernel = Kernel::running();
        kernel.check_age()?;
        crate::privileges::check()?;
        kernel::check_btf()?;
        if !uprobes::lenses(options).is_empty() || options.probes_named(category::LENS) {
            kernel::check_uprobes().map_err(Refusal::of(&["heap", "gpu", "tensor", "steps", "calls"]))?;
        }
        let mut probes = Probes::load(&kernel, options)?;
        programs::load(&mut probes, options)?;
        let waits = options.has(Lens::Wall).then(|| Waits::open(&mut probes)).transpose()?;
        let linker = Linker::load(&mut probes, &kernel, options)?;
        Ok(Self { cpus: probes::cpus()?, probes, linker, waits, kernel })
    }

    pub fn log_signals(&mut self, pids: [u32; 2], signals: &[i32]) -> Result<SignalLog, Error> {
        SignalLog::start(&mut self.probes, pids, signals)
    }

    /// Attaches the programs. They do nothing until they are given a process. `probe_time` is the time of samples
    /// that fell in probes, which the recorder keeps up for the governor.
    pub fn attach(self, options: &Options, probe_time: Arc<ProbeTime>) -> Result<EbpfSource, Error> {
        let Self { mut probes, linker, waits, kernel, cpus } = self;
        let feed = MappingFeed::open(&cpus, !options.system_wide || !uprobes::lenses(options).is_empty())?;
        programs::attach(&mut probes, options, &cpus)?;
        let timers = options
            .has(Lens::Cpu)
            .then(|| Timers::start(&mut probes, &cpus, options.frequency))
            .transpose()?;
        let uprobes = Uprobes::start(&mut probes, linker, &kernel, options, probe_time)?;
        let reader = RingReader {
            decoder: Decoder::default(),
            processes: Processes::open(&probes, feed, options)?,
            waits,
            malformed: 0,
            // With `--probe`, the devices are read even if no process is given uprobes.
            has_cuda: options.probed.is_some() && options.has(Lens::Gpu),
        };
        Ok(EbpfSource {
            ring: probes.map("EVENTS")?,
            reader,
            controls: Controls::open(&probes, uprobes, options)?,
            counters: Counters::open(&probes)?,
            timers,
            callers: Table::open(&probes, "CALLERS")?,
            nvml: None,
            surveys: (options.has_named(state::LENS).then(|| Surveys::start(options)))
                .transpose()
                .map_err(Error::system("start a thread"))?,
            is_endless: options.is_endless,
            doze: (options.has(Lens::Cpu) && !options.system_wide).then(|| Doze::new(now())),
            newcomers: None,
            settled: None,
            duty: (options.duty, options.host()),
            logger: probes.logger(),
            _probes: probes,
        })
    }
}

pub struct EbpfSource {
    ring: RingBuf<MapData>,
    reader: RingReader,
    controls: Controls,
    counters: Counters,
    timers: Option<Timers>,
    /// By thread, the CUDA call that it is in.
    callers: Table<u32, Caller>,
    /// It is started once a process has CUDA.
    nvml: Option<Monitor>,
    surveys: Option<Surveys>,
    is_endless: bool,
    /// Only CPU samples show that a target is idle.
    doze: Option<Doze>,
    newcomers: Option<Newcomers>,
    /// Receives once the first processes have their uprobes.
    settled: Option<Receiver<()>>,
    /// When to sample, and the host's name, by which hosts are drawn.
    duty: (Duty, String),
    logger: Option<Logger>,
    /// The programs stay attached for as long as this is kept.
    _probes: Probes,
}

impl EbpfSource {
    /// Prepares for a child that is about to exec a command which will map these files.
    pub fn expect_exec(&mut self, pid: u32, files: &[PathBuf], modules: &mut Modules) {
        let (processes, uprobes) = (&mut self.reader.processes, &self.controls.uprobes);
        processes.enlist(pid);
        uprobes.probe(
            pid,
            None,
            files.iter().filter_map(|path| modules.for_path(&processes.own_root, path)).collect(),
        );
        if uprobes.when_settled().recv_timeout(LONGEST_HOLD).is_err() {
            log::info!("the command starts before its probes are in");
        }
    }

    /// Starts removing the uprobes. The thread ends once they are gone, and the other probes go with what is returned.
    pub fn detach(self) -> (JoinHandle<()>, impl Sized) {
        (self.controls.uprobes.stop(), (self._probes, self.timers, self.reader))
    }

    /// Ends the capture at one instant for every lens, which it returns, and sends what is left.
    fn stop(&mut self, sink: &mut dyn Sink) -> u64 {
        let outlet = &mut Outlet { sink, controls: &mut self.controls };
        self.reader.look_for_sleepers(outlet);
        self.reader.processes.send_gauges(true, outlet);
        self.counters.stop();
        let time = now();
        thread::sleep(LAST_EVENT);
        while !self.drain(sink) {}
        // The uprobes thread may yet have to say why it spared a process that has only just run.
        let _ = self.controls.uprobes.when_settled().recv_timeout(LAST_REPORT);
        time
    }

    fn doze_unless(&mut self, is_active: bool) {
        // No probe tells of a process that joins the target.
        let is_active = is_active || self.newcomers.is_some();
        if let Some(dozes) = self.doze.as_mut().and_then(|doze| doze.on_look(now(), is_active)) {
            self.counters.doze(dozes);
            self.controls.uprobes.doze(dozes);
        }
    }

    fn look_around(&mut self, sink: &mut dyn Sink) {
        let outlet = &mut Outlet { sink, controls: &mut self.controls };
        self.newcomers
            .iter()
            .for_each(|newcomers| self.reader.processes.adopt_all(&newcomers.list(), outlet));
        self.counters.rest(!self.duty.0.is_on(&self.duty.1, unix_time()));
        self.reader.look_for_sleepers(outlet);
    }
}

impl Source for EbpfSource {
    fn follow(&mut self, pids: &[u32], newcomers: Option<Newcomers>, sink: &mut dyn Sink) {
        let outlet = &mut Outlet { sink, controls: &mut self.controls };
        self.reader.processes.adopt_all(pids, outlet);
        // What was there before must be read before anyone is told that the capture has begun.
        self.reader.processes.send_gauges(false, outlet);
        (self.newcomers, self.settled) = (newcomers, Some(self.controls.uprobes.when_settled()));
    }

    fn drain(&mut self, sink: &mut dyn Sink) -> bool {
        self.timers.iter_mut().for_each(Timers::vary);
        self.logger.iter_mut().for_each(Logger::flush);
        let was_dozing = self.is_dozing();
        let (reader, outlet) = (&mut self.reader, &mut Outlet { sink, controls: &mut self.controls });
        if was_dozing {
            reader.processes.send_unchanged_gauges(outlet);
        }
        let (started, unsent_frees) = (now(), reader.processes.tallies.unsent_frees(&self.counters));
        let mut handled = 0u32;
        loop {
            let Some(record) = self.ring.next() else { break };
            reader.read(&record, outlet);
            handled += 1;
            if handled.is_multiple_of(256) && now() - started > LONGEST_DRAIN {
                drop(record);
                self.doze_unless(true);
                return false;
            }
        }
        reader.processes.tallies.send_frees(unsent_frees, outlet);
        reader.processes.send_new_mappings(started, outlet);
        if reader.waits.as_ref().is_some_and(|waits| waits.is_look_due(started)) {
            reader.look_for_sleepers(outlet);
        }
        reader.processes.send_gauges(false, outlet);
        reader.processes.send_snapshot(outlet);
        if let Some(surveys) = &mut self.surveys {
            let answers = surveys.poll(|| orders(reader.processes.subjects(), outlet.sink, self.is_endless));
            surveying::send(answers, &reader.processes, outlet);
        }
        reader.processes.end_vanished(started, self.counters.get(Counter::LostProcesses), outlet);
        self.doze_unless(handled > 0);
        true
    }

    fn is_dozing(&self) -> bool {
        self.doze.as_ref().is_some_and(|doze| doze.state == doze::State::Dozing)
    }

    fn checkpoint(&mut self, then: Then, sink: &mut dyn Sink) {
        let time = if then == Then::End {
            self.stop(sink)
        } else {
            self.look_around(sink);
            now()
        };
        let (reader, outlet) = (&mut self.reader, &mut Outlet { sink, controls: &mut self.controls });
        reader.decoder.drop_orphans();
        let stalls = stalls::news();
        stalls.notices.into_iter().for_each(|text| outlet.send(Event::Notice(text)));
        reader.processes.feed.has_gap |= stalls.has_recovered;
        reader.send_uprobe_reports(outlet);
        reader.processes.send_tallies(time, outlet);
        if reader.has_cuda {
            self.nvml.get_or_insert_with(Monitor::start).events().for_each(|event| outlet.send(event));
            let callers =
                self.callers.keys().take(MAX_CALLERS as usize).filter_map(|key| self.callers.get(key));
            let (open, idle): (Vec<_>, Vec<_>) = callers.partition(|caller| caller.stack_pointer != 0);
            let calls =
                open.iter().map(|&Caller { who, request, start, .. }| OpenCudaCall { who, request, start });
            let idle = idle.iter().map(|caller| caller.who.tid).collect();
            outlet.send(Reading::OpenCudaCalls { time, calls: calls.collect(), idle });
        }
        reader.waits.iter_mut().for_each(|waits| waits.report(time, then, outlet));
        if then == Then::Rotate {
            self.surveys.iter_mut().for_each(Surveys::hurry);
        } else if then == Then::End {
            if let Some(surveys) = self.surveys.take() {
                let answers =
                    surveys.finish(&orders(reader.processes.subjects(), outlet.sink, self.is_endless));
                surveying::send(answers, &reader.processes, outlet);
            }
            reader.processes.send_last_snapshots(outlet);
        }
        let other_losses = reader.malformed + self.counters.get(Counter::LostOthers);
        outlet.send(Event::Checkpoint(Checkpoint {
            time,
            losses: self.counters.losses(),
            other_losses,
            then,
        }));
        if then == Then::Rotate {
            reader.waits.iter_mut().for_each(|waits| waits.start_over(&mut reader.processes, outlet));
        }
    }

    fn is_finished(&self) -> bool {
        !self.newcomers.as_ref().is_some_and(|it| it.are_awaited) && self.reader.processes.is_empty()
    }

    fn has_become_ready(&mut self) -> bool {
        self.settled.take_if(|settled| settled.try_recv().is_ok()).is_some()
    }

    fn wakers(&self) -> io::Result<Vec<OwnedFd>> {
        Ok(vec![self.ring.as_fd().try_clone_to_owned()?, self.reader.processes.feed.readiness.try_clone()?])
    }
}
