//! The `cpu` lens.

use crate::{Error, probes::Probes, process::Backing, process::Process, stack::Parts};
use aya::programs::perf_event::SoftwareEvent;
use gpuprof_abi::{arch::Registers, event::Event, python::Memory};
use gpuprof_recording::{Micros, Mode, Moment, Sample};
use gpuprof_unwind::follows_call;

pub fn period(frequency: u32) -> Micros {
    (1_000_000 / u64::from(frequency)).max(1)
}

/// One timer for each CPU, rather than for each thread: that costs the target nothing at a context
/// switch, and samples a thread that lives for less than a period as fairly as any other.
pub fn start(probes: &mut Probes, cpus: &[u32], frequency: u32) -> Result<(), Error> {
    probes.attach_counter("cpu_sample", SoftwareEvent::CpuClock, period(frequency) * 1000, cpus)
}

pub fn sample(event: &Event, at: Moment, weight: Micros, process: &Process, parts: Option<&Parts>) -> Sample {
    let mode = match event.values[0] {
        _ if parts.is_some_and(|parts| is_at_probe(process, parts)) => Mode::Probe,
        0 => Mode::User,
        _ => Mode::Kernel,
    };
    Sample { at, weight, mode, holds_gil: parts.is_some_and(|parts| parts.holds_gil) }
}

/// A tick that falls due while a trap has interrupts off is delivered just after the trap. Taken at
/// face value, such samples would make `malloc` look many times slower than it is.
fn is_at_probe(process: &Process, parts: &Parts) -> bool {
    let Registers { ip, sp, .. } = parts.context.registers;
    let is_trampoline = |address| matches!(process.space.find(address), Some(Backing::Probes));
    let Some(Backing::File(file)) = process.space.find(ip) else { return is_trampoline(ip) };
    let address = ip.wrapping_sub(file.bias);
    let has_just_returned = || {
        parts.pages.word(sp.wrapping_sub(8)).is_some_and(is_trampoline)
            && follows_call(&file.module.elf, address)
    };
    file.module.probe_edges.get().is_some_and(|edges| edges.contains(&address)) || has_just_returned()
}
