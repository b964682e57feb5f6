//! A forked worker that copies its parent's pages.

use gpuprof_recording::{Ending, Lens, Limit, Origin, Usage};
use gpuprof_tests::*;
use serde_json::Value;

const MIB: u64 = 1 << 20;
const SHARED: u64 = 500 * MIB;

/// It copies `rate` bytes a second, and would have `room` left under its limit had it copied none. It is killed if none is
/// left. Returns the seconds that are forecast to be left, and whether there is a finding.
fn judged(seconds: u64, rate: u64, room: u64) -> (Option<u64>, bool) {
    // Without the `rss` lens, copies are told from the kernel's counters.
    let mut builder = Builder::with_lenses(&[Lens::Cpu, Lens::Tensor]);
    let (parent, _) = builder.process(1, "job");
    let (process, _) = builder.process_from(Origin::Fork(parent), 2, "worker");
    for second in 0..=seconds {
        let (time, copied) = (second * 1_000_000, rate * second);
        let usage = Usage { time, process, anonymous: SHARED, ..Usage::default() };
        builder.time = time;
        builder.writer.write(usage);
        builder.writer.write(Usage {
            proportional: Some((SHARED + copied) / 2),
            private_dirty: Some(copied),
            ..usage
        });
        builder.writer.write(Limit {
            time,
            process,
            bytes: SHARED + room,
            used: SHARED + copied,
            is_cgroup: true,
        });
    }
    if rate * seconds >= room {
        builder.end(process, Ending::OutOfMemory);
    }
    let recording = builder.finish();
    let [leaks, report] = ["leaks", "report"]
        .map(|command| serde_json::from_str::<Value>(&output(&recording, &[command, "--json"])).unwrap());
    let worker = &leaks["processes"][0];
    assert_eq!(worker["verdict"], "copy-on-write");
    (worker["limit"]["seconds_left"].as_u64(), report["findings"][0]["kind"] == "growth")
}

#[test]
fn no_more_is_forecast_to_be_copied_than_is_shared() {
    assert_eq!(judged(15, 10 * MIB, 400 * MIB), (Some(25), true));
    assert_eq!(judged(15, 10 * MIB, 600 * MIB), (None, true));
}

#[test]
fn a_trickle_of_copies_is_a_finding_only_once_it_has_added_up_or_killed() {
    assert_eq!(judged(15, MIB / 4, 20_000 * MIB), (None, false));
    assert_eq!(judged(16, MIB / 4, 4 * MIB), (None, true));
    assert_eq!(judged(400, MIB / 4, 20_000 * MIB), (None, true));
}
