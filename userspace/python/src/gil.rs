//! Where an interpreter keeps its global lock.

use crate::{Version, exports::Exports};
use gpuprof_elf::Elf;
use std::ops::Range;

/// Addresses are as the file was linked.
#[derive(Clone, Debug, Default)]
pub struct Gil {
    /// A thread that sleeps on a futex in here waits for the GIL. Python's other locks are on the
    /// heap or on a stack.
    pub locks: Range<u64>,
    /// The variable that points at the holder's thread state. From 3.12 each state says so itself.
    pub holder: Option<u64>,
}

impl Gil {
    pub(crate) fn find(elf: &Elf, exports: &Exports, version: Version) -> Self {
        let runtime = exports.get("_PyRuntime").map(|symbol| symbol.range());
        let holder = match version.minor {
            6 => exports.get("_PyThreadState_Current").map(|symbol| symbol.address),
            // Its place in `_PyRuntime` moves between patch releases, but this function returns it.
            7..=11 => exports
                .get("_PyThreadState_UncheckedGet")
                .zip(runtime.clone())
                .and_then(|(getter, runtime)| gpuprof_unwind::field_read_by(elf, getter.range(), runtime)),
            _ => None,
        };
        Self { locks: runtime.or_else(|| elf.writable()).unwrap_or_default(), holder }
    }
}
