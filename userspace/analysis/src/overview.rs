//! What `gpuprof report` says. Its JSON is these structs.

pub use crate::grouping::Sums;
use crate::{Cost, Group, Grouping, Measure, Metric, Quality, View};
use gpuprof_recording::{Ending, Lens, Losses, Micros, Mode, Origin, Pool, ProcessId};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

#[derive(Serialize)]
pub struct Overview {
    pub host: String,
    pub kernel: String,
    pub started_unix_us: Micros,
    pub duration_us: Micros,
    /// Whether gpuprof started the target. If not, what it allocated earlier is not known.
    pub launched: bool,
    pub lenses: Vec<String>,
    /// Busiest first.
    pub processes: Vec<ProcessRow>,
    pub cpu: Option<Cpu>,
    pub memory: BTreeMap<Pool, Memory>,
    pub losses: Losses,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct ProcessRow {
    pub label: String,
    pub pid: u32,
    pub parent_pid: Option<u32>,
    /// Its pid inside its container.
    pub inner_pid: Option<u32>,
    pub name: String,
    pub rank: Option<u32>,
    pub command: Vec<String>,
    pub python: Option<String>,
    pub cpu_us: Micros,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    pub ran_exec: bool,
}

#[derive(Serialize)]
pub struct Cpu {
    pub total_us: Micros,
    pub kernel_us: Micros,
    /// Spent in gpuprof's probes, and left out of every other figure.
    pub probe_us: Micros,
    pub frequency: u32,
    pub first_sample_us: Option<Micros>,
    pub quality: Quality,
    pub own_lines: Vec<Row<Sums>>,
    pub own_functions: Vec<Row<Sums>>,
    pub functions: Vec<Row<Sums>>,
}

#[derive(Serialize)]
pub struct Memory {
    /// Whether any process had this pool's allocator, and was probed.
    pub probed: bool,
    /// Whether all but `exact` come from sampled stacks.
    pub estimated: bool,
    pub sample_bytes: u64,
    /// Counted in the kernel. Absent when a filter takes only part of a process.
    pub exact: Option<Exact>,
    #[serde(flatten)]
    pub held: Held,
    pub peak_time_us: Micros,
    pub quality: Quality,
    pub own_lines: Vec<Row<Held>>,
    pub own_functions: Vec<Row<Held>>,
    pub failures: Vec<Row<Failure>>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Exact {
    pub bytes: u64,
    pub count: u64,
    pub failures: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Held {
    pub allocated: u64,
    pub count: u64,
    pub peak: u64,
    pub live: u64,
}

#[derive(Serialize)]
pub struct Failure {
    pub function: String,
    /// 0 for a null pointer.
    pub code: u32,
    pub calls: u64,
    pub largest: u64,
}

#[derive(Serialize)]
pub struct Row<T> {
    #[serde(flatten)]
    pub group: Group,
    /// The line's text, if the recording has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(flatten)]
    pub figures: T,
}

impl Overview {
    pub fn keep_only(&mut self, lens: Lens) {
        self.cpu.take_if(|_| lens != Lens::Cpu);
        self.memory.retain(|pool, _| pool.lens() == lens);
    }
}

impl View<'_> {
    /// With at most `rows` rows in each table.
    pub fn overview(&self, rows: usize) -> Overview {
        let profile = self.profile;
        let pools = Pool::ALL.into_iter().filter(|pool| profile.start.has(pool.lens()));
        let mut warnings: Vec<_> =
            profile.damage.iter().map(ToString::to_string).chain(profile.notices.clone()).collect();
        for caveat in Metric::all().flat_map(|metric| profile.caveats(metric)) {
            if !warnings.contains(&caveat) {
                warnings.push(caveat);
            }
        }
        Overview {
            host: profile.start.host.clone(),
            kernel: profile.start.kernel.clone(),
            started_unix_us: profile.start.unix_time,
            duration_us: profile
                .duration
                .min(profile.scope.to.unwrap_or(Micros::MAX))
                .saturating_sub(profile.scope.from),
            launched: profile.start.launched,
            lenses: profile.start.lenses.clone(),
            processes: self.processes(),
            cpu: profile.start.has(Lens::Cpu).then(|| self.cpu(rows)),
            memory: pools.map(|pool| (pool, self.memory(pool, rows))).collect(),
            losses: profile.losses,
            warnings,
        }
    }

    fn processes(&self) -> Vec<ProcessRow> {
        let tables = &self.profile.tables;
        let (mut cpu, mut parents) = (vec![0u64; tables.processes.len()], Vec::new());
        for cost in self.costs(Metric::Cpu) {
            let time = &mut cpu[tables[cost.thread].process.index()];
            *time = time.saturating_add(cost.value);
        }
        let mut rows = Vec::new();
        for (info, id) in tables.processes.iter().zip((0..).map(ProcessId)) {
            parents.push(match info.start.origin {
                Origin::Found => None,
                Origin::Fork(parent) => Some(tables[parent].start.pid),
                Origin::Exec(before) => parents[before.index()],
            });
            let (identity, ending) = (info.identity.clone(), info.end.map(|end| end.ending));
            // The moment between a fork and its exec is not worth a row.
            if !self.profile.scope.has_process(tables, id)
                || (ending == Some(Ending::Exec) && cpu[id.index()] == 0)
            {
                continue;
            }
            rows.push(ProcessRow {
                label: self.process_label(id),
                pid: info.start.pid,
                parent_pid: parents[id.index()],
                inner_pid: identity.inner_pid,
                name: identity.name,
                rank: identity.rank,
                command: identity.command,
                python: identity.python,
                cpu_us: cpu[id.index()],
                exit_code: if let Some(Ending::Exited(code)) = ending { Some(code) } else { None },
                signal: if let Some(Ending::Signalled(signal)) = ending { Some(signal) } else { None },
                ran_exec: ending == Some(Ending::Exec),
            });
        }
        rows.sort_by_key(|row| Reverse(row.cpu_us));
        rows
    }

    fn row<T>(&self, group: Group, figures: T) -> Row<T> {
        let tables = &self.profile.tables;
        let source = group.line.and_then(|line| {
            let (_, content) = tables.sources.iter().find(|&(&file, _)| tables[file] == *group.file)?;
            let text = content.split(|&byte| byte == b'\n').nth(line as usize - 1)?;
            Some(String::from_utf8_lossy(text).trim_start_matches('\u{FEFF}').trim().to_owned())
        });
        Row { group, source, figures }
    }

    fn cpu(&self, rows: usize) -> Cpu {
        let top = |grouping| {
            let mut sums: Vec<_> =
                self.sums(Metric::Cpu, grouping).into_iter().filter(|(_, sums)| sums.own > 0).collect();
            sums.sort_unstable_by(|a, b| b.1.own.cmp(&a.1.own).then_with(|| a.0.cmp(&b.0)));
            sums.into_iter().take(rows).map(|(group, sums)| self.row(group, sums)).collect()
        };
        let kernel = self.profile.times(&[Mode::Kernel]).into_iter().filter(|cost| self.keeps(cost.stack));
        Cpu {
            total_us: self.total(Metric::Cpu),
            kernel_us: kernel.fold(0, |sum, cost| sum.saturating_add(cost.value)),
            probe_us: self.total(Metric::Probes),
            first_sample_us: self.profile.first_sample,
            frequency: self.profile.start.frequency,
            quality: self.profile.quality(Lens::Cpu),
            own_lines: top(Grouping::OwnLine),
            own_functions: top(Grouping::OwnFunction),
            functions: top(Grouping::Function),
        }
    }

    fn memory(&self, pool: Pool, rows: usize) -> Memory {
        let profile = self.profile;
        let [allocated, count, peak, live] =
            Measure::ALL.map(|measure| self.total(Metric::Memory(pool, measure)));
        let held = Held { allocated, count, peak, live };
        let totals = profile.totals.values().flat_map(|totals| &totals.allocators);
        let exact = totals.filter(|entry| profile.tables[entry.allocator].pool == pool).fold(
            Exact::default(),
            |sum, entry| Exact {
                bytes: sum.bytes.saturating_add(entry.bytes),
                count: sum.count.saturating_add(entry.count),
                failures: sum.failures.saturating_add(entry.failures),
            },
        );
        Memory {
            probed: profile.covered.keys().any(|&(lens, _)| lens == pool.lens()) || count > 0,
            estimated: profile.is_estimate(Metric::Memory(pool, Measure::Allocated)),
            sample_bytes: if pool == Pool::Heap { profile.start.sample_bytes } else { 0 },
            exact: Some(exact).filter(|_| profile.scope.takes_processes_whole() && !self.is_filtered()),
            held,
            peak_time_us: profile.pools.get(&pool).map_or(0, |books| books.peak_time),
            quality: profile.quality(pool.lens()),
            own_lines: self.top_held(pool, Grouping::OwnLine, held, rows),
            own_functions: self.top_held(pool, Grouping::OwnFunction, held, rows),
            failures: self.failures(pool, rows),
        }
    }

    /// Ranked by their largest share of any of the three sizes, so that a line that keeps little by
    /// little is not hidden by those that churn.
    fn top_held(&self, pool: Pool, grouping: Grouping, whole: Held, rows: usize) -> Vec<Row<Held>> {
        let [allocated, count, peak, live] =
            Measure::ALL.map(|measure| self.sums(Metric::Memory(pool, measure), grouping));
        let own = |sums: &FxHashMap<Group, Sums>, group: &Group| sums.get(group).map_or(0, |sums| sums.own);
        let figures = |group| Held {
            allocated: own(&allocated, group),
            count: own(&count, group),
            peak: own(&peak, group),
            live: own(&live, group),
        };
        let mut all: Vec<_> =
            count.keys().map(|group| (group, figures(group))).filter(|(_, held)| held.count > 0).collect();
        let share = |part: u64, whole: u64| (part as f64 / whole.max(1) as f64 * 1e9) as u64;
        let rank = |held: &Held| {
            // Next to the peak, a few bytes left at exit are no news.
            let shares = [
                share(held.allocated, whole.allocated),
                share(held.peak, whole.peak),
                share(held.live, whole.peak.max(whole.live)),
            ];
            shares.into_iter().max()
        };
        all.sort_unstable_by_key(|(group, held)| (Reverse(rank(held)), *group));
        all.truncate(rows);
        all.sort_by_key(|(_, held)| Reverse(held.allocated));
        all.into_iter().map(|(group, held)| self.row(group.clone(), held)).collect()
    }

    fn failures(&self, pool: Pool, rows: usize) -> Vec<Row<Failure>> {
        let mut merged: BTreeMap<_, (u64, u64)> = BTreeMap::new();
        for (&(allocator, code, thread, stack), &(largest, calls)) in &self.profile.failures {
            let allocator = &self.profile.tables[allocator];
            if allocator.pool == pool && self.keeps(stack) {
                let group = self.group(&Cost { thread, stack, value: calls }, Grouping::OwnLine);
                let sums = merged.entry((group, &allocator.name, code)).or_default();
                *sums = (sums.0.max(largest), sums.1 + calls);
            }
        }
        let mut merged: Vec<_> = merged.into_iter().collect();
        merged.sort_by_key(|(_, (_, calls))| Reverse(*calls));
        let row = |((group, function, code), (largest, calls)): ((_, &String, _), _)| {
            self.row(group, Failure { function: function.clone(), code, calls, largest })
        };
        merged.into_iter().take(rows).map(row).collect()
    }
}
