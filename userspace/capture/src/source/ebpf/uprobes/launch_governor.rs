//! Keeping the cost of probing kernel launches under `--max-overhead`.
//!
//! What a job's launches prove about its device takes whole steps to see. So the probes stay in until they have spent an
//! allowance, which takes about a second at the least, and then stay out until the cap has paid that back. So unlike
//! the other lenses, launches keep the cap over a minute, and not over any two seconds.

use super::governor::{MARGIN, share_of_time};

/// In nanoseconds.
pub const ALLOWANCE: f64 = 0.5e9;
/// No more than this of what other probes cost is carried into a pause.
const MOST_DEBT: f64 = 2.0 * ALLOWANCE;
/// However dear the probes are, this share of a window's CPU time is taken to be the job's own.
const LEAST_WORK: f64 = 0.1;
/// A call may cost this many times what the samples of one window say.
const COST_ERROR: f64 = 2.0;
/// With fewer of the other calls in a window, their rate says nothing of the job's speed.
const FEWEST_OTHERS: f64 = 4.0;

/// What a process has done so far. Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub time: u64,
    pub cpu_time: u64,
    pub launches: u64,
    /// Its other CUDA calls, which are probed throughout.
    pub others: u64,
    /// Its probed calls of every lens, in the units of [`Costs::of_call`].
    pub calls: u64,
}

pub struct Costs {
    /// What a launch adds to the job's time by the clock, at most.
    pub of_launch: f64,
    /// The likeliest CPU time of a probed call.
    pub of_call: f64,
}

#[derive(Debug, PartialEq)]
pub enum Turn {
    StayIn,
    GoOut,
    /// Each of these two has an estimate of the launches since the last turn.
    StayOut(u64),
    GoIn(u64),
}

struct Pause {
    start: Tally,
    estimated: u64,
}

pub struct LaunchGovernor {
    /// The share of the time by which the allowance is paid back.
    rate: f64,
    cap: f64,
    allowance: f64,
    /// What the process's other probes have cost. In a pause it is paid first, from up to half of the rate.
    debt: f64,
    last: Tally,
    /// When the allowance was last whole.
    window: Tally,
    pause: Option<Pause>,
}

/// How many launches went unseen in a pause, if they are like those of the window before it.
fn unseen(window: Tally, pause: Tally, now: Tally, cost: f64) -> u64 {
    let both = |figure: fn(&Tally) -> u64| {
        [(window, pause), (pause, now)].map(|(from, to)| figure(&to).saturating_sub(figure(&from)) as f64)
    };
    let ([launches, seen], [others, later_others]) = (both(|it| it.launches), both(|it| it.others));
    let ([cpu, later_cpu], [calls, later_calls]) = (both(|it| it.cpu_time), both(|it| it.calls));
    let work = |cpu: f64, calls: f64, cost: f64| (cpu - calls * cost).max(LEAST_WORK * cpu);
    // A job that is bound by its host speeds up by all that the probes cost, and one that spins on its device not at all.
    // The other calls tell which it is, within those bounds, since they may come in bursts.
    let speed = |cost| work(later_cpu, later_calls, cost) / work(cpu, calls, cost).max(1.0);
    let (least, most) = (later_cpu / cpu.max(1.0), speed(COST_ERROR * cost));
    let scale = match () {
        () if others < FEWEST_OTHERS => speed(cost),
        () if later_others == 0.0 => 0.0,
        () => (later_others / others).min(most).max(least),
    };
    (scale * launches - seen) as u64
}

