//! One capture from start to end.

use crate::{
    Error, Observer, Options, OutputFile, Shortfall, Target, backend,
    event_loop::EventLoop,
    kernel::Kernel,
    now,
    pipeline::Pipeline,
    privileges,
    process::Modules,
    recorder::{Destination, Rotation},
    signals::{self, Relay, Watchdog},
    source::{
        Source,
        ebpf::{EbpfSource, Loaded},
        polling::PollingSource,
        replay::{EventWriter, Preamble, Replay, Saver},
    },
    stalls, sys,
    target::Kind,
};
use gpuprof_recording::{Start, unix_time};
use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    sync::Arc,
    thread::JoinHandle,
    time::Instant,
};

/// A capture that the kernel has agreed to, and that has not touched its target yet.
pub struct Capture {
    options: Options,
    /// `None` if the target is to be polled.
    probes: Option<Loaded>,
    pub shortfall: Shortfall,
}

enum Live {
    Ebpf(Box<EbpfSource>),
    Polling(Box<PollingSource>),
}

impl Capture {
    pub fn prepare(mut options: Options) -> Result<Self, Error> {
        sys::keep_the_heap_small();
        let (probes, shortfall) = backend::choose(&mut options)?;
        log::info!("the maps are made");
        Ok(Self { options, probes, shortfall })
    }

    pub fn run(
        self,
        target: Target,
        output: &mut OutputFile,
        observer: &mut dyn Observer,
    ) -> Result<Finished, Error> {
        self.capture(target, || Ok(Destination::File(Box::new(output.begin()?))), observer)
    }

    /// Captures into one file after another. The `calls` lens cannot be used.
    pub fn spool(
        self,
        target: Target,
        rotation: Rotation,
        observer: &mut dyn Observer,
    ) -> Result<Finished, Error> {
        self.capture(target, || Ok(Destination::Spool(rotation)), observer)
    }

    fn capture(
        mut self,
        target: Target,
        open: impl FnOnce() -> Result<Destination, Error>,
        observer: &mut dyn Observer,
    ) -> Result<Finished, Error> {
        if self.probes.is_none() {
            privileges::check_reading(target.pids())?;
        }
        // The child is forked first, so that it has neither gpuprof's signal handlers nor its threads.
        let held = match &target.kind {
            Kind::Command(launch) => Some((launch.hold()?, launch)),
            Kind::Running { .. } => None,
        };
        crate::raise_file_limit();
        let relay = held.as_ref().map(|(held, launch)| Relay::start(self.probes.as_mut(), held, launch));
        let watchdog = Watchdog::new(target.child());
        let stop_requests = signals::listen(relay.transpose()?, watchdog.clone())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::system("start the event loop"))?;

        if self.probes.is_some() {
            stalls::start_scout();
        }
        let options = if self.probes.is_some() { self.options.clone() } else { self.options.polled() };
        let (saved_events, start) = (create_saved_events()?, start_record(&options, held.is_some()));
        let (probe_time, mut modules) = (Arc::default(), Modules::default());
        let mut live = match self.probes {
            Some(probes) => Live::Ebpf(probes.attach(&options, Arc::clone(&probe_time))?.into()),
            None => Live::Polling(PollingSource::start(&self.options)?.into()),
        };
        match (&mut live, &held) {
            (Live::Ebpf(source), Some((held, launch))) => {
                source.expect_exec(held.pid, &launch.likely_files(), &mut modules)
            }
            (Live::Polling(source), Some((held, launch))) => {
                source.expect_command(held.pid, launch.name(), launch.child.clone())
            }
            (_, None) => {}
        }
        log::info!("the probes are loaded");

        let preamble = Preamble {
            options: options.clone(),
            origin: now(),
            start: Start { unix_time: unix_time(), ..start },
        };
        let writer = saved_events.map(|file| EventWriter::new(file, &preamble)).transpose();
        let writer = writer.map_err(Error::system("save the events"))?;
        let child = held.map(|(held, _)| held.release()).transpose()?;
        let destination = open()?;
        let rotation =
            if let Destination::Spool(rotation) = &destination { Some(rotation.length) } else { None };
        let mut sink = Saver { inner: Pipeline::start(preamble, modules, destination, probe_time)?, writer };
        let source: &mut dyn Source = match &mut live {
            Live::Ebpf(source) => &mut **source,
            Live::Polling(source) => &mut **source,
        };
        match target.kind {
            Kind::Running { pids, newcomers } => source.follow(&pids, newcomers, &mut sink),
            Kind::Command(_) => source.follow(&[], None, &mut sink),
        }
        log::info!("sampling");
        let mut events = EventLoop {
            system_wide: options.system_wide,
            rotation,
            deadline: options.duration.and_then(|duration| Instant::now().checked_add(duration)),
            stop_requests,
            watchdog: watchdog.clone(),
            child,
            observer,
        };
        runtime.block_on(events.run(source, &mut sink)).map_err(Error::system("wait for events"))?;

        let (detaching, _other_probes) = match live {
            Live::Ebpf(source) => Some(source.detach()).unzip(),
            Live::Polling(_) => (None, None),
        };
        Ok(Finished { write_error: sink.inner.finish().err(), detaching, watchdog })
    }
}

/// All but its time.
fn start_record(options: &Options, launched: bool) -> Start {
    Start {
        gpuprof_version: env!("CARGO_PKG_VERSION").into(),
        unix_time: 0,
        host: options.host(),
        kernel: Kernel::running().release,
        cpus: sys::scheduling::online_cpus(),
        launched,
        lenses: options.lenses.clone(),
        frequency: options.frequency,
        sample_bytes: options.sample_bytes,
    }
}

/// The file that `GPUPROF_SAVE_EVENTS` names, which must not exist yet.
fn create_saved_events() -> Result<Option<File>, Error> {
    let create = |path: std::ffi::OsString| {
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.map_err(|source| Error::Output { path: path.into(), source })
    };
    std::env::var_os("GPUPROF_SAVE_EVENTS").map(create).transpose()
}

/// Makes a recording from the events that a capture saved under `GPUPROF_SAVE_EVENTS`. It needs no privileges.
pub fn replay(events: impl Read, mut output: impl Write + Send + 'static) -> Result<(), Error> {
    let ((mut source, preamble), unwritable) = (Replay::open(events)?, Error::system("write the recording"));
    output.write_all(&gpuprof_recording::header()).map_err(&unwritable)?;
    let mut pipeline =
        Pipeline::start(preamble, Modules::default(), Destination::File(Box::new(output)), Arc::default())?;
    source.drain(&mut pipeline);
    pipeline.finish().map_err(unwritable).and(source.outcome())
}

/// A capture whose recording is whole. Its probes may still be coming out, and its command running.
pub struct Finished {
    /// Why the recording ends early, if it does.
    pub write_error: Option<io::Error>,
    detaching: Option<JoinHandle<()>>,
    watchdog: Watchdog,
}

impl Finished {
    /// Waits until the probes are out.
    pub fn wait(self) {
        let _ = self.detaching.map(JoinHandle::join);
        self.watchdog.dismiss();
    }
}
