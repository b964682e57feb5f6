//! The one pass over a recording.

mod gpu;

use crate::{
    Activity, Basis, Charge, DefinedMetric, Metric, Scope, compiles::Compiles, estimate::is_from_window,
    event_loops::EventLoops, gauges::Gauges, gpu_log::GpuLog, imports::Imports, job_memory::JobMemory,
    late_start::FirstMoments, pool_stats::PoolStats, snapshot::History, state::StateLog, steps::Log,
    time::Times,
};
use gpuprof_recording::{
    extension::{CpuQuota, Extension, Item, MetricDefinition},
    *,
};
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
};

/// How much of a metric one thread spent under one stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub thread: ThreadId,
    pub stack: StackId,
    /// Why the thread waited, if this is time off the CPU.
    pub waiting: Option<Reason>,
    pub value: u64,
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
    /// Whether more bytes came after the recording's end, and were not read.
    pub is_followed: bool,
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
    /// The recording's own metrics, by id. `None` for one that cannot be shown.
    pub(crate) defined: Vec<Option<Metric>>,
    pub(crate) pools: BTreeMap<Pool, PoolStats>,
    pub(crate) events: FxHashMap<(Lens, StackId), u64>,
    pub(crate) snapshots: BTreeMap<ProcessId, History>,
    /// The times of the snapshots that the `held` metric is made of, by host and pid.
    pub(crate) times_held: BTreeMap<(Option<String>, u32), BTreeSet<Micros>>,
    pub(crate) imports: Imports,
    pub(crate) compiles: Compiles,
    pub(crate) event_loops: EventLoops,
    pub(crate) state: StateLog,
    pub(crate) step_log: Log,
    /// Each process's first and last reading.
    pub(crate) quotas: BTreeMap<ProcessId, [CpuQuota; 2]>,
    /// Without eBPF, the most that the kernel says any one process had resident.
    pub(crate) highest_rss: u64,
    pub(crate) job_memory: JobMemory,
    pub(crate) first_moments: FirstMoments,
    /// The running processes with CUDA or PyTorch. Their pools are observed even if their RSS is not read.
    pub(crate) with_devices: BTreeSet<ProcessId>,
    /// The pid of the first process in scope, once it is needed.
    pub(crate) main_pid: Option<u32>,
}

impl Profile {
    pub fn read(input: impl Read, scope: Scope) -> Result<Self, Error> {
        let mut reader = Reader::new(input)?;
        let mut profile = Self { scope, ..Self::default() };
        while let Some(item) = reader.next_item()? {
            profile.add(item, reader.tables());
        }
        let tables = reader.tables();
        profile.times.retain(|thread| profile.scope.has_thread(tables, &tables[thread]));
        Ok(Self {
            damage: reader.damage(),
            is_followed: reader.is_followed()?,
            tables: reader.into_tables(),
            ..profile
        })
    }

    pub(crate) fn add(&mut self, item: Item, tables: &Tables) {
        self.records += 1;
        if let Some(charge) = Charge::of(&item, self, tables)
            && self.scope.has_process(tables, tables[charge.at.thread].process)
        {
            self.add_charge(&charge, tables);
            self.gpu.count_waits(&charge, &item);
        }
        match item {
            Item::Record(record) => self.add_record(record, tables),
            Item::Extension(Extension::MetricDefinition(definition)) => {
                self.defined.push(Metric::define(&definition))
            }
            Item::Extension(Extension::Snapshot(snapshot))
                if self.scope.has_time(snapshot.time) && self.scope.has_process(tables, snapshot.process) =>
            {
                self.snapshots.entry(snapshot.process).or_default().add(snapshot)
            }
            Item::Extension(Extension::SpanStart(start))
                if self.admits(start.at, tables)
                    && self.scope.has_thread(tables, &tables[start.at.thread]) =>
            {
                self.step_log.start(&start)
            }
            Item::Extension(Extension::SpanEnd(end)) if !self.scope.is_over(end.time) => {
                self.step_log.end(&end)
            }
            Item::Extension(Extension::CpuQuota(quota))
                if self.scope.has_time(quota.time) && self.scope.has_process(tables, quota.process) =>
            {
                self.quotas.entry(quota.process).or_insert([quota; 2])[1] = quota
            }
            Item::Extension(Extension::HighestRss(it)) => {
                let is_in_scope = self.scope.has_time(it.time) && self.scope.has_process(tables, it.process);
                self.highest_rss = self.highest_rss.max(if is_in_scope { it.bytes } else { 0 });
            }
            Item::Extension(Extension::EarlierPeak(it)) if self.scope.has_process(tables, it.process) => {
                self.gauges.entry(it.process).or_default().earlier_peak = it.bytes
            }
            // One from before `--from` may still be behind an error.
            Item::Extension(Extension::GraphUse(used)) => {
                self.gpu.graph_use(tables[used.at.thread].process, used)
            }
            Item::Extension(Extension::LaunchProbes(it)) if self.scope.has_process(tables, it.process) => {
                self.gpu.times.entry(it.process).or_default().on_launch_probes(it.time, it.are_in)
            }
            Item::Extension(Extension::UnseenLaunches(_)) => {}
            Item::Extension(Extension::DeviceFigures(it)) if self.scope.has_time(it.time) => {
                self.gpu.figures(it)
            }
            Item::Extension(mut other) => {
                if let Some(at) = other.moment_mut().copied().filter(|&at| self.admits(at, tables)) {
                    self.state.add(other, at, tables);
                }
            }
        }
    }

