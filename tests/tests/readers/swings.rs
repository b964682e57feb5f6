//! Telling a leak from a step's own list, in a job whose steps take seconds and far more memory than leaks.

use gpuprof_recording::{
    Usage,
    extension::Snapshot,
    snapshot::{LENS, SnapshotRow, figure, subject},
};
use gpuprof_tests::*;
use serde_json::Value;

const MIB: u64 = 1 << 20;
const TENTHS_IN_A_STEP: u64 = 27;
/// Each is later in its step than the one before.
const SNAPSHOTS: [u64; 4] = [5, 64, 96, 158];

/// What a step has gathered, in MiB.
fn gathered(tenth: u64) -> u64 {
    8 * (tenth % TENTHS_IN_A_STEP)
}

/// `leaked` and `held` give MiB at each tenth of a second: what the process never gives back, and what the holder has.
fn verdict(leaked: fn(u64) -> u64, held: fn(u64) -> u64) -> Value {
    let mut builder = Builder::with_named_lenses(0, &["rss", LENS]);
    let (process, _) = builder.process(1, "job");
    for tenth in 0..160 {
        let (time, anonymous) = (tenth * 100_000, (20 + gathered(tenth) + leaked(tenth)) * MIB);
        builder.time = time;
        builder.writer.write(Usage { time, process, anonymous, ..Usage::default() });
        if SNAPSHOTS.contains(&tenth) {
            let row = SnapshotRow::new(None, "__main__.chunks").with(figure::BYTES, held(tenth) * MIB);
            builder.writer.write_item(Snapshot::new(time, process, subject::HOLDERS.into(), vec![row], 0));
        }
    }
    let mut leaks: Value = serde_json::from_str(&output(&builder.finish(), &["leaks", "--json"])).unwrap();
    leaks["processes"][0]["verdict"].take()
}

#[test]
fn a_steady_holder_leaks_only_if_the_troughs_rise() {
    assert_eq!(verdict(|_| 0, gathered), "no-growth");
    assert_eq!(verdict(|tenth| tenth / 4, |tenth| tenth / 4), "leak");
}
