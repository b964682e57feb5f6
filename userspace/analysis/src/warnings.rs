//! What a view must say beside its figures.

use crate::{Dimension, Measure, Metric, View, units};
use gpuprof_recording::{Lens, Pool, extension::category};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

/// What every view of a recording that was made without eBPF says.
pub const POLLED: &str =
    "captured without eBPF: only some samples have native frames, and no line has memory or GPU figures";

impl View<'_> {
    pub(crate) fn unread_peak_words(&self) -> String {
        format!(
            "one process reached {} between two readings of its RSS",
            units::bytes(self.profile.highest_rss)
        )
    }

    fn unread_peak(&self) -> Option<String> {
        /// A peak that was missed by less than this many bytes, or than one part in so many, is not worth a word.
        const LEAST_MISS: (u64, u64) = (16 << 20, 20);
        let read = self.profile.gauges.values().map(|gauges| gauges.most_resident).max()?;
        let missed = self.profile.highest_rss.saturating_sub(read);
        (missed > LEAST_MISS.0.max(read / LEAST_MISS.1)).then(|| self.unread_peak_words())
    }

    fn polling_note(&self) -> Option<String> {
        self.profile.is_polled().then(|| POLLED.into())
    }

    /// All that limits these metrics, once each.
    pub fn warnings(&self, metrics: impl IntoIterator<Item = Metric>) -> Vec<String> {
        let (profile, mut seen) = (self.profile, FxHashSet::default());
        let doubts = metrics.into_iter().filter(|it| profile.has(*it)).flat_map(|it| profile.doubts(it));
        let all =
            profile.flaws().into_iter().chain(profile.notices.clone()).chain(doubts.map(|doubt| doubt.text));
        all.chain(self.xid_warnings())
            .chain(self.unread_peak())
            .chain(self.polling_note())
            .filter(|text| seen.insert(text.clone()))
            .collect()
    }

    /// Those of them that only say again, for a pool's tables, what the governor's own notices have said.
    pub fn repeated_warnings(&self) -> Vec<String> {
        let lapse = |pool| self.profile.lapse_in(Metric::Memory(pool, Measure::Allocated));
        [Pool::Heap, Pool::Tensor].into_iter().filter_map(lapse).collect()
    }

    /// What must be said beside one metric's figures, in a view that shows that metric alone.
    pub fn caveats(&self, metric: Metric) -> Vec<String> {
        let doubts = self.profile.doubts(metric).into_iter().map(|doubt| doubt.text);
        doubts
            .chain(self.reading_note(metric))
            .chain(self.context_warnings())
            .chain(self.polling_note())
            .collect()
    }

    pub(crate) fn context_warnings(&self) -> Vec<String> {
        self.options.within.map_or(Vec::new(), |dimension| self.dimension_warnings(dimension))
    }

    /// What the modules, the operators or the ranges lack, in a view that goes by them.
    pub fn dimension_warnings(&self, dimension: Dimension) -> Vec<String> {
        match dimension {
            Dimension::Module | Dimension::Range => self.step_warnings(),
            Dimension::Operator if self.profile.is_polled() => {
                vec!["operators are told by native frames, which without eBPF only some samples have".into()]
            }
            Dimension::Phase | Dimension::Operator => Vec::new(),
        }
    }

    pub(crate) fn step_warnings(&self) -> Vec<String> {
        if self.profile.is_polled() {
            return vec![
                "marking steps, modules and ranges needs eBPF: capture as root, or give `gpuprof steps` --step-at FILE:LINE".into(),
            ];
        } else if !self.profile.start.has_named(category::LENS) {
            return vec![
                "it was captured without the steps lens, which marks steps, modules and ranges".into(),
            ];
        }
        let texts: BTreeSet<_> =
            self.profile.gaps_named(category::LENS).map(|gap| gap.text.clone()).collect();
        texts.into_iter().collect()
    }

    /// What keeps a figure that is right from being misread.
    pub(crate) fn reading_note(&self, metric: Metric) -> Option<String> {
        let (total, unit) = (self.total(metric), metric.unit());
        match metric {
            Metric::Memory(pool, Measure::Live) => {
                let at_end =
                    self.held_at_end(pool).iter().fold(0u64, |sum, cost| sum.saturating_add(cost.value));
                (total.saturating_sub(at_end) > total / 100).then(|| {
                    format!(
                        "{metric} adds up what each process held when it ended, and they did not all run at once; \
                         at the end of the job, {} was held",
                        units::bytes(at_end)
                    )
                })
            }
            Metric::Memory(Pool::Heap, _) if self.profile.was_dropped(Pool::Heap) => None,
            Metric::Memory(Pool::Heap, measure) if self.profile.first_lapse(Lens::Heap).is_some() => {
                let margin = units::amount(self.margin(measure), unit);
                Some(format!("the total of {metric} is good to ±{margin}, and a line's to a larger share"))
            }
            _ => None,
        }
    }
}
