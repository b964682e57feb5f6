//! Telling a leak from a step's own list, in a job whose steps take seconds and far more memory than leaks.

use crate::settling::{glibc_rows, growth};
use gpuprof_recording::{
    Usage,
    extension::Snapshot,
    snapshot::{LENS, SnapshotRow, figure, subject},
};
use gpuprof_tests::*;

const MIB: u64 = 1 << 20;
const TENTHS_IN_A_STEP: u64 = 27;
/// Each is later in its step than the one before.
const SNAPSHOTS: [u64; 4] = [5, 64, 96, 158];

/// MiB at each tenth of a second.
type Amount = fn(u64) -> u64;

fn gathered(tenth: u64) -> u64 {
    8 * (tenth % TENTHS_IN_A_STEP)
}

fn leaked(tenth: u64) -> u64 {
    tenth / 4
}

fn record(anonymous: Amount, holders: &[(&str, Amount)], in_use: Amount) -> Vec<u8> {
    let mut builder = Builder::with_named_lenses(0, &["rss", LENS]);
    let (process, _) = builder.process(1, "job");
    for tenth in 0..160 {
        let (time, anonymous) = (tenth * 100_000, (20 + anonymous(tenth)) * MIB);
        builder.time = time;
        builder.writer.write(Usage { time, process, anonymous, ..Usage::default() });
        if SNAPSHOTS.contains(&tenth) {
            let row = |&(name, held): &(&str, Amount)| {
                SnapshotRow::new(None, name).with(figure::BYTES, held(tenth) * MIB)
            };
            let (held, in_use) = (holders.iter().map(row).collect(), in_use(tenth) * MIB);
            let memory = glibc_rows(in_use, anonymous - in_use);
            for (subject, rows) in [(subject::HOLDERS, held), (subject::MEMORY, memory)] {
                builder.writer.write_item(Snapshot::new(time, process, subject.into(), rows, 0));
            }
        }
    }
    builder.finish()
}

#[test]
fn a_steady_holder_leaks_only_if_the_troughs_rise() {
    assert_eq!(growth(&record(gathered, &[("chunks", gathered)], gathered))["verdict"], "no-growth");
    let both = |tenth| gathered(tenth) + leaked(tenth);
    assert_eq!(growth(&record(both, &[("samples", leaked)], both))["verdict"], "leak");
}

/// The allocator keeps what a step has freed, so the sum shows only the leak.
#[test]
fn a_list_that_outgrows_its_process_is_not_blamed_for_a_leak() {
    let holders: [(_, Amount); 2] = [("chunks", gathered), ("samples", leaked)];
    let of = |holders| {
        growth(&record(|tenth| 220 + leaked(tenth), holders, |tenth| gathered(tenth) + leaked(tenth)))
    };
    let found = of(&holders);
    assert_eq!(found["holder"]["path"], "samples");
    assert!(found["other_holders"][0].is_null() && found["native_bytes_per_second"].is_null(), "{found}");
    assert!(of(&holders[..1])["holder"].is_null());
}

#[test]
fn no_more_is_said_to_grow_beside_a_holder_than_the_process_does() {
    let (rising, falling): (Amount, Amount) =
        (|tenth| leaked(tenth) + gathered(tenth), |tenth| leaked(tenth) + 220 - gathered(tenth));
    for in_use in [rising, falling] {
        let text = output(&record(|tenth| 220 + leaked(tenth), &[("samples", leaked)], in_use), &["leaks"]);
        assert!(text.contains("samples holds") && !text.contains("Another"), "{text}");
    }
}
