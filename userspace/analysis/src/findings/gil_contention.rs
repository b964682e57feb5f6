//! Threads that take turns with the GIL.

use super::{Finding, queued, top_line};
use crate::{Metric, View, units::time};
use gpuprof_recording::{Lens, Micros};
use serde::Serialize;

/// The waiting must be one part in this many of the capture, and of the time for which the GIL was held. Less is what a
/// helper thread's occasional turn costs.
const LEAST_WAITING: f64 = 5.0;
/// And it must go on for one part in this many of the capture.
const LEAST_LASTING: u64 = 10;

#[derive(Serialize)]
#[serde(tag = "kind", rename = "gil-contention")]
struct Evidence {
    waited_us: Micros,
    held_us: Micros,
}

pub(super) fn find(view: &View) -> Option<Finding> {
    let (waited_us, held_us) = (view.total(Metric::Gil), view.total(Metric::GilHeld));
    // Many threads that wake at once wait long in sum, but only for a moment. A store's sums have no times to tell that by.
    let has_times = view.profile.merged.is_none_or(|it| !it.summed);
    let lasts = !has_times || view.profile.times.contended() > view.duration() / LEAST_LASTING;
    let holding = view.costs(Metric::GilHeld);
    let (held, span, queued) = (held_us as f64, view.duration().max(held_us) as f64, queued(&holding));
    // While the holder waits for a CPU, so would processes. Without that time each wait would be shorter, and a thread would
    // less often find the GIL taken.
    let shorter = 1.0 - queued / held.max(1.0);
    let rarer = shorter * span / (span - queued).max(1.0);
    (lasts && waited_us as f64 * shorter * rarer > (span - queued) / LEAST_WAITING).then(|| {
        // The holder may be among the threads that went unseen.
        let sees_all = view.profile.gaps(Lens::Gil).next().is_none();
        let [waited, held] = [waited_us, held_us].map(time);
        let explanation = format!(
            "threads waited {waited} for the GIL, and held it for {held}. Use processes for the Python work"
        );
        // The gain depends on how many CPUs the processes would have, so the waiting only ranks it.
        let urgency = waited_us as f64 / (waited_us as f64 + held_us as f64);
        Finding { urgency, ..Finding::new("GIL contention", explanation, Evidence { waited_us, held_us }) }
            .at(view, top_line(view, &holding).filter(|_| sees_all))
            .shown_by(view, "report", "--metric gil")
    })
}
