//! What userspace tells the probes, and what the probes count for it.

use crate::event::ExecId;

/// The inode number of the machine's first pid namespace.
pub const ROOT_PID_NAMESPACE: u32 = 0xEFFF_FFFC;

shared! {
    /// Fixed before the probes load, so the verifier drops the code that they turn off.
    pub struct Settings {
        /// One heap stack is taken per this many bytes; 0 takes them all.
        pub sample_bytes: u64,
        /// Once the ring buffer holds this much, events go without their stacks.
        pub stack_limit: u64,
        /// Once it holds this much, allocations are refused. That keeps room for the small records
        /// that the totals depend on: frees, forks and exits.
        pub allocation_limit: u64,
        /// Page faults are sampled this many times less often than usual.
        pub page_scale: u64,
        /// The kernel's, in bytes.
        pub page_size: u64,
        /// The inode number of gpuprof's pid namespace. Every pid is reported as seen from there.
        pub pid_namespace: u32,
        pub follow_children: u32,
        /// Whether anonymous mappings count as heap.
        pub watches_mappings: u32,
        /// How many pages a CPU keeps back from a process's counters; 0 before Linux 6.2.
        pub counter_batch: u32,
        /// Whether allocations use the stack cache.
        pub caches_allocations: u64,
        pub offsets: KernelOffsets,
    }

    /// Offsets into the running kernel's structs, from its BTF.
    pub struct KernelOffsets {
        pub task_pid: u32,
        pub task_name: u32,
        pub task_flags: u32,
        pub task_state: u32,
        pub task_on_cpu: u32,
        pub task_leader: u32,
        pub task_thread_pid: u32,
        pub task_mm: u32,
        pub task_signal: u32,
        pub task_exit_code: u32,
        pub task_thread_pointer: u32,
        pub task_utask: u32,
        /// 0 in a kernel that keeps no such figure.
        pub task_run_delay: u32,
        pub task_run_time: u32,
        pub signal_live: u32,
        pub signal_exit_code: u32,
        pub task_paging_off: u32,
        pub signal_oom_mm: u32,
        pub mm_start_stack: u32,
        pub mm_heap_end: u32,
        pub mm_most_pages: u32,
        pub mm_counters: u32,
        pub mm_counter_stride: u32,
        pub pid_level: u32,
        pub pid_numbers: u32,
        pub namespace_inode: u32,
        pub utask_returns: u32,
        pub return_stack: u32,
        pub return_address: u32,
        pub return_next: u32,
    }

    /// A process that is being profiled, keyed by its pid.
    pub struct Tracked {
        pub exec: ExecId,
        /// Nonzero while `run`'s child still waits to exec the command.
        pub dormant: u32,
    }
}

/// Exec ids from here up are numbered by userspace; the probes number those below.
pub const FIRST_ADOPTED_EXEC: u32 = 1 << 31;

/// How many processes and threads can be followed at once.
pub const MAX_PROCESSES: u32 = 8192;
pub const MAX_THREADS: u32 = 32768;

numbered! {
    /// The slots of the `COUNTERS` map.
    pub enum Counter {
        /// Set by userspace to end the capture at one instant for every lens.
        Stopped,
        /// Set by userspace while an agent is off duty. No sample is taken, but frees are still seen.
        Resting,
        NextExec,
        NextStack,
        NextBlock,
        /// Frees that wait in the `UNSENT_FREES` queue.
        UnsentFrees,
        LostSamples,
        LostAllocations,
        LostFrees,
        /// Sampled blocks for which the map of live blocks had no room.
        UntrackedBlocks,
        LostProcesses,
        /// Allocator calls by a thread or process for which a map had no room.
        UncountedCalls,
        LostWaits,
        /// Entries to the eval loop.
        LostCalls,
        LostPages,
        LostUnmaps,
        /// Calls to CUDA, and tensors.
        LostGpuCalls,
        /// Events of any kind that has no counter of its own.
        LostOthers,
        /// Raised by userspace whenever it puts probes back that it took out.
        Window,
        /// Set by userspace while the target is so idle that any stack must wake it.
        Dozing,
        /// Raised whenever a process maps code from a file, which may take the addresses of other code.
        CodeMappings,
    }
}
