//! The trends of one process's memory, over the period that is judged: without its imports, and without its exit.

use super::{
    SHORTEST, Site, Verdict, before_teardown,
    trend::{Trend, trend},
};
use crate::{Row, View, gauges::Gauges};
use gpuprof_recording::{Allocator, Ending, Lens, Micros, Origin, Pool, ProcessId, Usage, page_kind};
use std::ops::{Range, RangeInclusive};

/// Churn can blur the sum of all pages, but not a line that grows steadily. Such lines count as the process's growth if its
/// floor rose by this many bytes, and their growth over that rise is within this range.
pub(super) const LEAST_BLURRED_GROWTH: f64 = 2e6;
const LINES_MATCH_FLOOR: Range<f64> = 0.6..2.5;
/// A line that has given back this share of its pages is part of the churn. What it holds rises and falls by chance, as it and
/// the other lines take turns at touching the same memory first.
const CHURNS: f64 = 0.5;
/// The floor must still rise at this share of the lines' rate. Otherwise they only gain what other lines give up.
const FLOOR_FOLLOWS: f64 = 0.25;
/// The first write to a page that had only been read looks like a copy, and adds to RSS as well. So copies count only if they
/// grow this many times as much as the anonymous pages.
const COPIES_OVER_ANONYMOUS: f64 = 1.5;

/// One kind of page, with its trend and what growth in it would mean.
#[derive(Clone, Copy)]
pub(super) struct PageTrend {
    pub verdict: Verdict,
    /// One of [`page_kind`]; empty if the verdict is about none.
    pub kind: &'static str,
    pub trend: Trend,
}

/// One process, over the period that is judged.
pub(super) struct Subject<'a> {
    pub view: &'a View<'a>,
    pub id: ProcessId,
    pub gauges: &'a Gauges,
    pub period: RangeInclusive<Micros>,
    /// Whether enough of it is free of imports.
    pub is_long_enough: bool,
}

/// The blocks that came from `malloc` and its kin.
pub(super) struct Heap {
    /// `None` unless every free was seen.
    pub trend: Option<Trend>,
    pub sites: Vec<Row<Site>>,
}

pub(super) fn total_rate(sites: &[Row<Site>]) -> f64 {
    sites.iter().map(|row| row.figures.bytes_per_second as f64).sum()
}

pub(super) fn is_malloc(allocator: &Allocator) -> bool {
    allocator.name != "mmap"
}

fn anonymous_or_swapped(usage: &Usage) -> f64 {
    usage.anonymous as f64 + usage.swap as f64
}

impl<'a> Subject<'a> {
    pub fn new(view: &'a View, id: ProcessId, gauges: &'a Gauges) -> Self {
        let (start, mut end) = (gauges.first.map_or(0, |usage| usage.time), gauges.last.time);
        // Polling seldom learns how a process ended.
        let may_be_exit =
            |it| matches!(it, Ending::Exited(_)) || (it == Ending::Unknown && view.profile.is_polled());
        if view.profile.tables[id].end.is_some_and(|it| may_be_exit(it.ending)) {
            let pages = gauges.timeline.iter().map(|usage| (usage.time, usage.anonymous as f64));
            let heap = view.held_over_time(id, Pool::Heap, &(start..=end), |_| true);
            end = before_teardown(pages, start, end).min(before_teardown(heap.into_iter(), start, end));
        }
        let quiet = view.profile.imports.quiet_part(id, start..=gauges.last.time, SHORTEST);
        let period = quiet.as_ref().map_or(start..=end, |quiet| *quiet.start()..=end.min(*quiet.end()));
        Self { view, id, gauges, period, is_long_enough: quiet.is_some() }
    }

    /// How far the live heap moved from this time on, as far as it was seen.
    pub fn heap_swing(&self, since: Micros) -> f64 {
        let held = self.view.held_over_time(self.id, Pool::Heap, &(since..=*self.period.end()), is_malloc);
        let values = || held.iter().map(|point| point.1);
        values().fold(0.0, f64::max) - values().fold(f64::MAX, f64::min)
    }

    /// How much higher the lowest anonymous memory is in the period's last quarter than before that. Unlike a trend's floors, which
    /// are a sixteenth of the period each, this sees a step of several seconds give everything back.
    pub fn rise_of_troughs(&self) -> f64 {
        let points = self.counter_points(&self.gauges.timeline, anonymous_or_swapped);
        let (earlier, last) = points.split_at(points.len() * 3 / 4);
        let lowest = |points: &[(Micros, f64)]| points.iter().map(|point| point.1).fold(f64::MAX, f64::min);
        lowest(last) - lowest(earlier)
    }

