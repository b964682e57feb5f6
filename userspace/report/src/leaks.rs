//! `gpuprof leaks` as text.

use crate::{
    Terminal,
    rows::describe,
    text::fit,
    units::{bytes, counted, sparkline, time},
};
use gpuprof_analysis::{
    Row, View, file_name,
    leaks::{Growth, Leaks, Point, PoolGrowth, Site, Verdict},
};
use gpuprof_recording::Pool;

/// From its lowest value to its highest.
fn shape(values: &[u64]) -> String {
    let (low, high) = (values.iter().min().copied().unwrap_or(0), values.iter().max().copied().unwrap_or(0));
    // A wobble of a few pages must not look like a climb.
    sparkline(values, low, high.max(low.saturating_add(2 << 20)), 48)
}

fn timelines<'a>(series: impl IntoIterator<Item = (&'a str, Vec<u64>)>, out: &mut Terminal) {
    let rows = series.into_iter().filter(|(_, values)| values.iter().any(|&value| value > 0));
    let row = |(name, values): (&str, Vec<u64>)| {
        vec![bytes(values[0]), bytes(values[values.len() - 1]), name.into(), shape(&values)]
    };
    out.table(&["first", "last", "memory", ""], 2, rows.map(row));
}

fn evidence(growth: &Growth) -> String {
    let (rate, since) = (bytes(growth.bytes_per_second), time(growth.since_us.unwrap_or(0)));
    let grows = |what| format!("{what} grows by {rate}/s, since {since}");
    let heap = match growth.heap_bytes_per_second {
        _ if let Some(free) = growth.free_bytes_per_second.filter(|_| growth.verdict == Verdict::Fragmentation) => {
            format!("what the allocators have free grows by {}/s", bytes(free))
        }
        Some(rate) if rate > (growth.bytes_per_second as i64).saturating_mul(3) / 2 => {
            format!("new heap blocks grow by {}/s, but replace older ones or go untouched", bytes(rate as u64))
        }
        Some(rate) if rate.unsigned_abs() > growth.bytes_per_second / 20 => {
            format!(
                "live heap blocks {} by {}/s",
                if rate > 0 { "grow" } else { "shrink" },
                bytes(rate.unsigned_abs())
            )
        }
        Some(_) if growth.verdict == Verdict::Leak => {
            "it is not in new malloc blocks, but in mappings (Python's arenas are such) or in an older buffer that is being filled".into()
        }
        Some(_) => "the live heap does not".into(),
        None if let Some(rate @ 1..) = growth.in_use_bytes_per_second => {
            format!("what the allocators have in use grows by {}/s", bytes(rate as u64))
        }
        None => "the heap lens did not see every free, so fragmentation cannot be ruled out".into(),
    };
    match growth.verdict {
        Verdict::Fragmentation if growth.retention.is_some() => "It no longer grows.".into(),
        Verdict::Leak if growth.holder.is_some() => grows("Anonymous memory") + ".",
        Verdict::Leak | Verdict::Fragmentation => format!("{}; {heap}.", grows("Anonymous memory")),
        Verdict::FileCache => grows("Resident file data") + ".",
        Verdict::SharedMemory => grows("Resident shared memory") + ".",
        Verdict::CopyOnWrite => {
            grows("Its private copy of its parent's memory") + "; RSS does not show this, and PSS does."
        }
        Verdict::WarmUp => format!("It grew by {} from {since} on, and then stopped.", bytes(growth.growth)),
        Verdict::NoGrowth => {
            let (rise, seen) = (bytes(growth.growth), time(growth.observed_us));
            let aside = if growth.heap_bytes_per_second > Some(1 << 19) {
                format!("; {heap}")
            } else {
                String::new()
            };
            format!("Its floor rose by {rise} in {seen}, which is within its own swings{aside}.")
        }
        Verdict::TooShort if growth.growth > 0 => {
            format!("It grew by {}, but neither steadily nor to a level.", bytes(growth.growth))
        }
        Verdict::TooShort if growth.imported > 0 => format!(
            "It was seen for {}, and too little of that was free of imports, which took ~{}.",
            time(growth.observed_us),
            bytes(growth.imported)
        ),
        Verdict::TooShort => format!("It was seen for {}.", time(growth.observed_us)),
    }
}

