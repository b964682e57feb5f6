//! What marks a loop's steps, and what ties a backward pass to its forward.
//!
//! These probes fire often, so each sends only a *place*: a hash of the thread's Python frames and of the modules that they
//! run. The stack goes with the first event at each place.

use crate::event::{Header, Who};

/// The most bytes of a range's name that are kept, with the zero that ends it.
pub const RANGE_NAME: usize = 96;

numbered! {
    /// What a probe of the `steps` lens is on. It is the probe's cookie.
    pub enum Hook {
        /// `record_function`, which the optimizers and the DataLoader use too.
        RangeEnter,
        RangeExit,
        NvtxPush,
        NvtxPop,
        /// The start of a backward pass.
        Backward,
        /// The operator of a common layer, such as `linear`.
        Layer,
        /// A forward operator gave its result a node of the autograd graph.
        NodeMade,
        /// The backward pass began on a node.
        NodeRun,
    }
}

numbered! {
    /// Hooks that are put in and taken out together.
    pub enum Group {
        Marks,
        Graph,
        Layers,
    }
}

impl Hook {
    #[inline(always)]
    pub fn group(self) -> Group {
        match self {
            Self::NodeMade | Self::NodeRun => Group::Graph,
            Self::Layer => Group::Layers,
            _ => Group::Marks,
        }
    }
}

impl Group {
    /// The key of a process's [`Spell`].
    #[inline(always)]
    pub fn key(self, pid: u32) -> u32 {
        pid << 2 | self as u32
    }
}

shared! {
    /// A stretch of time for which a group of probes has been in a process. What was learnt in another is stale.
    pub struct Spell {
        /// No two have the same, and none has 0.
        pub number: u64,
        pub hits: u64,
    }

    pub struct Mark {
        pub header: Header,
        pub who: Who,
        pub name: [u8; 16],
        pub time: u64,
        /// 0 at the end of a range, and if the frames could not be read.
        pub place: u64,
        pub spell: u64,
        /// A [`Hook`].
        pub hook: u64,
        /// A range's name, up to the first zero.
        pub text: [u8; RANGE_NAME],
    }

    /// What goes with every stack and every CUDA call.
    #[derive(Default)]
    #[cfg_attr(feature = "user", derive(serde::Serialize, serde::Deserialize))]
    pub struct StepContext {
        /// The place that made the last node which the thread has begun to run; 0 if that is not known.
        pub forward: u64,
        /// The number of the process's spell of marks; 0 while they are out.
        pub spell: u64,
    }
}
