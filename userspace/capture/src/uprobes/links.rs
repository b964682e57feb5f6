//! The two ways to set a uprobe: a multi-uprobe link, or before Linux 6.10 a perf event for each probe.

use super::sites::Batch;
use crate::{
    Error,
    kernel::Kernel,
    probes::Probes,
    process::path_of,
    sys::{bpf, perf},
};
use aya::programs::UProbe;
use gpuprof_recording::Lens;
use std::{
    ffi::CString,
    fs::File,
    io,
    num::NonZeroU32,
    os::fd::{AsFd, OwnedFd},
};

/// The probes last as long as it does.
pub type Link = OwnedFd;

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    AllocatorEntry,
    AllocatorReturn,
}

impl Program {
    fn for_lenses(lenses: &[Lens]) -> Vec<Self> {
        let allocates = lenses.iter().any(|lens| matches!(lens, Lens::Heap | Lens::Gpu));
        [Self::AllocatorEntry, Self::AllocatorReturn].into_iter().filter(|_| allocates).collect()
    }

    fn name(self) -> &'static str {
        match self {
            Self::AllocatorEntry => "allocator_entry",
            Self::AllocatorReturn => "allocator_return",
        }
    }
}

pub struct Linker {
    programs: Vec<(Program, OwnedFd)>,
    multi: bool,
}

impl Linker {
    pub fn load(probes: &mut Probes, kernel: &Kernel, lenses: &[Lens]) -> Result<Self, Error> {
        let programs = Program::for_lenses(lenses);
        let names: Vec<_> = programs.iter().map(|program| program.name()).collect();
        let multi = kernel.has_multi_uprobes() && !names.is_empty();
        let load_one = |name: &&str| {
            let program: &mut UProbe = probes.program(name);
            program.load().map_err(Error::from_kernel("a uprobe program"))?;
            program
                .fd()
                .expect("it is loaded")
                .as_fd()
                .try_clone_to_owned()
                .map_err(Error::system("share a program"))
        };
        let descriptors = if multi {
            probes.load_multi_uprobes(&names)?
        } else {
            names.iter().map(load_one).collect::<Result<_, _>>()?
        };
        Ok(Self { programs: programs.into_iter().zip(descriptors).collect(), multi })
    }

    /// Adds to `links` as it goes, so that after a failure the caller can close what was made.
    pub fn attach(&self, pid: u32, file: &File, batches: &[&Batch], links: &mut Vec<Link>) -> io::Result<()> {
        // To the kernel, pid 0 can mean every process.
        let pid = NonZeroU32::new(pid).ok_or(io::ErrorKind::InvalidInput)?;
        let path = CString::new(path_of(file).into_os_string().into_encoded_bytes())?;
        for batch in batches {
            let (_, program) =
                self.programs.iter().find(|entry| entry.0 == batch.program).expect("it was loaded");
            let on_return = batch.program == Program::AllocatorReturn;
            if self.multi {
                let probe = bpf::MultiUprobe { path: &path, points: &batch.points, pid, on_return };
                links.push(bpf::link_multi_uprobe(program.as_fd(), &probe)?);
                continue;
            }
            for &(offset, cookie) in &batch.points {
                let event = perf::open_uprobe(&path, offset, pid, on_return)?;
                links.push(bpf::link_perf_event(program.as_fd(), event.as_fd(), cookie)?);
            }
        }
        Ok(())
    }
}