impl LaunchGovernor {
    pub fn new(max_overhead: f64, now: Tally) -> Self {
        let cap = share_of_time(max_overhead);
        Self { rate: cap, cap, allowance: ALLOWANCE, debt: 0.0, last: now, window: now, pause: None }
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn step(&mut self, now: Tally, costs: &Costs) -> Turn {
        let last = std::mem::replace(&mut self.last, now);
        let spent = now.launches.saturating_sub(last.launches) as f64 * costs.of_launch;
        let earned = self.rate * (now.time - last.time) as f64;
        let on_all_probes = now.calls.saturating_sub(last.calls) as f64 * costs.of_call;
        self.debt = (self.debt + (on_all_probes - spent).max(0.0)).min(MOST_DEBT);
        let paid = if self.pause.is_some() { self.debt.min(earned / 2.0) } else { 0.0 };
        self.debt -= paid;
        self.allowance = (self.allowance + earned - paid - spent).min(ALLOWANCE);
        let is_whole = self.allowance == ALLOWANCE;
        let turn = match &mut self.pause {
            None if self.allowance > 0.0 => Turn::StayIn,
            None => {
                (self.pause, self.rate) = (Some(Pause { start: now, estimated: 0 }), MARGIN * self.cap);
                Turn::GoOut
            }
            Some(pause) => {
                let new =
                    unseen(self.window, pause.start, now, costs.of_call).saturating_sub(pause.estimated);
                pause.estimated += new;
                if is_whole { Turn::GoIn(new) } else { Turn::StayOut(new) }
            }
        };
        if is_whole {
            (self.window, self.pause) = (now, None);
        }
        turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COST: f64 = 8000.0;
    const TICK: f64 = 1e8;

    /// A job that synchronises every `step` launches, and spins while it waits. A launch takes the host and the device so
    /// many nanoseconds. Returns its slowdown over ten minutes, and the launches that were reported over those made.
    fn simulate(host: f64, device: f64, step: f64) -> (f64, f64) {
        let (mut governor, mut now) = (LaunchGovernor::new(0.1, Tally::default()), Tally::default());
        let (mut is_in, mut made, mut estimated) = (true, 0.0, 0);
        for _ in 0..6000 {
            let launches = TICK / device.max(host + if is_in { COST } else { 0.0 });
            made += launches;
            (now.time, now.cpu_time) = (now.time + TICK as u64, now.cpu_time + TICK as u64);
            (now.launches, now.others) =
                (now.launches + if is_in { launches as u64 } else { 0 }, (made / step) as u64);
            now.calls = now.launches;
            match governor.step(now, &Costs { of_launch: COST, of_call: COST }) {
                Turn::StayIn => {}
                Turn::GoOut => is_in = false,
                Turn::StayOut(count) => estimated += count,
                Turn::GoIn(count) => (is_in, estimated) = (true, estimated + count),
            }
        }
        (now.time as f64 / (made * host.max(device)), (now.launches + estimated) as f64 / made)
    }

    #[test]
    fn a_job_that_seldom_launches_is_seen_whole() {
        assert!(matches!(simulate(92_000.0, 0.0, 100.0), (..1.1, 1.0)));
    }

    #[test]
    fn the_cap_and_the_count_hold_whether_the_host_or_the_device_is_the_limit() {
        for (host, device, step) in [(10e3, 0.0, 500.0), (2e3, 0.0, f64::INFINITY), (5e3, 20e3, 500.0)] {
            let outcome = simulate(host, device, step);
            assert!(matches!(outcome, (..1.1, 0.97..1.03)), "{host} {device}: {outcome:?}");
        }
    }

    #[test]
    fn other_probes_make_a_pause_up_to_twice_as_long() {
        let ticks_in_pause = |calls_per_tick: u64| {
            let (mut governor, costs) =
                (LaunchGovernor::new(0.1, Tally::default()), Costs { of_launch: ALLOWANCE, of_call: 1e6 });
            let at = |tick: u64| Tally {
                time: tick * TICK as u64,
                launches: 1,
                calls: tick * calls_per_tick,
                ..Tally::default()
            };
            assert_eq!(governor.step(at(0), &costs), Turn::GoOut);
            (1..).find(|&tick| matches!(governor.step(at(tick), &costs), Turn::GoIn(_))).unwrap()
        };
        // The cap pays back 6.4 ms in a tick.
        assert_eq!([0, 1, 50].map(ticks_in_pause), [79, 94, 158]);
    }

    #[test]
    fn no_launches_are_invented_for_a_job_that_sleeps_or_has_left_its_device() {
        let pause = Tally { time: 10, cpu_time: 1000, launches: 500, others: 20, calls: 0 };
        let guess =
            |cpu_time, others| unseen(Tally::default(), pause, Tally { cpu_time, others, ..pause }, 0.0);
        // The last has a burst of copies, as when it saves a model.
        assert_eq!(
            [guess(1000, 25), guess(3000, 20), guess(3000, 60), guess(3000, 9000)],
            [0, 0, 1000, 1000]
        );
    }
}
