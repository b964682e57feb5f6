//! The Python code objects that the probes have introduced.

use crate::{
    Error,
    probes::{Probes, Table},
    process::{Home, LiveMemory, Process, live_thread},
};
use gpuprof_abi::python::{CodeFields, Memory};
use gpuprof_python::Code;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A program that compiles code without end must not make gpuprof grow without end.
const GENERATION: usize = 1 << 16;

pub struct KnownCode {
    pub id: u64,
    pub address: u64,
    pub code: Code,
    /// Where its file is to be looked for.
    pub home: Arc<Home>,
}

pub struct Codes {
    current: FxHashMap<u64, Arc<KnownCode>>,
    /// Kept for stacks that are already on their way.
    previous: FxHashMap<u64, Arc<KnownCode>>,
    sent: Table<u64, u8>,
}

impl Codes {
    pub fn open(probes: &Probes) -> Result<Self, Error> {
        Ok(Self {
            current: FxHashMap::default(),
            previous: FxHashMap::default(),
            sent: Table::open(probes, "SENT_CODE")?,
        })
    }

    pub fn get(&self, id: u64) -> Option<&Arc<KnownCode>> {
        self.current.get(&id).or_else(|| self.previous.get(&id))
    }

    pub fn introduce(
        &mut self,
        process: Option<&Process>,
        (id, address): (u64, u64),
        fields: &CodeFields,
        objects: &impl Memory,
    ) {
        let read = |process: &Process| {
            let layout = &process.python.as_ref()?.interpreter.layout;
            // What was too large to send, or not resident, is most likely still there to be read.
            let live = || Code::read(layout, &LiveMemory::open(live_thread(process.pid)?)?, fields);
            Some(KnownCode {
                id,
                address,
                code: Code::read(layout, objects, fields).or_else(live)?,
                home: process.home.clone(),
            })
        };
        let Some(known) = process.and_then(read) else {
            // The probes will offer it again.
            self.sent.remove(id);
            return;
        };
        if self.current.len() == GENERATION {
            self.age();
        }
        self.current.insert(id, Arc::new(known));
    }

    /// Forgets those that have not been seen since the last time.
    pub fn age(&mut self) {
        self.previous = std::mem::take(&mut self.current);
        self.previous.keys().for_each(|&id| _ = self.sent.remove(id));
    }
}