    fn add_charge(&mut self, &Charge { at, basis, amount, length }: &Charge, tables: &Tables) {
        match basis {
            // Python's name for the thread may be yet to come, so its time is dropped only at the end.
            Basis::Time(state) if !self.scope.has_thread(tables, &tables[at.thread]) => {
                self.times.add(at, state, amount)
            }
            Basis::Time(state) => {
                let is_sample = matches!(state.activity, Activity::Running(_));
                self.first_sample = self.first_sample.or(is_sample.then_some(at.time));
                *self
                    .events
                    .entry((if is_sample { Lens::Cpu } else { Lens::Wall }, at.stack))
                    .or_default() += u64::from(state.activity != Activity::Running(Mode::Probe));
                self.times.add(at, state, amount);
                if state.activity == Activity::Waiting(Reason::Gil) {
                    self.times.add_gil_wait(at.time, length, amount);
                }
                self.compiles.add(at, tables);
                if self.is_polled() {
                    self.imports.add_time(at, amount, tables);
                }
                self.event_loops.add(at, state.activity, length, amount, tables);
                self.step_log.add_time(at, state.activity, amount);
            }
            // The pools keep their own sums, by allocator.
            Basis::Sum(Metric::Memory(..)) => {}
            Basis::Sum(metric) => {
                let sum = self.tallies.entry((metric, at.thread, at.stack)).or_default();
                *sum = sum.saturating_add(amount);
                if metric.lens_name() == snapshot::LENS {
                    let info = &tables[tables[at.thread].process];
                    self.times_held
                        .entry((info.labels.get("host").cloned(), info.start.pid))
                        .or_default()
                        .insert(at.time);
                }
            }
        }
    }

    /// Keeps what a record says beyond its charge.
    fn add_record(&mut self, record: Record, tables: &Tables) {
        if !matches!(record, Record::Completion(_)) {
            self.gpu.end_proofs();
        }
        match record {
            Record::Start(start) => self.start = start,
            Record::Merged(merged) => self.merged = Some(merged),
            Record::Progress(progress) => {
                (self.duration, self.losses) = (progress.time, progress.losses);
                self.observe_devices(progress.time);
            }
            Record::End(end) => self.duration = end.time,
            Record::Notice(notice) => self.notices.push(notice.text),
            Record::Coverage(coverage) => self.add_coverage(&coverage, tables),
            Record::Totals(totals) if self.scope.has_process(tables, totals.process) => {
                self.totals.insert(totals.process, totals);
            }
            Record::ProcessEnd(end) if !self.scope.is_over(end.time) => self.end_process(&end, tables),
            Record::Usage(usage)
                if self.scope.has_time(usage.time) && self.scope.has_process(tables, usage.process) =>
            {
                self.add_usage(usage, &tables[usage.process])
            }
            Record::Limit(limit)
                if !self.scope.is_over(limit.time) && self.scope.has_process(tables, limit.process) =>
            {
                self.gauges.entry(limit.process).or_default().limit = Some(limit);
            }
            Record::Baseline(baseline) if self.scope.has_process(tables, baseline.process) => {
                self.gauges.entry(baseline.process).or_default().baseline = baseline.regions;
            }
            Record::Crash(crash) if self.admits(crash.at, tables) => {
                _ = self.crashes.entry(tables[crash.at.thread].process).or_insert(crash)
            }
            // Every thread's blocks count here, since together they decide when the peak was.
            Record::Allocation(allocation) if self.admits(allocation.at, tables) => {
                self.add_allocation(&allocation, tables)
            }
            Record::Free(free) if !self.scope.is_over(free.time) => {
                self.pools.values_mut().any(|stats| stats.free(free.block, free.time));
            }
            Record::FailedAllocation(FailedAllocation { at, allocator, size, code })
                if self.admits(at, tables) && self.scope.has_thread(tables, &tables[at.thread]) =>
            {
                let (largest, count) =
                    self.failures.entry((allocator, code, at.thread, at.stack)).or_default();
                (*largest, *count) = (size.max(*largest), *count + 1);
            }
            other => self.add_gpu(other, tables),
        }
    }

