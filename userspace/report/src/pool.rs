//! One section for each pool of memory.

use crate::rows::{describe, has_own_code};
use crate::{
    Terminal,
    units::{amount, bytes, count, counted, estimate, time},
};
use gpuprof_analysis::{
    Row, Unit, View,
    cuda::explain,
    file_name,
    overview::Resident,
    pool_summary::{Held, InPlace, Memory},
};
use gpuprof_recording::Pool;

pub const FIRST_TOUCH: &str =
    "a page counts for the line that first touched it, which may not be the one that allocated it";

/// What stands before the totals of a lens that was dropped.
pub const TOO_LOW: &str = "too low, since the lens was dropped: ";

pub(super) fn reconciliation(resident: &Resident, out: &mut Terminal) {
    let kinds: Vec<_> =
        resident.attributed.iter().map(|(kind, &size)| format!("~{} {kind}", bytes(size))).collect();
    let charged = if kinds.is_empty() { "nothing".into() } else { kinds.join(", ") };
    let [before, after, remainder] =
        [resident.before, resident.after, resident.unattributed.unsigned_abs()].map(bytes);
    let rest = match u64::try_from(resident.unattributed.saturating_neg()) {
        Ok(older @ 1..) if older <= resident.before && resident.is_summed => {
            format!(
                "while {remainder} of older memory was given back, or left the sum with processes that exited"
            )
        }
        Ok(older @ 1..) if older <= resident.before => {
            format!("while {remainder} of older memory was given back")
        }
        Ok(1..) => format!("which is {remainder} more than the kernel counts"),
        _ => format!("which leaves {remainder} unattributed"),
    };
    let inherited = (resident.inherited > 0)
        .then(|| format!(", and forked children have {} from their parents", bytes(resident.inherited)));
    let is_higher = resident.peak - resident.peak / 20 > resident.before.max(resident.after);
    let peak = is_higher.then(|| format!(", and was {} at its highest", bytes(resident.peak)));
    out.paragraph(FIRST_TOUCH);
    out.paragraph(&format!(
        "by the kernel's count, RSS went from {before} to {after}{}; lines hold {charged}{}, {rest}",
        peak.unwrap_or_default(),
        inherited.unwrap_or_default()
    ));
    if resident.is_summed {
        let processes = counted(resident.processes_at_end as u64, "process");
        let pss = resident
            .pss_at_end
            .map(|pss| format!("; counted once (PSS), the {processes} at the end had ~{}", bytes(pss)));
        out.paragraph(&format!(
            "those are sums over the processes of each moment, and a shared page counts in each{}",
            pss.unwrap_or_default()
        ));
    }
    let largest: Vec<_> = resident
        .before_by_mapping
        .iter()
        .take(3)
        .map(|(name, size)| format!("{} in {}", bytes(*size), file_name(name)))
        .collect();
    if !largest.is_empty() {
        out.paragraph(&format!("from before the attach: {}", largest.join(", ")));
    }
}

