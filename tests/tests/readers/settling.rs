//! Telling a heap that is settling from lasting growth, by snapshots that meet a step's temporaries.

use gpuprof_recording::{
    Limit, Usage,
    extension::Snapshot,
    snapshot::{LENS, SnapshotRow, figure, part, subject},
};
use gpuprof_tests::*;
use serde_json::Value;

const MIB: u64 = 1 << 20;

/// From a healthy JAX job: the second of each snapshot, and the MiB that glibc had in use and free.
const SEEN: [[u64; 3]; 8] = [
    [1, 56, 48],
    [3, 59, 49],
    [4, 58, 52],
    [6, 46, 69],
    [7, 58, 55],
    [10, 46, 68],
    [12, 59, 56],
    [16, 59, 60],
];

/// Of a process that has 150 MiB at first, and `room` left under its limit at the end. `snapshot` gives the MiB in use and free at the seconds that have one.
fn record(
    seconds: u64,
    grown: impl Fn(u64) -> u64,
    room: u64,
    snapshot: impl Fn(u64) -> Option<[u64; 2]>,
) -> Vec<u8> {
    let mut builder = Builder::with_named_lenses(0, &["rss", LENS]);
    let (process, _) = builder.process(1, "job");
    for second in 0..=seconds {
        let (time, anonymous) = (second * 1_000_000, 150 * MIB + grown(second));
        builder.time = time;
        builder.writer.write(Usage { time, process, anonymous, ..Usage::default() });
        let bytes = 150 * MIB + grown(seconds) + room;
        builder.writer.write(Limit { time, process, bytes, used: anonymous, is_cgroup: true });
        let Some([in_use, free]) = snapshot(second) else {
            continue;
        };
        let rows = glibc_rows(in_use * MIB, free * MIB);
        builder.writer.write_item(Snapshot::new(time, process, subject::MEMORY.into(), rows, 0));
    }
    builder.finish()
}

pub fn glibc_rows(in_use: u64, free: u64) -> Vec<SnapshotRow> {
    let rows =
        [(None, part::GLIBC, in_use + free), (Some(0), part::IN_USE, in_use), (Some(0), part::FREE, free)];
    rows.map(|(parent, name, bytes)| SnapshotRow::new(parent, name).with(figure::BYTES, bytes)).into()
}

/// What `leaks` says of the first process.
pub fn growth(recording: &[u8]) -> Value {
    let mut leaks: Value = serde_json::from_str(&output(recording, &["leaks", "--json"])).unwrap();
    leaks["processes"][0].take()
}

/// The process grows by 1.5 MiB a second. `change` gives other figures for each snapshot.
fn verdict(change: fn([u64; 3]) -> [u64; 3]) -> Value {
    let seen = |second| SEEN.into_iter().find(|it| it[0] == second).map(change).map(|it| [it[1], it[2]]);
    growth(&record(16, |second| 3 * second * MIB / 2, 1000 * MIB, seen))["verdict"].take()
}

#[test]
fn steady_growth_is_a_leak_only_if_it_is_in_use_or_outside_the_allocators() {
    assert_eq!(verdict(|seen| seen), "too-short");
    assert_eq!(verdict(|[second, in_use, _]| [second, in_use + second, 110 - in_use]), "leak");
    assert_eq!(verdict(|[second, in_use, _]| [second, in_use, 110 - in_use]), "leak");
}

#[test]
fn temporaries_in_the_last_snapshots_prove_no_leak() {
    let met = |[second, in_use, free]: [u64; 3]| match second {
        7 | 10 => [second, 40, in_use + free - 40],
        _ => [second, in_use, free],
    };
    assert_eq!(verdict(met), "too-short");
}

#[test]
fn a_small_rise_that_began_late_is_not_yet_a_leak() {
    let from = |start: u64| {
        let grown = |second: u64| 2 * second.saturating_sub(start);
        let snapshot = |second| (second % 4 == 0).then(|| [50 + grown(second), 50]);
        growth(&record(32, |second| grown(second) * MIB, 1000 * MIB, snapshot))["verdict"].take()
    };
    assert_eq!([from(8), from(18)], ["leak", "too-short"]);
}

#[test]
fn free_memory_has_a_forecast_only_after_a_minute_or_near_the_limit() {
    const RATE: u64 = 20;
    let seconds_left = |seconds, room| {
        let free = |second| (second % 2 == 1).then_some([100, RATE * second]);
        let recording = record(seconds, |second| RATE * second * MIB, room * RATE * MIB, free);
        let (growth, report) = (growth(&recording), output(&recording, &["report"]));
        assert_eq!(growth["verdict"], "fragmentation");
        let left = growth["limit"]["seconds_left"].as_u64();
        let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(words.contains("often levels off"), left.is_none(), "{report}");
        left
    };
    assert_eq!(seconds_left(15, 1000), None);
    assert_eq!(seconds_left(15, 30), Some(30));
    assert_eq!(seconds_left(75, 1000), Some(1000));
}
