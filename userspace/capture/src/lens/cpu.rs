//! The `cpu` lens.

use crate::{Error, probes::Probes, process::Backing, process::Process, stack::Parts};
use aya::programs::{
    PerfEvent,
    perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent},
};
use gpuprof_abi::event::Event;
use gpuprof_recording::{Micros, Mode, Moment, Sample};

pub fn period(frequency: u32) -> Micros {
    (1_000_000 / u64::from(frequency)).max(1)
}

/// One timer for each CPU, rather than for each thread: that costs the target nothing at a context
/// switch, and samples a thread that lives for less than a period as fairly as any other.
pub fn start(probes: &mut Probes, cpus: &[u32], frequency: u32) -> Result<(), Error> {
    let program: &mut PerfEvent = probes.program("cpu_sample");
    program.load().map_err(Error::from_kernel("a perf event program"))?;
    for &cpu in cpus {
        let (clock, scope) =
            (PerfEventConfig::Software(SoftwareEvent::CpuClock), PerfEventScope::AllProcessesOneCpu { cpu });
        let every = SamplePolicy::Period(period(frequency) * 1000);
        program.attach(clock, scope, every, false).map_err(Error::from_kernel("perf events"))?;
    }
    Ok(())
}

pub fn sample(event: &Event, at: Moment, weight: Micros, process: &Process, parts: Option<&Parts>) -> Sample {
    let backing = parts.and_then(|parts| process.space.find(parts.context.registers.ip));
    let mode = match backing {
        Some(Backing::Probes) => Mode::Probe,
        _ if event.values[0] != 0 => Mode::Kernel,
        _ => Mode::User,
    };
    Sample { at, weight, mode }
}
