//! One line that blocks on the GPU again and again, as `.item()` in a training loop does.

use super::{Finding, cache_thrash, pageable_copies};
use crate::{
    Group, Metric, View,
    cuda::Waiting,
    units::{count, time},
};
use gpuprof_recording::{Direction, Micros, ThreadId};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::cell::LazyCell;

/// Fewer calls are no loop.
const FEWEST_CALLS: u64 = 20;
/// The line must wait for one part in this many of the capture.
const LEAST_WAITING: u64 = 10;
/// A wait is harmless if it ends a step of this many launches, and such waits leave the device idle for less than one part
/// in so many of the capture.
const STEP_LAUNCHES: u64 = 10;
const LEAST_IDLE: u64 = 20;

#[derive(Serialize)]
#[serde(tag = "kind", rename = "sync-in-loop")]
struct Evidence {
    call: String,
    calls: u64,
    wait_us: Micros,
}

/// Whether a line copies to a device, and nothing from one.
fn only_uploads(view: &View, line: &Group) -> bool {
    let copies =
        view.profile.gpu.copies.keys().filter(|&&(_, thread, stack)| view.is_on(line, thread, stack));
    let directions: Vec<_> = copies.map(|(route, ..)| route.direction).collect();
    directions.contains(&Direction::HostToDevice) && !directions.contains(&Direction::DeviceToHost)
}

/// Whether the host queues more straight after each wait, as when it reads one loss in a long step. The device's idle time in
/// `copying` is the fault of another line, and would remain without this one.
fn refills_at_once(view: &View, line: &Group, waits: &Waiting, copying: Micros) -> bool {
    let sites = view.profile.gpu.times.values().flat_map(|device| &device.idle_after);
    let here = sites.filter(|(site, _)| view.is_on(line, site.0, site.1));
    let (count, idle) = here.fold((0, 0u64), |sums, (_, it)| (sums.0 + it.0, sums.1.saturating_add(it.1)));
    let (processes, launches) = waiting_on(view, line);
    let period = view.duration().saturating_mul(processes) / waits.calls;
    idle.saturating_sub(copying).checked_div(count).is_some_and(|mean| mean < period / LEAST_IDLE)
        && launches / waits.calls >= STEP_LAUNCHES
}

/// How many processes wait on a line, and how many launches they make.
fn waiting_on(view: &View, line: &Group) -> (u64, u64) {
    let process = |thread: ThreadId| view.profile.tables[thread].process;
    let waits = view.profile.gpu.waits.keys().filter(|site| view.is_on(line, site.0, site.1));
    let waiting: FxHashSet<_> = waits.map(|site| process(site.0)).collect();
    let launches =
        view.costs(Metric::GpuLaunches).into_iter().filter(|it| waiting.contains(&process(it.thread)));
    (waiting.len() as u64, launches.fold(0, |sum, it| sum.saturating_add(it.value)))
}

pub(super) fn find(view: &View) -> Option<Finding> {
    let is_long = |wait_us: Micros| wait_us > view.duration() / LEAST_WAITING;
    let is_hot = |it: &Waiting| !it.held_up && it.calls >= FEWEST_CALLS && is_long(it.wait_us);
    // An upload that waits for no kernel is only a copy.
    let is_only_copying = |line: &Group| {
        only_uploads(view, line)
            && !is_long(view.waits_on(line).fold(0, |sum, it| sum.saturating_add(it.for_kernels)))
    };
    let (has_thrash, pageable) =
        (LazyCell::new(|| cache_thrash::find(view).is_some()), LazyCell::new(|| pageable_copies::line(view)));
    let mut hot = view.waiting_lines().into_iter().filter(|it| is_hot(&it.1));
    let (group, Waiting { call, calls, wait_us, .. }) = hot.find(|(line, it)| {
        let is_thrash = cache_thrash::frees_or_allocates(&it.call) && *has_thrash;
        // Saving a model blocks once for each tensor, with nothing launched between.
        let is_in_loop = view.total(Metric::GpuLaunches) == 0 || view.wait_rounds(line) >= FEWEST_CALLS;
        is_in_loop
            && !is_thrash
            && !refills_at_once(view, line, it, pageable.as_ref().map_or(0, |it| it.1))
            && !is_only_copying(line)
            && pageable.as_ref().is_none_or(|it| it.0 != *line)
    })?;
    let remedy = match only_uploads(view, &group) {
        true => "copy from pinned memory, with non_blocking=True",
        false => "read results less often",
    };
    let explanation = format!(
        "one line blocked {} times in {call}, for {}. Nothing new is queued meanwhile: {remedy}",
        count(calls),
        time(wait_us)
    );
    let finding = Finding::new("Sync in a loop", explanation, Evidence { call, calls, wait_us });
    // The device works meanwhile, so the wait is no gain, and only ranks it.
    let finding = Finding { urgency: wait_us as f64 / view.duration() as f64, ..finding };
    Some(finding.at(view, Some(group)).shown_by(view, "cuda", ""))
}
