//! Keeping a lens's cost under its part of `--max-overhead`, in any two seconds.
//!
//! A trap costs the same whatever the probe then does, so the only saving is to take the probes out.
//! A process that spends its budget gets them in short windows at random times, and what is seen
//! there is weighted up to stand for the gaps. One that does little else than allocate loses the lens, and gets only a
//! burst now and then while it grows, to show which blocks it keeps.

use super::ledger::Ledger;

const MILLISECOND: f64 = 1e6;
/// While its probes are in, a process is looked at this often, and more often as its budget runs out.
const LONGEST_LOOK: f64 = 100.0 * MILLISECOND;
pub const SHORTEST_LOOK: f64 = 10.0 * MILLISECOND;
/// The budget must have room for a look that comes this late.
const LATENESS: f64 = 2.0 * MILLISECOND;
/// A window or a burst lasts until it has cost a third of the budget, within these bounds.
const WINDOWS_IN_BUDGET: f64 = 3.0;
const SHORTEST_WINDOW: f64 = 20.0 * MILLISECOND;
const LONGEST_WINDOW: f64 = 50.0 * MILLISECOND;
/// Readers tell two windows apart by the gap between them, which is at least half of this.
const LEAST_GAP: f64 = 220.0 * MILLISECOND;
/// Windows aim this far under the cap, since setting and removing probes costs something too.
pub const MARGIN: f64 = 0.7;
/// In a process that does not grow they have no leak to find, and take this part of the whole cap.
const STEADY_PART: f64 = 0.2;
/// This many come sooner all the same, so that a short capture has enough to estimate from.
const EARLY_WINDOWS: u32 = 16;
/// Where probes take more of the time than this, too little real work is left to scale up from.
const MOST_SHARE: f64 = 0.75;
/// In a burst, the target is taken to do real work for at least this share of the time.
const LEAST_WORK: f64 = 0.02;

/// What a process did since the last look. Times are in nanoseconds.
pub struct Spent {
    pub elapsed: f64,
    /// The time that it spent in probes, over all its threads.
    pub probes: f64,
    /// What a call is now known to cost, over what it was taken to cost at the last look. Samples tell that late.
    pub revision: f64,
    /// How many threads share that time, and at least 1.
    pub parallelism: f64,
    pub is_growing: bool,
    /// The part of the cap that this lens may take.
    pub part: f64,
    /// What it may spend beyond that, once.
    pub allowance: f64,
}

impl Spent {
    /// What the probes added to its time by the clock.
    fn cost(&self) -> f64 {
        (self.probes / self.parallelism).min(self.elapsed)
    }

