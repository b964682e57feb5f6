//! Whether a recording can answer a question, and what to say where it cannot.
//!
//! Every reader asks [`Profile::answer`]. A metric is either refused, or given with its doubts. Views print the doubts as
//! warnings, and `check` passes a budget only if no doubt could change the outcome.

use crate::{Measure, Metric, Profile, units::time};
use gpuprof_recording::{extension::Gap, *};
use rustc_hash::FxHashSet;

/// Something that may make a metric's figures wrong.
#[derive(Clone, Debug)]
pub struct Doubt {
    pub text: String,
    /// The most that the total may lack, in the metric's unit; `None` if it may be wrong by any amount.
    pub lacks_at_most: Option<u64>,
}

impl From<String> for Doubt {
    fn from(text: String) -> Self {
        Self { text, lacks_at_most: None }
    }
}

/// Why a metric has no figures, or else the doubts about them.
pub type Answer = Result<Vec<Doubt>, String>;

/// How many of a lens's stacks can be relied on.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Quality {
    pub stacks: u64,
    /// Those that reach their thread's root.
    pub complete: u64,
    /// Of the complete ones, those in which a caller had to be searched for.
    pub searched: u64,
    pub truncated: u64,
    pub lost: u64,
    /// Those with Python frames that could not be read.
    pub unknown_python: u64,
}

fn is_held(metric: Metric) -> bool {
    matches!(metric, Metric::Memory(_, Measure::Peak | Measure::Live))
}

impl Profile {
    pub fn answer(&self, metric: Metric) -> Answer {
        let lens = metric.lens_name();
        if !self.has(metric) && (lens == snapshot::LENS || self.is_snapshot()) {
            return Err(match self.is_snapshot() {
                true if lens == snapshot::LENS => "this snapshot has no Python objects".into(),
                true => format!("a snapshot has no {metric}: record that with `gpuprof attach`"),
                false => {
                    format!("this recording has no {metric}: take a snapshot with `gpuprof snapshot -o FILE`")
                }
            });
        }
        if lens == snapshot::LENS && self.times_held.values().any(|times| times.len() > 1) {
            return Err("these are several snapshots of one process, which do not add up: give one, or use `gpuprof diff`".into());
        }
        if !self.has(metric)
            && self.is_polled()
            && !matches!(metric.lens(), Some(Lens::Cpu | Lens::Wall | Lens::Gil))
        {
            return Err(format!("this recording has no {metric}: that needs eBPF, so capture again as root"));
        }
        if !self.has(metric) && self.start.has_named(lens) {
            return Err(format!("this recording has no {metric}: its {lens} lens found none"));
        }
        // A recording that was cut before its first record names no lenses.
        if !self.has(metric) && !self.start.lenses.is_empty() {
            return Err(format!(
                "this recording has no {metric}: it was made without the {lens} lens, so capture again with `--lenses {lens}`"
            ));
        }
        self.unavailable(metric).map_or_else(|| Ok(self.doubts(metric)), Err)
    }

    /// What is wrong with the recording as a whole.
    pub(crate) fn flaws(&self) -> Vec<String> {
        let followed =
            "more follows the end of the recording, and was not read: save several recordings to files first";
        let gaps = self.tables.gaps().iter().filter(|gap| gap.lens.is_none()).map(|gap| gap.text.clone());
        let own = self
            .damage
            .map(|damage| damage.to_string())
            .into_iter()
            .chain(self.is_followed.then(|| followed.into()));
        own.chain(gaps).collect()
    }

    /// The gaps in one lens's figures for the processes in scope.
    pub(crate) fn gaps(&self, lens: Lens) -> impl Iterator<Item = &Gap> {
        self.gaps_named(lens.name())
    }

    pub(crate) fn gaps_named(&self, lens: &'static str) -> impl Iterator<Item = &Gap> {
        self.tables.gaps().iter().filter(move |gap| {
            gap.lens.as_deref() == Some(lens)
                && gap.process.is_none_or(|id| self.scope.has_process(&self.tables, id))
        })
    }

