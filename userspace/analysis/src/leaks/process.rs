//! The verdict on one process, in four steps.
//!
//! 1. The kernel's counters give a trend for each kind of page, and the kind that grows fastest gives a first verdict.
//! 2. Its snapshots and its live heap may overturn that: growth that is free inside an allocator is fragmentation.
//! 3. The pool that best explains the growth lists the lines.
//! 4. [`super::culprit`] picks one, if it can.

use super::{
    BEYOND_SETTLING, GrowingHolder, Growth, Limit, Retention, SETTLING, Site, Verdict,
    culprit::Case,
    state::{self, Evidence},
    subject::{Heap, LEAST_BLURRED_GROWTH, PageTrend, Subject, is_malloc, total_rate},
    trend::Trend,
};
use crate::{Row, View, gauges::Gauges};
use gpuprof_recording::{Ending, Lens, Pool, ProcessId, page_kind};
use std::ops::Range;

/// A small block takes several times its size, with its header and its rounding. So the heap grows with the process if it has
/// this share of its rate.
const HEAP_GROWS_ALONG: f64 = 1.0 / 5.0;
/// The heap's lines explain the growth if the heap's over the process's is within this range. A heap that outgrows its
/// process is replacing blocks from before the attach.
const HEAP_MATCHES: Range<f64> = 0.5..1.5;
/// An allocator that cannot reuse memory takes new addresses, for at least this share of the growth. A buffer that is being
/// filled takes none.
const NEW_ADDRESSES: f64 = 0.25;
/// Only what was freed can be retained, so at least this share of the growth must have been freed.
const FREED: f64 = 0.5;
/// Mappings, such as Python's arenas, are held too. If they have this share of the rate, it is a leak after all.
const HELD_IN_MAPPINGS: f64 = 0.5;
/// Tensors that have this share of the rate name the lines.
const TENSORS_EXPLAIN: f64 = 0.25;

/// A holder explains the growth if it has this share of its rate.
pub(super) const HOLDER_EXPLAINS: f64 = 0.25;
/// A holder can outgrow its process for a while, by filling free memory. But one that is this many times as fast is a step's
/// temporary if another holder fits, and one that is four times as fast is one anyway.
const HOLDER_FITS: f64 = 2.0;
/// Another holder is named beside it if it has this share.
const OTHER_HOLDER_MATTERS: f64 = 0.15;
/// Growth is fragmentation if what the allocators have free has this share of its rate, and what they have in use less.
const FREE_EXPLAINS: f64 = 0.5;
/// Garbage is on the rising side of the collector's sawtooth if the floor has fallen before, by this share of its growth.
const COLLECTED: f64 = 0.5;
/// Free memory is being used again if the live heap swings by this share of it.
const REUSED: f64 = 0.5;
/// Blocks of this size go into whichever hole fits, so a few at a time can pass through all of the free memory. That may be so
/// if they add up to this many times as much. Free memory then counts only if it is this share of the anonymous memory.
const WANDERING_SIZE: f64 = 128.0 * 1024.0;
const WANDERING_TURNOVER: f64 = 4.0;
const TOO_MUCH_EVEN_IF_REUSED: f64 = 2.0 / 3.0;
/// An earlier peak of this many times the memory was a spike, as of loading a dataset, and says nothing of how high the steps go.
const SPIKE: f64 = 2.5;
const NOTABLE_HOLDERS: usize = 3;

