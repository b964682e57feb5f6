//! Telling a heap that is settling from a native leak, by snapshots that meet a step's temporaries.

use gpuprof_recording::{
    Usage,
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

/// The process grows by 1.5 MiB a second. `change` gives other figures for each snapshot.
fn verdict(change: fn([u64; 3]) -> [u64; 3]) -> Value {
    let mut builder = Builder::with_named_lenses(0, &["rss", LENS]);
    let (process, _) = builder.process(1, "job");
    for second in 0..=16 {
        let (time, anonymous) = (second * 1_000_000, (300 + 3 * second) * MIB / 2);
        builder.time = time;
        builder.writer.write(Usage { time, process, anonymous, ..Usage::default() });
        let Some([_, in_use, free]) = SEEN.into_iter().find(|it| it[0] == second).map(change) else {
            continue;
        };
        let rows = [
            (None, part::GLIBC, in_use + free),
            (Some(0), part::IN_USE, in_use),
            (Some(0), part::FREE, free),
        ];
        let rows =
            rows.map(|(parent, name, size)| SnapshotRow::new(parent, name).with(figure::BYTES, size * MIB));
        builder.writer.write_item(Snapshot::new(time, process, subject::MEMORY.into(), rows.into(), 0));
    }
    let mut leaks: Value = serde_json::from_str(&output(&builder.finish(), &["leaks", "--json"])).unwrap();
    leaks["processes"][0]["verdict"].take()
}

#[test]
fn steady_growth_is_a_leak_only_if_it_is_in_use_or_outside_the_allocators() {
    assert_eq!(verdict(|seen| seen), "too-short");
    assert_eq!(verdict(|[second, in_use, _]| [second, in_use + second, 110 - in_use]), "leak");
    assert_eq!(verdict(|[second, in_use, _]| [second, in_use, 110 - in_use]), "leak");
}
