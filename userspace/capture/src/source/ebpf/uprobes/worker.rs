//! The uprobes thread's work: it keeps each process's probes, and puts them in and out.

use super::{
    Request,
    closer::Closer,
    links::{Link, Linker, Program},
    pacing::{CallCost, Pacing},
    safety,
    sites::Sites,
    steps::StepProbes,
};
use crate::{
    Error, Options,
    event::Event,
    kernel::Kernel,
    now,
    probe_time::ProbeTime,
    process::Module,
    source::ebpf::probes::{Probes, Table},
};
use gpuprof_abi::settings::Tracked;
use gpuprof_abi::steps::Group;
use gpuprof_recording::{Lens, ProcessId};
use rustc_hash::FxHashMap;
use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
        mpsc::{Receiver, RecvTimeoutError, Sender},
    },
    time::Duration,
};

/// One lens's probes on one file in one process. They outlast an exec.
struct Attachment {
    /// Holds the file, and with it the module's id.
    module: Arc<Module>,
    lens: Lens,
    sites: Arc<Sites>,
    since: u64,
    /// None while the governor has them out.
    links: Vec<Link>,
    /// Those that it leaves in, since what they see must stay exact.
    lasting_links: Vec<Link>,
}

pub struct Worker {
    pub linker: Linker,
    lenses: Vec<Lens>,
    pub kernel: Kernel,
    pub tracked: Table<u32, Tracked>,
    sites: FxHashMap<u32, (Weak<Module>, Arc<Sites>)>,
    attached: FxHashMap<u32, Vec<Attachment>>,
    pub closer: Closer,
    pub steps: Option<StepProbes>,
    pub pacing: Option<Pacing>,
    reporter: Sender<Event>,
}

impl Worker {
    pub fn new(
        probes: &mut Probes,
        linker: Linker,
        kernel: &Kernel,
        options: &Options,
        probe_time: Arc<ProbeTime>,
        reporter: Sender<Event>,
    ) -> Result<Self, Error> {
        let cost = CallCost::new(probe_time, options.frequency);
        Ok(Self {
            linker,
            lenses: super::lenses(options),
            kernel: kernel.clone(),
            tracked: Table::open(probes, "PROCESSES")?,
            sites: FxHashMap::default(),
            attached: FxHashMap::default(),
            closer: Closer::default(),
            steps: StepProbes::open(probes, options)?,
            pacing: options.max_overhead.map(|cap| Pacing::open(probes, cap, cost)).transpose()?,
            reporter,
        })
    }

