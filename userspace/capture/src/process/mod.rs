//! What is known of the profiled processes: who they are, and what they have mapped.

mod address_space;
mod cuda_fork;
mod entry;
mod identity;
mod interpreter;
mod limits;
mod mapped;
mod mappings;
mod memory;
mod module;
mod mounts;
mod page_map;
mod path_bytes;
mod root;
mod table;

pub use address_space::{AddressSpace, Backing, MappedFile, Region};
pub use cuda_fork::came_after_cuda;
pub use identity::{environment, identify, names, read_from_memory};
pub use interpreter::Python;
pub use mapped::Mapped;
pub use mappings::is_jitdump;
pub use memory::LiveMemory;
pub use module::{Module, Modules};
pub use mounts::Mounts;
pub use page_map::PageMap;
pub use root::ProcessRoot;
pub use table::ProcessTable;

use gpuprof_abi::event::ExecId;
use gpuprof_recording::{Identity, ProcessId, ThreadId};
use rustc_hash::FxHashMap;
use std::{cell::Cell, os::fd::AsRawFd, path::PathBuf, sync::Arc};

/// One program in one process. Fork and exec each start a new one.
pub struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub exec: ExecId,
    /// Whether it was running before the capture.
    pub was_found: bool,
    pub identity: Identity,
    /// Whether it may be given uprobes.
    pub is_selected: bool,
    /// When its first allocator was probed.
    pub heap_probed_since: Option<u64>,
    /// Whether a call to CUDA has been seen to do work, in it or before the fork that made it.
    pub has_started_cuda: Cell<bool>,
    pub root: Arc<ProcessRoot>,
    pub mounts: Option<Mounts>,
    /// It is shared with a forked child until either changes it.
    pub space: Arc<AddressSpace>,
    pub python: Option<Python>,
    /// The key is a thread's id and its name, so a renamed thread is recorded anew.
    threads: FxHashMap<(u32, [u8; 16]), ThreadId>,
}

impl Process {
    /// Whether its Python objects come from the mimalloc inside its interpreter.
    pub fn has_mimalloc_objects(&self) -> bool {
        let version = self.python.as_ref().and_then(|python| python.module.runtime()).map(|it| it.version);
        version.is_some_and(|it| it.free_threaded || (it.minor >= 13 && self.root.asks_for_mimalloc))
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

/// The numbers on one line of a thread's `status`. gVisor's lacks lines without which `procfs` reads none.
pub fn status_numbers(tid: u32, name: &str) -> Option<Vec<u32>> {
    let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    let line = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()))?;
    Some(str::from_utf8(line).ok()?.split_whitespace().map_while(|word| word.parse().ok()).collect())
}

/// A path to an open file that holds even if the file is deleted, or in another mount namespace.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
