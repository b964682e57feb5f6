//! A process's executable mappings.

use super::Module;
use gpuprof_unwind::{File, Place};
use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

#[derive(Clone)]
pub struct MappedFile {
    pub module: Arc<Module>,
    /// How far the loader moved it.
    pub bias: u64,
    /// Rises with each file that the process maps.
    pub order: u32,
}

#[derive(Clone)]
pub enum Backing {
    File(MappedFile),
    /// A file that is gone, corrupt or foreign. `base` is where its first byte would be.
    Unreadable {
        path: Arc<str>,
        base: u64,
        is_foreign: bool,
    },
    Anonymous,
    /// Where the kernel runs the instructions that probes displaced.
    Probes,
}

#[derive(Clone)]
pub struct Region {
    pub addresses: Range<u64>,
    pub backing: Backing,
}

/// The kernel does not report unmapping, so a region stays until another takes its place. Nothing
/// runs there in between.
#[derive(Default)]
pub struct AddressSpace {
    /// They are sorted by address, and none overlaps another.
    regions: Vec<Region>,
    files_mapped: u32,
    /// Which region was last found. Most frames are in the same file as their callees.
    hint: AtomicUsize,
}

impl Clone for AddressSpace {
    fn clone(&self) -> Self {
        Self { regions: self.regions.clone(), files_mapped: self.files_mapped, ..Self::default() }
    }
}

impl AddressSpace {
    pub fn file(&mut self, module: Arc<Module>, bias: u64) -> Backing {
        self.files_mapped += 1;
        Backing::File(MappedFile { module, bias, order: self.files_mapped })
    }

    pub fn insert(&mut self, new: Region) {
        let first = self.regions.partition_point(|old| old.addresses.end <= new.addresses.start);
        let last = self.regions.partition_point(|old| old.addresses.start < new.addresses.end);
        let overlapped = &self.regions[first..last];
        let part = |old: &Region, addresses: Range<u64>| {
            (!addresses.is_empty()).then(|| Region { addresses, backing: old.backing.clone() })
        };
        let below = overlapped.first().and_then(|old| part(old, old.addresses.start..new.addresses.start));
        let above = overlapped.last().and_then(|old| part(old, new.addresses.end..old.addresses.end));
        self.regions.splice(first..last, below.into_iter().chain([new]).chain(above));
    }

    pub fn find(&self, address: u64) -> Option<&Backing> {
        let at = |index: usize| self.regions.get(index).filter(|region| region.addresses.contains(&address));
        let region = at(self.hint.load(Ordering::Relaxed)).or_else(|| {
            let index = self.regions.partition_point(|region| region.addresses.end <= address);
            self.hint.store(index, Ordering::Relaxed);
            at(index)
        });
        region.map(|region| &region.backing)
    }

    pub fn backings(&self) -> impl Iterator<Item = &Backing> {
        self.regions.iter().map(|region| &region.backing)
    }

    pub fn files(&self) -> impl Iterator<Item = &MappedFile> {
        self.backings().filter_map(|backing| match backing {
            Backing::File(file) => Some(file),
            _ => None,
        })
    }
}

impl gpuprof_unwind::AddressSpace for AddressSpace {
    fn place(&self, address: u64) -> Place<'_> {
        match self.find(address) {
            Some(Backing::File(file)) if !file.module.answers() => Place::Generated,
            Some(Backing::File(MappedFile { module, bias, .. })) => {
                let file = File { id: module.build, elf: &module.elf, tables: &module.tables };
                Place::File(file, address.wrapping_sub(*bias))
            }
            Some(Backing::Unreadable { .. } | Backing::Anonymous) => Place::Generated,
            Some(Backing::Probes) | None => Place::NotCode,
        }
    }
}
