//! In: a target, and which lenses to look through. Out: a recording.
//!
//! Three threads share the work. The event loop ([`session`]) drains the probes' ring buffer, follows
//! processes and unwinds stacks; it never waits for a file. The [`recorder`] names frames and writes.
//! The [`uprobes`] thread attaches to each process and library as they appear.

mod caller;
pub mod doctor;
mod error;
mod kernel;
mod lens;
mod output;
mod probes;
mod process;
mod recorder;
mod session;
mod signals;
mod stack;
mod sys;
mod target;
mod tracker;
mod uprobes;

pub use caller::Caller;
pub use error::Error;
pub use output::OutputFile;
pub use session::{Capture, Finished, Observer, Status};
pub use target::{Selection, Target};

use gpuprof_recording::Lens;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Options {
    pub lenses: Vec<Lens>,
    pub frequency: u32,
    pub sample_bytes: u64,
    pub duration: Option<Duration>,
    /// How much slower the heap or the tensor lens may make a process, as a fraction.
    pub max_overhead: Option<f64>,
    pub follow_children: bool,
    pub embed_source: bool,
    /// The ring buffer's size, if not the default for this sampling.
    pub buffer_bytes: Option<u32>,
    /// Whether to spend time on kernel frames and on separate debug files.
    pub thorough_names: bool,
}

impl Options {
    /// Just long enough to catch every thread once, on the CPU or off it.
    pub fn snapshot() -> Self {
        Self {
            lenses: vec![Lens::Cpu, Lens::Wall],
            frequency: 997,
            sample_bytes: 1 << 20,
            duration: Some(Duration::from_millis(20)),
            max_overhead: None,
            follow_children: true,
            embed_source: true,
            buffer_bytes: Some(8 << 20),
            thorough_names: false,
        }
    }

    fn has(&self, lens: Lens) -> bool {
        self.lenses.contains(&lens)
    }
}

/// Nanoseconds on the clock that the probes use.
fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