    /// Whether the heap's live blocks in this process can be believed.
    pub(crate) fn sees_every_free(&self, process: ProcessId) -> bool {
        let is_covered = self.covered.contains_key(&(Lens::Heap, process))
            && !self.lapsed.contains_key(&(Lens::Heap, process))
            && !self.gaps(Lens::Heap).any(|gap| gap.process == Some(process));
        let has_untracked =
            self.pools.get(&Pool::Heap).is_some_and(|stats| stats.untracked.contains(&process));
        is_covered && !has_untracked && self.losses.frees == 0 && self.losses.allocations == 0
    }

    /// False for a lens that needs probes in a process, and had them in none.
    pub(crate) fn is_probed(&self, lens: Lens) -> bool {
        !lens.needs_uprobes()
            || self.covered.keys().any(|key| key.0 == lens)
            || self.events.keys().any(|key| key.0 == lens)
            || self.tallies.keys().any(|key| key.0.lens() == Some(lens))
    }

    /// The processes whose `malloc` the heap lens never saw, for no reason that the recording gives. A program's direct
    /// mappings are seen without any probe, so they prove nothing.
    fn unprobed_doubt(&self) -> Option<Doubt> {
        let sites = self.pools.get(&Pool::Heap).into_iter().flat_map(|stats| &stats.sites);
        let explained: FxHashSet<_> = sites
            .filter(|site| self.tables[site.allocator].name != "mmap")
            .map(|site| site.process)
            .chain(self.late_starts(Lens::Heap).iter().map(|late| late.process))
            .chain(self.gaps(Lens::Heap).filter_map(|gap| gap.process))
            .collect();
        let has_memory = |id: &ProcessId| self.gauges.get(id).is_some_and(|gauges| gauges.most_resident > 0);
        let only_execs = |id: &ProcessId| self.tables[*id].end.is_some_and(|end| end.ending == Ending::Exec);
        let mut unprobed = self.processes_in_scope().filter(|id| {
            !self.covered.contains_key(&(Lens::Heap, *id))
                && !explained.contains(id)
                && has_memory(id)
                && !only_execs(id)
        });
        let first = &self.tables[unprobed.next()?];
        let others =
            Some(unprobed.count()).filter(|&count| count > 0).map(|count| format!(" and {count} more"));
        let (name, pid, others) = (&first.identity.name, first.start.pid, others.unwrap_or_default());
        let text = format!(
            "no allocator was probed in {name} [{pid}]{others}, so the heap figures lack those blocks: \
             see rss, or choose processes with --pid"
        );
        Some(text.into())
    }

    pub(crate) fn first_lapse(&self, lens: Lens) -> Option<Micros> {
        self.lapsed.iter().filter(|(key, _)| key.0 == lens).map(|(_, &time)| time).min()
    }

    /// The processes in scope that lost this pool's probes, with no windows to estimate the rest from.
    pub(crate) fn dropped_from(&self, pool: Pool) -> impl Iterator<Item = ProcessId> {
        let has_no_windows = move |&process: &ProcessId| {
            pool != Pool::Heap
                || self.gaps_named(Gap::HEAP_WINDOWS).any(|gap| gap.process == Some(process))
                || self.gap_behind_lapse(Lens::Heap, process).is_some()
        };
        self.lapsed.keys().filter(move |key| key.0 == pool.lens()).map(|key| key.1).filter(has_no_windows)
    }

    pub(crate) fn was_dropped(&self, pool: Pool) -> bool {
        self.dropped_from(pool).next().is_some()
    }

    /// Why a metric has no figures, though its lens was on.
    pub fn unavailable(&self, metric: Metric) -> Option<String> {
        let lens = metric.lens()?;
        if !self.is_probed(lens) {
            if let Some(gap) = self.gaps(lens).next() {
                return Some(format!("{metric} is not available: {}", gap.text));
            }
            return Some(format!(
                "{metric} is not available, since the {lens} lens found nothing that it could probe: see `gpuprof doctor --pid N`"
            ));
        }
        if lens == Lens::Tensor && self.first_lapse(lens).is_some_and(|lapse| lapse <= self.scope.from) {
            return Some(format!(
                "{metric} is not available, since the {lens} lens had been dropped by then: capture with `--max-overhead off`"
            ));
        }
        let lapses = self.lapsed.iter().filter(|(key, _)| key.0 == lens);
        let (&(_, process), &first) = lapses.min_by_key(|lapse| lapse.1).filter(|_| is_held(metric))?;
        let why = self
            .gap_behind_lapse(lens, process)
            .map_or("use the rss metrics, or --to, or capture with `--max-overhead off`", |gap| &gap.text);
        Some(format!(
            "{metric} is not available, since frees went unseen from {:.1}s on: {why}",
            (first / 100_000) as f64 / 10.0
        ))
    }

