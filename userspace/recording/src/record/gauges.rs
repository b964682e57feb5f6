//! The kernel's own figures for memory, in bytes.

use crate::{Micros, ProcessId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub time: Micros,
    pub process: ProcessId,
    pub anonymous: u64,
    pub file: u64,
    pub shared: u64,
    pub swap: u64,
    /// Private, writable address space, resident or not.
    pub mapped: u64,
    /// PSS: with each page divided among the processes that map it. This and the next are read less often.
    pub proportional: Option<u64>,
    pub private_dirty: Option<u64>,
}

impl Usage {
    pub fn resident(&self) -> u64 {
        self.anonymous.saturating_add(self.file).saturating_add(self.shared)
    }
}

/// The nearest limit on a process's memory: a cgroup's, or the machine's size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub time: Micros,
    pub process: ProcessId,
    pub bytes: u64,
    /// By everything under that limit, without what can be reclaimed.
    pub used: u64,
    pub is_cgroup: bool,
}

/// What a process had resident before it was profiled, by mapping's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub process: ProcessId,
    pub regions: Vec<(String, u64)>,
}
