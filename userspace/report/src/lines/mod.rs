//! `gpuprof lines` as text.

mod columns;

use crate::{
    Terminal,
    highlight::{Listing, Role},
    text::printable,
    units::{bytes, percent, time},
};
use columns::{Column, Group};
use gpuprof_analysis::{
    View, file_name,
    lines::{Figures, File, Lines},
    without_templates,
};
use std::collections::{BTreeMap, BTreeSet};
use unicode_width::UnicodeWidthStr;

/// With less room than this for the source, each group of columns gets a table of its own.
const NARROWEST_SOURCE: usize = 44;

#[derive(Clone, Copy)]
pub struct Style {
    /// Only the process's usage, and each line's increment.
    pub memory: bool,
    /// Fold nothing away.
    pub everything: bool,
    /// How many cold lines show on each side of a hot one.
    pub context: u32,
    pub rows: usize,
}

pub fn write(view: &View, lines: &Lines, style: Style, out: &mut Terminal) {
    heading(lines, style, out);
    let groups = if style.memory {
        columns::usage(lines, style.everything)
    } else {
        columns::groups(lines, style.everything)
    };
    let shown = lines.files.iter().filter(|file| source(view, file, &groups, style, out)).count();
    if shown == 0 {
        let why = if view.is_narrowed() {
            "the filters leave none with a cost"
        } else {
            "none of your own had a cost. Native code needs -g, and --own PATH says which code is yours"
        };
        out.heading("No lines", why);
    } else if !style.memory {
        functions(view, lines, &groups, style.rows, out);
        memory(view, lines, style.rows, out);
    }
    lines.warnings.iter().for_each(|warning| out.warning(warning));
}

fn heading(lines: &Lines, style: Style, out: &mut Terminal) {
    let (total, about) = (&lines.total, if lines.memory_is_estimated { "~" } else { "" });
    if style.memory {
        return out.heading("Resident memory", "estimated from sampled page faults. Mem usage is the process's RSS after the line ran; Increment is the most that the line had added at once; Kept is what was left of that at the end.");
    }
    let waiting = if lines.has_waiting {
        let joint = if lines.is_waiting_apart() { ", and apart from that of" } else { " and" };
        format!("{joint} {} of waiting", time(lines.own_waiting_us()))
    } else {
        String::new()
    };
    let mut parts = vec![time(lines.duration_us)];
    if total.cpu_us() > 0 || lines.has_waiting {
        parts.push(format!(
            "shares are of {} on a CPU{waiting}, estimated from samples",
            time(total.cpu_us())
        ));
    }
    if lines.elsewhere.cpu_us() > total.cpu_us() / 50 {
        parts.push(format!(
            "{} of the CPU time was under none of your lines",
            percent(lines.elsewhere.cpu_us(), total.cpu_us())
        ));
    }
    let estimated = if lines.memory_is_estimated { ", estimated" } else { "" };
    parts.extend(lines.pool.map(|pool| {
        format!("memory is {}{estimated}, with a peak of {about}{}", pool.name(), bytes(total.peak))
    }));
    out.heading("Lines", &parts.join("; "));
}

/// Columns with their widths.
type Layout<'a> = Vec<(&'a Column<'a>, usize)>;

/// Without empty columns: all groups together if they fit, and otherwise each alone.
fn layouts<'a>(groups: &'a [Group<'a>], rows: &[&Figures], room: usize) -> Vec<(&'a str, Layout<'a>)> {
    let sized = |column: &'a Column<'a>| {
        Some((
            column,
            rows.iter()
                .filter_map(|row| (column.cell)(row))
                .map(|cell| cell.width())
                .max()?
                .max(column.title.len()),
        ))
    };
    let mut apart: Vec<(&str, Layout)> =
        groups.iter().map(|group| (&*group.name, group.columns.iter().filter_map(sized).collect())).collect();
    apart.retain(|(_, layout)| !layout.is_empty());
    let together: Layout = apart.iter().flat_map(|(_, layout)| layout.clone()).collect();
    if apart.len() > 1 && together.iter().map(|(_, width)| width + 1).sum::<usize>() <= room {
        vec![("", together)]
    } else {
        apart
    }
}

fn cells(layout: &Layout, cell: impl Fn(&Column) -> Option<String>) -> String {
    layout.iter().map(|(column, width)| format!(" {:>width$}", cell(column).unwrap_or_default())).collect()
}

fn is_hot(layout: &Layout, figures: &Figures) -> bool {
    layout.iter().any(|(column, _)| (column.cell)(figures).is_some())
}

