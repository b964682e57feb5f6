//! What is known of one profiled process.

mod address_space;
mod home;
mod identity;
mod labels;
mod mapping_feed;
mod memory;
mod module;
mod mounts;

pub use address_space::{AddressSpace, Backing, Region};
pub use home::Home;
pub use identity::{environment, identify, names};
pub use labels::labels;
pub use mapping_feed::{Mapped, MappingFeed};
pub use memory::LiveMemory;
pub use module::{Module, Modules};
pub use mounts::Mounts;

use gpuprof_abi::{
    arch::{GLIBC_THREAD_VALUES, MUSL_THREAD_VALUES, thread_block_offset},
    python::Interpreter,
};
use gpuprof_recording::{Identity, ProcessId, ThreadId};
use rustc_hash::FxHashMap;
use std::{ops::Range, os::fd::AsRawFd, path::PathBuf, sync::Arc};

/// One program in one process: what the probes call an image.
pub struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub image: u32,
    /// Whether it was running before the capture.
    pub was_found: bool,
    pub identity: Identity,
    /// Whether it may be given uprobes.
    pub is_selected: bool,
    pub home: Arc<Home>,
    pub mounts: Option<Mounts>,
    /// Shared with a forked child until either changes it.
    pub space: Arc<AddressSpace>,
    pub python: Option<Python>,
    pub threads: FxHashMap<(u32, [u8; 16]), ThreadId>,
}

#[derive(Clone)]
pub struct Python {
    pub module: Arc<Module>,
    pub interpreter: Interpreter,
    pub gil_locks: Range<u64>,
}

impl Process {
    /// The interpreter among the mapped files. If there are several, the one mapped first.
    pub fn find_python(&self) -> Option<Python> {
        let mut files: Vec<_> = self.space.files().collect();
        files.sort_by_key(|file| file.order);
        let (file, runtime) = files.iter().find_map(|file| Some((file, file.module.runtime()?)))?;
        // A program that links to libpython may hold the copy of this variable that is in use.
        let copy = files.iter().find_map(|file| Some(file.module.code_type_copy?.wrapping_add(file.bias)));
        let uses_musl = files.iter().any(|file| file.module.is_musl);
        let block_size = files.iter().find_map(|file| file.module.thread_block_size);
        let moved = |address: u64| address.wrapping_add(file.bias);
        let interpreter = Interpreter {
            gil_holder: runtime.gil.holder.map_or(0, moved),
            code_type: copy.unwrap_or(moved(runtime.code_type)),
            thread_values: if uses_musl { MUSL_THREAD_VALUES } else { GLIBC_THREAD_VALUES },
            thread_block_offset: thread_block_offset(uses_musl, block_size),
            layout: runtime.layout,
        };
        Some(Python {
            module: file.module.clone(),
            interpreter,
            gil_locks: moved(runtime.gil.locks.start)..moved(runtime.gil.locks.end),
        })
    }
}

/// A thread of the process that has not begun to exit. `/proc/PID` shows no memory once the first one has.
pub fn live_thread(pid: u32) -> Option<u32> {
    let tasks = procfs::process::Process::new(pid as i32).ok()?.tasks().ok()?;
    let mut threads = tasks.filter_map(|task| task.ok()?.stat().ok());
    threads
        .find(|thread| thread.flags & procfs::process::StatFlags::PF_EXITING.bits() == 0)
        .map(|thread| thread.pid as u32)
}

/// A path to an open file that holds even if the file is deleted, or in another mount namespace.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
