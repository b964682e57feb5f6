//! Each process's memory over time, as the kernel counts it.

use gpuprof_recording::{Limit, Micros, Usage};
use std::collections::BTreeMap;

/// A longer timeline is thinned, so that days take no more memory than minutes.
const MAX_POINTS: usize = 2048;

#[derive(Default)]
pub struct Gauges {
    pub first: Option<Usage>,
    pub last: Usage,
    pub most_resident: u64,
    pub spike: Spike,
    pub timeline: Vec<Usage>,
    /// The readings that have the figures from `smaps`.
    pub detailed: Vec<Usage>,
    /// The live heap, and the copies of its parent's pages, by the time of each reading in `timeline`.
    pub held: BTreeMap<Micros, (u64, u64)>,
    /// What the `rss` lens had charged to its lines by the first reading.
    pub first_touched: u64,
    pub limit: Option<Limit>,
    pub baseline: Vec<(String, u64)>,
    /// The highest RSS before the attach; 0 if that is not known.
    pub earlier_peak: u64,
}

/// How high the RSS may have been between readings, by the pages that the `rss` lens had charged to its lines at each.
#[derive(Default)]
pub struct Spike {
    /// The RSS and those pages at the last reading.
    last: Option<(u64, u64)>,
    /// The most pages that lasted from one reading to the next. A single reading proves nothing, since the kernel's figure
    /// falls all through an unmapping, and the pages count until its end.
    lasted: u64,
    /// The pages' peak so far, and the highest RSS that a rise of it may have meant.
    peak: u64,
    estimate: u64,
    /// Whether the peak had risen at the last reading. That one may have fallen in the unmapping, and have none before it.
    had_risen: bool,
}

impl Spike {
    pub fn add(&mut self, resident: u64, touched: u64, peak: u64) {
        let has_risen = peak > self.peak;
        if std::mem::replace(&mut self.had_risen, has_risen) || has_risen {
            let readings = self.last.into_iter().chain([(resident, touched)]);
            let at_peak =
                readings.map(|(resident, touched)| resident.saturating_add(peak.saturating_sub(touched)));
            (self.peak, self.estimate) = (peak, at_peak.fold(self.estimate, u64::max));
        }
        self.lasted = self.lasted.max(self.last.map_or(0, |last| last.1.min(touched)));
        self.last = Some((resident, touched));
    }

    /// `None` if the readings saw the pages' peak.
    pub fn estimate(&self, peak: u64) -> Option<u64> {
        let (resident, touched) = self.last?;
        let since = if peak > self.peak { resident.saturating_add(peak.saturating_sub(touched)) } else { 0 };
        (peak > self.lasted.max(touched)).then_some(self.estimate.max(since))
    }
}

fn push_thinning(points: &mut Vec<Usage>, usage: Usage) {
    if points.len() == MAX_POINTS {
        let spacing = usage.time.saturating_sub(points[0].time) / (MAX_POINTS as u64 / 2) + 1;
        // The lowest of each stretch is kept: growth shows in the floor.
        points.dedup_by(|next, kept| {
            let is_together = next.time / spacing == kept.time / spacing;
            if is_together && next.resident() < kept.resident() {
                *kept = *next;
            }
            is_together
        });
        points.truncate(MAX_POINTS - 1);
    }
    points.push(usage);
}

impl Gauges {
    /// Returns whether it is the latest reading. One with PSS is slow to make, and may come after a newer one.
    pub fn add(&mut self, usage: Usage, heap: u64, [touched, most_touched, copied]: [u64; 3]) -> bool {
        if usage.proportional.is_some() && self.detailed.last().is_none_or(|last| last.time <= usage.time) {
            push_thinning(&mut self.detailed, usage);
        }
        if usage.time < self.last.time {
            return false;
        }
        if self.first.is_none() {
            (self.first, self.first_touched) = (Some(usage), touched.saturating_sub(copied));
        }
        self.spike.add(usage.resident(), touched, most_touched);
        (self.last, self.most_resident) = (usage, self.most_resident.max(usage.resident()));
        push_thinning(&mut self.timeline, usage);
        self.held.extend((heap > 0 || copied > 0).then_some((usage.time, (heap, copied))));
        if self.held.len() > MAX_POINTS {
            self.held = self.timeline.iter().filter_map(|kept| self.held.remove_entry(&kept.time)).collect();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    /// Each reading has the RSS, the sampled pages, and their peak so far.
    fn spike(readings: &[(u64, u64, u64)], peak: u64) -> Option<u64> {
        let mut spike = super::Spike::default();
        readings.iter().for_each(|&(resident, touched, peak)| spike.add(resident, touched, peak));
        spike.estimate(peak)
    }

    #[test]
    fn a_spike_is_found_wherever_the_readings_fall() {
        let (before, after) = ((220, 20, 20), (200, 0, 60));
        assert_eq!(spike(&[before], 60), Some(260));
        assert_eq!(spike(&[before, after], 60), Some(260));
        assert_eq!(spike(&[before, (235, 60, 60), after], 60), Some(260), "one falls in the unmapping");
        assert_eq!(spike(&[(235, 60, 60), after], 60), Some(260), "the first does");
    }

    #[test]
    fn a_peak_that_was_read_is_no_spike() {
        assert_eq!(spike(&[(220, 20, 20), (160, 60, 60), (160, 60, 60), (100, 0, 60)], 60), None);
        assert_eq!(spike(&[(220, 20, 20), (260, 60, 60)], 60), None);
    }
}
