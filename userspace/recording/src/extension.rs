//! The records that format 2 added.
//!
//! [`Record`] and the types inside it never change, so that a program which matches on every variant or field keeps
//! compiling. Whatever is new is an [`Extension`] instead, which has room to grow in three ways:
//!
//! - A new kind is skipped by older readers.
//! - A new field goes at the end. Older readers ignore it, and newer ones read it as zero, empty or `None` where an
//!   older writer left it out.
//! - A vocabulary, such as the names of lenses or the dimensions of a context, is text and never an enum.
//!
//! [`crate::Reader::next_item`] gives both families in their order, and [`crate::Reader::next_record`] only the first.

use crate::{
    ContextId, MetricId, Micros, Moment, ProcessId, Record, TextId, snapshot::SnapshotRow, state::*,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Any record of a recording.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Record(Record),
    Extension(Extension),
}

impl Item {
    pub fn into_record(self) -> Option<Record> {
        match self {
            Self::Record(record) => Some(record),
            Self::Extension(_) => None,
        }
    }

    /// When and where an event with a stack happened.
    pub fn moment_mut(&mut self) -> Option<&mut Moment> {
        match self {
            Self::Record(record) => record.moment_mut(),
            Self::Extension(extension) => extension.moment_mut(),
        }
    }
}

impl<T: Into<Record>> From<T> for Item {
    fn from(record: T) -> Self {
        Self::Record(record.into())
    }
}

/// Every type's zero, empty or `None` is encoded as one zero byte, so this many absent fields can be filled in.
const MAX_ABSENT_FIELDS: usize = 32;

/// Decodes a body that may lack its last fields.
pub(crate) fn decode_padded<T: DeserializeOwned>(body: &[u8]) -> postcard::Result<T> {
    postcard::from_bytes(body).or_else(|_| postcard::from_bytes(&[body, &[0; MAX_ABSENT_FIELDS]].concat()))
}

