//! A live process, as [`gpuprof_inspect`] wants it. Nothing here needs a probe, or more rights than a debugger has.

use super::Guard;
use crate::{
    process::{
        AddressSpace, Backing, LiveMemory, Mapped, MappedFile, Modules, PageMap, ProcessRoot, Python,
        came_after_cuda, read_from_memory,
    },
    recorder::{is_own_python, python_path},
};
use gpuprof_inspect::{Interpreter, PageState, Region, RegionKind, Target};
use procfs::{
    FromRead,
    process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps, VmFlags},
};
use rustc_hash::FxHashMap;
use std::{io, ops::Range, sync::Arc};

pub struct LiveTarget<'a> {
    guard: &'a Guard<'a>,
    /// This is `/proc/PID/mem`. `process_vm_readv` is faster, but it pins each page, and that gives a forked child its
    /// own copy of every page that it shares.
    memory: LiveMemory,
    page_map: PageMap,
    regions: Vec<Region>,
    /// For each region, the program or library that it is part of.
    files: Vec<Option<MappedFile>>,
    space: AddressSpace,
    root: Arc<ProcessRoot>,
    came_after_cuda: bool,
    pub python: Option<Python>,
}

fn region(map: &MemoryMap, root: &ProcessRoot) -> Region {
    let figure = |name: &str| map.extension.map.get(name).copied().unwrap_or(0);
    let (kind, path) = match &map.pathname {
        MMapPath::Path(path) => {
            let path = root.inside(path).to_string_lossy().into_owned();
            let is_shared = map.perms.contains(MMPermissions::SHARED);
            match &*path {
                _ if path.starts_with("/dev/zero") && is_shared => (RegionKind::Shared, "[anonymous]".into()),
                "/dev/zero" => (RegionKind::Anonymous, path),
                _ if path.starts_with("/dev/shm/") || path.starts_with("/memfd:") => {
                    (RegionKind::Shared, path)
                }
                _ if path.starts_with("/dev/") || !path.starts_with('/') => (RegionKind::Special, path),
                _ => (RegionKind::File, path),
            }
        }
        MMapPath::Anonymous => (RegionKind::Anonymous, String::new()),
        MMapPath::Other(name) if name.starts_with("anon:") => (RegionKind::Anonymous, String::new()),
        MMapPath::Other(name) if name.starts_with("anon_shmem:") => {
            (RegionKind::Shared, "[anonymous]".into())
        }
        MMapPath::Heap => (RegionKind::Heap, String::new()),
        MMapPath::Stack | MMapPath::TStack(_) => (RegionKind::Stack, String::new()),
        MMapPath::Vsys(_) => (RegionKind::Shared, "[System V]".into()),
        _ => (RegionKind::Special, "[the kernel's]".into()),
    };
    Region {
        addresses: map.address.0..map.address.1,
        kind: if map.extension.vm_flags.intersects(VmFlags::IO | VmFlags::PF) {
            RegionKind::Special
        } else {
            kind
        },
        path,
        is_readable: map.perms.contains(MMPermissions::READ),
        is_writable: map.perms.contains(MMPermissions::WRITE),
        is_unreserved: map.extension.vm_flags.contains(VmFlags::NR),
        resident: figure("Rss"),
        anonymous: figure("Anonymous"),
        swapped: figure("Swap"),
    }
}

