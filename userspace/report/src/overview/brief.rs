//! The first screen: what the job is doing, its top lines, and its findings. The main finding comes last, beside the prompt.

use super::{cpu_time, deaths, disasters, finding, job, waiting, warn_of_traps};
use crate::{
    Terminal,
    rows::{describe, has_own_code},
    steps,
    units::{bytes, count_or_estimate, counted, percent, time},
};
use gpuprof_analysis::{Dimension, Grouping, Metric, Row, Sums, View, overview::Overview};
use gpuprof_recording::{Micros, Pool};

/// Of a terminal's 24, the prompt takes one, and the names of a capture's files two.
const LINES: usize = 21;
/// If one own line has this share of the time, the work is in a library, and that is divided instead.
const COVERS_ALL: f64 = 0.8;
/// A smaller holder is no part of any answer.
const NOTABLE_HOLDER: u64 = 16 << 20;
/// A snapshot from longer before the end says when it was taken.
const RECENT_SNAPSHOT: Micros = 2_000_000;

/// `said` has the warnings that the user has seen already.
pub fn write(view: &View, overview: &Overview, rows: usize, said: &[String], out: &mut Terminal) {
    // Such a capture was made for a section that the first screen has no room for.
    if overview.cpu.is_none() || overview.calls.is_some() {
        return super::write(view, overview, rows, out);
    }
    let repeated = view.repeated_warnings();
    let is_new = |warning: &&String| !said.contains(warning) && !repeated.contains(warning);
    let warnings: Vec<_> = overview.warnings.iter().filter(is_new).collect();
    // Rows give way first, and then the text of the warnings. A crash or the main finding is never cut.
    let layouts = (2..=rows.max(2)).rev().map(|rows| (rows, true)).chain([(2, false), (1, false)]);
    let mut screen = out.blank();
    for (rows, has_room) in layouts {
        screen = out.blank();
        write_screen(view, overview, rows, &warnings, has_room, &mut screen);
        if screen.height() <= LINES {
            break;
        }
    }
    out.append(screen);
}

/// What the job is doing, with its top lines.
pub(crate) fn summary(view: &View, overview: &Overview, rows: usize, out: &mut Terminal) {
    out.tight(|out| {
        job(view, overview, out);
        overview.steps.iter().for_each(|found| out.heading("Steps", &steps::in_a_line(found)));
        top_lines(view, overview, rows, out);
        memory(view, overview, out);
        gpu(overview, out);
    });
    warn_of_traps(overview, out);
    let lost = overview.losses.events();
    if lost > 0 {
        out.warning(&format!("{} lost, so figures may be too low", counted(lost, "event")));
    }
}

fn write_screen(
    view: &View,
    overview: &Overview,
    rows: usize,
    warnings: &[&String],
    has_room: bool,
    out: &mut Terminal,
) {
    deaths(overview, out);
    summary(view, overview, rows, out);
    match warnings.len() {
        count @ 1.. if !has_room => out.warning(&format!("--full has {}", counted(count as u64, "warning"))),
        _ => warnings.iter().for_each(|warning| out.warning(warning)),
    }
    let mut ending = out.blank();
    disasters(view, overview, 2, &mut ending);
    let mut findings = overview.findings.iter();
    if let Some(main) = (ending.height() == 0).then(|| findings.next()).flatten() {
        finding(view, main, &mut ending);
    }
    let lesser: Vec<_> = findings
        .map(|it| match &it.own_line {
            Some(row) => format!("{} at {}", it.title, describe(view, &row.group)),
            None => it.title.into(),
        })
        .collect();
    if !lesser.is_empty() {
        out.tight(|out| out.heading("Also", &lesser.join("; ")));
    }
    if ending.height() == 0 {
        let title = if overview.deaths.is_empty() { "No findings" } else { "No other findings" };
        ending.heading(title, "the full report has every lens, and how complete the capture was");
        ending.whole_line(&format!("$ gpuprof report {} --full", view.options.recording), true);
    }
    out.append(ending);
}

