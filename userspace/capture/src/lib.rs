//! In: a target, and which lenses to look through. Out: a recording.
//!
//! ```text
//!            events                                          records
//! source  ---------->  pipeline: process table, unwinder,  ---------->  recorder
//!         <----------            then every lens
//!           requests
//! ```
//!
//! A [`source`] is the only part that watches the target. The [`pipeline`] sees nothing but its [`event`]s, so it runs the
//! same on saved ones. The [`event_loop`] drives both, and never waits for a file. The [`recorder`] names frames and writes,
//! on a thread of its own.
//!
//! This crate is internal to gpuprof, and its API may change in any release.

mod backend;
mod caller;
pub mod doctor;
mod duty;
mod error;
mod event;
mod event_loop;
mod kernel;
mod lens;
mod options;
mod output;
mod pipeline;
mod privileges;
mod probe_time;
mod process;
mod recorder;
mod session;
mod signals;
mod snapshot;
mod source;
mod stack;
mod stalls;
mod sys;
mod target;
#[cfg(test)]
mod testing;

pub use backend::Shortfall;
pub use caller::Caller;
pub use duty::Duty;
pub use error::Error;
pub use event_loop::Observer;
pub use lens::{lens_names, metric_definitions};
pub use options::{Backend, Options};
pub use output::{Content, OutputFile};
pub use pipeline::Status;
pub use recorder::{OutputStream, Rotation};
pub use session::{Capture, Finished, replay};
pub use signals::serve_if_witness;
pub use snapshot::snapshot;
pub use stalls::serve_if_scout;
pub use sys::inherited::reset_signals;
pub use target::{Child, Selection, Target};

/// Nanoseconds on the clock that the probes use.
fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}