pub(super) fn growth(view: &View, id: ProcessId, gauges: &Gauges, rows: usize) -> Growth {
    let (subject, info) = (Subject::new(view, id, gauges), &view.profile.tables[id]);
    let killed_for_memory = info.end.is_some_and(|end| end.ending == Ending::OutOfMemory);
    let observed_us = gauges.last.time.saturating_sub(gauges.first.map_or(0, |usage| usage.time));
    let (pages, heap) = (subject.page_trends(), subject.heap());
    let states = view.profile.snapshots.get(&id).map_or(&[][..], |history| history.states());
    // The last snapshot is taken just after the capture's end.
    let runs_on = info.end.is_none() && *subject.period.end() == gauges.last.time;
    let until = states.last().filter(|_| runs_on).map_or(0, |last| last.time).max(*subject.period.end());
    let mut state = state::evidence(states, &(*subject.period.start()..=until));
    if let Some(start) = gauges.first.filter(|_| killed_for_memory && state.holder.is_none()) {
        state.holder = state::holder_of_only_snapshot(states, &start);
    }
    let found = first_verdict(&pages, subject.is_long_enough || killed_for_memory);
    if found.verdict == Verdict::Leak && !killed_for_memory {
        drop_temporaries(&mut state, found.trend.rate.max(total_rate(&heap.sites)));
    }
    let found = subject.second_verdict(found, &heap, &mut state);
    let heap_bytes_per_second = heap.trend.map(|heap| heap.rate as i64);
    let (pool, mut sites) = subject.sites(&found, heap);
    let (PageTrend { verdict, trend: Trend { rate, growth, .. }, .. }, holder) =
        (found, state.holder.as_ref());
    let is_python = info.identity.python.is_some();
    let is_native = verdict == Verdict::Leak
        && holder.is_none()
        && (!is_python || state.held_rate.is_some_and(|held| held < HOLDER_EXPLAINS * rate));
    let has_holder = verdict == Verdict::Leak && holder.is_some();
    let is_notable = |part: &f64| has_holder && *part > HOLDER_EXPLAINS * rate;
    state
        .other_holders
        .retain(|it| has_holder && it.is_steady && it.bytes_per_second as f64 > OTHER_HOLDER_MATTERS * rate);
    let rest = rate
        - holder.into_iter().chain(&state.other_holders).map(|it| it.bytes_per_second as f64).sum::<f64>();
    let native_rest = state
        .in_use_rate
        .zip(state.held_rate)
        .map(|(in_use, held)| rest.min(in_use - held))
        .filter(is_notable);
    let has_native_rest = native_rest.is_some();
    let suspect = state.suspect.filter(|_| is_native);
    let culprit = subject.culprit(&Case {
        suspect: suspect.as_ref(),
        verdict,
        rate,
        growth,
        holder,
        is_native,
        has_native_rest,
        pool,
        sites: &sites,
    });
    sites.truncate(rows);
    let is_within_settling = subject.is_within_settling(growth, holder);
    let is_file_growth = |it: &PageTrend| it.verdict == Verdict::FileCache && it.trend.is_growing;
    Growth {
        label: view.process_label(id),
        pid: info.start.pid,
        process: id,
        verdict: found.verdict,
        observed_us,
        bytes_per_second: found.trend.rate as u64,
        growth: found.trend.growth as u64,
        since_us: (!found.kind.is_empty()).then_some(found.trend.since),
        heap_bytes_per_second,
        holder: state.holder.or(suspect),
        other_holders: state.other_holders,
        native_bytes_per_second: native_rest.map(|rate| rate as u64),
        native_line: culprit.rest_at.map(|group| view.row(group, ())),
        has_tensors: view.profile.pools.get(&Pool::Tensor).is_some_and(|stats| stats.on_host(id).is_some()),
        is_within_settling,
        library: culprit.library,
        cache: culprit.cache,
        made_at: culprit.made_at.map(|group| view.row(group, ())),
        stored_at: culprit.stored_at.map(|group| view.row(group, ())),
        in_use_bytes_per_second: state.in_use_rate.map(|rate| rate as i64),
        free_bytes_per_second: state.free_rate.map(|rate| rate as u64),
        retention: state.retention,
        imported: view.profile.imports.bytes(id),
        held: view.notable_holders(id, NOTABLE_HOLDERS),
        limit: subject.limit(&found, killed_for_memory),
        killed_for_memory,
        pool,
        sites,
        is_python,
        is_native,
        file_grows_too: found.verdict != Verdict::FileCache && pages.iter().any(is_file_growth),
        before: gauges.baseline.clone(),
        timeline: view.timeline(id, gauges),
        judged_until_us: *subject.period.end(),
    }
}

