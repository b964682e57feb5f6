//! Every kind of record. Fields and enum variants are stored by position: add new ones at the end.

mod capture;
mod code;
mod events;
mod gauges;
mod gpu;
mod process;

pub use capture::*;
pub use code::*;
pub use events::*;
pub use gauges::*;
pub use gpu::*;
pub use process::*;

use crate::StackId;

macro_rules! records {
    ($($number:literal $kind:ident,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Record {
            $($kind($kind),)*
        }

        $(impl From<$kind> for Record {
            fn from(body: $kind) -> Self {
                Self::$kind(body)
            }
        })*

        impl Record {
            /// Appends the body to `buffer`, and returns the kind's number with it.
            pub(crate) fn encode(&self, buffer: Vec<u8>) -> postcard::Result<(u32, Vec<u8>)> {
                Ok(match self {
                    $(Self::$kind(body) => ($number, postcard::to_extend(body, buffer)?),)*
                })
            }

            /// `None` for a kind from a later gpuprof.
            pub(crate) fn decode(kind: u32, body: &[u8]) -> postcard::Result<Option<Self>> {
                Ok(match kind {
                    $($number => Some(Self::$kind(postcard::from_bytes(body)?)),)*
                    _ => None,
                })
            }
        }
    };
}

records! {
    1 Start,
    2 Progress,
    3 Notice,
    4 Coverage,
    5 End,
    10 Text,
    11 Frame,
    12 Stack,
    13 Source,
    20 Process,
    21 Identity,
    22 Mapping,
    23 Thread,
    24 ProcessEnd,
    25 Crash,
    30 Sample,
    31 Allocator,
    32 Allocation,
    33 Free,
    34 FailedAllocation,
    35 Totals,
    36 Wait,
    37 Calls,
    40 Usage,
    41 Limit,
    42 Baseline,
    50 Launch,
    51 Transfer,
    52 GpuWait,
    53 Completion,
    54 GpuError,
    55 TensorCache,
    56 TensorShortage,
    57 Device,
    58 DeviceReading,
    59 DeviceUse,
    60 Unavailable,
}

macro_rules! events {
    ($($kind:ident),*) => {
        impl Record {
            /// When and where an event with a stack happened.
            pub fn moment(&self) -> Option<Moment> {
                match self {
                    $(Self::$kind(event) => Some(event.at),)*
                    _ => None,
                }
            }

            /// The stack of an event that has one.
            pub fn stack_mut(&mut self) -> Option<&mut StackId> {
                match self {
                    $(Self::$kind(event) => Some(&mut event.at.stack),)*
                    _ => None,
                }
            }
        }
    };
}

events!(
    Sample,
    Wait,
    Calls,
    Allocation,
    FailedAllocation,
    Crash,
    Launch,
    Transfer,
    GpuWait,
    GpuError,
    TensorShortage
);