    /// The trend of one of the kernel's figures.
    pub fn counter_trend(&self, readings: &[Usage], value: fn(&Usage) -> f64) -> Option<Trend> {
        trend(&self.counter_points(readings, value))
    }

    fn counter_points(&self, readings: &[Usage], value: fn(&Usage) -> f64) -> Vec<(Micros, f64)> {
        let within = readings.iter().filter(|usage| self.period.contains(&usage.time));
        within.map(|usage| (usage.time, value(usage))).collect()
    }

    /// The trend of what some of a pool's allocators hold.
    pub fn pool_trend(&self, pool: Pool, counts: impl Fn(&Allocator) -> bool) -> Option<Trend> {
        trend(&self.view.held_over_time(self.id, pool, &self.period, counts))
    }

    pub fn growing_sites(&self, pool: Pool, counts: impl Fn(&Allocator) -> bool) -> Vec<Row<Site>> {
        self.view.growing_sites(self.id, pool, &self.period, counts, usize::MAX)
    }

    /// A kind with too few readings is left out.
    pub fn page_trends(&self) -> Vec<PageTrend> {
        let (timeline, anonymous) = (&self.gauges.timeline, self.anonymous_trend());
        let outgrows_anonymous =
            |copied: &Trend| anonymous.is_some_and(|it| copied.growth > COPIES_OVER_ANONYMOUS * it.growth);
        let kinds = [
            (Verdict::Leak, page_kind::ANONYMOUS, anonymous),
            (Verdict::FileCache, page_kind::FILE, self.counter_trend(timeline, |usage| usage.file as f64)),
            (
                Verdict::SharedMemory,
                page_kind::SHARED,
                self.counter_trend(timeline, |usage| usage.shared as f64),
            ),
            (Verdict::CopyOnWrite, page_kind::COPY_ON_WRITE, self.copied_trend().filter(outgrows_anonymous)),
        ];
        kinds
            .into_iter()
            .filter_map(|(verdict, kind, trend)| Some(PageTrend { verdict, kind, trend: trend? }))
            .collect()
    }

    pub fn anonymous_trend(&self) -> Option<Trend> {
        let sum = self.counter_trend(&self.gauges.timeline, anonymous_or_swapped)?;
        let mut lines = self.growing_sites(Pool::Rss, |it| it.name == page_kind::ANONYMOUS);
        lines.retain(|line| line.figures.share_freed < CHURNS);
        let rate = total_rate(&lines);
        let by_lines = rate * self.period.end().saturating_sub(*self.period.start()) as f64 / 1e6;
        let is_blurred = !sum.is_growing
            && sum.growth > LEAST_BLURRED_GROWTH
            && sum.rate > FLOOR_FOLLOWS * rate
            && LINES_MATCH_FLOOR.contains(&(by_lines / sum.growth));
        Some(if is_blurred { Trend { rate, is_growing: true, ..sum } } else { sum })
    }

    /// The trend of a forked child's own copies of its parent's pages.
    fn copied_trend(&self) -> Option<Trend> {
        if self.view.profile.start.has(Lens::Rss) {
            return self.pool_trend(Pool::Rss, |it| it.name == page_kind::COPY_ON_WRITE);
        }
        // Without that lens, they are the pages that became its own without its having any more of them.
        let was_forked =
            matches!(self.view.profile.tables[self.id].start.origin, Origin::Fork(_) | Origin::FoundUnder(_));
        let detailed = &self.gauges.detailed;
        self.counter_trend(detailed, |usage| usage.private_dirty.unwrap_or(0) as f64)
            .filter(|it| was_forked && it.has_grown)?;
        self.counter_trend(detailed, |usage| {
            usage.private_dirty.unwrap_or(0) as f64 - usage.resident() as f64
        })
    }

    pub fn heap(&self) -> Heap {
        let sites = self.growing_sites(Pool::Heap, is_malloc);
        let sum =
            self.pool_trend(Pool::Heap, is_malloc).filter(|_| self.view.profile.sees_every_free(self.id));
        // One line's steady growth shows even where another's churn hides it in the sum.
        let by_lines = Some(total_rate(&sites)).filter(|&rate| rate > 0.0);
        Heap { trend: sum.map(|sum| Trend { rate: by_lines.unwrap_or(sum.rate), ..sum }), sites }
    }
}
