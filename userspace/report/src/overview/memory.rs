//! One section for each pool of memory.

use super::{describe, has_own_code};
use crate::{
    Terminal,
    units::{bytes, count, counted, time},
};
use gpuprof_analysis::{
    View, file_name,
    overview::{Held, Memory, OutOfMemory, Overview, Resident, Row},
};
use gpuprof_recording::Pool;

pub fn death(view: &View, death: &OutOfMemory, out: &mut Terminal) {
    let limit = death.limit.map(|limit| format!(", under a limit of {}", bytes(limit))).unwrap_or_default();
    out.heading(
        "Out of memory",
        &format!("the kernel killed {} at {} resident{limit}", death.label, bytes(death.resident)),
    );
    let rows = death.own_lines.iter().map(|row| {
        vec![
            format!("~{}", bytes(row.figures.own)),
            describe(view, &row.group),
            row.source.clone().unwrap_or_default(),
        ]
    });
    out.table(&["held then", "own line", ""], 1, rows);
}

fn reconciliation(resident: &Resident, out: &mut Terminal) {
    let kinds: Vec<_> =
        resident.attributed.iter().map(|(kind, &size)| format!("~{} {kind}", bytes(size))).collect();
    let charged = if kinds.is_empty() { "nothing".into() } else { kinds.join(", ") };
    let rest = if resident.unattributed < 0 {
        "less than that was added, on balance"
    } else {
        "more is unattributed"
    };
    let [before, after, remainder] =
        [resident.before, resident.after, resident.unattributed.unsigned_abs()].map(bytes);
    out.paragraph(&format!(
        "the kernel counts {before} when each process was first seen, and {after} when last; lines hold {charged}; {remainder} {rest}"
    ));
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

pub fn pool(view: &View, pool: Pool, memory: &Memory, overview: &Overview, out: &mut Terminal) {
    let (title, verb, unit, absent) = match pool {
        Pool::Rss => ("RSS", "made resident", "fault", ""),
        Pool::Heap => ("Heap", "allocated", "call", "not available: no allocator was probed"),
        Pool::Gpu => ("GPU", "allocated", "call", "not available: no CUDA runtime was found in the target"),
    };
    if !memory.probed {
        return out.heading(title, absent);
    }
    let about = if memory.estimated { "~" } else { "" };
    let size =
        |value| if value == 0 && memory.estimated { "-".into() } else { format!("{about}{}", bytes(value)) };
    let allocated = match memory.exact {
        Some(exact) => format!("{} {verb} in {}", bytes(exact.bytes), counted(exact.count, unit)),
        None => format!(
            "{about}{} {verb} in {about}{}",
            bytes(memory.held.allocated),
            counted(memory.held.count, unit)
        ),
    };
    let held = match memory.held.peak.zip(memory.held.live) {
        _ if memory.held.count == 0 => String::new(),
        Some((peak, live)) => format!(
            "; peak {about}{} at {}, {about}{} live at the end",
            bytes(peak),
            time(memory.peak_time_us),
            bytes(live)
        ),
        None => "; peak and live are not available".into(),
    };
    out.heading(
        title,
        &format!(
            "{allocated}{}{held}",
            match overview.launched {
                _ if view.is_narrowed() => " within the filters",
                true => "",
                false => " since the attach",
            }
        ),
    );
    let row = |row: &Row<Held>| {
        let Held { allocated, count: calls, peak, live } = row.figures;
        let [peak, live] = [peak, live].map(|held| held.map(size).unwrap_or_default());
        vec![
            size(allocated),
            format!("{about}{}", count(calls)),
            peak,
            live,
            describe(view, &row.group),
            row.source.clone().unwrap_or_default(),
        ]
    };
    for (title, rows) in [("own line", &memory.own_lines), ("own function", &memory.own_functions)] {
        if has_own_code(rows) && (pool == Pool::Heap || title == "own line") {
            out.table(
                &["allocated", &format!("{unit}s"), "peak", "live", title, ""],
                4,
                rows.iter().map(row),
            );
        }
    }
    overview.resident.iter().filter(|_| pool == Pool::Rss).for_each(|resident| reconciliation(resident, out));
    let failures = memory.failures.iter().map(|Row { group, figures: failure, .. }| {
        let result = if failure.code == 0 { "null".into() } else { format!("error {}", failure.code) };
        vec![
            count(failure.calls),
            bytes(failure.largest),
            format!("{}: {result}", failure.function),
            describe(view, group),
        ]
    });
    out.table(&["failed", "largest", "call", "own line"], 2, failures);
}
