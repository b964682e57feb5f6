//! The way to the thread that sets uprobes, in each process and only there, as it maps each file.

pub mod allocators;
mod closer;
pub mod cuda;
mod governor;
mod kernel_handles;
mod launch_governor;
mod launch_pacing;
mod ledger;
mod links;
mod pacing;
mod placement;
pub mod safety;
mod scheduling;
mod sites;
mod steps;
mod torch;
mod worker;

pub use links::Linker;

use crate::{
    Error, Options, event::Event, kernel::Kernel, probe_time::ProbeTime, process::Module,
    source::ebpf::probes::Probes,
};
use gpuprof_recording::{Lens, ProcessId};
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
};
use worker::Worker;

enum Request {
    /// The process id is `None` for a command that has not started.
    Probe {
        pid: u32,
        process: Option<ProcessId>,
        modules: Vec<Arc<Module>>,
    },
    Remove {
        pid: u32,
    },
    RemoveLayers {
        pid: u32,
    },
    Reply(Sender<()>),
    /// Whether every process is idle.
    Doze(bool),
}

pub struct Uprobes {
    requests: Sender<Request>,
    /// What the thread has done, or could not do.
    pub reports: Receiver<Event>,
    stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

/// The lenses that need uprobes.
pub fn lenses(options: &Options) -> Vec<Lens> {
    Lens::ALL.into_iter().filter(|&lens| lens.needs_uprobes() && options.probes(lens)).collect()
}

impl Uprobes {
    pub fn start(
        probes: &mut Probes,
        linker: Linker,
        kernel: &Kernel,
        options: &Options,
        probe_time: Arc<ProbeTime>,
    ) -> Result<Self, Error> {
        let (requests, inbox) = mpsc::channel();
        let (reporter, reports) = mpsc::channel();
        let stopping = Arc::new(AtomicBool::new(false));
        let worker = Worker::new(probes, linker, kernel, options, probe_time, reporter)?;
        let stop = stopping.clone();
        let thread = thread::Builder::new().name("uprobes".into()).spawn(move || worker.run(&inbox, &stop));
        Ok(Self { requests, reports, stopping, thread: thread.map_err(Error::system("start a thread"))? })
    }

    pub fn probe(&self, pid: u32, process: Option<ProcessId>, modules: Vec<Arc<Module>>) {
        let _ = self.requests.send(Request::Probe { pid, process, modules });
    }

    pub fn remove_layers(&self, pid: u32) {
        let _ = self.requests.send(Request::RemoveLayers { pid });
    }

    pub fn remove(&self, pid: u32) {
        let _ = self.requests.send(Request::Remove { pid });
    }

    pub fn doze(&self, dozes: bool) {
        let _ = self.requests.send(Request::Doze(dozes));
    }

    /// Receives once all that has been asked for so far is done.
    pub fn when_settled(&self) -> Receiver<()> {
        let (sender, done) = mpsc::channel();
        let _ = self.requests.send(Request::Reply(sender));
        done
    }

    /// Starts removing every probe. The thread ends once they are gone.
    pub fn stop(self) -> JoinHandle<()> {
        self.stopping.store(true, Ordering::Relaxed);
        self.thread
    }
}
