//! The time of CPU samples that fell in probes, which the recorder adds up and the governor shares among the calls.
//!
//! Other probes run all the while, such as those on page faults. Between the governor's rare windows their samples would
//! outweigh the calls' own, so those that fall in such a lull are left out. Times are in nanoseconds.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

/// A sample arrives long before this many more have begun.
const LULLS_KEPT: usize = 32;

#[derive(Default)]
pub struct ProbeTime {
    total: AtomicU64,
    lulls: Mutex<VecDeque<Range<u64>>>,
}

impl ProbeTime {
    pub fn add(&self, time: u64, weight: u64) {
        if !self.lulls.lock().expect("no holder panics").iter().any(|lull| lull.contains(&time)) {
            self.total.fetch_add(weight, Ordering::Relaxed);
        }
    }

    pub fn total(&self) -> u64 {
        self.total.load(Ordering::Relaxed)
    }

    pub fn is_lull(&self) -> bool {
        self.lulls.lock().expect("no holder panics").front().is_some_and(|lull| lull.end == u64::MAX)
    }

    /// Says whether there is a lull from this time on.
    pub fn set_lull(&self, time: u64, is_lull: bool) {
        let mut lulls = self.lulls.lock().expect("no holder panics");
        match (lulls.front_mut().filter(|lull| lull.end == u64::MAX), is_lull) {
            (Some(current), false) => current.end = time,
            (None, true) => lulls.push_front(time..u64::MAX),
            _ => {}
        }
        lulls.truncate(LULLS_KEPT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_sample_counts_only_if_it_fell_outside_every_lull() {
        let sum = ProbeTime::default();
        for (time, is_lull) in [(10, true), (15, true), (20, false), (25, false), (30, true)] {
            sum.set_lull(time, is_lull);
        }
        for (time, weight) in [(5, 1), (12, 10), (22, 100), (35, 1000)] {
            sum.add(time, weight);
        }
        assert_eq!(sum.total(), 101);
    }
}
