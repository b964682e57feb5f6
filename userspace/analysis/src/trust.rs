//! How far a profile's figures can be believed, and what to say where they cannot.

use crate::{Measure, Metric, Profile};
use gpuprof_recording::*;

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

impl Profile {
    /// Whether the heap's live blocks in this process can be believed.
    pub(crate) fn sees_every_free(&self, process: ProcessId) -> bool {
        let is_covered = self.covered.contains_key(&(Lens::Heap, process))
            && !self.lapsed.contains_key(&(Lens::Heap, process));
        let untracked = self.pools.get(&Pool::Heap).map_or(0, |books| books.untracked);
        is_covered && untracked == 0 && self.losses.frees == 0 && self.losses.allocations == 0
    }

    /// False for a lens that needs probes in a process, and had them in none.
    pub(crate) fn is_probed(&self, lens: Lens) -> bool {
        !lens.needs_uprobes()
            || self.covered.keys().any(|key| key.0 == lens)
            || self.events.keys().any(|key| key.0 == lens)
            || self.tallies.keys().any(|key| key.0.lens() == lens)
    }

    pub(crate) fn first_lapse(&self, lens: Lens) -> Option<Micros> {
        self.lapsed.iter().filter(|(key, _)| key.0 == lens).map(|(_, &time)| time).min()
    }

    /// Why a metric has no figures, though its lens was on.
    pub fn unavailable(&self, metric: Metric) -> Option<String> {
        let lens = metric.lens();
        if !self.is_probed(lens) {
            return Some(format!(
                "{metric} is not available, since the {lens} lens found nothing that it could probe: see `gpuprof doctor --pid N`"
            ));
        }
        if lens == Lens::Tensor && self.first_lapse(lens).is_some_and(|lapse| lapse <= self.scope.from) {
            return Some(format!(
                "{metric} is not available, since the {lens} lens had been dropped by then: capture with `--max-overhead off`"
            ));
        }
        let first = self
            .first_lapse(metric.lens())
            .filter(|_| matches!(metric, Metric::Memory(_, Measure::Peak | Measure::Live)))?;
        Some(format!(
            "{metric} is not available, since frees went unseen from {:.1}s on: use the rss metrics, or --to, or capture with `--max-overhead off`",
            (first / 100_000) as f64 / 10.0
        ))
    }

    /// Whether the metric's figures come from a sample of the events.
    pub fn is_estimate(&self, metric: Metric) -> bool {
        match metric {
            Metric::Cpu | Metric::Wall | Metric::Gil | Metric::GilHeld | Metric::Probes => true,
            Metric::Calls | Metric::GpuWait | Metric::GpuLaunches | Metric::GpuCopied => false,
            Metric::Memory(pool, _) => {
                pool == Pool::Rss
                    || (pool == Pool::Heap
                        && (self.start.sample_bytes > 1 || self.first_lapse(Lens::Heap).is_some()))
            }
        }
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
            quality.unknown_python += when(has(marker::UNKNOWN_PYTHON));
        }
        quality
    }

    /// What was lost that bears on this metric, in words.
    pub fn caveats(&self, metric: Metric) -> Vec<String> {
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
        let is_held = matches!(metric, Metric::Memory(_, Measure::Peak | Measure::Live));
        let is_off_cpu = matches!(lens, Lens::Wall | Lens::Gil);
        let is_new = |entry: &&AllocatorTotals| self.tables[entry.allocator].name == "operator new";
        let by_new = self
            .totals
            .values()
            .flat_map(|totals| &totals.allocators)
            .filter(is_new)
            .fold(0u64, |sum, it| sum.saturating_add(it.count));
        let counts = [
            (is_off_cpu || lens == Lens::Cpu, samples, "CPU samples were lost, so times are too low"),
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
            (lens == Lens::Rss, pages, "sampled page faults were lost, so rss figures are too low"),
            (
                is_held && matches!(lens, Lens::Rss | Lens::Heap),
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
                matches!(lens, Lens::Gpu | Lens::Tensor),
                gpu_calls,
                "CUDA calls or tensors were lost, so counts are too low, \
                 and peak and live figures may be wrong either way: raise --buffer-size",
            ),
            (true, process_events, "forks, execs or exits were lost, so processes may be missing"),
        ];
        let lapse = self.first_lapse(lens).filter(|_| lens == Lens::Tensor).map(|time| {
            format!("tensor figures end at {:.1}s, when their lens was dropped", time as f64 / 1e6)
        });
        let counts = counts.into_iter().filter(|&(applies, count, _)| applies && count > 0);
        counts.map(|(_, count, text)| format!("{count} {text}")).chain(lapse).collect()
    }
}
