//! What format 2 added: metrics that a recording defines for itself, contexts, spans and snapshots.

use gpuprof_recording::{extension::*, *};
use gpuprof_tests::*;

/// A recording from a lens that no reader knows, with 3 and 5 at two lines.
fn with_switches(unix_time: Micros, pid: u32, unit: &str) -> Vec<u8> {
    let mut builder = Builder::with_named_lenses(unix_time, &["cpu", "sched"]);
    let metric = builder.writer.metric(&MetricDefinition::new(
        "switches".into(),
        "sched".into(),
        unit.into(),
        "<b>turns".into(),
        false,
    ));
    let (process, thread) = builder.process(pid, "job");
    let step = builder.writer.context(ContextId::EMPTY, dimension::STEP, "", Some(7));
    let phase = builder.writer.context(step, dimension::PHASE, "forward", None);
    for (function, amount) in [("load@/home/a.py", 3), ("step@/home/b.py", 5)] {
        let at = builder.moment(thread, &[function]);
        builder.writer.write_tagged(Tag::new(phase, amount), Measurement::new(at, metric, amount));
    }
    let (at, name) = (builder.moment(thread, &["hang@/home/a.py"]), builder.writer.text("all_reduce"));
    builder.writer.write_item(SpanStart::new(at, 1, name, name));
    let row = snapshot::SnapshotRow::new(None, "cache").with("bytes", 9);
    builder.writer.write_item(Snapshot::new(at.time, process, "holders".into(), vec![row], 0));
    builder.finish()
}

#[test]
fn a_metric_of_an_unknown_lens_reaches_the_report_and_the_script() {
    let bytes = with_switches(0, 1, unit::COUNT);
    let report: serde_json::Value = serde_json::from_str(&output(&bytes, &["report", "--json"])).unwrap();
    let section = &report["other_metrics"][0];
    assert_eq!((&section["metric"], &section["total"]), (&"switches".into(), &8.into()));
    assert_eq!(
        (&section["own_lines"][0]["name"], &section["own_lines"][0]["own"]),
        (&"step".into(), &5.into())
    );
    assert!(output(&bytes, &["report", "--full"]).contains("8: <b>turns"));
    let events =
        output(&bytes, &["script", "--json", "--event", "measurement", "--fields", "period,details"]);
    assert_eq!(events.lines().last(), Some(r#"{"event":"measurement","period":5,"metric":"switches"}"#));
}

#[test]
fn a_metric_that_its_lens_never_met_is_not_blamed_on_the_flags() {
    let refusal =
        |lens| read(&Builder::with_lenses(&[lens]).finish(), &["summary", "--metric", "heap-kept"]).stderr;
    assert!(refusal(Lens::Heap).contains("its heap lens found none"));
    assert!(refusal(Lens::Cpu).contains("made without the heap lens"));
}

#[test]
fn a_metric_in_an_unknown_unit_is_passed_over() {
    assert!(!output(&with_switches(0, 1, "furlongs"), &["report", "--json"]).contains("switches"));
}

#[test]
fn merging_keeps_contexts_spans_and_snapshots_with_their_own_processes() {
    let (directory, mut catalogue) = (tempfile::tempdir().unwrap(), Catalogue::default());
    for pid in [1, 2] {
        let bytes = with_switches(u64::from(pid) * 1_000_000, pid, unit::COUNT);
        std::fs::write(directory.path().join(format!("{pid}.gpuprof")), bytes).unwrap();
    }
    catalogue.add(directory.path()).unwrap();
    let (mut reader, mut seen) = (Reader::new(Merge::new(&catalogue, 0..Micros::MAX)).unwrap(), Vec::new());
    let mut spans = Vec::new();
    while let Some(item) = reader.next_item().unwrap() {
        let tables = reader.tables();
        match item {
            Item::Extension(Extension::Measurement(it)) => {
                let levels: Vec<_> = tables
                    .innermost_first(reader.tag().context)
                    .map(|it| (&tables[it.name], it.number))
                    .collect();
                assert_eq!(levels, [("forward", None), ("", Some(7))]);
                seen.push((tables[tables[it.at.thread].process].start.pid, it.amount));
            }
            Item::Extension(Extension::Snapshot(it)) => {
                seen.push((tables[it.process].start.pid, it.rows[0].figures[0].1))
            }
            Item::Extension(Extension::SpanStart(it)) => spans.push(it.span),
            _ => {}
        }
    }
    assert_eq!(seen, [(1, 3), (1, 5), (1, 9), (2, 3), (2, 5), (2, 9)]);
    assert!(spans.len() == 2 && spans[0] != spans[1], "{spans:?}");
}

#[test]
fn a_field_that_an_older_writer_left_out_is_empty_and_a_later_one_is_ignored() {
    let (short_gap, long_span_end) = ([8, 2, 0, 0], [63, 4, 1, 2, 9, 9]);
    let bytes = [header(), pack_chunk(&[&short_gap[..], &long_span_end].concat()).unwrap()].concat();
    let mut reader = Reader::new(&bytes[..]).unwrap();
    let items: Vec<_> = std::iter::from_fn(|| reader.next_item().unwrap()).collect();
    assert_eq!(items, [Gap::new(None, None, String::new()).into(), SpanEnd::new(1, 2).into()]);
}