/// Returns whether any of the file shows.
fn source(view: &View, file: &File, groups: &[Group], style: Style, out: &mut Terminal) -> bool {
    let figures: Vec<_> = file.lines.iter().map(|line| &line.figures).collect();
    let layouts = layouts(groups, &figures, out.width().saturating_sub(NARROWEST_SOURCE + 8));
    let listing = view
        .profile
        .tables
        .sources
        .get(&file.id)
        .filter(|_| !layouts.is_empty())
        .map(|text| Listing::new(&file.path, text));
    let by_number: BTreeMap<_, _> = file.lines.iter().map(|line| (line.line, line)).collect();
    for (name, layout) in &layouts {
        let missing = if listing.is_none() { "(its text is not in the recording)" } else { "" };
        let path = view.short_path(&file.path);
        let path = if path.width() > out.width() / 2 { &format!("…/{}", file_name(path)) } else { path };
        out.heading(path, format!("{name} {missing}").trim());
        let (last, reach) = listing.as_ref().map_or((0, 0), |listing| {
            (listing.len(), if style.everything { u32::MAX } else { style.context })
        });
        let hot = file.lines.iter().filter(|line| is_hot(layout, &line.figures)).map(|line| line.line);
        let mut numbers: BTreeSet<_> = hot.clone().collect();
        numbers.extend(
            hot.take(if style.everything { 1 } else { usize::MAX })
                .flat_map(|line| line.saturating_sub(reach).max(1)..=line.saturating_add(reach).min(last)),
        );
        let digits = numbers.last().map_or(0, |last| last.to_string().len()).max(4);
        out.styled(&[(
            "2",
            format!(" {:>digits$}{}", "line", cells(layout, |column| Some(column.title.into()))),
        )]);
        let mut previous = None;
        for number in numbers {
            let (line, gap) = (by_number.get(&number), previous.map_or(0, |previous| number - previous));
            let spans = match &listing {
                Some(listing) => listing.spans(number),
                None => line
                    .iter()
                    .map(|line| (Role::Comment, format!("in {}", printable(&line.function))))
                    .collect(),
            };
            let is_hot = line.is_some_and(|line| is_hot(layout, &line.figures));
            if spans.is_empty() && !is_hot && !style.everything {
                continue;
            }
            if gap > 3 && listing.is_some() {
                out.styled(&[("2", format!(" {:>digits$}", "⋮"))]);
            }
            let figures = cells(layout, |column| (column.cell)(&line?.figures));
            let start = [
                (if is_hot { "" } else { "2" }, format!(" {number:>digits$}")),
                ("1", figures),
                ("2", " │ ".into()),
            ];
            out.styled(
                &start
                    .into_iter()
                    .chain(spans.into_iter().map(|(role, text)| (colour(role), text)))
                    .collect::<Vec<_>>(),
            );
            previous = Some(number);
        }
    }
    !layouts.is_empty()
}

fn colour(role: Role) -> &'static str {
    match role {
        Role::Plain => "",
        Role::Keyword => "35",
        Role::Text => "32",
        Role::Number => "36",
        Role::Comment => "2",
        Role::Name => "34",
    }
}

fn functions(view: &View, lines: &Lines, groups: &[Group], rows: usize, out: &mut Terminal) {
    let figures: Vec<_> = lines.functions.iter().map(|function| &function.figures).collect();
    for (name, layout) in layouts(groups, &figures, out.width().saturating_sub(NARROWEST_SOURCE + 8)) {
        out.heading("By function", name);
        out.styled(&[("2", format!(" {}", cells(&layout, |column| Some(column.title.into()))))]);
        for function in
            lines.functions.iter().filter(|function| is_hot(&layout, &function.figures)).take(2 * rows)
        {
            let label = printable(&format!(
                "  {} ({})",
                without_templates(&function.name),
                view.short_path(&function.file)
            ));
            out.styled(&[(
                "",
                format!(" {}{label}", cells(&layout, |column| (column.cell)(&function.figures))),
            )]);
        }
    }
}

fn memory(view: &View, lines: &Lines, rows: usize, out: &mut Terminal) {
    if lines.pool.is_none() {
        return;
    }
    let about = if lines.memory_is_estimated { "~" } else { "" };
    for (title, figure) in [
        ("Most memory on average", (|it| it.average) as fn(&Figures) -> u64),
        ("Most memory at once", |it| it.peak),
    ] {
        let mut all: Vec<_> = lines
            .files
            .iter()
            .flat_map(|file| file.lines.iter().map(move |line| (figure(&line.figures), file, line)))
            .collect();
        all.retain(|row| row.0 > figure(&lines.total) / 100);
        all.sort_by_key(|row| std::cmp::Reverse(row.0));
        if !all.is_empty() {
            out.heading(title, "");
        }
        let row = |(size, file, line): &(u64, &File, &gpuprof_analysis::lines::Line)| {
            vec![
                format!("{about}{}", bytes(*size)),
                format!("{}:{}", view.short_path(&file.path), line.line),
                line.source.clone().unwrap_or_default(),
            ]
        };
        out.table(&["held", "line", ""], 1, all.iter().take(rows).map(row));
    }
    out.heading(
        "Steady growth",
        &match lines.growth_bytes_per_second {
            None => "the capture is too short to tell".into(),
            Some(0) => "none by the end".into(),
            Some(rate) => format!("{}/s at the end; `gpuprof leaks` says why", bytes(rate)),
        },
    );
}