/// A list that each step fills seems to grow if the snapshots meet it later and later in the step. `rate` is the process's, or its heap's.
fn drop_temporaries(state: &mut Evidence, rate: f64) {
    let all: Vec<_> = state.holder.take().into_iter().chain(state.other_holders.drain(..)).collect();
    let share = |holder: &GrowingHolder| holder.bytes_per_second as f64 / rate;
    let one_fits = all.iter().any(|it| (HOLDER_EXPLAINS..HOLDER_FITS).contains(&share(it)));
    let most = if one_fits { HOLDER_FITS } else { HOLDER_EXPLAINS.recip() };
    let mut lasting = all.into_iter().filter(|it| share(it) < most);
    (state.holder, state.other_holders) = (lasting.next(), lasting.collect());
}

/// From the kernel's counters alone.
fn first_verdict(pages: &[PageTrend], is_long_enough: bool) -> PageTrend {
    let stopped = |trend| Trend { rate: 0.0, ..trend };
    // File pages are harmless, so any other growth comes first.
    let growing = pages
        .iter()
        .filter(|it| it.trend.is_growing)
        .max_by_key(|it| (it.verdict != Verdict::FileCache, it.trend.rate as u64));
    let grown = pages.iter().filter(|it| it.trend.has_grown).max_by_key(|it| it.trend.growth as u64);
    match (growing, grown) {
        _ if pages.is_empty() || !is_long_enough => {
            PageTrend { verdict: Verdict::TooShort, kind: "", trend: Trend::default() }
        }
        (Some(&growing), _) => growing,
        (None, Some(&PageTrend { kind, trend, .. })) => {
            let verdict = if trend.has_levelled { Verdict::WarmUp } else { Verdict::TooShort };
            PageTrend { verdict, kind, trend: stopped(trend) }
        }
        (None, None) => {
            let anonymous = pages.iter().find(|it| it.kind == page_kind::ANONYMOUS).map(|it| it.trend);
            PageTrend { verdict: Verdict::NoGrowth, kind: "", trend: stopped(anonymous.unwrap_or_default()) }
        }
    }
}

