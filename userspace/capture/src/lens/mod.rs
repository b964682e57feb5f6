//! Each lens's part in userspace: starting it, and turning its events into records.

pub mod allocation;
pub mod calls;
pub mod cpu;
pub mod crash;
pub mod gauges;
pub mod gpu;
pub mod regions;
pub mod wait;
