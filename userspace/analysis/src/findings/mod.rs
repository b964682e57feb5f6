//! The common faults that a recording shows. Each file here is one: its evidence, its thresholds, its line and its remedy.
//!
//! To add one, write its file, and name it in [`RULES`].

mod blocked_loop;
mod cache_thrash;
mod churn;
mod collector;
mod gil_contention;
mod growth;
mod hang;
mod idle_gpu;
mod oversubscribed;
mod page_churn;
mod pageable_copies;
mod recompiling;
mod slow_steps;
mod spinning;
mod starved_loop;
mod straggler;
mod sync_in_loop;
mod throttled;
mod tiny_launches;

use crate::{Cost, Group, Grouping, Metric, Row, View};
use gpuprof_recording::{Micros, Reason, ThreadId};
use serde::Serialize;
use std::collections::BTreeMap;

/// Findings that are equally urgent are shown in this order.
const RULES: &[fn(&View) -> Option<Finding>] = &[
    growth::find,
    throttled::find,
    recompiling::find,
    straggler::find,
    starved_loop::find,
    blocked_loop::find,
    collector::find,
    slow_steps::find,
    spinning::find,
    cache_thrash::find,
    pageable_copies::find,
    sync_in_loop::find,
    idle_gpu::find,
    tiny_launches::find,
    gil_contention::find,
    oversubscribed::find,
    churn::find,
    page_churn::find,
];

/// A shorter capture is mostly start-up.
const SHORTEST_CAPTURE: Micros = 500_000;

#[derive(Serialize)]
pub struct Finding {
    #[serde(skip)]
    pub title: &'static str,
    /// The cause with its figures, and the remedy, as sentences without the last full stop.
    #[serde(skip)]
    pub explanation: String,
    /// The finding's `kind`, and the fields that go with it.
    #[serde(flatten)]
    evidence: Box<dyn erased_serde::Serialize>,
    /// An estimate of the share of the job's time that the remedy would win, where one can be made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gain: Option<f64>,
    /// What findings are ranked by. For one about time it is the gain.
    #[serde(skip)]
    urgency: f64,
    #[serde(skip)]
    is_growth: bool,
    /// Of a hang, what an agent reports.
    #[serde(skip)]
    pub hang: Option<Hang>,
    /// The words before the line.
    #[serde(skip)]
    pub line_role: &'static str,
    pub own_line: Option<Row<()>>,
    /// Of growth, the line that adds to its holder. It may be the same line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored_at: Option<Row<()>>,
    /// The command that shows this finding in detail; empty if none does.
    pub command: String,
    /// That command's name and its flags, for a reader that has such views of its own.
    #[serde(skip)]
    pub shown_by: (&'static str, String),
}

impl Finding {
    /// `evidence` is a struct with `#[serde(tag = "kind", rename = "…")]`.
    fn new(title: &'static str, explanation: String, evidence: impl Serialize + 'static) -> Self {
        Self {
            title,
            explanation,
            evidence: Box::new(evidence),
            gain: None,
            urgency: 0.0,
            is_growth: false,
            hang: None,
            line_role: "most at",
            own_line: None,
            stored_at: None,
            command: String::new(),
            shown_by: Default::default(),
        }
    }

    fn winning(self, share: f64) -> Self {
        Self { gain: Some(share.clamp(0.0, 1.0)), urgency: share.clamp(0.0, 1.0), ..self }
    }

    /// A group without a line, such as a thread that runs no code of the user's, is not named.
    fn at(self, view: &View, line: Option<Group>) -> Self {
        Self { own_line: line.filter(|group| group.line.is_some()).map(|group| view.row(group, ())), ..self }
    }

