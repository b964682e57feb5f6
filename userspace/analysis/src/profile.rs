//! The one pass over a recording.

use crate::{Measure, Metric, Scope, cuda::log::GpuLog, gauges::Gauges, memory::Books, time::Times};
use gpuprof_recording::*;
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, io::Read};

/// How much of a metric one thread spent under one stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub thread: ThreadId,
    pub stack: StackId,
    /// For time off the CPU.
    pub waiting: Option<Reason>,
    pub value: u64,
}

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

#[derive(Default)]
pub struct Profile {
    pub tables: Tables,
    pub start: Start,
    pub scope: Scope,
    pub duration: Micros,
    pub records: u64,
    pub merged: Option<Merged>,
    pub first_sample: Option<Micros>,
    pub damage: Option<Damage>,
    pub losses: Losses,
    pub notices: Vec<String>,
    /// When each lens that needs probes first saw each process.
    pub covered: BTreeMap<(Lens, ProcessId), Micros>,
    /// The largest request and how many there were, by allocator, status, thread and stack.
    pub failures: BTreeMap<(AllocatorId, u32, ThreadId, StackId), (u64, u64)>,
    pub(crate) totals: BTreeMap<ProcessId, Totals>,
    pub(crate) gauges: BTreeMap<ProcessId, Gauges>,
    /// When a lens ceased to see every call of a process that it had covered.
    pub(crate) lapsed: BTreeMap<(Lens, ProcessId), Micros>,
    pub(crate) crashes: BTreeMap<ProcessId, Crash>,
    pub(crate) gpu: GpuLog,
    pub(crate) times: Times,
    /// The metrics that are plain sums.
    pub(crate) tallies: FxHashMap<(Metric, ThreadId, StackId), u64>,
    pub(crate) pools: BTreeMap<Pool, Books>,
    pub(crate) events: FxHashMap<(Lens, StackId), u64>,
}

impl Profile {
    pub fn read(input: impl Read, scope: Scope) -> Result<Self, Error> {
        let mut reader = Reader::new(input)?;
        let mut profile = Self { scope, ..Self::default() };
        while let Some(record) = reader.next_record()? {
            profile.add(record, reader.tables());
        }
        Ok(Self { damage: reader.damage(), tables: reader.into_tables(), ..profile })
    }

    pub(crate) fn add(&mut self, record: Record, tables: &Tables) {
        self.records += 1;
        match record {
            Record::Start(start) => self.start = start,
            Record::Merged(merged) => self.merged = Some(merged),
            Record::Progress(progress) => {
                (self.duration, self.losses) = (progress.time, progress.losses);
                self.observe(progress.time);
            }
            Record::End(end) => self.duration = end.time,
            Record::Notice(notice) => self.notices.push(notice.text),
            Record::Coverage(coverage) => self.add_coverage(&coverage, tables),
            Record::Totals(totals) if self.scope.has_process(tables, totals.process) => {
                self.totals.insert(totals.process, totals);
            }
            Record::ProcessEnd(end) if !self.scope.is_over(end.time) => {
                self.gpu.end_process(end.process);
                self.pools
                    .values_mut()
                    .for_each(|books| books.end_process(end.process, end.ending != Ending::Exec));
            }
            Record::Sample(sample)
                if self.admits_thread(sample.at.thread, tables) && self.scope.has_time(sample.at.time) =>
            {
                self.first_sample.get_or_insert(sample.at.time);
                *self.events.entry((Lens::Cpu, sample.at.stack)).or_default() +=
                    u64::from(sample.mode != Mode::Probe);
                self.times.add_sample(&sample);
            }
            Record::Wait(wait) if self.admits_thread(wait.at.thread, tables) => {
                *self.events.entry((Lens::Wall, wait.at.stack)).or_default() +=
                    u64::from(self.times.add_wait(&wait, &self.scope));
            }
            Record::Usage(usage)
                if self.scope.has_time(usage.time) && self.scope.has_process(tables, usage.process) =>
            {
                self.gauges.entry(usage.process).or_default().add(usage);
                self.observe(usage.time);
            }
            Record::Limit(limit)
                if !self.scope.is_over(limit.time) && self.scope.has_process(tables, limit.process) =>
            {
                self.gauges.entry(limit.process).or_default().limit = Some(limit);
            }
            Record::Baseline(baseline) if self.scope.has_process(tables, baseline.process) => {
                self.gauges.entry(baseline.process).or_default().baseline = baseline.regions;
            }
            Record::Calls(Calls { at, count }) if self.admits(at, tables) => {
                self.tally(Metric::Calls, at, count)
            }
            Record::Crash(crash) if self.admits(crash.at, tables) => {
                _ = self.crashes.entry(tables[crash.at.thread].process).or_insert(crash)
            }
            // Every thread's blocks count here, since together they decide when the peak was.
            Record::Allocation(allocation) if self.admits(allocation.at, tables) => {
                let (pool, thread) = (tables[allocation.allocator].pool, &tables[allocation.at.thread]);
                self.pools.entry(pool).or_default().allocate(
                    &allocation,
                    thread.process,
                    tables[allocation.allocator].place,
                );
                *self.events.entry((pool.lens(), allocation.at.stack)).or_default() +=
                    u64::from(self.scope.has_thread(thread));
            }
            Record::Free(free) if !self.scope.is_over(free.time) => {
                self.pools.values_mut().any(|books| books.free(free.block, free.time));
            }
            Record::FailedAllocation(FailedAllocation { at, allocator, size, code })
                if self.admits(at, tables) && self.scope.has_thread(&tables[at.thread]) =>
            {
                let (largest, count) =
                    self.failures.entry((allocator, code, at.thread, at.stack)).or_default();
                (*largest, *count) = (size.max(*largest), *count + 1);
            }
            other => self.add_gpu(other, tables),
        }
    }