impl<'a> LiveTarget<'a> {
    /// `tid` is any live thread of the process.
    pub fn open(tid: u32, command: &[String], modules: &mut Modules, guard: &'a Guard) -> io::Result<Self> {
        guard.check()?;
        let (memory, page_map) = (LiveMemory::open(tid)?, PageMap::open(tid)?);
        let root = Arc::new(ProcessRoot::of(tid, command, None).ok_or(io::ErrorKind::NotFound)?);
        let (mut space, mut by_inode) = (AddressSpace::default(), FxHashMap::default());
        for mapped in Mapped::all_of(tid).into_iter().filter(|mapped| mapped.inode != 0) {
            if let Ok(module) = modules.for_mapping(tid, &root, &mapped)
                && let Some(bias) = module.elf.bias(mapped.addresses.clone(), mapped.offset)
                && let Backing::File(file) = space.file(module, bias)
            {
                by_inode.entry((mapped.device, mapped.inode)).or_insert(file.clone());
                space.insert(crate::process::Region {
                    addresses: mapped.addresses,
                    backing: Backing::File(file),
                });
            }
        }
        let text = read_from_memory(tid, "smaps")?;
        let maps =
            MemoryMaps::from_read(String::from_utf8_lossy(&text).as_bytes()).map_err(io::Error::other)?;
        let file = |map: &MemoryMap| {
            by_inode.get(&(rustix::fs::makedev(map.dev.0 as u32, map.dev.1 as u32), map.inode)).cloned()
        };
        Ok(Self {
            guard,
            memory,
            page_map,
            regions: maps.iter().map(|map| region(map, &root)).collect(),
            files: maps.iter().map(file).collect(),
            python: Python::find(tid, &space),
            space,
            root,
            came_after_cuda: came_after_cuda(tid) == Some(true),
        })
    }

    /// Why its Python cannot be read, if it has one that gpuprof does not know.
    pub fn unsupported_python(&self) -> Option<String> {
        let unsupported = self.space.files().find_map(|file| file.module.python.as_ref()?.as_ref().err())?;
        Some(format!("Python {} is not supported, so its objects were not read", unsupported.0))
    }

    pub fn interpreter(&self) -> Option<Interpreter> {
        self.python.as_ref()?.for_objects()
    }

    /// Whether the process still has the memory that was opened. An exit or an exec takes it away.
    pub fn is_alive(&self) -> bool {
        self.memory.is_alive()
    }
}

fn moved(addresses: Range<u64>, bias: u64) -> Range<u64> {
    addresses.start.wrapping_add(bias)..addresses.end.wrapping_add(bias)
}

impl Target for LiveTarget<'_> {
    fn came_after_cuda(&self) -> bool {
        self.came_after_cuda
    }

    fn regions(&self) -> &[Region] {
        &self.regions
    }

    fn page_states(&self, start: u64, states: &mut [PageState]) {
        match self.guard.check() {
            Ok(()) => self.page_map.read(start, states),
            Err(_) => states.fill(PageState::Absent),
        }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.memory.read(address, bytes).is_ok()
    }

    fn file_bytes(&self, address: u64) -> Option<&[u8]> {
        let index = self.regions.partition_point(|region| region.addresses.end <= address);
        let file =
            self.files.get(index)?.as_ref().filter(|_| self.regions[index].addresses.start <= address)?;
        file.module.answers().then(|| file.module.elf.bytes_from(address.wrapping_sub(file.bias)))?
    }

    fn variables(&self) -> Vec<Range<u64>> {
        let mut all: Vec<_> = self
            .space
            .files()
            .filter_map(|file| Some(moved(file.module.elf.writable()?, file.bias)))
            .collect();
        all.sort_by_key(|range| range.start);
        all.dedup();
        all
    }

    fn glibc_variables(&self) -> Option<Range<u64>> {
        let file = self.space.files().find(|file| file.module.is_glibc)?;
        Some(moved(file.module.elf.writable()?, file.bias))
    }

    fn exported(&self, library: &str, name: &str) -> Vec<u64> {
        let is_mapped = self.space.files().any(|file| file.module.name().starts_with(library));
        let files = self.space.files().filter(|file| is_mapped && file.module.answers());
        files
            .filter_map(|file| Some(file.module.elf.exported(name)?.address.wrapping_add(file.bias)))
            .collect()
    }

    fn is_own_code(&self, file: &str) -> bool {
        is_own_python(&self.root, &python_path(&self.root, file, |_| true))
    }
}