    fn shown_by(self, view: &View, command: &'static str, flags: &str) -> Self {
        Self {
            command: format!("gpuprof {command} {} {flags}", view.options.recording).trim_end().into(),
            shown_by: (command, flags.into()),
            ..self
        }
    }
}

pub use hang::{Hang, find_all as hangs};

/// The hangs, or else the straggler.
pub(crate) fn of_ranks(view: &View) -> Vec<Finding> {
    let hangs = hangs(view);
    if hangs.is_empty() { Vec::from_iter(straggler::find(view)) } else { hangs }
}

/// The most urgent first.
pub fn all(view: &View) -> Vec<Finding> {
    let hangs = hangs(view);
    // Shares of the time mean nothing once stacks are left out, or in a job that stands still.
    if view.duration() < SHORTEST_CAPTURE || view.is_filtered() || !hangs.is_empty() {
        let growth = (!hangs.is_empty() && !view.is_filtered()).then(|| growth::find(view)).flatten();
        return hangs.into_iter().chain(growth).collect();
    }
    let mut findings: Vec<_> = RULES.iter().filter_map(|find| find(view)).collect();
    // A compiler keeps what it makes, so recompiling is the cause of growth that no other line explains.
    let place = |finding: &Finding| finding.own_line.as_ref().map(|row| row.group.clone());
    if let Some(compiler) = findings.iter().position(|it| it.title == recompiling::TITLE)
        && let Some(growth) = findings[..compiler].iter().position(|it| it.is_growth)
        && place(&findings[growth]).is_none_or(|line| Some(line) == place(&findings[compiler]))
    {
        findings[compiler].urgency = findings[compiler].urgency.max(findings[growth].urgency);
        findings.swap(growth, compiler);
    }
    findings.sort_by(|a, b| b.urgency.total_cmp(&a.urgency));
    findings
}

/// One thread's time in something.
struct Share {
    thread: ThreadId,
    costs: Vec<Cost>,
    /// Of the capture, less the time for which the thread waited for a CPU or was in probes. So neither a neighbour's load nor
    /// gpuprof changes it.
    share: f64,
}

/// Of the thread that has most time in the costs that are wanted. What a pool does for a thread is not that thread's time.
fn largest_share(view: &View, is_wanted: impl Fn(&Cost) -> bool) -> Option<Share> {
    let own = view.costs(view.time_metric()).into_iter().filter(|cost| cost.waiting != Some(Reason::Cpu));
    let mut by_thread = BTreeMap::<_, Vec<_>>::new();
    for cost in own.filter(|cost| is_wanted(cost) && !view.is_pools(cost.stack)) {
        by_thread.entry(cost.thread).or_default().push(cost);
    }
    let (thread, costs) = by_thread.into_iter().max_by_key(|(_, costs)| sum(costs) as u64)?;
    let share = sum(&costs) / own_time(view, thread).max(sum(&costs));
    Some(Share { thread, costs, share })
}

/// The capture's length, less the time that a thread spent in gpuprof's probes or waiting for a CPU.
fn own_time(view: &View, thread: ThreadId) -> f64 {
    let (times, probes) = (view.costs(view.time_metric()), view.costs(Metric::Probes));
    let queued = times.iter().filter(|cost| cost.waiting == Some(Reason::Cpu));
    view.duration() as f64 - sum(queued.chain(&probes).filter(|cost| cost.thread == thread))
}

/// Whether the job itself keeps the machine's CPUs busy.
fn fills_the_cpus(view: &View) -> bool {
    keeps_busy(view, view.profile.start.cpus)
}

fn keeps_busy(view: &View, cpus: u32) -> bool {
    const FULL_SHARE: f64 = 0.75;
    let running = view.total(Metric::Cpu) as f64 + view.total(Metric::Probes) as f64;
    running > FULL_SHARE * f64::from(cpus) * view.duration() as f64
}

/// The user's own line that has most of these costs, if it has more than half of them.
fn singled_out(view: &View, costs: &[Cost]) -> Option<Group> {
    let top = view.top_of(costs, Grouping::OwnLine, 1).pop()?;
    (top.figures.own as f64 > sum(costs) / 2.0).then_some(top.group)
}

fn sum<'a>(costs: impl IntoIterator<Item = &'a Cost>) -> f64 {
    costs.into_iter().map(|cost| cost.value as f64).sum()
}

/// The time spent waiting for a CPU.
fn queued(costs: &[Cost]) -> f64 {
    sum(costs.iter().filter(|cost| cost.waiting == Some(Reason::Cpu)))
}

fn per_second(view: &View, amount: f64) -> u64 {
    (amount * 1e6 / view.duration() as f64) as u64
}

/// The user's own line that has the most of these costs.
fn top_line(view: &View, costs: &[Cost]) -> Option<Group> {
    view.top_of(costs, Grouping::OwnLine, 1).pop().map(|row| row.group)
}