    /// Whether the metric's figures come from a sample of the events, or lack some of them.
    pub fn is_estimate(&self, metric: Metric) -> bool {
        match metric {
            Metric::Cpu | Metric::Wall | Metric::Gil | Metric::GilHeld | Metric::Probes => true,
            Metric::Memory(Pool::Rss, _) => true,
            Metric::GpuWait | Metric::GpuLaunches if self.has_unseen_launches(metric) => true,
            Metric::Memory(Pool::Heap, _)
                if self.start.sample_bytes > 1 || self.first_lapse(Lens::Heap).is_some() =>
            {
                true
            }
            Metric::Memory(..)
            | Metric::Calls
            | Metric::GpuWait
            | Metric::GpuLaunches
            | Metric::GpuCopied => metric.lens().is_some_and(|lens| self.lacks_calls(lens)),
            Metric::Defined(defined) => {
                self.definitions_of(defined).any(|it| it.is_estimate)
                    || self.gaps_named(&defined.lens).next().is_some()
            }
        }
    }

    /// Whether some of the calls that a lens counts went unseen in a process, so that even its totals are not exact.
    pub(crate) fn lacks_calls(&self, lens: Lens) -> bool {
        self.gaps(lens).next().is_some() || !self.late_starts(lens).is_empty()
    }

    pub fn quality(&self, lens: Lens) -> Quality {
        let mut quality = Quality::default();
        for (&(_, stack), &count) in self.events.iter().filter(|((of, _), _)| *of == lens) {
            let frames = || self.tables.leaf_first(stack).map(|id| &self.tables[id]);
            let has = |name| {
                frames().any(|frame| frame.kind == FrameKind::Marker && &self.tables[frame.name] == name)
            };
            let (truncated, lost) = (has(marker::TRUNCATED), has(marker::LOST));
            let when = |condition| if condition { count } else { 0 };
            quality.stacks += count;
            quality.complete += when(!truncated && !lost);
            quality.searched += when(!truncated && frames().any(|frame| frame.searched));
            quality.truncated += when(truncated);
            quality.lost += when(lost);
            quality.unknown_python += when(has(marker::UNKNOWN_PYTHON) || has(marker::TORN));
        }
        quality
    }

    /// All that may make this metric wrong, the gravest first.
    pub(crate) fn doubts(&self, metric: Metric) -> Vec<Doubt> {
        let mut texts = self.flaws();
        // An agent's spool may have the same gap in thousands of processes.
        let mut seen = FxHashSet::default();
        texts.extend(
            self.gaps_named(metric.lens_name())
                .filter(|gap| seen.insert(&gap.text))
                .map(|gap| gap.text.clone()),
        );
        texts.extend(self.losses_in(metric).into_iter().chain(self.lapse_in(metric)));
        let is_on = self.has(metric) && metric.lens().is_some_and(|lens| self.is_probed(lens));
        let unprobed = (is_on && metric.lens() == Some(Lens::Heap)).then(|| self.unprobed_doubt()).flatten();
        let late = is_on.then(|| self.late_start_doubt(metric)).flatten();
        texts.into_iter().map(Doubt::from).chain(unprobed).chain(late).collect()
    }

    /// The hazard for which a lens left a process, if it was not the governor's doing. A hazard takes out every lens, so a
    /// gap that only the tensor lens has is of another kind.
    fn gap_behind_lapse(&self, lens: Lens, process: ProcessId) -> Option<&Gap> {
        let is_shared = |gap: &Gap| self.gaps(Lens::Gpu).any(|other| other.text == gap.text);
        let is_cause = |gap: &&Gap| lens != Lens::Tensor || !self.start.has(Lens::Gpu) || is_shared(gap);
        self.gaps(lens).filter(|gap| gap.process == Some(process)).filter(is_cause).last()
    }