macro_rules! extensions {
    ($($number:literal $kind:ident,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Extension {
            $($kind($kind),)*
        }

        $(impl From<$kind> for Item {
            fn from(body: $kind) -> Self {
                Self::Extension(Extension::$kind(body))
            }
        })*

        impl Extension {
            /// Appends the body to `buffer`, and returns the kind's number with it.
            pub(crate) fn encode(&self, buffer: Vec<u8>) -> postcard::Result<(u32, Vec<u8>)> {
                Ok(match self {
                    $(Self::$kind(body) => ($number, postcard::to_extend(body, buffer)?),)*
                })
            }

            /// `None` for a kind from a later gpuprof.
            pub(crate) fn decode(kind: u32, body: &[u8]) -> postcard::Result<Option<Self>> {
                Ok(match kind {
                    $($number => Some(Self::$kind(decode_padded(body)?)),)*
                    _ => None,
                })
            }
        }
    };
}

extensions! {
    8 Gap,
    14 Context,
    15 MetricDefinition,
    61 Measurement,
    62 SpanStart,
    63 SpanEnd,
    64 Snapshot,
    65 CpuQuota,
    66 Survey,
    67 ThreadName,
    68 ThreadState,
    69 Task,
    70 Membership,
    71 ProcessGroup,
    72 Collective,
    73 Failure,
    74 GraphUse,
    75 DeviceFigures,
    76 LaunchProbes,
    77 UnseenLaunches,
    78 HighestRss,
    79 EarlierPeak,
}

/// A pattern for any record that has a moment and no other id, which binds that moment.
macro_rules! only_at {
    ($at:pat) => {
        Extension::Survey($crate::state::Survey { at: $at, .. })
            | Extension::ThreadName($crate::state::ThreadName { at: $at, .. })
            | Extension::ThreadState($crate::state::ThreadState { at: $at, .. })
            | Extension::Task($crate::state::Task { at: $at, .. })
            | Extension::Membership($crate::state::Membership { at: $at, .. })
            | Extension::ProcessGroup($crate::state::ProcessGroup { at: $at, .. })
            | Extension::Collective($crate::state::Collective { at: $at, .. })
            | Extension::Failure($crate::state::Failure { at: $at, .. })
            | Extension::GraphUse($crate::extension::GraphUse { at: $at, .. })
            | Extension::UnseenLaunches($crate::extension::UnseenLaunches { at: $at, .. })
    };
}
pub(crate) use only_at;

impl Extension {
    /// When and where an event with a stack happened.
    pub fn moment_mut(&mut self) -> Option<&mut Moment> {
        match self {
            Self::Measurement(Measurement { at, .. })
            | Self::SpanStart(SpanStart { at, .. })
            | only_at!(at) => Some(at),
            Self::Gap(_)
            | Self::Context(_)
            | Self::MetricDefinition(_)
            | Self::SpanEnd(_)
            | Self::Snapshot(_)
            | Self::DeviceFigures(_)
            | Self::LaunchProbes(_)
            | Self::HighestRss(_)
            | Self::EarlierPeak(_)
            | Self::CpuQuota(_) => None,
        }
    }
}

/// Declares a record that may gain fields. Other crates make one with `new`, which keeps these arguments.
macro_rules! extensible {
    ($($(#[$outer:meta])* pub struct $name:ident { $($(#[$inner:meta])* pub $field:ident: $type:ty,)* })*) => {$(
        $(#[$outer])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$inner])* pub $field: $type,)*
        }

        impl $name {
            pub fn new($($field: $type),*) -> Self {
                Self { $($field),* }
            }
        }
    )*};
}
pub(crate) use extensible;

extensible! {
    /// Something that the figures lack, so that no reader may take them for complete. A reader also finds them all in
    /// [`crate::Tables::gaps`].
    pub struct Gap {
        /// The process whose figures lack it; `None` for any.
        pub process: Option<ProcessId>,
        /// The name of the lens whose figures lack it; `None` for all.
        pub lens: Option<String>,
        /// What is missing and why, as a sentence for the user.
        pub text: String,
    }

    /// What an event is part of. In the file it is a record of its own, just before the event.
    #[derive(Copy, Default)]
    pub struct Tag {
        pub context: ContextId,
        /// Events that have the same one belong together, such as a forward operator and its backward; 0 for none.
        pub correlation: u64,
    }

    /// Defines a context: `parent` with one more level, just as a stack is its parent with one more frame.
    #[derive(Copy, Eq, Hash)]
    pub struct Context {
        pub parent: ContextId,
        /// One of [`dimension`], or a later one.
        pub dimension: TextId,
        pub name: TextId,
        /// For a level that is counted rather than named, such as a step.
        pub number: Option<u64>,
    }

    /// Defines a metric that is a plain sum of [`Measurement`]s, so that a reader can show it without knowing its lens.
    #[derive(Eq, Hash)]
    pub struct MetricDefinition {
        /// Up to 64 lower-case letters, digits and hyphens, as is `lens`.
        pub name: String,
        pub lens: String,
        /// One of [`unit`]. A reader skips a metric whose unit it does not know.
        pub unit: String,
        /// What it measures, as a phrase for the user.
        pub description: String,
        /// Whether it comes from a sample of the events.
        pub is_estimate: bool,
    }

    /// An amount of a metric that the recording has defined.
    pub struct Measurement {
        pub at: Moment,
        pub metric: MetricId,
        pub amount: u64,
    }

    /// A thread began something that takes time. It is written at once, so that a call which hangs is in the file.
    pub struct SpanStart {
        pub at: Moment,
        /// Never reused within a capture.
        pub span: u64,
        /// What kind of thing it is, such as `collective`.
        pub category: TextId,
        pub name: TextId,
    }

    pub struct SpanEnd {
        pub time: Micros,
        pub span: u64,
    }

    /// A process's state at one time, read from its memory rather than summed from events.
    pub struct Snapshot {
        pub time: Micros,
        pub process: ProcessId,
        /// One of [`crate::snapshot::subject`], or a later one.
        pub subject: String,
        /// A forest, with each parent before its children.
        pub rows: Vec<SnapshotRow>,
        /// The share of it that could not be read, in millionths.
        pub unread_ppm: u32,
    }

    /// A limit on the CPU time of one of a process's cgroups. The counts are since that cgroup was made.
    #[derive(Copy)]
    pub struct CpuQuota {
        pub time: Micros,
        pub process: ProcessId,
        /// In thousandths of a CPU.
        pub millicpus: u64,
        /// The periods in which it wanted to run, and those in which it used up its quota.
        pub periods: u64,
        pub throttled_periods: u64,
        /// Summed over the CPUs on which it was held back.
        pub throttled_time: Micros,
    }

    /// By the kernel's own high-water mark, a process had this much resident at some moment of the capture so far. At its end,
    /// the figure may be that of a descendant which it has waited for.
    #[derive(Copy)]
    pub struct HighestRss {
        pub time: Micros,
        pub process: ProcessId,
        pub bytes: u64,
    }

    /// By the kernel's own high-water mark, the most that a process had resident before it was profiled.
    #[derive(Copy)]
    pub struct EarlierPeak {
        pub process: ProcessId,
        pub bytes: u64,
    }

    /// A kernel was captured into a CUDA graph, and the stack's leaf names it. Or the [`crate::Launch`] that has the same
    /// moment was of that graph.
    #[derive(Copy)]
    pub struct GraphUse {
        pub at: Moment,
        /// Never reused within a process.
        pub graph: u64,
        pub is_launch: bool,
    }

    /// The governor has a process's probes on kernel launches out, or has put them back. The first is repeated while it holds.
    #[derive(Copy)]
    pub struct LaunchProbes {
        pub time: Micros,
        pub process: ProcessId,
        pub are_in: bool,
    }

    /// An estimate of one stack's launches since its process's [`LaunchProbes`] before this time.
    #[derive(Copy)]
    pub struct UnseenLaunches {
        pub at: Moment,
        pub count: u64,
        /// If this is 0, they stand for [`crate::Launch`]es. Otherwise for the [`crate::GpuWait`]s of those that were held
        /// up, which took this long in all.
        pub held_up: Micros,
    }

    /// What NVML said of a [`crate::Device`] beyond a [`crate::DeviceReading`].
    pub struct DeviceFigures {
        pub time: Micros,
        pub device: u32,
        /// Each has one of the names in [`device_figure`], or a later one.
        pub figures: Vec<(String, u64)>,
    }
}

/// The names in [`DeviceFigures`]. All but the last are means since the device's figures before.
pub mod device_figure {
    /// These three are in thousandths of what the device can do.
    pub const SM_BUSY: &str = "sm_busy";
    pub const TENSOR_CORES_BUSY: &str = "tensor_cores_busy";
    pub const MEMORY_BANDWIDTH: &str = "memory_bandwidth";
    /// These two are in bytes a second.
    pub const NVLINK_RECEIVED: &str = "nvlink_received";
    pub const NVLINK_SENT: &str = "nvlink_sent";
    /// The driver reported an error of this number.
    pub const XID: &str = "xid";
}

impl Gap {
    /// Stands in place of a lens's name, where a process whose heap [`crate::Coverage`] has ceased gets no windows either.
    pub const HEAP_WINDOWS: &str = "heap-windows";
}

impl Tag {
    pub(crate) const KIND: u32 = 9;
}

/// The dimensions of a [`Context`].
pub mod dimension {
    pub const STEP: &str = "step";
    pub const PHASE: &str = "phase";
    pub const MODULE: &str = "module";
    pub const OPERATOR: &str = "operator";
    pub const TASK: &str = "task";
    pub const RANGE: &str = "range";
}

/// The categories of a [`SpanStart`].
pub mod category {
    /// The name in [`crate::Start::lenses`] of the lens that records these.
    pub const LENS: &str = "steps";
    /// A range of `record_function` or NVTX, by its name.
    pub const RANGE: &str = "range";
    /// These end as they start. They mark the start of a backward pass, and one call of a model.
    pub const BACKWARD: &str = "backward";
    pub const MODEL: &str = "model";
    /// The process's spans before this and after it are apart, since some between them were not seen.
    pub const BREAK: &str = "break";
    /// The same, for the spans of [`MODEL`], which have probes of their own.
    pub const MODEL_BREAK: &str = "model-break";
}

/// The units of a [`MetricDefinition`].
pub mod unit {
    pub const MICROSECONDS: &str = "microseconds";
    pub const BYTES: &str = "bytes";
    pub const COUNT: &str = "count";
}
