//! Each lens's part in userspace: starting it, and turning its events into records.

pub mod allocation;
pub mod calls;
pub mod cpu;
pub mod crash;
pub mod gauges;
pub mod gpu;
pub mod regions;
pub mod wait;

use crate::{Error, Options, probes::Probes};
use gpuprof_recording::Lens;

/// Attaches every program that is not a uprobe.
pub fn start(probes: &mut Probes, options: &Options, cpus: &[u32]) -> Result<Option<wait::Waits>, Error> {
    probes.follow_processes()?;
    crash::start(probes)?;
    if options.has(Lens::Cpu) {
        cpu::start(probes, cpus, options.frequency)?;
    }
    let waits = options.has(Lens::Wall).then(|| wait::Waits::start(probes)).transpose()?;
    regions::start(probes, options).map(|()| waits)
}
