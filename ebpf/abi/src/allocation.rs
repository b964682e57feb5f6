//! The allocator functions that are probed, and the totals that the kernel keeps of their calls.

use crate::event::ExecId;

numbered! {
    /// Passed to the probes as the attach cookie.
    pub enum Function {
        Malloc,
        Calloc,
        Realloc,
        ReallocArray,
        PosixMemalign,
        AlignedAlloc,
        Memalign,
        Valloc,
        Pvalloc,
        Free,
        /// C++'s, where it does not call `malloc`. It can throw, so its result is never seen.
        New,
        /// Anonymous memory, mapped without an allocator.
        Mmap,
    }
}

/// Set in an attach cookie, above the function, if the allocator gives each large block a mapping of its own. glibc's
/// does, so those blocks can be seen from system calls alone.
pub const MAPS_LARGE_BLOCKS: u64 = 1 << 32;

/// The flags of a `Map` event.
pub mod mapping {
    /// If an allocator made it, the probes on that allocator do not count the block: they have yet to see this thread
    /// allocate, or the governor has cut them back.
    pub const UNPROBED: u64 = 1;
    /// It was made with `MAP_NORESERVE`, as a pool that may never be used.
    pub const RESERVED: u64 = 2;
    /// It is the growth of the heap by `brk`.
    pub const BRK: u64 = 4;
}

pub const FUNCTIONS: usize = Function::ALL.len();
/// Size class `n` holds the sizes that need `n` bits; the last holds all above.
pub const SIZE_CLASSES: usize = 40;

/// In the `WINDOW_WEIGHTS` map, this means that an allocation stands for itself alone.
pub const WHOLE_WEIGHT: u64 = 256;

/// Flags for a weight in that map, which the probes copy into the number of each block that they report. Such a block's
/// free is seen only if it too comes while the probes are in.
pub const IN_WINDOW: u64 = 1 << 62;
/// A burst is too short to estimate totals from. It only shows which blocks are kept.
pub const IN_BURST: u64 = 1 << 63;
pub const PART_TIME: u64 = IN_WINDOW | IN_BURST;

impl Function {
    pub const fn symbol(self) -> &'static str {
        match self {
            Self::Malloc => "malloc",
            Self::Calloc => "calloc",
            Self::Realloc => "realloc",
            Self::ReallocArray => "reallocarray",
            Self::PosixMemalign => "posix_memalign",
            Self::AlignedAlloc => "aligned_alloc",
            Self::Memalign => "memalign",
            Self::Valloc => "valloc",
            Self::Pvalloc => "pvalloc",
            Self::Free => "free",
            Self::New => "operator new",
            Self::Mmap => "mmap",
        }
    }

    /// Whether it is probed at a symbol of its name.
    pub const fn is_symbol(self) -> bool {
        !matches!(self, Self::New | Self::Mmap)
    }

    /// How many of its arguments the probes read.
    pub const fn arguments(self) -> usize {
        match self {
            Self::Mmap => 0,
            Self::New | Self::Malloc | Self::Valloc | Self::Pvalloc | Self::Free => 1,
            Self::Calloc | Self::Realloc | Self::AlignedAlloc | Self::Memalign => 2,
            Self::ReallocArray | Self::PosixMemalign => 3,
        }
    }

    /// Whether it can free a block.
    pub const fn releases(self) -> bool {
        matches!(self, Self::Realloc | Self::ReallocArray | Self::Free)
    }

    /// Whether the probes need the function's result.
    pub const fn needs_return(self) -> bool {
        !matches!(self, Self::Free | Self::New)
    }
}

shared! {
    /// Exact sums over every call in one program, sampled or not.
    pub struct Totals {
        pub functions: [FunctionTotals; FUNCTIONS],
        pub heap_sizes: [u64; SIZE_CLASSES],
        pub stacks: u64,
        pub tensors: u64,
        /// How many of those two were of the process's first thread.
        pub on_first_thread: u64,
        pub gpu_calls: u64,
        /// Those of `gpu_calls` that launch a kernel.
        pub launches: u64,
    }

    pub struct FunctionTotals {
        pub count: u64,
        pub bytes: u64,
        pub failures: u64,
    }

    /// The key of a live, sampled block. Its value is the block's number.
    pub struct BlockKey {
        pub address: u64,
        pub exec: ExecId,
        pub reserved: u32,
    }
}