    fn add_allocation(&mut self, allocation: &Allocation, tables: &Tables) {
        let (allocator, thread) = (&tables[allocation.allocator], &tables[allocation.at.thread]);
        let is_scaled = allocator.pool == Pool::Heap && is_from_window(allocation, self.start.sample_bytes);
        self.pools.entry(allocator.pool).or_default().allocate(
            allocation,
            thread.process,
            allocator,
            is_scaled,
        );
        if allocator.pool == Pool::Tensor && self.step_log.is_marked(allocation.at.thread) {
            let levels =
                self.pools[&Pool::Tensor].levels.iter().filter(|level| level.process == thread.process);
            self.step_log
                .add_tensors(allocation.at, levels.fold(0, |sum, level| sum.saturating_add(level.held)));
        }
        self.first_moments.add(allocation, allocator, tables);
        if allocator.pool == Pool::Rss
            && !allocation.block.is_carried()
            && self.imports.add(allocation, thread.process, tables)
        {
            self.pools.values_mut().for_each(|stats| stats.on_import(thread.process));
        }
        if matches!(allocator.pool, Pool::Gpu | Pool::Tensor) {
            self.with_devices.insert(thread.process);
        }
        *self.events.entry((allocator.pool.lens(), allocation.at.stack)).or_default() +=
            u64::from(self.scope.has_thread(tables, thread));
    }

    fn add_usage(&mut self, usage: Usage, info: &ProcessInfo) {
        let level = |pool| self.pools.get(&pool)?.on_host(usage.process);
        let (heap, pages) = (level(Pool::Heap).map_or(0, |level| level.held), level(Pool::Rss));
        let pages @ [.., copied] = pages.map_or([0; 3], |level| [level.held, level.peak, level.copied]);
        let is_latest = self.gauges.entry(usage.process).or_default().add(usage, heap, pages);
        if is_latest && info.end.is_none() {
            self.job_memory.add(&usage, info, copied);
            self.observe(usage.process, &Pool::ALL, usage.time);
        }
        self.job_memory.add_pss(&usage);
    }

    fn end_process(&mut self, end: &ProcessEnd, tables: &Tables) {
        if end.ending != Ending::Exec && self.scope.has_process(tables, end.process) {
            let first = || (0..).map(ProcessId).find(|&id| self.scope.has_process(tables, id));
            let main_pid =
                *self.main_pid.get_or_insert_with(|| tables[first().unwrap_or(end.process)].start.pid);
            if self.job_memory.mark(end.process, end.time, tables[end.process].start.pid == main_pid) {
                self.pools.values_mut().for_each(PoolStats::mark);
            }
        }
        self.job_memory.remove(end.process, end.time);
        self.state.end_process(end);
        self.with_devices.remove(&end.process);
        self.gpu.end_process(end.process);
        self.pools.values_mut().for_each(|stats| stats.end_process(end.process, end.ending != Ending::Exec));
    }

    /// A process's pools are observed only at times that are the same whichever other processes are in scope.
    fn observe(&mut self, process: ProcessId, pools: &[Pool], time: Micros) {
        for &pool in pools.iter().filter(|pool| self.start.has(pool.lens())) {
            let stats = self.pools.entry(pool).or_default();
            stats.observe(process, time);
            stats.observe_total(time);
        }
    }

    fn observe_devices(&mut self, time: Micros) {
        if self.scope.has_time(time) {
            for process in self.with_devices.clone() {
                self.observe(process, &[Pool::Gpu, Pool::Tensor], time);
            }
            self.pools.values_mut().for_each(|stats| stats.observe_total(time));
        }
    }

    pub fn processes_in_scope(&self) -> impl Iterator<Item = ProcessId> {
        (0..self.tables.processes.len() as u32)
            .map(ProcessId)
            .filter(|&id| self.scope.has_process(&self.tables, id))
    }

