//! Findings in words.

use super::describe;
use crate::{
    Terminal,
    leaks::wording,
    units::{bytes, count, counted, time},
};
use gpuprof_analysis::{
    View,
    overview::{Evidence, Finding},
};

fn words(evidence: &Evidence) -> (&'static str, String) {
    match evidence {
        Evidence::Growth { process, verdict, place, bytes_per_second } => (
            "Memory grows",
            format!(
                "{}: {process}'s {place} grows by {}/s",
                wording(*verdict, true).0,
                bytes(*bytes_per_second)
            ),
        ),
        Evidence::StarvedLoop { process, share, in_workers } => {
            let remedy = if *in_workers {
                "Add workers, or make each item cheaper"
            } else {
                "Give it workers, with num_workers"
            };
            (
                "Starved loop",
                format!(
                    "{process} spends {:.0}% of its time getting batches from its DataLoader. {remedy}",
                    100.0 * share
                ),
            )
        }
        Evidence::BusyWorkers { workers, loop_share_of_a_cpu: share } => (
            "Starved loop?",
            format!(
                "the DataLoader's {} never rest, while its loop runs for {:.0}% of the time. `--lenses wall` would tell for sure",
                counted(*workers as u64, "worker"),
                100.0 * share
            ),
        ),
        Evidence::GilContention { waited_us, held_us } => (
            "GIL contention",
            format!(
                "threads waited {} for the GIL, and held it for {}. Use processes for the Python work",
                time(*waited_us),
                time(*held_us)
            ),
        ),
        Evidence::SyncInLoop { call, calls, wait_us } => (
            "Sync in a loop",
            format!(
                "one line blocked {} times in {call}, for {}. Nothing new is queued meanwhile: read results less often",
                count(*calls),
                time(*wait_us)
            ),
        ),
        Evidence::Churn { blocks_per_second } => (
            "Allocation churn",
            format!("one line allocates ~{} blocks a second. Reuse them", count(*blocks_per_second)),
        ),
        Evidence::PageChurn { bytes_per_second, peak } => (
            "Page churn",
            format!(
                "~{}/s is faulted in and given back, for a peak of ~{}. Reuse buffers, or raise MALLOC_MMAP_THRESHOLD_ and MALLOC_TRIM_THRESHOLD_",
                bytes(*bytes_per_second),
                bytes(*peak)
            ),
        ),
        Evidence::Oversubscribed { threads, cpus } => (
            "More threads than cores",
            format!(
                "{threads} busy threads share {}. Lower OMP_NUM_THREADS, or the number of workers",
                counted((*cpus).into(), "CPU")
            ),
        ),
    }
}

pub fn write(view: &View, finding: &Finding, out: &mut Terminal) {
    let (title, evidence) = words(&finding.evidence);
    out.heading(title, &format!("{evidence}."));
    if let Some(row) = &finding.own_line {
        out.line(
            format!("most at {}  {}", describe(view, &row.group), row.source.as_deref().unwrap_or_default())
                .trim_end(),
        );
    }
    out.whole_line(&format!("$ {}", finding.command), true);
}
