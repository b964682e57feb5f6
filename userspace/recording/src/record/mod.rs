//! Every kind of record. Fields and enum variants are stored by position: add new ones at the end.

mod capture;
mod code;
mod events;
mod gauges;
mod process;

pub use capture::*;
pub use code::*;
pub use events::*;
pub use gauges::*;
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
}

impl Record {
    /// The stack of an event that has one.
    pub fn stack_mut(&mut self) -> Option<&mut StackId> {
        self.moment_mut().map(|moment| &mut moment.stack)
    }

    fn moment_mut(&mut self) -> Option<&mut Moment> {
        match self {
            Self::Sample(Sample { at, .. })
            | Self::Wait(Wait { at, .. })
            | Self::Calls(Calls { at, .. })
            | Self::Allocation(Allocation { at, .. })
            | Self::FailedAllocation(FailedAllocation { at, .. }) => Some(at),
            _ => None,
        }
    }
}
