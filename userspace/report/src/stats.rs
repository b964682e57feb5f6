//! `gpuprof stats` as text.

use crate::{
    Terminal,
    rows::describe,
    units::{amount, bytes, count, counted, estimate, percent},
};
use gpuprof_analysis::{Unit, View, stats::Stats};

const BAR: f64 = 30.0;

pub fn write(view: &View, stats: &Stats, out: &mut Terminal) {
    let [whole, part] = [!stats.totals_are_exact, stats.sites_are_estimated]
        .map(|estimated| if estimated { "~" } else { "" });
    let peak = stats.peak.map_or("not available".into(), |peak| format!("{part}{}", bytes(peak)));
    let too_low = if stats.dropped { crate::pool::TOO_LOW } else { "" };
    let totals = format!(
        "{too_low}{whole}{} in {whole}{}; peak {peak}",
        bytes(stats.bytes),
        counted(stats.allocations, "allocation")
    );
    out.heading(stats.pool.name(), &totals);
    crate::pool::places(&stats.places, out);
    if stats.failed_calls > 0 {
        out.paragraph(&format!(
            "{} failed; `gpuprof report` lists them",
            counted(stats.failed_calls, "more call")
        ));
    }

    out.heading("Sizes", "");
    let most = stats.sizes.iter().map(|class| class.count).max().unwrap_or(1);
    let sizes = stats.sizes.iter().map(|class| {
        let bar = "█".repeat((BAR * class.count as f64 / most as f64).round() as usize);
        vec![
            bytes(class.from),
            bytes(class.below),
            format!("{whole}{}", count(class.count)),
            percent(class.count, stats.allocations),
            bar,
        ]
    });
    out.table(&["from", "below", "count", "share", ""], 4, sizes);

    out.heading("Allocators", "");
    let allocators = stats.allocators.iter().map(|row| {
        vec![format!("{whole}{}", count(row.count)), format!("{whole}{}", bytes(row.bytes)), row.name.clone()]
    });
    out.table(&["count", "bytes", "kind"], 2, allocators);

    for (title, rows, unit) in
        [("Most bytes", &stats.by_bytes, Unit::Bytes), ("Most allocations", &stats.by_count, Unit::Count)]
    {
        out.heading(title, "");
        let rows = rows.iter().map(|row| {
            vec![
                match stats.sites_are_estimated {
                    true => estimate(row.figures.sums.own, row.figures.margin.unwrap_or(0), unit),
                    false => amount(row.figures.sums.own, unit),
                },
                describe(view, &row.group),
                row.source.clone().unwrap_or_default(),
            ]
        });
        out.table(&["amount", "own line", ""], 1, rows);
    }

    if stats.peak.is_some() {
        out.heading(
            "Short-lived",
            if stats.short_lived.is_empty() { "none was freed within 1ms" } else { "freed within 1ms" },
        );
        let rows = stats.short_lived.iter().map(|row| {
            let figures =
                [count(row.figures.count), bytes(row.figures.bytes)].map(|figure| format!("{part}{figure}"));
            figures
                .into_iter()
                .chain([describe(view, &row.group), row.source.clone().unwrap_or_default()])
                .collect()
        });
        out.table(&["count", "bytes", "own line", ""], 2, rows);
    }
    stats.warnings.iter().for_each(|warning| out.warning(warning));
}
