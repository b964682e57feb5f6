//! The processes in a recording, and how soon each was probed.

use crate::{Metric, View};
use gpuprof_recording::{Ending, Lens, Micros, Origin, ProcessId};
use serde::Serialize;
use std::cmp::Reverse;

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

/// Allocator probes go into a new process just after it starts, and it allocates unseen until then.
#[derive(Default, Serialize)]
pub struct ProbeDelay {
    pub probed: usize,
    pub median_us: Micros,
    pub longest_us: Micros,
    /// New processes that ended first, or were passed over.
    pub never_probed: usize,
}

impl View<'_> {
    pub(super) fn processes(&self) -> Vec<ProcessRow> {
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
                Origin::Fork(parent) | Origin::FoundUnder(parent) => Some(tables[parent].start.pid),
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
                signal: match ending {
                    Some(Ending::Signalled(signal)) => Some(signal),
                    Some(Ending::OutOfMemory) => Some(9),
                    _ => None,
                },
                ran_exec: ending == Some(Ending::Exec),
            });
        }
        rows.sort_by_key(|row| Reverse(row.cpu_us));
        rows
    }

    /// `None` if no process started during the capture, or the heap lens was off.
    pub(super) fn probe_delay(&self) -> Option<ProbeDelay> {
        let (profile, tables) = (self.profile, &self.profile.tables);
        // For each fork, its time, and when any program that it went on to run was first covered.
        let mut forks: Vec<(Micros, Option<Micros>)> = Vec::new();
        let mut fork_of: Vec<Option<usize>> = Vec::new();
        for (info, id) in tables.processes.iter().zip((0..).map(ProcessId)) {
            fork_of.push(match info.start.origin {
                Origin::Fork(_) if profile.scope.has_process(tables, id) => {
                    forks.push((info.start.time, None));
                    Some(forks.len() - 1)
                }
                Origin::Exec(before) => fork_of[before.index()],
                _ => None,
            });
            if let Some(fork) = fork_of[id.index()] {
                forks[fork].1 = forks[fork].1.or(profile.covered.get(&(Lens::Heap, id)).copied());
            }
        }
        let mut delays: Vec<_> =
            forks.iter().filter_map(|&(born, covered)| Some(covered?.saturating_sub(born))).collect();
        delays.sort_unstable();
        (profile.start.has(Lens::Heap) && !forks.is_empty()).then(|| ProbeDelay {
            probed: delays.len(),
            median_us: delays.get(delays.len() / 2).copied().unwrap_or(0),
            longest_us: delays.last().copied().unwrap_or(0),
            never_probed: forks.len() - delays.len(),
        })
    }
}
