//! One line that allocates a flood of heap blocks.

use super::{Finding, own_time, per_second};
use crate::{Grouping, Measure, Metric, Phase, View, imports::is_import, units::count};
use gpuprof_recording::Pool;
use serde::Serialize;

/// Below this many blocks a second, allocating takes no share of the time that is worth winning.
const LEAST_RATE: f64 = 100_000.0;
/// A block takes about 40 ns to make and free. With fewer than this many in a second of the line's own CPU time, they are
/// under a fiftieth of its work, and reusing them would win next to nothing.
const LEAST_DENSITY: f64 = 500_000.0;
/// The line must make this share of all blocks: a framework's steady background is nothing that its user can mend.
const LEAST_SHARE: f64 = 2.0 / 3.0;

#[derive(Serialize)]
#[serde(tag = "kind", rename = "churn")]
struct Evidence {
    blocks_per_second: u64,
}

pub(super) fn find(view: &View) -> Option<Finding> {
    let blocks = Metric::Memory(Pool::Heap, Measure::Count);
    // What a library allocates as it is imported is nothing that its user can mend, and nor is what a model's own passes do.
    let mut costs = view.costs(blocks);
    costs.retain(|cost| {
        !is_import(cost.stack, &view.profile.tables)
            && !matches!(view.phase(cost.stack), Phase::Forward | Phase::Backward | Phase::Optimizer)
    });
    let top = view.top_of(&costs, Grouping::OwnLine, 1).pop()?;
    let blocks_per_second = per_second(view, top.figures.own as f64);
    // The probes slow such a line most of all, and that must not hide it.
    let seconds = own_time(view, costs.iter().max_by_key(|cost| cost.value)?.thread)
        .max(view.duration() as f64 / 10.0)
        / 1e6;
    let made = top.figures.own as f64;
    let running = || view.sums(Metric::Cpu, Grouping::OwnLine).get(&top.group).map_or(0, |sums| sums.own);
    let is_churn = made > LEAST_RATE * seconds
        && made > LEAST_SHARE * view.total(blocks) as f64
        && made > LEAST_DENSITY * running() as f64 / 1e6;
    is_churn.then(|| {
        let explanation =
            format!("one line allocates ~{} blocks a second. Reuse them", count(blocks_per_second));
        Finding::new("Allocation churn", explanation, Evidence { blocks_per_second })
            .at(view, Some(top.group))
            .shown_by(view, "stats", "")
    })
}
