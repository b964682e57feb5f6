//! A small file cannot make a reader take much memory.

use gpuprof_recording::*;
use gpuprof_tests::*;
use std::process::{Command, Stdio};

/// Runs every view with 1 GiB, and returns what the last one warned of.
fn read_under_a_cap(bytes: &[u8]) -> String {
    assert!(bytes.len() < 300_000, "{}", bytes.len());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let views = [
        "html",
        "lines",
        "leaks",
        "summary",
        "export -f pprof",
        "export -f speedscope",
        "export -f firefox",
        "report",
        "flamegraph",
    ];
    let [.., last] = views.map(|view| {
        let mut capped = Command::new("prlimit");
        capped.arg(format!("--data={}", 1 << 30)).arg(gpuprof().get_program()).args(view.split(' '));
        let ran = ran(capped.arg(file.path()).stdout(Stdio::null()));
        assert_eq!(ran.code, Some(0), "{view}: {}", ran.stderr);
        ran.stderr
    });
    last
}

/// A recording that ends in 100 chunks, each of which repeats these records for 15 MiB.
fn repeating(records: &[u8]) -> Vec<u8> {
    let mut builder = Builder::default();
    let (_, thread) = builder.process(1, "job");
    builder.sample(thread, &["main@/home/a.py"], 1);
    [
        builder.writer.finish().unwrap(),
        pack_chunk(&records.repeat((15 << 20) / records.len())).unwrap().repeat(100),
    ]
    .concat()
}

#[test]
fn gigabytes_of_definitions_are_refused() {
    let (text, process, thread) =
        ([&[10, 101, 100][..], &[b'x'; 100]].concat(), [20, 3, 0, 1, 0], [23, 3, 0, 1, 0]);
    for records in [&text[..], &process, &thread] {
        assert_has(&read_under_a_cap(&repeating(records)), "unpacks to over");
    }
}

fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text}");
}

#[test]
fn deep_stacks_of_long_names_in_many_processes_are_cut() {
    let mut builder = Builder::default();
    let frame = format!("{}@/home/a.py", "f".repeat(100_000));
    let first = builder.stack(&[&frame]);
    let frame = builder.writer.definitions().leaf_first(first).next().unwrap();
    let deepest = builder.writer.stack_under(first, [frame; 16_000]);
    for pid in 0..3000 {
        let (_, thread) = builder.process(pid, "job");
        let at = Moment { time: 0, thread, stack: deepest };
        builder.writer.write(Sample { at, weight: 1, mode: Mode::User, holds_gil: false });
    }
    assert_has(&read_under_a_cap(&builder.finish()), "unpacks to over");
}