fn lines(view: &View, pool: Pool, sites: &[Row<Site>], out: &mut Terminal) {
    let about = if matches!(pool, Pool::Rss | Pool::Heap) { "~" } else { "" };
    let rows = sites.iter().map(|row| {
        let site = &row.figures;
        let rate = if site.bytes_per_second > 0 {
            format!("{about}{}/s", bytes(site.bytes_per_second))
        } else {
            "-".into()
        };
        let figures = [
            rate,
            format!("{about}{}", bytes(site.held)),
            time(site.mean_age_us),
            format!("{:.0}%", 100.0 * site.share_freed),
        ];
        let caller = site.called_from.as_ref().map(|line| format!(" from {line}")).unwrap_or_default();
        let words = [
            describe(view, &row.group) + &caller,
            fit(site.through.as_deref().unwrap_or_default(), 20),
            row.source.clone().unwrap_or_default(),
        ];
        figures.into_iter().chain(words).collect()
    });
    out.table(
        &["growth", &format!("{} held", pool.name()), "mean age", "freed", "own line", "asked for by", ""],
        4,
        rows,
    );
}

fn pool(view: &View, growth: &PoolGrowth, out: &mut Terminal) {
    let (what, side) = (
        if growth.pool == Pool::Tensor { "Tensors" } else { "CUDA allocations" },
        if growth.on_device { "device" } else { "host" },
    );
    let what = format!(
        "{what} on the {side}{}",
        if growth.place == side { String::new() } else { format!(" ({})", growth.place) }
    );
    let (rate, since) = (bytes(growth.bytes_per_second), time(growth.since_us));
    out.heading(&growth.label, &format!("{}, on the {side}", growth.verdict.name()));
    out.paragraph(&match growth.verdict {
        Verdict::Leak => format!("{what} grow by {rate}/s, since {since}."),
        Verdict::Fragmentation => {
            format!("{what} grow by {rate}/s, since {since}; the tensors in them do not.")
        }
        Verdict::WarmUp => {
            format!("{what} grew by {} from {since} on, and then stopped.", bytes(growth.growth))
        }
        _ => format!("{what} were seen for {}.", time(growth.observed_us)),
    });
    growth.cause().iter().for_each(|cause| out.paragraph(&format!("{cause}.")));
    growth.stored_at.iter().for_each(|row| crate::rows::own_line(view, "stored at", row, out));
    if let Some(left) = growth.seconds_left {
        out.paragraph(&format!(
            "At this rate the device would be full in {}.",
            time(left.saturating_mul(1_000_000))
        ));
    }
    timelines([(growth.pool.name(), growth.timeline.iter().map(|point| point.1).collect())], out);
    lines(view, growth.pool, &growth.sites, out);
    match growth.verdict {
        Verdict::Fragmentation => out.paragraph("PyTorch's cache cannot reuse its blocks. Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or fewer distinct shapes."),
        _ if let Some(remedy) = growth.remedy() => out.paragraph(&format!("{remedy}.")),
        _ if growth.sites.is_empty() => {}
        Verdict::Leak if growth.pool == Pool::Tensor => out.paragraph(
            "Find what keeps the first line's memory alive: a list or dict that only grows, a tensor kept with its graph \
             (use .item() or .detach()), or a missing free.",
        ),
        Verdict::Leak => out.paragraph("Find where the first line's memory should be freed, or what keeps it."),
        Verdict::WarmUp => out.paragraph("It has levelled off. If the level is too high, these are the lines that took the memory."),
        _ => {}
    }
}

