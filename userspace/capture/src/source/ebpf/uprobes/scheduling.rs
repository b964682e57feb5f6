//! How much longer a moment on a CPU takes by the clock, for a process that has to share one.

use crate::process::status_numbers;

/// Until a thread has run for about this many nanoseconds, its waits say little.
const LEAST_RUNNING: f64 = 1e7;

/// What the scheduler has counted for a process's first thread. Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Scheduling {
    ran: u64,
    waited: u64,
    /// How often it got a CPU, and how often that was taken away.
    turns: u64,
    preemptions: u64,
}

impl Scheduling {
    /// All zeros for a process that is gone.
    pub fn of(pid: u32) -> Self {
        let read = || {
            let times = procfs::process::Process::new(pid as i32).ok()?.schedstat().ok()?;
            let preemptions = (*status_numbers(pid, "nonvoluntary_ctxt_switches:")?.first()?).into();
            Some(Self {
                ran: times.sum_exec_runtime,
                waited: times.run_delay,
                turns: times.pcount,
                preemptions,
            })
        };
        read().unwrap_or_default()
    }

    /// The factor by which sharing has stretched its running time since `before`.
    ///
    /// Only waits after a preemption count. One after a sleep would be as long without probes.
    pub fn stretch_since(self, before: Self) -> f64 {
        let gain = |figure: fn(Self) -> u64| figure(self).saturating_sub(figure(before)) as f64;
        let preempted = (gain(|it| it.preemptions) / gain(|it| it.turns).max(1.0)).min(1.0);
        1.0 + preempted * gain(|it| it.waited) / (gain(|it| it.ran) + LEAST_RUNNING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_preempted_thread_is_stretched() {
        let before = Scheduling { ran: 5, waited: 7, turns: 11, preemptions: 3 };
        let after =
            |preemptions| Scheduling { ran: 990_000_005, waited: 1_000_000_007, turns: 111, preemptions };
        assert_eq!([3, 53, 103].map(|count| after(count).stretch_since(before)), [1.0, 1.5, 2.0]);
    }
}