impl Subject<'_> {
    /// Weighs the first verdict against the snapshots and the heap, and drops what of `state` has no bearing on the result.
    fn second_verdict(&self, found: PageTrend, heap: &Heap, state: &mut Evidence) -> PageTrend {
        let (holder, retention, trend) = (state.holder.take(), state.retention.take(), found.trend);
        let anonymous = |verdict, trend| PageTrend { verdict, kind: page_kind::ANONYMOUS, trend };
        let is_garbage = holder.as_ref().is_some_and(|it| it.cycle_type().is_some());
        let holder_rate = holder.as_ref().map_or(0.0, |it| it.bytes_per_second as f64);
        let holder_explains = holder_rate > HOLDER_EXPLAINS * trend.rate;
        let is_sawtooth = trend.deepest_fall > COLLECTED * trend.growth
            && state.most_garbage as f64 > HOLDER_EXPLAINS * trend.deepest_fall;
        match found.verdict {
            Verdict::Leak if is_sawtooth && (is_garbage || !holder_explains) => {
                PageTrend { verdict: Verdict::NoGrowth, kind: "", trend: Trend { rate: 0.0, ..trend } }
            }
            Verdict::Leak if holder_explains => {
                state.holder = holder;
                found
            }
            Verdict::Leak if self.is_fragmentation(&found, heap, state) => {
                state.holder = holder.filter(|it| it.is_steady);
                anonymous(Verdict::Fragmentation, trend)
            }
            Verdict::Leak => {
                let others = std::mem::take(&mut state.other_holders);
                state.suspect = holder.into_iter().chain(others).find(GrowingHolder::may_own_native);
                // Each new largest step of a job raises its memory once, and only live blocks or tensors tell that from a leak.
                // Such rises can come at an even pace, but they leave what the allocators have in use where it was.
                let mut in_use_rates = state.in_use_rate.into_iter().chain(state.lasting_in_use_rate);
                let is_unused = in_use_rates.any(|rate| rate < HOLDER_EXPLAINS * trend.rate)
                    && state.allocators_growth > FREE_EXPLAINS * trend.growth;
                let is_recent = trend.since > self.period.start().midpoint(*self.period.end());
                let is_unproven = (!trend.is_steady || is_unused || is_recent)
                    && heap.trend.is_none()
                    && state.suspect.is_none()
                    && self.growing_tensors(trend.rate).is_none();
                match is_unproven && self.is_within_settling(trend.growth, None) {
                    true => anonymous(Verdict::TooShort, Trend { rate: 0.0, ..trend }),
                    false => found,
                }
            }
            Verdict::NoGrowth | Verdict::WarmUp | Verdict::TooShort | Verdict::FileCache
                if self.is_long_enough =>
            {
                // A leak shows in its holder even where the steps' swings hide it in the sum. But a step's own list grows too, if the
                // snapshots meet it later and later in the step, and only a leak lifts the troughs.
                let holder = holder.filter(|it| {
                    it.is_steady
                        && !it.holder.path.starts_with('[')
                        && it.growth as f64 > LEAST_BLURRED_GROWTH
                });
                if let Some(growing) = &holder
                    && self.anonymous_trend().is_some_and(|all| all.rate > HOLDER_EXPLAINS * holder_rate)
                    && self.rise_of_troughs() > HOLDER_EXPLAINS * growing.growth as f64
                {
                    state.holder = holder;
                    return anonymous(Verdict::Leak, Trend { rate: holder_rate, is_steady: false, ..trend });
                }
                state.retention = retention.filter(|it| !self.may_reuse(it));
                if state.retention.is_none() {
                    return found;
                }
                // A leak takes no new pages while it fills that free memory, but the live heap shows it.
                let is_in_heap =
                    heap.trend.is_some() && total_rate(&heap.sites) > HOLDER_EXPLAINS * holder_rate;
                state.holder = holder.filter(|_| is_in_heap);
                anonymous(Verdict::Fragmentation, Trend { rate: 0.0, ..trend })
            }
            _ => found,
        }
    }

    /// An earlier peak is no reason to expect an end of growth that a `holder` may be driving.
    fn is_within_settling(&self, growth: f64, holder: Option<&GrowingHolder>) -> bool {
        let first = self.gauges.first.unwrap_or_default();
        let at_first = first.anonymous as f64;
        // The peak is of all kinds of page, so the others are taken to have been as they were at the attach.
        let peak = at_first + self.gauges.earlier_peak.saturating_sub(first.resident()) as f64;
        let most = if holder.is_none() && peak < SPIKE * at_first { peak } else { at_first };
        self.period.end().saturating_sub(*self.period.start()) < SETTLING
            && at_first + growth < (1.0 + BEYOND_SETTLING) * most
    }

    /// Whether the free memory may be what the program's steps work in.
    fn may_reuse(&self, &Retention { free, since_us, share, .. }: &Retention) -> bool {
        let may_wander =
            self.view.freed_by(self.id, WANDERING_SIZE) as f64 > WANDERING_TURNOVER * free as f64;
        self.heap_swing(since_us) >= REUSED * free as f64 || (may_wander && share < TOO_MUCH_EVEN_IF_REUSED)
    }

    fn is_fragmentation(&self, found: &PageTrend, heap: &Heap, state: &Evidence) -> bool {
        let Trend { rate, growth, .. } = found.trend;
        let free_explains =
            [state.free_rate, state.lasting_free_rate].iter().any(|&it| it > Some(FREE_EXPLAINS * rate));
        // The live heap is read far more often than the snapshots, which a step's temporaries can mislead.
        let in_use = [state.in_use_rate, Some(total_rate(&heap.sites)).filter(|_| heap.trend.is_some())];
        if free_explains && in_use.iter().all(|&it| it < Some(FREE_EXPLAINS * rate)) {
            return true;
        }
        let addresses = || self.counter_trend(&self.gauges.timeline, |usage| usage.mapped as f64);
        heap.trend.is_some_and(|heap| heap.rate <= HEAP_GROWS_ALONG * rate)
            && addresses().is_some_and(|it| it.growth > NEW_ADDRESSES * growth)
            && self.view.freed_by(self.id, 0.0) as f64 > FREED * growth
            && self.pool_trend(Pool::Heap, |it| !is_malloc(it)).unwrap_or_default().rate
                < HELD_IN_MAPPINGS * rate
    }

    /// The growing lines of the pool that best explains the verdict. Pages come last, since leaked blocks fill the holes that
    /// another line freed, and that line then takes the new pages and the blame.
    fn sites(&self, found: &PageTrend, heap: Heap) -> (Pool, Vec<Row<Site>>) {
        let (is_leak, Trend { rate, growth, .. }) = (found.verdict == Verdict::Leak, found.trend);
        let heap_explains = heap.trend.is_some_and(|heap| match is_leak {
            true => heap.rate > HEAP_GROWS_ALONG * rate && heap.rate < HEAP_MATCHES.end * rate,
            false => found.kind == page_kind::ANONYMOUS && HEAP_MATCHES.contains(&(heap.growth / growth)),
        });
        // Once the governor has cut the lens back, it still sees every block that is large enough to be mapped.
        let large_blocks_explain =
            is_leak && heap.trend.is_none() && HEAP_MATCHES.contains(&(total_rate(&heap.sites) / rate));
        if heap_explains || large_blocks_explain {
            return (Pool::Heap, heap.sites);
        }
        if is_leak && let Some(tensors) = self.growing_tensors(rate) {
            return (Pool::Tensor, tensors);
        }
        match self.growing_sites(Pool::Rss, |it| it.name == found.kind) {
            none if none.is_empty() && is_leak && heap.trend.is_some() => {
                (Pool::Heap, self.growing_sites(Pool::Heap, |_| true))
            }
            pages => (Pool::Rss, pages),
        }
    }

    /// The lines whose tensors on the host grow, if every free was seen and they explain this rate.
    fn growing_tensors(&self, rate: f64) -> Option<Vec<Row<Site>>> {
        let profile = self.view.profile;
        let sees_all =
            profile.losses.gpu_calls == 0 && !profile.lapsed.contains_key(&(Lens::Tensor, self.id));
        let lines = sees_all.then(|| self.growing_sites(Pool::Tensor, |it| !it.place.is_on_device()))?;
        (total_rate(&lines) > TENSORS_EXPLAIN * rate).then_some(lines)
    }

    fn limit(&self, found: &PageTrend, killed_for_memory: bool) -> Option<Limit> {
        let (limit, rate) = (self.gauges.limit?, found.trend.rate);
        let used_now =
            limit.used as f64 + rate * self.gauges.last.time.saturating_sub(limit.time) as f64 / 1e6;
        // The kernel takes file pages back when it needs room.
        let runs_out =
            found.trend.is_steady && rate > 0.0 && found.verdict != Verdict::FileCache && !killed_for_memory;
        let seconds_left = runs_out.then(|| ((limit.bytes as f64 - used_now) / rate) as u64);
        Some(Limit {
            bytes: limit.bytes,
            used: limit.used,
            is_cgroup: limit.is_cgroup,
            seconds_left,
            growing_processes: 1,
        })
    }
}