    /// What the governor's cutting back of a lens does to a metric that is still given.
    pub(crate) fn lapse_in(&self, metric: Metric) -> Option<String> {
        if self.has_unseen_launches(metric) {
            return Some(
                "to keep its cost down, gpuprof saw launches only part of the time, so their counts and the time in those that \
                 were held up are rough estimates, and a line may be missing: capture with `--max-overhead off`"
                    .into(),
            );
        }
        let lens = metric.lens()?;
        let is_explained = |process| self.gap_behind_lapse(lens, process).is_some();
        let lapses = self.lapsed.iter().filter(|(key, _)| key.0 == lens && !is_explained(key.1));
        let first = time(*lapses.map(|lapse| lapse.1).min()?);
        Some(match lens {
            Lens::Heap if self.was_dropped(Pool::Heap) => format!(
                "the heap lens was cut back at {first} and then dropped, so its totals and any line may be far too low: \
                 capture with `--max-overhead off`"
            ),
            Lens::Heap => format!(
                "the heap lens was cut back at {first}, so from then on a line that allocates seldom may be missing \
                 or far off, as may any line if the lens was dropped: capture with `--max-overhead off`"
            ),
            _ => format!("{lens} figures end at {first}, when their lens was dropped"),
        })
    }

    /// What was lost that bears on this metric, in words.
    fn losses_in(&self, metric: Metric) -> Vec<String> {
        // Without `..`, so that a new kind of loss cannot go unsaid.
        let Losses {
            samples,
            allocations,
            frees,
            untracked_blocks,
            uncounted_calls,
            process_events,
            waits,
            calls,
            pages,
            unmaps,
            gpu_calls,
        } = self.losses;
        let lens = metric.lens();
        let is_heap = matches!(metric, Metric::Memory(Pool::Heap, _));
        let is_held = is_held(metric);
        let is_off_cpu = matches!(lens, Some(Lens::Wall | Lens::Gil));
        let is_new = |entry: &&AllocatorTotals| self.tables[entry.allocator].name == "operator new";
        let by_new = self
            .totals
            .values()
            .flat_map(|totals| &totals.allocators)
            .filter(is_new)
            .fold(0u64, |sum, it| sum.saturating_add(it.count));
        let counts = [
            (is_off_cpu || lens == Some(Lens::Cpu), samples, "CPU samples were lost, so times are too low"),
            (is_off_cpu, waits, "waits were lost, so time off the CPU is too low"),
            (metric == Metric::Calls, calls, "calls were not counted"),
            (
                is_heap,
                allocations,
                "allocation records were lost, so figures by line are too low: \
                 raise --buffer-size or --sample-bytes",
            ),
            (
                is_heap,
                uncounted_calls,
                "allocator calls or mappings were not counted, so totals may be too low",
            ),
            (lens == Some(Lens::Rss), pages, "sampled page faults were lost, so rss figures are too low"),
            (
                is_held && matches!(lens, Some(Lens::Rss | Lens::Heap)),
                unmaps,
                "unmappings were lost, so peak and live figures are too high, and show no leak",
            ),
            (
                is_held && is_heap,
                by_new,
                "blocks came from an operator new that bypasses malloc, \
                 and are left out of the heap's peak and live figures: see rss",
            ),
            (
                is_held && is_heap,
                frees,
                "frees were lost, so peak and live figures are too high, and show no leak",
            ),
            (
                is_held && is_heap,
                untracked_blocks,
                "blocks could not be tracked, so peak and live figures are too low",
            ),
            (
                matches!(lens, Some(Lens::Gpu | Lens::Tensor)),
                gpu_calls,
                "CUDA calls or tensors were lost, so counts are too low, \
                 and peak and live figures may be wrong either way: raise --buffer-size",
            ),
            (true, process_events, "forks, execs or exits were lost, so processes may be missing"),
        ];
        let counts = counts.into_iter().filter(|&(applies, count, _)| applies && count > 0);
        counts.map(|(_, count, text)| format!("{count} {text}")).collect()
    }
}