    fn rate(&self) -> f64 {
        self.cost() / self.elapsed.max(1.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Continuous,
    /// Each allocation that is seen stands for this many.
    Window {
        weight: f64,
    },
    Gap,
    Dropped,
    /// As a window, after the lens was dropped.
    Burst {
        weight: f64,
    },
}

pub struct Governor {
    /// The share of the target's time that all probes together may take.
    cap: f64,
    can_pause: bool,
    ledger: Ledger,
    allowance_spent: f64,
    /// The share that this lens's do take while they are in. It may be over the whole until a call's cost is known.
    share: f64,
    /// How many windows and bursts it has opened.
    pub windows: u32,
    /// The length of the gap after the current window.
    next_gap: f64,
    /// The time without probes that no window stands for yet. It is negative while one stands for time to come.
    unseen: f64,
    /// How long the current window was meant to last.
    length: f64,
    pub phase: Phase,
}

/// The share of a target's time that probes take when they slow it by this much.
pub fn share_of_time(overhead: f64) -> f64 {
    overhead / (1.0 + overhead)
}

impl Governor {
    pub fn new(max_overhead: f64, can_pause: bool) -> Self {
        Self {
            cap: share_of_time(max_overhead),
            can_pause,
            ledger: Ledger::default(),
            allowance_spent: 0.0,
            share: 0.0,
            windows: 0,
            next_gap: 0.0,
            unseen: 0.0,
            length: 0.0,
            phase: Phase::Continuous,
        }
    }

    /// Moves on to the next phase, or stays. Returns the nanoseconds until it must be called again.
    pub fn step(&mut self, spent: &Spent) -> f64 {
        self.ledger.add(spent.elapsed, spent.cost());
        let excess = (self.ledger.total() - self.budget(spent)).min(spent.cost()).max(0.0);
        self.allowance_spent += excess;
        self.learn(spent);
        self.choose(spent, excess < spent.cost())
    }

    /// Updates what the probes are known to take, and the time that went unseen.
    fn learn(&mut self, spent: &Spent) {
        // A share that cost the lens may have been cut off at the whole, and then does not scale.
        if !matches!(self.phase, Phase::Dropped | Phase::Burst { .. }) {
            self.share *= spent.revision;
        }
        match self.phase {
            // A flood spends the budget in a look or two, and then those must count for nearly all.
            Phase::Continuous => {
                let uncut = spent.probes / spent.parallelism / spent.elapsed.max(1.0);
                let gain = (WINDOWS_IN_BUDGET * spent.cost() / self.budget(spent)).clamp(0.5, 1.0);
                self.share += (uncut - self.share) * gain;
            }
            Phase::Window { weight } | Phase::Burst { weight } => {
                // One that was closed late stood for more than it was meant to, so the next ones stand for less.
                self.unseen -=
                    (weight - 1.0) * (spent.elapsed - self.length) * (1.0 - self.share).max(LEAST_WORK);
                self.share += (spent.rate() - self.share) / 3.0;
            }
            Phase::Gap | Phase::Dropped => self.unseen += spent.elapsed,
        }
    }

    /// `had_room` says whether some of the last look's cost was within the budget.
    fn choose(&mut self, spent: &Spent, had_room: bool) -> f64 {
        let rate = spent.rate();
        let left = (self.budget(spent) - self.ledger.total()).max(0.0) + spent.allowance
            - self.allowance_spent.min(spent.allowance);
        match self.phase {
            Phase::Continuous if left > rate * (SHORTEST_LOOK + LATENESS) => {
                (left / rate / 2.0).clamp(SHORTEST_LOOK, LONGEST_LOOK)
            }
            Phase::Continuous if !self.can_pause => {
                self.phase = Phase::Dropped;
                f64::INFINITY
            }
            // A flood that began during a long look seems milder than it is, and windows would count too little of it.
            Phase::Continuous if spent.elapsed > SHORTEST_WINDOW && had_room => SHORTEST_LOOK,
            // The samples that tell a call's cost arrive during this gap, so only its end can drop the lens.
            Phase::Continuous => {
                (self.phase, self.next_gap) = (Phase::Gap, LEAST_GAP);
                LEAST_GAP
            }
            Phase::Window { .. } => self.pause(),
            Phase::Gap if self.share > MOST_SHARE => self.pause(),
            Phase::Gap => self.open(spent, self.share, |weight| Phase::Window { weight }),
            // A burst may cost its whole length.
            Phase::Dropped if spent.is_growing => self.open(spent, 1.0, |weight| Phase::Burst { weight }),
            Phase::Dropped => {
                self.unseen = 0.0;
                jittered(self.next_gap)
            }
            Phase::Burst { .. } => {
                self.phase = Phase::Dropped;
                self.next_gap
            }
        }
    }

    fn budget(&self, spent: &Spent) -> f64 {
        self.cap * spent.part * self.ledger.span()
    }

    fn pause(&mut self) -> f64 {
        self.share = self.share.min(1.0);
        self.phase = if self.share > MOST_SHARE { Phase::Dropped } else { Phase::Gap };
        self.next_gap
    }

    /// Starts a window that will cost this share of its length, or waits until the budget has room for one.
    fn open(&mut self, spent: &Spent, share: f64, phase: fn(f64) -> Phase) -> f64 {
        let length = (self.budget(spent) / WINDOWS_IN_BUDGET / share).clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
        let wait = self.ledger.time_until_room(share * (length + LATENESS), self.cap * spent.part);
        if wait > 0.0 {
            return wait + jittered(SHORTEST_WINDOW);
        }
        let most = MARGIN * spent.part;
        self.windows = self.windows.saturating_add(1);
        let is_steady = !spent.is_growing && self.windows > EARLY_WINDOWS;
        let aim = self.cap * if is_steady { most.min(STEADY_PART) } else { most };
        self.next_gap = jittered((length * (share / aim - 1.0)).max(LEAST_GAP));
        // It stands for half of the next gap too, or the end of every capture would go uncounted. A gap is all work,
        // and only part of the window will be.
        let stands_for = (self.unseen + self.next_gap / 2.0).max(0.0);
        (self.unseen, self.length) = (self.unseen - stands_for, length);
        self.phase = phase(1.0 + stands_for / (length * (1.0 - self.share).max(LEAST_WORK)));
        length
    }
}

/// From a half to one and a half of this length, so that windows keep no step with the target.
fn jittered(length: f64) -> f64 {
    length * (0.5 + fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPENT: Spent = Spent {
        elapsed: LONGEST_LOOK,
        probes: 0.0,
        revision: 1.0,
        parallelism: 1.0,
        is_growing: false,
        part: 1.0,
        allowance: 0.0,
    };

    #[derive(Debug)]
    struct Outcome {
        slowdown: f64,
        /// In any two seconds.
        worst_slowdown: f64,
        /// The work that was reported, over the work that was done.
        reported: f64,
        phase: Phase,
    }

    /// Runs a target for ten minutes. From its fifth second on, it loses `share` of its time while probed.
    fn simulate(share: f64, is_growing: bool) -> Outcome {
        fastrand::seed(1);
        let (mut governor, mut reported) = (Governor::new(0.1, true), 0.0);
        // For each millisecond, the share of it that was work.
        let mut work = Vec::<f64>::new();
        let mut wait = SHORTEST_LOOK;
        while work.len() < 600_000 {
            let weight = match governor.phase {
                Phase::Continuous => 1.0,
                Phase::Window { weight } | Phase::Burst { weight } => weight,
                Phase::Gap | Phase::Dropped => 0.0,
            };
            let lost = if weight > 0.0 && work.len() > 5000 { share } else { 0.0 };
            // On a busy machine the governor wakes late.
            let milliseconds = (wait / MILLISECOND).round() + 1.0;
            work.resize(work.len() + milliseconds as usize, 1.0 - lost);
            reported += weight * milliseconds * (1.0 - lost);
            let elapsed = milliseconds * MILLISECOND;
            wait = governor.step(&Spent { elapsed, probes: lost * elapsed, is_growing, ..SPENT });
        }
        let sums: Vec<f64> =
            work.iter().scan(0.0, |sum, it| Some(*sum + it).inspect(|it| *sum = *it)).collect();
        let least = sums.iter().zip(&sums[2000..]).map(|(from, to)| to - from).fold(f64::INFINITY, f64::min);
        let done = sums[sums.len() - 1];
        Outcome {
            slowdown: work.len() as f64 / done,
            worst_slowdown: 2000.0 / least,
            reported: reported / done,
            phase: governor.phase,
        }
    }

    #[test]
    fn a_cheap_target_is_left_alone() {
        let outcome = simulate(0.08, true);
        assert!(
            matches!(outcome, Outcome { worst_slowdown: ..1.1, phase: Phase::Continuous, .. }),
            "{outcome:?}"
        );
    }

    #[test]
    fn windows_keep_the_cap_in_any_two_seconds_and_the_totals() {
        for (share, is_growing) in [0.12, 0.33, 0.7].into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let outcome = simulate(share, is_growing);
            assert!(matches!(outcome.phase, Phase::Window { .. } | Phase::Gap), "{share}: {outcome:?}");
            assert!(
                outcome.worst_slowdown <= 1.1 && (0.98..1.02).contains(&outcome.reported),
                "{share}: {outcome:?}"
            );
            assert!(is_growing || outcome.slowdown < 1.025, "{share}: {outcome:?}");
        }
    }

    #[test]
    fn a_target_that_does_little_else_loses_the_lens() {
        let outcome = simulate(0.98, false);
        assert!(outcome.slowdown < 1.01 && outcome.worst_slowdown <= 1.1, "{outcome:?}");
        assert_eq!(outcome.phase, Phase::Dropped);
    }

    #[test]
    fn a_flood_loses_the_lens_by_its_first_window_whenever_in_a_look_it_begins() {
        fastrand::seed(1);
        for onset in (0..100).map(|it| f64::from(it) * MILLISECOND) {
            // Until samples tell otherwise, its calls are taken to cost twice the time that there is.
            let mut governor = Governor::new(0.1, true);
            let mut wait = governor.step(&Spent { probes: 2.0 * (LONGEST_LOOK - onset), ..SPENT });
            while governor.phase == Phase::Continuous {
                wait = governor.step(&Spent { elapsed: wait, probes: 2.0 * wait, ..SPENT });
            }
            wait = governor.step(&Spent { elapsed: wait, revision: 0.5, ..SPENT });
            while governor.phase == Phase::Gap {
                wait = governor.step(&Spent { elapsed: wait, ..SPENT });
            }
            if let Phase::Window { .. } = governor.phase {
                governor.step(&Spent { elapsed: wait, probes: wait, ..SPENT });
            }
            assert_eq!(governor.phase, Phase::Dropped, "{onset}");
        }
    }

    #[test]
    fn calls_that_prove_dearer_correct_the_share_before_any_window() {
        let after_first_gap = |revision| {
            let mut governor = Governor::new(0.1, true);
            (governor.share, governor.phase) = (0.3, Phase::Gap);
            governor.step(&Spent { elapsed: 2e9, revision, ..SPENT });
            (governor.share, governor.phase)
        };
        assert!(matches!(after_first_gap(2.0), (0.59..0.61, Phase::Window { .. })));
        assert_eq!(after_first_gap(3.0).1, Phase::Dropped);
    }

    #[test]
    fn a_lens_that_cannot_pause_is_dropped_after_its_first_seconds_budget_and_its_allowance() {
        let cost_until_dropped = |allowance| {
            let (mut governor, mut elapsed, mut cost) = (Governor::new(0.1, false), SHORTEST_LOOK, 0.0);
            while governor.phase == Phase::Continuous {
                cost += 0.9 * elapsed;
                elapsed = governor.step(&Spent { elapsed, probes: 0.9 * elapsed, allowance, ..SPENT });
            }
            cost / MILLISECOND
        };
        assert!((80.0..91.0).contains(&cost_until_dropped(0.0)), "{}", cost_until_dropped(0.0));
        assert!((580.0..591.0).contains(&cost_until_dropped(0.5e9)), "{}", cost_until_dropped(0.5e9));
    }

    #[test]
    fn bursts_keep_the_cap() {
        let outcome = simulate(0.9, true);
        assert!(outcome.slowdown > 1.02 && outcome.worst_slowdown <= 1.1, "{outcome:?}");
        assert!((0.9..1.1).contains(&outcome.reported), "{outcome:?}");
    }
}
