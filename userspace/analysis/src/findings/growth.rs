//! Memory that was still growing at the end, or that an allocator keeps. [`crate::leaks`] does the judging.

use super::Finding;
use crate::{
    Group, Row, View,
    leaks::{Growth, PoolGrowth, Verdict},
    units::{bytes, time},
};
use serde::Serialize;

#[derive(Serialize)]
#[serde(tag = "kind", rename = "growth")]
struct Evidence {
    process: String,
    verdict: Verdict,
    place: String,
    bytes_per_second: u64,
    /// The path of the variable that grows.
    holder: Option<String>,
    /// The native library whose memory grows.
    library: Option<String>,
    /// What an allocator keeps of the memory that was freed, once growth has stopped.
    retained: Option<u64>,
}

/// Memory that will run out within a day comes before any time to be won. Without a forecast, so does growth this fast.
const SOON: u64 = 24 * 3600;
const FAST: u64 = 1 << 20;
/// A slower trickle ranks as if it cost half of the time, and growth that may well level off as if it cost a tenth.
const TRICKLE: f64 = 0.5;
const UNPROVEN: f64 = 0.1;

/// A process that grows this many times as fast as a pool on the host comes before it, if it has a line.
const DWARFS: u64 = 4;

/// Every forked worker copies some of its parent's pages, as its allocator hands out their holes. That matters if it is fast, or
/// has come to this much.
const MANY_COPIES: u64 = 64 << 20;

fn may_be_settling(growth: &Growth) -> bool {
    if growth.verdict == Verdict::CopyOnWrite && !growth.killed_for_memory {
        return growth.bytes_per_second < FAST && growth.growth < MANY_COPIES;
    }
    growth.may_level_off() && growth.is_within_settling
}

fn urgency(seconds_left: Option<u64>, bytes_per_second: u64) -> f64 {
    if seconds_left.map_or(bytes_per_second >= FAST, |left| left < SOON) { f64::INFINITY } else { TRICKLE }
}

pub(super) fn find(view: &View) -> Option<Finding> {
    let leaks = view.leaks(1);
    // The kernel takes file pages back when it needs room.
    let is_trouble = |it: &&Growth| {
        (it.bytes_per_second > 0 || it.retention.is_some())
            && it.verdict != Verdict::FileCache
            && !may_be_settling(it)
    };
    let fastest = leaks.processes.iter().find(is_trouble);
    // A few small tensors can pin far more memory than they take.
    let is_dwarfed = |pool: &PoolGrowth| {
        let least = pool.bytes_per_second.saturating_mul(DWARFS);
        !pool.on_device && fastest.is_some_and(|it| it.bytes_per_second > least && it.line().is_some())
    };
    let finding = match leaks.pools.iter().find(|it| it.bytes_per_second > 0 && !is_dwarfed(it)) {
        Some(pool) => {
            of_pool(view, pool, leaks.processes.iter().find(|it| it.pid == pool.pid && it.holder.is_some()))
        }
        None => of_process(view, fastest?),
    };
    Some(finding.shown_by(view, "leaks", ""))
}

fn of_pool(view: &View, pool: &PoolGrowth, process: Option<&Growth>) -> Finding {
    let process = process.filter(|it| !pool.on_device && it.verdict == Verdict::Leak);
    let place = format!("{} memory on {}", pool.pool.name(), pool.place);
    let grows = format!(
        "{}: {}'s {place} grows by {}/s",
        pool.verdict.name(),
        pool.label,
        bytes(pool.bytes_per_second)
    );
    let explanation = [
        Some(grows),
        process.and_then(Growth::cause).or(pool.cause()),
        pool.seconds_left.map(|left| {
            format!("At this rate it would fill the device in {}", time(left.saturating_mul(1_000_000)))
        }),
        process.and_then(Growth::remedy).or(pool.remedy()),
    ];
    let evidence = Evidence {
        process: pool.label.clone(),
        verdict: pool.verdict,
        place,
        bytes_per_second: pool.bytes_per_second,
        holder: process.map_or(&pool.holder, |it| &it.holder).as_ref().map(|it| it.holder.path.clone()),
        library: None,
        retained: None,
    };
    let finding = Finding::new(
        "Memory grows",
        explanation.into_iter().flatten().collect::<Vec<_>>().join(". "),
        evidence,
    );
    // With a holder, only a line whose blocks are that holder's may stand beside it.
    let stored_at = process.map_or(&pool.stored_at, |it| &it.stored_at).as_ref();
    let made_at = pool.sites.first().map(|row| &row.group);
    let line = process.map_or(made_at.or(stored_at.map(|row| &row.group)), Growth::line);
    let finding =
        Finding { urgency: urgency(pool.seconds_left, pool.bytes_per_second), is_growth: true, ..finding };
    finding.at(view, line.cloned()).stored_at(view, stored_at)
}

fn of_process(view: &View, growth: &Growth) -> Finding {
    let Growth { label, verdict, bytes_per_second, .. } = growth;
    let (title, what) = match growth.retention {
        Some(_) => ("Memory is kept", format!("{}: {label} no longer grows", verdict.name())),
        None => (
            "Memory grows",
            format!("{}: {label}'s memory grows by {}/s", verdict.name(), bytes(*bytes_per_second)),
        ),
    };

    let line = growth.line().cloned();
    let no_line = line.is_none().then(|| "The evidence singles out no line".into());
    let explanation: Vec<_> = [Some(what), growth.cause(), no_line, growth.forecast(), growth.remedy()]
        .into_iter()
        .flatten()
        .collect();
    let evidence = Evidence {
        process: label.clone(),
        verdict: *verdict,
        place: "memory".into(),
        bytes_per_second: *bytes_per_second,
        holder: growth.holder.as_ref().map(|it| it.holder.path.clone()),
        library: growth.library.clone(),
        retained: growth.retention.as_ref().map(|it| it.free),
    };
    // What an allocator has free is used again sooner or later, so its rate alone does not say that memory will run out.
    let lasting_rate =
        if *verdict == Verdict::Fragmentation && growth.cache.is_none() { 0 } else { *bytes_per_second };
    let urgency = match growth.limit.as_ref().and_then(|limit| limit.seconds_left) {
        None if growth.is_unproven() => UNPROVEN,
        seconds_left => urgency(seconds_left, lasting_rate),
    };
    Finding { urgency, is_growth: true, ..Finding::new(title, explanation.join(". "), evidence) }
        .at(view, line)
        .stored_at(view, growth.stored_at.as_ref())
}

impl Growth {
    fn line(&self) -> Option<&Group> {
        self.made_at.as_ref().or(self.stored_at.as_ref()).map(|row| &row.group)
    }
}

impl Finding {
    fn stored_at(self, view: &View, line: Option<&Row<()>>) -> Self {
        Self { stored_at: line.map(|row| view.row(row.group.clone(), ())), ..self }
    }
}