pub fn write(view: &View, pool: Pool, memory: &Memory, out: &mut Terminal) {
    let (title, verb, unit, absent) = match pool {
        Pool::Rss => ("RSS", "made resident", "fault", ""),
        Pool::Heap => ("Heap", "allocated", "call", "not available: no allocator was probed"),
        Pool::Gpu => ("GPU", "allocated", "call", "not available: no CUDA runtime was found in the target"),
        Pool::Tensor => (
            "Tensors",
            "allocated",
            "tensor",
            "not available: PyTorch 1.13 or later was not found in the target",
        ),
    };
    if !memory.probed {
        return out.heading(title, absent);
    }
    let dropped = format!(" until the lens was dropped at {}", time(memory.cut_back_us.unwrap_or(0)));
    if pool == Pool::Tensor && memory.cut_back_us.is_some_and(|time| time <= view.profile.scope.from) {
        return out.heading(title, &format!("not available: they were seen only{dropped}"));
    }
    let figure = |value, margin, unit| {
        if memory.estimated { estimate(value, margin, unit) } else { amount(value, unit) }
    };
    let size = |value, margin| {
        if value == 0 && memory.estimated { "-".into() } else { figure(value, margin, Unit::Bytes) }
    };
    let margins = memory.held.margins.unwrap_or_default();
    let allocated = match memory.exact {
        Some(exact) => format!("{} {verb} in {}", bytes(exact.bytes), counted(exact.count, unit)),
        None => format!(
            "{} {verb} in {} {unit}{}",
            figure(memory.held.allocated, margins.allocated, Unit::Bytes),
            figure(memory.held.count, margins.count, Unit::Count),
            if memory.held.count == 1 { "" } else { "s" }
        ),
    };
    let held = match memory.held.peak.zip(memory.held.live_at_end) {
        _ if memory.held.count == 0 => String::new(),
        Some((peak, live)) => format!(
            "; peak {} at {}, {} live at the end",
            figure(peak, 0, Unit::Bytes),
            time(memory.peak_time_us),
            figure(live, 0, Unit::Bytes)
        ),
        None => "; peak and live are not available".into(),
    };
    let too_low = if pool == Pool::Heap && memory.dropped { TOO_LOW } else { "" };
    out.heading(
        title,
        &format!(
            "{too_low}{allocated}{}{held}",
            match view.profile.start.launched {
                _ if pool == Pool::Tensor && memory.cut_back_us.is_some() => &dropped,
                _ if view.is_narrowed() => " within the filters",
                true => "",
                false => " since the attach",
            }
        ),
    );
    let row = |row: &Row<Held>| {
        let Held { allocated, count: calls, peak, live_at_end, margins, .. } = row.figures;
        let margins = margins.unwrap_or_default();
        let [peak, live] = [(peak, margins.peak), (live_at_end, margins.live)]
            .map(|(held, margin)| held.map(|held| size(held, margin)).unwrap_or_default());
        // No line can have made more calls than the kernel counted in all.
        let calls = match memory.exact.filter(|exact| calls > exact.count && margins.count >= calls / 5) {
            Some(exact) => format!("<{}", count(exact.count + 1)),
            None => figure(calls, margins.count, Unit::Count),
        };
        vec![
            size(allocated, margins.allocated),
            calls,
            peak,
            live,
            describe(view, &row.group),
            row.source.clone().unwrap_or_default(),
        ]
    };
    for (title, rows) in [("own line", &memory.own_lines), ("own function", &memory.own_functions)] {
        if (has_own_code(rows) || matches!(pool, Pool::Gpu | Pool::Tensor))
            && (title == "own line" || (pool == Pool::Heap && rows.len() > 1))
        {
            out.table(
                &["allocated", &format!("{unit}s"), "peak", "live", title, ""],
                4,
                rows.iter().map(row),
            );
        }
    }
    if memory.places.len() > 1 || memory.places.iter().any(|it| it.on_device) {
        places(&memory.places, out);
    }
    let caches = memory.caches.iter().map(|cache| {
        let sizes = [cache.allocated, cache.reserved, cache.most_allocated, cache.most_reserved].map(bytes);
        sizes.into_iter().chain([cache.place.clone(), cache.label.clone()]).collect()
    });
    out.table(
        &["allocated", "reserved", "most allocated", "most reserved", "PyTorch's cache", "process"],
        4,
        caches,
    );
    let failures = memory.failures.iter().map(|Row { group, figures: failure, .. }| {
        let result = match failure.code {
            0 => "null".into(),
            code if pool == Pool::Gpu => format!("{} ({code})", explain(code).0),
            code => format!("error {code}"),
        };
        vec![
            count(failure.calls),
            bytes(failure.largest),
            format!("{}: {result}", failure.function),
            describe(view, group),
        ]
    });
    out.table(&["failed", "largest", "call", "own line"], 2, failures);
}

pub fn places(places: &[InPlace], out: &mut Terminal) {
    let rows =
        places.iter().map(|it| vec![bytes(it.peak), bytes(it.live), it.place.clone(), it.label.clone()]);
    out.table(&["peak", "live", "where", "process"], 2, rows);
}
