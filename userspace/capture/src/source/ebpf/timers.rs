//! The timers that take CPU samples.
//!
//! There is one timer for each CPU, rather than for each thread: that costs the target nothing at a context switch,
//! and samples a thread that lives for less than a period as fairly as any other.
//!
//! A timer with a fixed period always catches periodic work at the same point, and may miss it entirely. So every few
//! ticks the timers get a new period at random, which also restarts them at a new phase. Each sample stands for the
//! time since its CPU's last tick, so totals do not depend on the periods that were drawn.

use super::probes::Probes;
use crate::{
    Error,
    lens::cpu::{JITTER, period},
    now,
    sys::perf::Timer,
};

/// A period lasts for this many ticks, and for at least this many nanoseconds, since a change interrupts every CPU.
const TICKS_PER_DRAW: u64 = 12;
const SHORTEST_DRAW: u64 = 90_000_000;

pub struct Timers {
    timers: Vec<Timer>,
    period: u64,
    next_draw: u64,
    /// Every second draw mirrors the first, so that the mean rate holds over a short capture too.
    mirrored: Option<f64>,
}

impl Timers {
    pub fn start(probes: &mut Probes, cpus: &[u32], frequency: u32) -> Result<Self, Error> {
        let period = period(frequency);
        let timers = probes.attach_timers(super::programs::CPU_SAMPLE, period, cpus)?;
        Ok(Self { timers, period, next_draw: 0, mirrored: None })
    }

    /// Gives the timers a new period, if it is time to.
    pub fn vary(&mut self) {
        if now() < self.next_draw {
            return;
        }
        let length = SHORTEST_DRAW.max(TICKS_PER_DRAW * self.period);
        let deviation = self.mirrored.take().unwrap_or_else(|| {
            -*self.mirrored.insert(JITTER.start + fastrand::f64() * (JITTER.end - JITTER.start))
        });
        // A restart loses half a tick on average.
        let rate = 1.0 + deviation + self.period as f64 / length as f64 / 2.0;
        self.timers.iter().for_each(|timer| timer.restart((self.period as f64 / rate) as u64));
        self.next_draw = now() + length;
    }
}