    fn add_gpu(&mut self, record: Record, tables: &Tables) {
        let process = |at: Moment| tables[at.thread].process;
        let has = |process, time| self.scope.has_process(tables, process) && self.scope.has_time(time);
        match record {
            // One from before `--from` may still be behind an error.
            Record::Launch(launch) if self.scope.has_process(tables, process(launch.at)) => {
                self.tally(Metric::GpuLaunches, launch.at, self.scope.has_time(launch.at.time).into());
                self.gpu.launch(process(launch.at), &launch);
            }
            Record::Transfer(Transfer { at, bytes, route }) if self.admits(at, tables) => {
                self.tally(Metric::GpuCopied, at, bytes);
                let sums = self.gpu.copies.entry((route, at.thread, at.stack)).or_default();
                *sums = (sums.0.saturating_add(bytes), sums.1 + 1);
            }
            Record::GpuWait(GpuWait { at, length }) if self.scope.has_process(tables, process(at)) => {
                self.tally(Metric::GpuWait, at, self.scope.overlap(at.time, length));
                if self.scope.has_time(at.time) || self.scope.overlap(at.time, length) > 0 {
                    *self.gpu.wait_counts.entry((at.thread, at.stack)).or_default() += 1;
                }
            }
            Record::Completion(proof) => self.gpu.complete(&proof),
            Record::GpuError(error) if self.admits(error.at, tables) => {
                self.gpu.error(process(error.at), error)
            }
            Record::TensorCache(cache) if has(cache.process, cache.time) => {
                _ = self.gpu.caches.insert((cache.process, cache.device), cache)
            }
            Record::TensorShortage(shortage) if self.admits(shortage.at, tables) => {
                self.gpu.shortage(process(shortage.at), shortage, self.pools.get(&Pool::Tensor), tables);
            }
            Record::Device(device) => {
                self.gpu.devices.entry(device.index).or_default().device.clone_from(&device)
            }
            Record::DeviceReading(reading) if self.scope.has_time(reading.time) => self.gpu.reading(reading),
            Record::DeviceUse(used) if has(used.process, used.time) => {
                self.gpu.device_use(used, self.pools.get(&Pool::Gpu))
            }
            Record::Unavailable(unavailable) => self.gpu.unavailable.push(unavailable),
            _ => {}
        }
    }

    fn tally(&mut self, metric: Metric, at: Moment, amount: u64) {
        let sum = self.tallies.entry((metric, at.thread, at.stack)).or_default();
        *sum = sum.saturating_add(amount);
    }

    fn observe(&mut self, time: Micros) {
        for pool in Pool::ALL.into_iter().filter(|_| self.scope.has_time(time)) {
            self.pools.entry(pool).or_default().observe(time);
        }
    }

    fn admits(&self, at: Moment, tables: &Tables) -> bool {
        self.scope.has_time(at.time) && self.scope.has_process(tables, tables[at.thread].process)
    }

    fn admits_thread(&self, thread: ThreadId, tables: &Tables) -> bool {
        self.scope.has_thread(&tables[thread]) && self.scope.has_process(tables, tables[thread].process)
    }

    fn add_coverage(&mut self, coverage: &Coverage, tables: &Tables) {
        if coverage.active && self.scope.has_process(tables, coverage.process) {
            self.covered.entry((coverage.lens, coverage.process)).or_insert(coverage.time);
        } else if self.covered.contains_key(&(coverage.lens, coverage.process))
            && !self.scope.is_over(coverage.time)
        {
            self.lapsed.entry((coverage.lens, coverage.process)).or_insert(coverage.time);
        }
    }

    /// A new program starts with no memory; a forked child, with its parent's.
    pub(crate) fn starts_empty(&self, process: ProcessId) -> bool {
        matches!(self.tables[process].start.origin, Origin::Exec(_))
            || (self.start.launched && process.0 == 0)
    }

