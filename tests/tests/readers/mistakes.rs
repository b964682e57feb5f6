use gpuprof_recording::{Lens, header};
use gpuprof_tests::*;

#[track_caller]
fn assert_fails(ran: Ran, code: i32, message: &str) {
    assert!(ran.code == Some(code) && ran.stdout.is_empty() && ran.stderr.contains(message), "{ran:?}");
    assert!(code == 2 || ran.stderr.lines().count() == 1, "{ran:?}");
}

#[test]
fn what_is_not_a_recording_is_called_so() {
    for command in ["report", "flamegraph", "export", "lines", "html", "script"] {
        for content in [&b""[..], b"hello", b"\x7fELF and a good deal more than a header"] {
            assert_fails(read(content, &[command]), 1, "not a gpuprof recording");
        }
        assert_fails(ran(gpuprof().args([command, "/no/such/file"])), 1, "check the path");
        assert_fails(
            ran(gpuprof().arg(command).arg(tempfile::tempdir().unwrap().path())),
            1,
            "no recording in",
        );
    }
    assert_fails(read(b"GPUPROF\0\x63\0\0\0", &["report"]), 1, "upgrade gpuprof");
}

#[test]
fn an_empty_recording_says_so() {
    let ran = read(&header(), &["flamegraph"]);
    assert!(
        ran.code == Some(0)
            && ran.stdout.contains("Nothing was recorded")
            && ran.stderr.contains("cut short"),
        "{ran:?}"
    );
}

#[test]
fn asking_for_what_is_not_there_names_the_fix() {
    let recording = Builder::with_lenses(&[Lens::Cpu]).finish();
    assert_fails(read(&recording, &["export", "--metric", "heap-peak"]), 1, "--lenses heap");
    assert_fails(read(&recording, &["report", "--from", "5"]), 1, "past the end");
    assert_fails(read(&recording, &["leaks"]), 1, "--lenses cpu,rss,heap");
    assert_fails(read(&recording, &["report", "--pid", "7"]), 1, "no process 7");
    assert_fails(read(&recording, &["report", "--thread", "x"]), 1, "`x`");
    assert_fails(
        ran(gpuprof().args(["export", "-o", "/no/such/place"]).arg(sample("v1.gpuprof"))),
        1,
        "cannot write",
    );
}

#[test]
fn bad_usage_exits_with_two() {
    for (words, message) in [
        ("report x --metric heap", "heap-allocated"),
        ("report x --focus (", "unclosed group"),
        ("report x --from 5s --to 1s", "before --to"),
        ("attach", "--pid"),
        ("attach --pid 1 --lenses cpu,nope", "the lenses are"),
        ("attach --pid 1 --duration soon", "such as 90s"),
        ("attach --pid 1 --duration 0", "more than zero"),
        ("attach --pid 1 --frequency 0", "1..=10000"),
        ("attach --pid 1 --sample-bytes 2GiB", "1.0GiB"),
        ("run", "COMMAND"),
    ] {
        assert_fails(ran(gpuprof().args(words.split(' '))), 2, message);
    }
}

#[test]
fn the_recording_is_never_its_own_output() {
    let (file, recording) = (tempfile::NamedTempFile::new().unwrap(), Builder::default().finish());
    std::fs::write(&file, &recording).unwrap();
    assert_eq!(ran(gpuprof().arg("export").arg(file.path()).arg("-o").arg(file.path())).code, Some(1));
    assert_eq!(std::fs::read(&file).unwrap(), recording);
}

#[test]
fn a_closed_pipe_ends_quietly() {
    for command in ["report", "flamegraph", "export", "lines", "html", "script"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = ran(gpuprof().arg(command).arg(sample("v1.gpuprof")).stdout(writer));
        assert_eq!((ran.code, &*ran.stderr), (Some(0), ""), "{command}");
    }
}

#[test]
fn every_reader_says_when_a_filter_leaves_nothing() {
    let recording = std::fs::read(sample("v1.gpuprof")).unwrap();
    for (command, message) in [
        ("lines", "the filters leave none"),
        ("html", "the filters leave nothing"),
        ("script", "no event that fits"),
        ("report", "none match"),
    ] {
        let ran = read(&recording, &[command, "--focus", "no such frame"]);
        assert!(ran.code == Some(0) && (ran.stdout + &ran.stderr).contains(message), "{command}");
    }
}

#[test]
fn completions_and_man_pages_know_the_commands() {
    assert!(ran(gpuprof().args(["completions", "bash"])).stdout.contains("--max-regression"));
    let directory = tempfile::tempdir().unwrap();
    ran(gpuprof().arg("man").arg(directory.path()));
    assert!(std::fs::read_to_string(directory.path().join("gpuprof-lines.1")).unwrap().contains("memory"));
}