    pub(crate) fn admits(&self, at: Moment, tables: &Tables) -> bool {
        self.scope.has_time(at.time) && self.scope.has_process(tables, tables[at.thread].process)
    }

    fn add_coverage(&mut self, coverage: &Coverage, tables: &Tables) {
        if coverage.active && self.scope.has_process(tables, coverage.process) {
            self.covered.entry((coverage.lens, coverage.process)).or_insert(coverage.time);
            if matches!(coverage.lens, Lens::Gpu | Lens::Tensor) && tables[coverage.process].end.is_none() {
                self.with_devices.insert(coverage.process);
            }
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

    /// The built-in metrics, whether or not their lenses were on, and then those that the recording defines.
    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        let is_first = |&(index, metric): &(usize, &Option<Metric>)| !self.defined[..index].contains(metric);
        Metric::built_in()
            .chain(self.defined.iter().enumerate().filter(is_first).filter_map(|(_, metric)| *metric))
    }

    pub(crate) fn defined_metric(&self, id: MetricId) -> Option<Metric> {
        *self.defined.get(id.index())?
    }

    /// A merged recording may have several, from different releases.
    pub(crate) fn definitions_of(
        &self,
        metric: &'static DefinedMetric,
    ) -> impl Iterator<Item = &MetricDefinition> {
        let all = self.tables.metrics().iter().zip(&self.defined);
        all.filter(move |(_, own)| **own == Some(Metric::Defined(metric))).map(|(definition, _)| definition)
    }

    /// Whether `gpuprof snapshot` made it, so that it has no events.
    pub fn is_snapshot(&self) -> bool {
        self.start.lenses == [snapshot::LENS]
    }

    /// Whether `gpuprof dump` made it, or a part of it.
    pub fn is_dump(&self) -> bool {
        self.start.has_named(state::DUMP)
    }

    /// Whether it was made without eBPF, or a part of it was.
    pub fn is_polled(&self) -> bool {
        self.start.has_named(polling::LENS)
    }

    /// Whether it has the kernel's figures for its processes' memory.
    pub fn has_gauges(&self) -> bool {
        self.gauges.values().any(|gauges| gauges.first.is_some())
    }

    pub fn has_surveys(&self) -> bool {
        !self.state.0.is_empty()
    }

    /// Whether the metric's lens was on.
    pub fn has(&self, metric: Metric) -> bool {
        self.start.has_named(metric.lens_name())
            && (metric.lens().is_some() || self.defined.contains(&Some(metric)))
    }

    /// Roughly, how many events a metric is made of.
    pub fn events_of(&self, metric: Metric) -> u64 {
        let lenses = match metric.lens() {
            lens if self.tallies.keys().any(|key| key.0.lens() == lens) => return self.records,
            Some(Lens::Wall | Lens::Gil) => vec![Lens::Cpu, Lens::Wall],
            lens => Vec::from_iter(lens),
        };
        self.events.iter().filter(|(key, _)| lenses.contains(&key.0)).map(|entry| entry.1).sum()
    }

    /// The metric of the first lens that was on.
    pub fn default_metric(&self) -> Metric {
        self.metrics().find(|&metric| self.has(metric)).unwrap_or(Metric::Cpu)
    }

    /// In a fixed order, and without zeros. A thread and stack may come more than once.
    pub fn costs(&self, metric: Metric) -> Vec<Cost> {
        let mut costs = match metric {
            Metric::Cpu | Metric::Wall | Metric::Gil | Metric::GilHeld | Metric::Probes => {
                self.times.costs(|state| metric.counts(state))
            }
            Metric::Calls
            | Metric::GpuWait
            | Metric::GpuLaunches
            | Metric::GpuCopied
            | Metric::Defined(_) => {
                let own = self.tallies.iter().filter(|(key, _)| key.0 == metric);
                own.map(|(&(_, thread, stack), &value)| Cost { thread, stack, waiting: None, value })
                    .collect()
            }
            _ if self.unavailable(metric).is_some() => Vec::new(),
            Metric::Memory(pool, measure) => {
                self.pools.get(&pool).into_iter().flat_map(|stats| stats.costs(measure)).collect()
            }
        };
        costs.retain(|cost| cost.value > 0 && self.scope.has_thread(&self.tables, &self.tables[cost.thread]));
        costs.sort_unstable_by_key(|cost| (cost.thread, cost.stack, cost.waiting, cost.value));
        costs
    }
}