fn process(view: &View, growth: &Growth, out: &mut Terminal) {
    let (name, is_judged) = (growth.verdict.name(), growth.verdict != Verdict::TooShort);
    let imports = (growth.imported > 0 && is_judged)
        .then(|| format!(" That leaves out ~{} of imports.", bytes(growth.imported)));
    let imports = imports.unwrap_or_default();
    out.heading(
        &growth.label,
        &format!("{name}{}", if growth.killed_for_memory { "; killed for want of memory" } else { "" }),
    );
    out.paragraph(
        &(evidence(growth)
            + &imports
            + if growth.file_grows_too { " Its file pages grow too, which is harmless." } else { "" }),
    );
    growth.cause().iter().for_each(|cause| out.paragraph(&format!("{cause}.")));
    let made = if growth.verdict == Verdict::Leak { "made at" } else { "most at" };
    for (role, row) in [(made, &growth.made_at), ("stored at", &growth.stored_at)] {
        row.iter()
            .filter(|_| growth.bytes_per_second > 0)
            .for_each(|row| crate::rows::own_line(view, role, row, out));
    }
    if growth.verdict == Verdict::Leak && growth.made_at.is_none() && growth.stored_at.is_none() {
        out.paragraph("The evidence singles out no line.");
    }
    growth.forecast().iter().for_each(|forecast| out.paragraph(&format!("{forecast}.")));
    let judged = growth.timeline.partition_point(|point| point.time_us <= growth.judged_until_us).max(1);
    let of = |value: fn(&Point) -> u64| growth.timeline.iter().take(judged).map(value).collect();
    timelines(
        [
            ("anonymous", of(|point| point.anonymous)),
            ("file", of(|point| point.file)),
            ("shared", of(|point| point.shared)),
            ("swap", of(|point| point.swap)),
            ("PSS, estimated", of(|point| point.pss.unwrap_or(0))),
            ("new heap", of(|point| point.heap_live.unwrap_or(0))),
        ],
        out,
    );
    lines(view, growth.pool, &growth.sites, out);
    if growth.verdict == Verdict::Leak && growth.pool == Pool::Rss && !growth.sites.is_empty() {
        out.paragraph(
            "These lines first touched the new pages. A line that only makes temporaries often does.",
        );
    }
    if let Some(held) = &growth.held {
        let largest: Vec<_> =
            held.holders.iter().map(|it| format!("{} in {}", bytes(it.bytes), it.path)).collect();
        out.paragraph(&format!("Held at {}: {}.", time(held.time_us), largest.join(", ")));
    } else if !growth.before.is_empty() {
        let largest: Vec<_> = growth
            .before
            .iter()
            .take(3)
            .map(|(name, size)| format!("{} in {}", bytes(*size), file_name(name)))
            .collect();
        out.paragraph(&format!("From before the attach: {}.", largest.join(", ")));
    }
    growth.remedy().iter().for_each(|remedy| out.paragraph(&format!("{remedy}.")));
}

pub fn write(view: &View, leaks: &Leaks, out: &mut Terminal) {
    let is_quiet = |growth: &&Growth| {
        matches!(growth.verdict, Verdict::NoGrowth | Verdict::TooShort)
            && !growth.killed_for_memory
            && growth.since_us.is_none()
    };
    let (quiet, mut shown): (Vec<_>, Vec<_>) = leaks.processes.iter().partition(is_quiet);
    let mut quiet = &quiet[..];
    if let Some((first, rest)) = quiet.split_first().filter(|_| shown.is_empty()) {
        (shown, quiet) = (vec![*first], rest);
    }
    let (growing, still): (Vec<_>, Vec<_>) = leaks.pools.iter().partition(|it| {
        leaks.processes.is_empty() || !matches!(it.verdict, Verdict::NoGrowth | Verdict::TooShort)
    });
    growing.iter().for_each(|growth| pool(view, growth, out));
    shown.iter().for_each(|growth| process(view, growth, out));
    if !still.is_empty() {
        out.heading("Tensors and CUDA", "");
        let rows = still.iter().map(|it| {
            vec![it.verdict.name().into(), it.pool.name().into(), it.place.clone(), it.label.clone()]
        });
        out.table(&["verdict", "pool", "where", "process"], 0, rows);
    }
    match leaks.processes.len() {
        0 if leaks.pools.is_empty() => out.heading("Nothing", "no process's memory was read in this time"),
        0 | 1 => {}
        all => {
            let count = |verdict| quiet.iter().filter(|growth| growth.verdict == verdict).count();
            let others =
                [Verdict::NoGrowth, Verdict::TooShort].into_iter().filter(|&verdict| count(verdict) > 0);
            let others: Vec<_> =
                others.map(|verdict| format!("{} more: {}", count(verdict), verdict.name())).collect();
            out.heading(&counted(all as u64, "process"), &others.join("; "));
            let (pss, rss) = leaks.tree.iter().map(|point| (point.pss, point.rss)).unzip();
            timelines(
                [
                    ("PSS, estimated", pss),
                    ("RSS, summed", rss),
                    ("swap", leaks.tree.iter().map(|point| point.swap).collect()),
                ],
                out,
            );
        }
    }
    leaks.warnings.iter().for_each(|warning| out.warning(warning));
}
