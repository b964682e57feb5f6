//! Telling a leak on a device from a step's activations, by snapshots alone.

use gpuprof_recording::{
    extension::Snapshot,
    snapshot::{LENS, SnapshotRow, figure, subject, text},
};
use gpuprof_tests::*;
use serde_json::Value;

const MIB: u64 = 1 << 20;
const PATH: &str = "__main__.kept[*]";
const SECONDS: [u64; 4] = [1, 3, 7, 19];

/// At each of these seconds, `job` gives a holder's MiB on the device, its objects, and the allocator's peak in MiB. Returns the
/// rate of the leak that is found.
fn leak(seconds: &[u64], job: fn(u64) -> [u64; 3]) -> Option<u64> {
    let mut builder = Builder::with_named_lenses(0, &["cpu", LENS]);
    let (process, _) = builder.process(1, "python");
    for &second in seconds {
        let [held, objects, peak] = job(second);
        let row = |name: &str| SnapshotRow::new(None, name).with(figure::DEVICE_BYTES, held * MIB);
        builder.time = second * 1_000_000;
        // The storages are shared, as when each has a Python object of its own, and so have a row apart from their tensors.
        let shared = row(PATH).with_text(text::SHARED_WITH, Some("[no known holder]".into()));
        for (subject, rows) in [
            (subject::HOLDERS, vec![SnapshotRow::new(None, PATH).with(figure::OBJECTS, objects), shared]),
            (subject::DEVICES, vec![row("cuda:0")]),
            (subject::CACHES, vec![row("cuda:0").with(figure::MOST_ALLOCATED, peak * MIB)]),
        ] {
            builder.writer.write_item(Snapshot::new(builder.time, process, subject.into(), rows, 0));
        }
    }
    let report: Value = serde_json::from_str(&output(&builder.finish(), &["report", "--json"])).unwrap();
    let finding = report["findings"].get(0)?;
    assert_eq!([&finding["holder"], &finding["place"]], [PATH, "tensor memory on cuda:0"]);
    Some(finding["bytes_per_second"].as_u64().unwrap() / MIB)
}

#[test]
fn a_steady_holder_leaks_if_it_gains_objects_or_raises_the_peak() {
    assert_eq!(leak(&SECONDS, |second| [100 * second, 8 * second, 30_000]), Some(100));
    assert_eq!(leak(&SECONDS, |second| [100 * second, 1, 500 + 100 * second]), Some(100));
}

#[test]
fn what_a_step_may_explain_is_no_leak() {
    // A cache of keys and values that fills as it did for earlier requests.
    assert_eq!(leak(&SECONDS, |second| [100 * second, 1, 30_000]), None);
    // A list of activations that is met later and later in a step.
    assert_eq!(leak(&SECONDS, |second| [100 * (second - 1), second, 30_000]), None);
    assert_eq!(leak(&SECONDS[1..], |second| [100 * second, second, 30_000]), None);
    // A cache that has filled.
    assert_eq!(leak(&SECONDS, |second| [100 * second.min(8), second, 100 * second.min(8)]), None);
}