    pub(super) fn run(mut self, inbox: &Receiver<Request>, stopping: &AtomicBool) {
        let mut is_dozing = false;
        while !stopping.load(Ordering::Relaxed) {
            // CUDA's calls are counted first, so that their time in probes is billed to no other lens.
            self.pace_launches();
            self.pace();
            self.pace_steps();
            let waits = [
                self.pacing.as_ref().and_then(Pacing::time_to_next),
                self.steps.as_ref().and_then(StepProbes::time_to_next),
            ];
            // Probes that are all in cost an idle job nothing. Those that come and go must keep their times.
            let may_rest = is_dozing
                && self.pacing.as_ref().is_none_or(Pacing::leaves_all_in)
                && self.steps.as_ref().is_none_or(StepProbes::are_all_in);
            let wait = waits.into_iter().flatten().min().filter(|_| !may_rest);
            match inbox.recv_timeout(wait.unwrap_or(Duration::MAX)) {
                Ok(Request::Probe { pid, process, modules }) => {
                    self.probe(pid, process, &modules);
                    process.into_iter().for_each(|process| _ = self.probe_steps(pid, process, &modules));
                }
                Ok(Request::RemoveLayers { pid }) => _ = self.remove_group((pid, Group::Layers)),
                Ok(Request::Remove { pid }) => {
                    self.remove(pid);
                    self.sites.retain(|_, (module, _)| module.strong_count() > 0);
                }
                Ok(Request::Reply(done)) => _ = done.send(()),
                Ok(Request::Doze(dozes)) => is_dozing = dozes,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let pids = self.attached.keys().copied().chain(self.steps.iter().flat_map(StepProbes::pids));
        pids.collect::<Vec<_>>().into_iter().for_each(|pid| self.remove(pid));
        self.closer.finish();
    }

    pub(super) fn report(&self, report: Event) {
        let _ = self.reporter.send(report);
    }

    fn remove(&mut self, pid: u32) {
        self.remove_steps(pid);
        self.pacing.iter_mut().for_each(|pacing| {
            [Lens::Heap, Lens::Tensor].into_iter().for_each(|lens| pacing.forget((pid, lens)));
            pacing.launchers.forget(pid);
        });
        let attachments = self.attached.remove(&pid).unwrap_or_default();
        attachments
            .into_iter()
            .flat_map(|attachment| attachment.links.into_iter().chain(attachment.lasting_links))
            .for_each(|link| self.closer.close(link));
    }

    fn probe(&mut self, pid: u32, process: Option<ProcessId>, modules: &[Arc<Module>]) {
        let mut is_checked = false;
        // Probes on these libraries matter most, and searching other files can take a while.
        let (first, rest): (Vec<_>, Vec<_>) = modules.iter().partition(|module| {
            ["libc.", "libc10.", "libcuda"].iter().any(|start| module.name().starts_with(start))
        });
        for module in first.into_iter().chain(rest) {
            if !module.answers() {
                continue;
            }
            let find = || (Arc::downgrade(module), Arc::new(Sites::find(module, &self.lenses)));
            let sites = self.sites.entry(module.id).or_insert_with(find).1.clone();
            if self.lenses.is_empty() || (sites.is_empty() && !module.forbids_probes()) {
                continue;
            }
            if !std::mem::replace(&mut is_checked, true) && self.withdraw_from_hazard(pid, process, modules) {
                return;
            }
            for lens in self.lenses.clone().into_iter().filter(|&lens| sites.has(lens)) {
                if lens == Lens::Heap && self.spare_allocator(pid, process, module) {
                    continue;
                }
                if let Some(((pacing, process), tracked)) =
                    self.pacing.as_mut().zip(process).zip(self.tracked.get(pid))
                {
                    // Closing a perf-based probe takes longer than one of the heap's windows.
                    let can_pause = lens == Lens::Heap && self.kernel.has_multi_uprobes();
                    match lens {
                        Lens::Heap | Lens::Tensor => {
                            pacing.watch((pid, lens), process, tracked.exec, can_pause)
                        }
                        Lens::Gpu => pacing.launchers.watch(pid, tracked.exec),
                        _ => {}
                    }
                }
                if let Some((process, since)) = process.zip(self.attach(pid, module, &sites, lens)) {
                    self.report(Event::Coverage { time: since, pid, process, lens, active: true });
                }
            }
        }
    }

    fn withdraw_from_hazard(
        &mut self,
        pid: u32,
        process: Option<ProcessId>,
        modules: &[Arc<Module>],
    ) -> bool {
        let Some(hazard) = safety::hazard(&self.kernel, pid, modules) else { return false };
        self.remove(pid);
        for (process, &lens) in process.into_iter().cycle().zip(&self.lenses) {
            self.report(Event::Coverage { time: now(), pid, process, lens, active: false });
            self.report(Event::Gap { process: Some(process), lens: lens.to_string(), text: hazard.clone() });
        }
        // A command that has not started is told of once it has, by its own name.
        process.into_iter().for_each(|_| self.report(Event::Notice(hazard.clone())));
        true
    }

    /// Whether this allocator must be left without probes, since it would see them in its own backtraces.
    fn spare_allocator(&mut self, pid: u32, process: Option<ProcessId>, module: &Module) -> bool {
        let Some(tracer) = safety::allocation_tracer(pid, module) else { return false };
        // Before its exec, the command's environment was not known for sure.
        let attachments = self.attached.entry(pid).or_default();
        let early = attachments.extract_if(.., |it| it.module.id == module.id && it.lens == Lens::Heap);
        early.flat_map(|attachment| attachment.links).for_each(|link| self.closer.close(link));
        if let Some(process) = process.filter(|_| tracer == safety::Tracer::Allocator) {
            let text = format!(
                "the allocator in {} takes backtraces, which return probes would cut, \
                 so the heap figures lack its blocks: see rss",
                module.name()
            );
            self.report(Event::Gap { process: Some(process), lens: Lens::Heap.to_string(), text });
        }
        true
    }

    /// Returns since when the probes have been in place, if they are.
    fn attach(&mut self, pid: u32, module: &Arc<Module>, sites: &Arc<Sites>, lens: Lens) -> Option<u64> {
        let attachments = self.attached.entry(pid).or_default();
        let index = attachments
            .iter()
            .position(|old| old.module.id == module.id && old.lens == lens)
            .unwrap_or_else(|| {
                attachments.push(Attachment {
                    module: module.clone(),
                    lens,
                    sites: sites.clone(),
                    since: 0,
                    links: Vec::new(),
                    lasting_links: Vec::new(),
                });
                attachments.len() - 1
            });
        let is_governed = self.pacing.as_ref().is_some_and(|pacing| !pacing.is_continuous((pid, lens)));
        if is_governed { None } else { self.link(pid, index) }
    }

    fn link(&mut self, pid: u32, index: usize) -> Option<u64> {
        let Attachment { module, lens, sites, since, links, lasting_links } = &self.attached[&pid][index];
        if !links.is_empty() || (!lasting_links.is_empty() && !sites.has_governed(*lens)) {
            return Some(*since);
        }
        // A process that has exited may have passed its pid on to a stranger.
        self.tracked.get(pid)?;
        if self.closer.is_overloaded() {
            self.report(Event::Notice(format!(
                "processes came and went too fast for the {lens} lens to probe them all"
            )));
            return None;
        }
        // Another process's probe on the same function makes the kernel watch every return anyway.
        let is_alone = !self
            .attached
            .values()
            .flatten()
            .any(|other| other.module.id == module.id && !other.links.is_empty());
        let allows = |session| self.linker.has(session) && (is_alone || session != Program::MALLOC_SESSION);
        let attach = |is_lasting, links: &mut _| {
            self.linker.attach(pid, &module.file, &sites.batches(*lens, is_lasting, allows), links)
        };
        let (mut links, mut lasting) = (Vec::new(), Vec::new());
        let outcome = attach(false, &mut links)
            .and_then(|()| if lasting_links.is_empty() { attach(true, &mut lasting) } else { Ok(()) });
        if let Err(error) = outcome {
            if self.tracked.get(pid).is_some() {
                self.report(Event::Notice(format!(
                    "the {lens} lens could not probe {}: {error}",
                    module.name()
                )));
            }
            links.into_iter().chain(lasting).for_each(|link| self.closer.close(link));
            return None;
        }
        log::info!("probed {} in process {pid} for the {lens} lens", module.name());
        let attachment = &mut self.attached.get_mut(&pid)?[index];
        (attachment.links, attachment.since) = (links, now());
        attachment.lasting_links.extend(lasting);
        Some(attachment.since)
    }

    pub(super) fn pause(&mut self, pid: u32, lens: Lens) {
        let attachments =
            self.attached.get_mut(&pid).into_iter().flatten().filter(|attachment| attachment.lens == lens);
        attachments
            .flat_map(|attachment| attachment.links.drain(..))
            .for_each(|link| self.closer.close(link));
    }

    pub(super) fn resume(&mut self, pid: u32, lens: Lens) {
        for index in 0..self.attached.get(&pid).map_or(0, Vec::len) {
            if self.attached[&pid][index].lens == lens {
                self.link(pid, index);
            }
        }
    }
}
