//! The records that carry one stack: a [`Context`] first, then the rest in any order.

use crate::{
    arch::Registers,
    event::{ExecId, Header},
    python::{CodeFields, Frame},
    stack_cache::CacheLookup,
    steps::StepContext,
};

/// The unit in which memory is copied. The kernel's own pages may be larger.
pub const PAGE: usize = 4096;
pub const BLOCK: usize = 512;
/// The most of a native stack that is copied: 1 MiB.
pub const MAX_STACK_PAGES: u64 = 256;
/// How much is copied of a stack whose top is unknown, such as a coroutine's or a signal handler's.
pub const UNKNOWN_STACK: u64 = 64 << 10;
pub const MAX_KERNEL_FRAMES: usize = 63;
pub const FRAMES_PER_RECORD: usize = 32;
pub const MAX_PYTHON_FRAMES: usize = 2048;
pub const MAX_PENDING_RETURNS: usize = 4;

shared! {
    pub struct Context {
        pub header: Header,
        pub exec: ExecId,
        pub reserved: u32,
        /// The thread's user registers.
        pub registers: Registers,
        /// Where the thread's stack begins; 0 on a stack that the program made itself.
        pub stack_top: u64,
        /// Return addresses that return probes have replaced with the kernel's trampoline.
        pub returns: [PendingReturn; MAX_PENDING_RETURNS],
        pub step: StepContext,
        /// For an allocation, what the stack cache said. If it knew the stack, no pieces follow.
        pub lookup: CacheLookup,
    }

    pub struct PendingReturn {
        pub slot: u64,
        pub address: u64,
    }

    /// A copy of the target's memory, `BLOCK` or `PAGE` bytes long, follows this.
    pub struct Piece {
        pub header: Header,
        pub address: u64,
    }

    pub struct KernelStack {
        pub header: Header,
        pub len: u64,
        pub frames: [u64; MAX_KERNEL_FRAMES],
    }

    /// Python frames, innermost first.
    pub struct PythonFrames {
        pub header: Header,
        pub len: u32,
        /// Nonzero if these end at the thread's outermost frame.
        pub complete: u16,
        pub holds_gil: u16,
        /// See [`crate::python::Walk::anchor`].
        pub anchor: u64,
        pub frames: [Frame; FRAMES_PER_RECORD],
    }

    /// A code object seen for the first time. Its strings came just before, as object pieces.
    pub struct Code {
        pub header: Header,
        pub id: u64,
        pub address: u64,
        pub fields: CodeFields,
    }
}