fn top_lines(view: &View, overview: &Overview, rows: usize, out: &mut Terminal) {
    let (top, total) = match (&overview.leading_thread, &overview.cpu) {
        (Some(thread), _)
            if has_own_code(&thread.own_lines) || thread.split.running_us < thread.split.total_us / 2 =>
        {
            let total = thread.split.total_us;
            out.heading(
                "Time",
                &format!("{} [{}] is {}", thread.name, thread.tid, waiting::parts(&thread.split, 3)),
            );
            waiting::lines(
                view,
                thread.own_lines.iter().take(rows).filter(|it| it.figures.total_us > total / 100),
                total,
                out,
            );
            (thread.own_lines.first().map_or(0, |row| row.figures.running_us), total)
        }
        (_, Some(cpu)) if cpu.total_us > 0 => {
            out.heading("CPU", &cpu_time(cpu));
            let (title, lines) = if has_own_code(&cpu.own_lines) {
                ("own line", &cpu.own_lines)
            } else {
                ("function", &cpu.functions)
            };
            let row = |Row { group, source, figures }: &Row<Sums>| {
                let source = source.clone().unwrap_or_default();
                vec![time(figures.own), percent(figures.own, cpu.total_us), describe(view, group), source]
            };
            out.table(&["time", "share", title, ""], 2, lines.iter().take(rows).map(row));
            (
                cpu.own_lines.first().filter(|_| title == "own line").map_or(0, |row| row.figures.own),
                cpu.total_us,
            )
        }
        (_, Some(cpu)) => return super::cpu(view, cpu, out),
        (_, None) => return,
    };
    if top as f64 > COVERS_ALL * total as f64 && overview.findings.iter().all(|it| it.own_line.is_none()) {
        inside_libraries(view, rows.min(3), out);
    }
}

/// The modules that take most CPU time, or the functions if no model has much of it.
fn inside_libraries(view: &View, rows: usize, out: &mut Terminal) {
    let modules = view.summary(Metric::Cpu, Grouping::Within(Dimension::Module), false, rows);
    let all = view.summary(Metric::Cpu, Grouping::Within(Dimension::Module), true, 1);
    let has_modules = all
        .rows
        .first()
        .is_some_and(|row| !row.group.name.starts_with('[') && row.figures.sums.total > all.total / 4);
    let (title, summary) = if has_modules {
        ("in module", modules)
    } else {
        ("in function", view.summary(Metric::Cpu, Grouping::Function, false, rows))
    };
    let rows = summary.rows.iter().map(|row| {
        let spent = if has_modules { row.figures.sums.total } else { row.figures.sums.own };
        vec![time(spent), percent(spent, summary.total), describe(view, &row.group)]
    });
    out.table(&["CPU", "share", title], 2, rows);
}

pub(super) fn memory(view: &View, overview: &Overview, out: &mut Terminal) {
    let resident = overview.resident.iter().filter(|it| it.peak > 0).map(|it| {
        let start =
            if it.before > 0 { format!("{} at the attach, ", bytes(it.before)) } else { String::new() };
        let summed = if it.is_summed { "summed " } else { "" };
        format!("{summed}RSS {start}{} at its peak, {} at the end", bytes(it.peak), bytes(it.after))
    });
    let heap = overview
        .memory
        .get(&Pool::Heap)
        .and_then(|it| it.held.peak)
        .filter(|&peak| peak > 0 && overview.resident.is_none());
    let holder = overview.held.first().and_then(|held| {
        let largest = held.holders.first().filter(|it| it.bytes >= NOTABLE_HOLDER)?;
        let is_old = held.time_us + RECENT_SNAPSHOT < view.profile.scope.from + view.duration();
        let when = if is_old { format!(", at {}", time(held.time_us)) } else { String::new() };
        Some(format!("{} in {}{when}", bytes(largest.bytes), largest.path))
    });
    let parts: Vec<_> =
        resident.chain(heap.map(|peak| format!("heap ~{} at its peak", bytes(peak)))).chain(holder).collect();
    if !parts.is_empty() {
        out.heading("Memory", &parts.join("; "));
    }
}

fn gpu(overview: &Overview, out: &mut Terminal) {
    let peak = overview.memory.get(&Pool::Gpu).and_then(|it| it.held.peak).unwrap_or(0);
    let (launches, waited, copied) =
        overview.gpu.as_ref().map_or((0, 0, 0), |it| (it.launches, it.wait_us, it.copied));
    let is_estimate = overview.gpu.as_ref().is_some_and(|it| it.launches_estimated);
    let about = if overview.gpu.as_ref().is_some_and(|it| it.waits_estimated) { "~" } else { "" };
    let parts = [
        (peak, format!("{} allocated at its peak", bytes(peak))),
        (launches, format!("{} launches", count_or_estimate(launches, is_estimate))),
        (waited, format!("{about}{} waiting", time(waited))),
        (copied, format!("{} copied", bytes(copied))),
    ];
    let parts: Vec<_> = parts.into_iter().filter(|part| part.0 > 0).map(|part| part.1).collect();
    if !parts.is_empty() {
        let limit = overview.steps.iter().filter_map(|it| Some(steps::usual_limit(it, it.gpu.as_ref()?)));
        out.heading("GPU", &limit.chain([parts.join(", ")]).collect::<Vec<_>>().join("; "));
    }
}