    /// Whether the heap's live blocks in this process can be believed.
    pub(crate) fn sees_every_free(&self, process: ProcessId) -> bool {
        let is_covered = self.covered.contains_key(&(Lens::Heap, process))
            && !self.lapsed.contains_key(&(Lens::Heap, process));
        let untracked = self.pools.get(&Pool::Heap).map_or(0, |books| books.untracked);
        is_covered && untracked == 0 && self.losses.frees == 0 && self.losses.allocations == 0
    }

    /// False for a lens that needs probes in a process, and had them in none.
    pub(crate) fn is_probed(&self, lens: Lens) -> bool {
        !matches!(lens, Lens::Heap | Lens::Gpu | Lens::Tensor | Lens::Calls)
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

    /// Roughly, how many events a lens's metrics are made of.
    pub fn events_of(&self, lens: Lens) -> u64 {
        let lenses =
            if matches!(lens, Lens::Wall | Lens::Gil) { &[Lens::Cpu, Lens::Wall][..] } else { &[lens] };
        let tallied =
            matches!(lens, Lens::Gpu | Lens::Calls) && self.tallies.keys().any(|key| key.0.lens() == lens);
        if tallied {
            self.records
        } else {
            self.events.iter().filter(|(key, _)| lenses.contains(&key.0)).map(|entry| entry.1).sum()
        }
    }

    /// The metric of the first lens that was on.
    pub fn default_metric(&self) -> Metric {
        Metric::all().find(|metric| self.start.has(metric.lens())).unwrap_or(Metric::Cpu)
    }

    /// In a fixed order, and without zeros. A thread and stack may come more than once.
    pub fn costs(&self, metric: Metric) -> Vec<Cost> {
        let mut costs = match metric {
            Metric::Cpu | Metric::Wall | Metric::Gil | Metric::GilHeld | Metric::Probes => {
                self.times.costs(|state| metric.counts(state))
            }
            Metric::Calls | Metric::GpuWait | Metric::GpuLaunches | Metric::GpuCopied => {
                let own = self.tallies.iter().filter(|(key, _)| key.0 == metric);
                own.map(|(&(_, thread, stack), &value)| Cost { thread, stack, waiting: None, value })
                    .collect()
            }
            _ if self.unavailable(metric).is_some() => Vec::new(),
            Metric::Memory(pool, measure) => {
                self.pools.get(&pool).into_iter().flat_map(|books| books.costs(measure)).collect()
            }
        };
        costs.retain(|cost| cost.value > 0 && self.scope.has_thread(&self.tables[cost.thread]));
        costs.sort_unstable_by_key(|cost| (cost.thread, cost.stack, cost.waiting, cost.value));
        costs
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
        let (is_cpu, is_memory) = (
            matches!(metric.lens(), Lens::Cpu | Lens::Wall | Lens::Gil),
            matches!(metric, Metric::Memory(Pool::Heap, _)),
        );
        let is_any_held = matches!(metric, Metric::Memory(_, Measure::Peak | Measure::Live));
        let is_held = is_any_held && is_memory;
        let is_new = |entry: &&AllocatorTotals| self.tables[entry.allocator].name == "operator new";
        let by_new = self
            .totals
            .values()
            .flat_map(|totals| &totals.allocators)
            .filter(is_new)
            .fold(0u64, |sum, it| sum.saturating_add(it.count));
        [
            (is_cpu, samples, "CPU samples were lost, so times are too low"),
            (
                matches!(metric.lens(), Lens::Wall | Lens::Gil),
                waits,
                "waits were lost, so time off the CPU is too low",
            ),
            (metric == Metric::Calls, calls, "calls were not counted"),
            (is_memory, allocations, "allocation records were lost, so figures by line are too low: raise --buffer-size or --sample-bytes"),
            (is_memory, uncounted_calls, "allocator calls were not counted, so totals are too low"),
            (metric.lens() == Lens::Rss, pages, "sampled page faults were lost, so rss figures are too low"),
            (is_any_held && matches!(metric.lens(), Lens::Rss | Lens::Heap), unmaps, "unmappings were lost, so peak and live figures are too high, and show no leak"),
            (is_held && metric.lens() == Lens::Heap, by_new, "blocks came from an operator new that bypasses malloc, and are left out of the heap's peak and live figures: see rss"),
            (is_held, frees, "frees were lost, so peak and live figures are too high, and show no leak"),
            (is_held, untracked_blocks, "blocks could not be tracked, so peak and live figures are too low"),
            (matches!(metric.lens(), Lens::Gpu | Lens::Tensor), gpu_calls, "CUDA calls or tensors were lost, so counts are too low, and peak and live figures may be wrong either way: raise --buffer-size"),
(true, process_events, "forks, execs or exits were lost, so processes may be missing"),
        ]
        .into_iter()
        .filter(|&(applies, count, _)| applies && count > 0)
        .map(|(_, count, text)| format!("{count} {text}"))
.chain(self.first_lapse(Lens::Tensor).filter(|_| metric.lens() == Lens::Tensor).map(|time| format!("tensor figures end at {:.1}s, when their lens was dropped", time as f64 / 1e6)))
        .collect()
    }
}
