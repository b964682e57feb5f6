use crate::heap::{EXACT, assert_books};
use gpuprof_vm_tests::*;
use xtask::setup::pythons::BUILDS;

pub fn add(suite: &mut Suite) {
    for python in Python::all() {
        suite.add(format!("python::stacks::{}", python.name()), move |rig| {
            stacks(rig, &python.executable(rig))
        });
        if !matches!(python, Python::Pyenv(_)) {
            suite.add(format!("python::costs::{}", python.name()), move |rig| costs(rig, python));
        }
    }
    for build in BUILDS {
        suite.add(format!("python::line_tables::{}", build.name), move |rig| {
            line_tables(rig, &build.executable(), build.minor())
        });
    }
}

/// Copies a program, and what it imports, into the test's directory.
pub fn script(rig: &Rig, name: &str) -> String {
    rig.compile("native.c", "libnative.so", &["-shared", "-fPIC"]);
    rig.copy("truth.py");
    rig.copy(name)
}

/// Checks every stack that the program printed against the one that gpuprof saw.
pub fn assert_expected_stacks(recording: &Recording, at_least: usize) {
    let marked =
        recording.stacks_with("heap-allocated", &["--frames", "python", "--focus", r"^mark \(libnative"]);
    let mut expected = std::collections::BTreeMap::new();
    for line in recording.target_output.lines().filter_map(|line| line.strip_prefix("expect ")) {
        let (size, stack) = line.split_once(' ').unwrap();
        *expected.entry(stack.to_owned()).or_insert(0) += size.parse::<u64>().unwrap();
    }
    assert!(expected.len() >= at_least, "{}", recording.target_output);
    let is_process = |frame: &&String| frame.ends_with(']') && !frame.starts_with('[');
    let join =
        |frames: &[String]| frames.iter().skip_while(is_process).cloned().collect::<Vec<_>>().join(";");
    let seen: std::collections::BTreeMap<_, _> =
        marked.0.iter().map(|(frames, size)| (join(frames), *size)).collect();
    for (stack, size) in &expected {
        let others = seen.iter().filter(|(stack, _)| !expected.contains_key(*stack));
        assert_eq!(
            seen.get(stack),
            Some(size),
            "{stack:.2000}\nis not among {:#?}",
            others.take(5).collect::<Vec<_>>()
        );
    }
    assert_eq!(seen.len(), expected.len());
}

pub fn assert_stacks(recording: &Recording) {
    assert_expected_stacks(recording, 60);
    let [first, second, last] =
        ["first_call", "second_call", "callback"].map(|mark| line_of("stacks.py", mark));
    let mixed = recording.stacks("heap-allocated").with(&[&last, "mark (libnative.so)"]);
    let call_back = "call_back (libnative.so)";
    mixed.assert_mostly(
        1.0,
        &[
            "_start",
            "<module>",
            &first,
            "ffi_call",
            call_back,
            &second,
            call_back,
            &last,
            "mark (libnative.so)",
        ],
    );
    let marked = recording.stacks("heap-allocated").with(&["mark (libnative.so)"]);
    assert_eq!(marked.under("[truncated]") + marked.under("_PyEval_EvalFrameDefault"), 0, "{marked:?}");
}

/// Start-up has no interest here, and every stack of it would take long to record.
pub const LARGE_BLOCKS: &[&str] = &["--sample-bytes", "64KiB"];

fn stacks(rig: &Rig, python: &str) {
    rig.both_ways(LARGE_BLOCKS, &[python, &script(rig, "stacks.py")]).iter().for_each(assert_stacks);
}

fn costs(rig: &Rig, python: Python) {
    let (executable, script) = (python.executable(rig), script(rig, "costs.py"));
    let line = |mark| line_of("costs.py", mark);

    let object = if python.is_free_threaded() { [0; 4] } else { [70_001, 1, 70_001, 0] };
    let truth = [
        ("churn", [200_000, 2000, 0, 0]),
        ("kept", [1001, 1, 1001, 1001]),
        ("object", object),
        ("at_peak", [300_000_000, 1, 300_000_000, 0]),
        ("after_peak", [200_000_000, 1, 0, 200_000_000]),
    ];
    assert_books(&rig.attach(EXACT, &[&executable, &script, "exact"]), "heap", "costs.py", &truth);

    let recording = rig.run(&[], &[&executable, &script, "sampled", "time"]);
    let (heap, cpu) = (recording.stacks("heap-allocated"), recording.stacks("cpu"));
    ["small", "large"]
        .into_iter()
        .for_each(|mark| assert_near(mark, heap.under(&line(mark)), 256 << 20, 0.05));
    cpu.assert_split(&[(&line("sixty"), 60.0), (&line("thirty"), 30.0), (&line("ten"), 10.0)], 3.0);
    // The other thread holds the GIL all the while.
    cpu.with(&["crunch (libnative.so)"])
        .assert_mostly(1.0, &["Thread.run", &line("no_gil"), "crunch (libnative.so)"]);
    assert_eq!(cpu.with(&[&line("with_gil"), "crunch"]).total(), 0);
}

fn line_tables(rig: &Rig, python: &std::path::Path, minor: u32) {
    let mut checked = 0;
    for entry in Running::start(rig.command(python).arg(program("line_tables.py"))).succeed().stdout.lines() {
        let (first_line, table, lines): (u32, Vec<u8>, Vec<(i32, u32)>) =
            serde_json::from_str(entry).unwrap();
        for (offset, line) in lines {
            assert_eq!(
                gpuprof_python::line_at(minor, &table, first_line, offset),
                line,
                "at {offset} of {table:?}"
            );
            checked += 1;
        }
    }
    assert!(checked > 5000);
}
