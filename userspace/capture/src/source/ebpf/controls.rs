//! Serving the pipeline's requests, by changing the probes' maps and setting uprobes.

use super::{
    probes::{Probes, Table},
    uprobes::Uprobes,
};
use crate::{
    Error, Options,
    event::{Event, Reading, Request},
    now,
    source::{Sink, cells::Cells, models::Models, procfs},
    stack::{CacheEntry, RawStack},
};
use gpuprof_abi::{
    event::{ExecId, Who},
    python::Interpreter,
    stack_cache::{SHAPES, Shapes},
};
use gpuprof_python::Code;
use gpuprof_recording::extension::category;
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::FromZeros;

pub struct Controls {
    pub uprobes: Uprobes,
    /// The pids in which uprobes have been asked for.
    probed: FxHashSet<u32>,
    interpreter_map: Table<ExecId, Interpreter>,
    /// A copy of that map, for the stacks and code objects that are read from userspace.
    interpreters: FxHashMap<ExecId, Interpreter>,
    /// The code objects that the probes have sent, and will not send again.
    sent_codes: Table<u64, u8>,
    /// The code objects that the pipeline has been given.
    pub described_codes: FxHashSet<u64>,
    shapes: Table<u64, Shapes>,
    known_stacks: Table<u64, u64>,
    sent_places: Table<u64, u8>,
    pub cells: FxHashMap<ExecId, Cells>,
    /// `None` without the `steps` lens.
    models: Option<FxHashMap<ExecId, Models>>,
    /// By id, the addresses of the code objects through which PyTorch calls modules.
    module_calls: FxHashMap<u64, u64>,
}

/// The way from the source's parts to the sink. It serves what each event asks for before the next is sent.
pub struct Outlet<'a> {
    pub sink: &'a mut dyn Sink,
    pub controls: &'a mut Controls,
}

impl Outlet<'_> {
    pub fn send(&mut self, event: impl Into<Event>) {
        self.lend(&mut event.into());
    }

    pub fn lend(&mut self, event: &mut Event) {
        self.sink.handle(event);
        while let Some(request) = self.sink.next_request() {
            if let Some(answer) = self.controls.serve(request) {
                self.sink.handle(&mut answer.into());
            }
        }
    }
}

impl Controls {
    pub fn open(probes: &Probes, uprobes: Uprobes, options: &Options) -> Result<Self, Error> {
        Ok(Self {
            uprobes,
            probed: FxHashSet::default(),
            interpreter_map: Table::open(probes, "INTERPRETERS")?,
            interpreters: FxHashMap::default(),
            sent_codes: Table::open(probes, "SENT_CODE")?,
            described_codes: FxHashSet::default(),
            shapes: Table::open(probes, "SHAPES")?,
            known_stacks: Table::open(probes, "KNOWN_STACKS")?,
            sent_places: Table::open(probes, "SENT_PLACES")?,
            cells: FxHashMap::default(),
            models: options.has_named(category::LENS).then(FxHashMap::default),
            module_calls: FxHashMap::default(),
        })
    }

    fn serve(&mut self, request: Request) -> Option<Reading> {
        match request {
            Request::Probe { pid, process, modules } => {
                self.probed.insert(pid);
                self.uprobes.probe(pid, Some(process), modules);
            }
            Request::Unprobe { pid } => self.unprobe(pid),
            Request::SetInterpreter { exec, python } => {
                self.set_interpreter(exec, python.interpreter);
                self.models
                    .iter_mut()
                    .for_each(|models| _ = models.insert(exec, Models::new((*python).clone())));
                self.cells.insert(exec, Cells::new(*python));
            }
            Request::ForgetPlace(place) => _ = self.sent_places.remove(place),
            Request::UnprobeLayers { pid } => self.uprobes.remove_layers(pid),
            Request::ForgetCodes(ids) => ids.into_iter().for_each(|id| self.forget_code(id)),
            Request::CacheStack(entry) => self.cache_stack(&entry),
            Request::UncacheStack { hash } => _ = self.known_stacks.remove(hash),
            Request::ClearStackCache => self.known_stacks.clear(),
            Request::CheckPages { pid, exec, addresses } => match procfs::pages_gone(pid, &addresses) {
                Ok(addresses) => return Some(Reading::PagesGone { time: now(), exec, addresses }),
                Err(error) => log::debug!("cannot check the pages of process {pid}: {error}"),
            },
        }
        None
    }

    fn set_interpreter(&mut self, exec: ExecId, interpreter: Interpreter) {
        self.interpreter_map.set(exec, interpreter);
        self.interpreters.insert(exec, interpreter);
    }

    /// Notes a code object that the pipeline is given.
    pub fn note_code(&mut self, id: u64, address: u64, code: &Code) {
        self.described_codes.insert(id);
        // From PyTorch 2.1 the first calls the second, whose variables may then be cells.
        let is_call = matches!(code.name.rsplit('.').next(), Some("_wrapped_call_impl" | "_call_impl"));
        if is_call && code.file.ends_with("torch/nn/modules/module.py") {
            self.module_calls.insert(id, address);
        }
    }

    /// Fills in a stack's module. The first stack that is in one tells the probes which frames to read modules from.
    pub fn name_module(&mut self, who: Who, raw: &mut RawStack) -> Option<()> {
        let modules: Vec<_> =
            raw.python.iter().rev().map(|frame| frame.module).filter(|&it| it != 0).collect();
        let models = self.models.as_mut()?.get_mut(&who.exec)?;
        if !modules.is_empty() {
            raw.module = models.innermost(who.tid, &modules);
            return None;
        }
        let module_call = *raw.python.iter().rev().find_map(|frame| self.module_calls.get(&frame.code))?;
        let interpreter =
            *self.interpreters.get(&who.exec).filter(|it| raw.python_complete && it.module_call == 0)?;
        self.set_interpreter(who.exec, Interpreter { module_call, ..interpreter });
        Some(())
    }

    fn cache_stack(&mut self, entry: &CacheEntry) {
        let mut shapes = self.shapes.get(entry.place).unwrap_or_else(Shapes::new_zeroed);
        if !shapes.shapes[..shapes.count as usize].contains(&entry.shape) {
            shapes.shapes.rotate_right(1);
            (shapes.shapes[0], shapes.count) = (entry.shape, (shapes.count + 1).min(SHAPES as u64));
            if !self.shapes.set(entry.place, shapes) {
                self.shapes.clear();
            }
        }
        self.known_stacks.set(entry.hash, entry.key);
    }

    pub fn is_probed(&self, pid: u32) -> bool {
        self.probed.contains(&pid)
    }

    pub fn unprobe(&mut self, pid: u32) {
        self.probed.remove(&pid);
        self.uprobes.remove(pid);
    }

    pub fn interpreter(&self, exec: ExecId) -> Option<&Interpreter> {
        self.interpreters.get(&exec)
    }

    pub fn forget_interpreter(&mut self, exec: ExecId) {
        self.interpreter_map.remove(exec);
        self.interpreters.remove(&exec);
        self.cells.remove(&exec);
        self.models.iter_mut().for_each(|models| _ = models.remove(&exec));
    }

    /// The probes will send it again when they next see it.
    pub fn forget_code(&mut self, id: u64) {
        self.sent_codes.remove(id);
        self.described_codes.remove(&id);
        self.module_calls.remove(&id);
    }
}
