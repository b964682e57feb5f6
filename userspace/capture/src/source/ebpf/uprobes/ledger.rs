//! What a lens has cost a process in the last two seconds, over which `--max-overhead` holds. Times are in nanoseconds.

use std::collections::VecDeque;

const SPAN: f64 = 2e9;

#[derive(Default)]
pub struct Ledger {
    clock: f64,
    /// Each cost, and when it will have left the span.
    costs: VecDeque<(f64, f64)>,
}

impl Ledger {
    /// Moves the clock on. The cost is taken to have come at the end of that time.
    pub fn add(&mut self, elapsed: f64, cost: f64) {
        self.clock += elapsed;
        self.costs.retain(|&(_, expiry)| expiry > self.clock);
        self.costs.extend((cost > 0.0).then_some((cost, self.clock + SPAN)));
    }

    /// The time that the total is held against. A new process has only its first second, since many live no longer.
    pub fn span(&self) -> f64 {
        self.clock.clamp(SPAN / 2.0, SPAN)
    }

    pub fn total(&self) -> f64 {
        self.costs.iter().map(|entry| entry.0).sum()
    }

    /// How long until the total, with this cost added, is no more than this share of the span, or until it is nothing.
    pub fn time_until_room(&self, cost: f64, share: f64) -> f64 {
        let (mut left, mut time) = (self.total(), 0.0);
        let needed_span = (left + cost) / share;
        if (self.span()..SPAN).contains(&needed_span) {
            return needed_span - self.clock;
        }
        let most = share * self.span() - cost;
        for &(cost, expiry) in &self.costs {
            if left <= most {
                break;
            }
            (left, time) = (left - cost, expiry - self.clock);
        }
        time
    }
}
