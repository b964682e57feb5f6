//! What a source tells the pipeline, and what the pipeline asks in return.
//!
//! An event is plain data that names no BPF map, so it can be saved and replayed. Its times are nanoseconds on the
//! monotonic clock. A source sends each process's events in an order that makes sense by itself: its start first, a
//! mapping or a code object before any stack that uses it, and its last readings before its end.

use crate::{
    process::{Mapped, Module, Mounts, ProcessRoot, Python},
    stack::{CacheEntry, RawStack},
};
use gpuprof_abi::{
    allocation::Totals,
    as_bytes,
    event::{Action, ExecId, Release, Who},
    wait::Wait,
};
use gpuprof_inspect::{
    Cell, Inventory,
    survey::{PythonStack, Rank},
};
use gpuprof_python::Code;
use gpuprof_recording::{
    Device, DeviceReading, Ending, Identity, Lens, Losses, ProcessId, Unavailable, Usage,
    extension::CpuQuota,
    state::{Blocked, Call, CallProgress, DeadChild, SentSignal},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

#[derive(Serialize, Deserialize)]
pub enum Event {
    Started(Box<Started>),
    /// A process mapped code.
    Mapped {
        exec: ExecId,
        /// A live thread, through which `/proc` shows the process. It is not saved, since it may be a stranger's by the
        /// time of a replay.
        #[serde(skip)]
        tid: u32,
        mappings: Vec<Mapped>,
    },
    /// Describes a Python code object, to which stacks then refer by its id.
    Code {
        exec: ExecId,
        id: u64,
        address: u64,
        code: Code,
        cell: Option<Arc<Cell>>,
    },
    /// A thread did something. There is no stack if none was wanted, or if it was lost.
    Action {
        thread: SeenThread,
        action: Action,
        stack: Option<Box<RawStack>>,
    },
    Reading(Reading),
    /// What a process held, as it was read from its memory until this time. A reading that ran into the process's exit thus
    /// counts as part of the exit.
    Snapshot {
        time: u64,
        exec: ExecId,
        inventory: Inventory,
    },
    State(Box<ProcessState>),
    /// A lens's uprobes went into a process, or came out.
    Coverage {
        time: u64,
        pid: u32,
        process: ProcessId,
        lens: Lens,
        active: bool,
    },
    /// A lens's figures for a process lack something, which the text explains to the user.
    Gap {
        /// `None` for any.
        process: Option<ProcessId>,
        lens: String,
        text: String,
    },
    Notice(String),
    /// A process is gone. One that goes on as another program has a [`Cause::Exec`] instead.
    Ended {
        exec: ExecId,
        time: u64,
        ending: Ending,
    },
    Checkpoint(Checkpoint),
}

impl Event {
    /// When it happened, for the kinds that the pipeline keeps time by.
    pub fn time(&self) -> Option<u64> {
        match self {
            Self::Started(started) => Some(started.time),
            Self::Action { thread: SeenThread { time, .. }, .. }
            | Self::Coverage { time, .. }
            | Self::Ended { time, .. }
            | Self::Checkpoint(Checkpoint { time, .. }) => Some(*time),
            Self::Mapped { .. }
            | Self::Code { .. }
            | Self::Reading(_)
            | Self::Snapshot { .. }
            | Self::State(_)
            | Self::Gap { .. }
            | Self::Notice(_) => None,
        }
    }
}

/// What a process was waiting for. See [`gpuprof_recording::state`].
#[derive(Serialize, Deserialize)]
pub struct ProcessState {
    pub time: u64,
    pub exec: ExecId,
    pub parent_pid: u32,
    pub threads: Vec<SurveyedThread>,
    /// If not, only the threads' names are worth recording.
    pub is_notable: bool,
    pub task_count: u32,
    /// Each with its kind and its name.
    pub tasks: Vec<(String, String, PythonStack)>,
    pub rank: Option<Rank>,
    pub collectives: Vec<(Call, CallProgress, PythonStack)>,
    pub dead_children: Vec<DeadChild>,
    pub readable_pipes: Vec<u64>,
    pub writable_pipes: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct SurveyedThread {
    pub tid: u32,
    pub kernel_name: [u8; 16],
    /// Python's.
    pub name: Option<String>,
    pub blocked: Option<Blocked>,
    pub stack: PythonStack,
}

/// A thread at one moment.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SeenThread {
    pub time: u64,
    #[serde(with = "as_bytes")]
    pub who: Who,
    /// Padded with zeros.
    pub name: [u8; 16],
    /// Whether its process has begun an exec. If so, the name may be the next program's already.
    pub is_in_exec: bool,
}

/// As the kernel keeps it: cut, or padded with zeros.
pub fn padded_name(name: &[u8]) -> [u8; 16] {
    std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
}

pub fn thread_name(name: &[u8; 16]) -> String {
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// A program began in a process, or was found running.
#[derive(Serialize, Deserialize)]
pub struct Started {
    pub time: u64,
    pub pid: u32,
    pub exec: ExecId,
    pub cause: Cause,
    pub labels: BTreeMap<String, String>,
    pub root: Arc<ProcessRoot>,
    #[serde(skip)]
    pub mounts: Option<Mounts>,
}

#[derive(Serialize, Deserialize)]
pub enum Cause {
    /// It was running already, perhaps as the child of a process that is known.
    Found {
        parent: Option<ExecId>,
        identity: Identity,
    },
    Fork {
        parent: SeenThread,
        inner_pid: Option<u32>,
    },
    /// This ends the old program. The identity is `None` if the new one was gone before it could be read.
    Exec {
        old: ExecId,
        name: String,
        identity: Option<Identity>,
    },
}

/// News that has no stack.
#[derive(Serialize, Deserialize)]
pub enum Reading {
    /// A sampled heap block was freed.
    Free {
        time: u64,
        block: u64,
    },
    Release {
        time: u64,
        exec: ExecId,
        release: Release,
    },
    /// The answer to [`Request::CheckPages`].
    PagesGone {
        time: u64,
        exec: ExecId,
        addresses: Vec<u64>,
    },
    /// The exact sums over a process's allocator calls so far.
    AllocatorTotals {
        exec: ExecId,
        totals: Box<AllocatorTotals>,
    },
    /// How often a thread has entered a Python function so far.
    CallCount {
        time: u64,
        exec: ExecId,
        tid: u32,
        code: u64,
        count: u64,
    },
    /// A wait that has started still goes on at this time.
    WaitGoesOn {
        time: u64,
        #[serde(with = "as_bytes")]
        wait: Wait,
    },
    WaitEnd(#[serde(with = "as_bytes")] Wait),
    /// A wait is over, but the event that told when was lost.
    WaitLost(WaitId),
    /// What an argument of this thread's next CUDA call pointed at.
    CudaDetail {
        tid: u32,
        bytes: Vec<u8>,
    },
    /// The driver's name for a GPU kernel, up to the first zero. Later launches refer to it by the hash.
    KernelName {
        hash: u64,
        bytes: Vec<u8>,
    },
    /// Every CUDA call that has begun and not returned by this time, and the ids of the threads that are between calls.
    OpenCudaCalls {
        time: u64,
        calls: Vec<OpenCudaCall>,
        idle: Vec<u32>,
    },
    /// The kernel's figures for a process's memory. The time and the process inside `usage` are not filled in.
    Usage {
        time: u64,
        exec: ExecId,
        usage: Usage,
    },
    /// See [`gpuprof_recording::extension::HighestRss`].
    HighestRss {
        time: u64,
        exec: ExecId,
        bytes: u64,
    },
    /// The nearest limit on a process's memory, and how much of it is used.
    Limit {
        time: u64,
        exec: ExecId,
        bytes: u64,
        used: u64,
        is_cgroup: bool,
    },
    /// The time and the process inside `quota` are not filled in.
    CpuQuota {
        time: u64,
        exec: ExecId,
        quota: CpuQuota,
    },
    /// What a process had resident when it was found, by mapping, and the most that it had had by then.
    Baseline {
        exec: ExecId,
        peak: u64,
        regions: Vec<(String, u64)>,
    },
    /// A piece of what a process wrote to its standard error.
    ErrorOutput {
        time: u64,
        exec: ExecId,
        bytes: Vec<u8>,
    },
    /// The time inside `signal` is not filled in.
    SignalSent {
        time: u64,
        exec: ExecId,
        signal: SentSignal,
    },
    /// A process took SIGBUS, and its `/dev/shm` had no room.
    SharedMemoryFull {
        time: u64,
        exec: ExecId,
    },
    Device(Device),
    /// One GPU's figures, and each process's part of them by pid. The time inside `reading` is not filled in.
    DeviceFigures {
        time: u64,
        reading: DeviceReading,
        shares: BTreeMap<u32, DeviceShare>,
    },
    DeviceActivity {
        time: u64,
        device: u32,
        figures: Vec<(String, u64)>,
    },
    DeviceUnavailable(Unavailable),
    /// The governor has a process's launch probes out, or has put them back. `unseen` estimates the launches since the last.
    LaunchProbes {
        time: u64,
        exec: ExecId,
        are_in: bool,
        unseen: u64,
    },
}

impl From<Reading> for Event {
    fn from(reading: Reading) -> Self {
        Self::Reading(reading)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OpenCudaCall {
    #[serde(with = "as_bytes")]
    pub who: Who,
    pub request: u64,
    pub start: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AllocatorTotals(#[serde(with = "as_bytes")] pub Totals);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WaitId {
    /// The kernel's own id for the thread.
    pub thread: u32,
    pub since: u64,
}

impl From<&Wait> for WaitId {
    fn from(wait: &Wait) -> Self {
        Self { thread: wait.key, since: wait.since }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DeviceShare {
    pub memory: Option<u64>,
    pub utilisation: Option<u32>,
}

/// Everything so far is to be written out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Checkpoint {
    pub time: u64,
    /// What the source has lost since the start.
    pub losses: Losses,
    /// How many of its records were malformed, or were lost and have no field in `losses`, since the start.
    pub other_losses: u64,
    pub then: Then,
}

/// What follows a checkpoint.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Then {
    Continue,
    /// The next file of a spool.
    Rotate,
    End,
}

/// What the pipeline asks of its source. A source that cannot do it may ignore it, which costs detail or speed.
pub enum Request {
    /// Set the lenses' uprobes on these files, in this process only.
    Probe {
        pid: u32,
        process: ProcessId,
        modules: Vec<Arc<Module>>,
    },
    Unprobe {
        pid: u32,
    },
    /// From now on, walk this process's Python frames.
    SetInterpreter {
        exec: ExecId,
        python: Box<Python>,
    },
    /// Send the stack at this place of the `steps` lens again.
    ForgetPlace(u64),
    /// Take out the probes on layers, since this process has better marks for its steps.
    UnprobeLayers {
        pid: u32,
    },
    /// Describe these code objects again when they next appear.
    ForgetCodes(Vec<u64>),
    /// When this stack comes again, send only its key.
    CacheStack(Box<CacheEntry>),
    UncacheStack {
        hash: u64,
    },
    ClearStackCache,
    /// Say which of these pages are no longer resident.
    CheckPages {
        pid: u32,
        exec: ExecId,
        addresses: Vec<u64>,
    },
}
