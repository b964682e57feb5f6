//! The target is never harmed, and the recording survives.

use gpuprof_vm_tests::*;
use rustix::process::Signal;
use std::{
    fs,
    os::unix::fs::FileExt,
    thread::sleep,
    time::{Duration, Instant},
};

pub fn add(suite: &mut Suite) {
    add_tests!(suite: sigkill_at_any_moment_harms_nothing, sigkill_of_run_leaves_the_command_running);
    add_tests!(suite: signals_end_the_capture_whole, a_full_disk_leaves_a_recording_that_opens, other_processes_are_not_probed);
}

/// Whether the process's copy of the C library's code differs from the file.
pub fn has_probes(pid: u32) -> bool {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps.lines().find(|line| line.contains("r-xp") && line.contains("/libc.so")).unwrap();
    let fields: Vec<_> = line.split([' ', '-']).filter(|field| !field.is_empty()).collect();
    let [start, end, offset] =
        [fields[0], fields[1], fields[4]].map(|hex| u64::from_str_radix(hex, 16).unwrap());
    let read = |path: &str, at| {
        let mut bytes = vec![0; (end - start) as usize];
        fs::File::open(path).unwrap().read_exact_at(&mut bytes, at).unwrap();
        bytes
    };
    read(&format!("/proc/{pid}/mem"), start) != read(line.rsplit(' ').next().unwrap(), offset)
}

fn busy(rig: &Rig) -> (Running, String) {
    let program = rig.compile("busy.cpp", "busy", &[]);
    (rig.start(&[&program]), rig.shell("./busy </dev/null"))
}

fn sigkill_at_any_moment_harms_nothing(rig: &Rig) {
    let (target, expected) = busy(rig);
    // From before the probes load, through their going in, to well after.
    for milliseconds in (0..500).step_by(20) {
        let recording = rig.new_recording();
        let gpuprof = Running::start(
            rig.gpuprof().args(["attach", "-p", &target.pid().to_string(), "-o"]).arg(&recording.path),
        );
        sleep(Duration::from_millis(milliseconds));
        gpuprof.signal(Signal::KILL);
        gpuprof.finish();
        wait_until("the probes to go", || !has_probes(target.pid()));
        if recording.path.exists() {
            recording.read(&["report"]);
        }
    }

    let recording = rig.new_recording();
    let gpuprof = rig.attach_to(target.pid(), &[], &recording.path);
    let started = Instant::now();
    assert!(has_probes(target.pid()));
    sleep(Duration::from_secs(3));
    gpuprof.signal(Signal::KILL);
    let profiled = started.elapsed().as_micros() as u64;
    gpuprof.finish();
    wait_until("the probes to go", || !has_probes(target.pid()));
    let report = recording.report();
    assert!(report["duration_us"].as_u64().unwrap() + 1_200_000 > profiled, "{}", report["duration_us"]);
    assert_has(report["warnings"][0].as_str().unwrap(), "cut short");
    recording.stacks("heap-allocated").assert_mostly(0.9, &["one_round (busy)"]);
    assert_eq!(target.succeed().stdout, expected);
}

fn sigkill_of_run_leaves_the_command_running(rig: &Rig) {
    let (_, expected) = busy(rig);
    let mut gpuprof = Running::start(rig.gpuprof().args(["run", "-o", "x.gpuprof", "--", "./busy"]));
    gpuprof.await_stdout("ready");
    gpuprof.signal(Signal::KILL);
    sleep(Duration::from_millis(500));
    assert_eq!(gpuprof.finish().stdout, expected);
}

fn signals_end_the_capture_whole(rig: &Rig) {
    let (target, expected) = busy(rig);
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let recording = rig.new_recording();
        // In so short a time, every CPU sample may fall in a probe. The governor would rightly add a warning.
        let flags = ["--metric", "heap-allocated", "--max-overhead", "off"];
        let gpuprof = rig.attach_to(target.pid(), &flags, &recording.path);
        sleep(Duration::from_millis(300));
        gpuprof.signal(signal);
        assert_has(&gpuprof.succeed().stdout, &format!("busy [{}]", target.pid()));
        assert_has(&recording.full_report(), "one_round");
        assert!(!has_probes(target.pid()));
        assert_eq!(recording.report()["warnings"], serde_json::json!([]));
        assert_has(&fs::read_to_string(recording.path.with_extension("svg")).unwrap(), "own code");
    }
    assert_eq!(target.succeed().stdout, expected);
}

fn a_full_disk_leaves_a_recording_that_opens(rig: &Rig) {
    let (target, expected) = busy(rig);
    let script = format!(
        "mkdir disk; mount -t tmpfs -o size=32k tmpfs disk; \"$0\" attach -p {} -o disk/x.gpuprof; status=$?; cp disk/x.gpuprof .; exit $status",
        target.pid()
    );
    let finished =
        Running::start(rig.command("unshare").args(["--mount", "sh", "-c", &script]).arg(gpuprof_path()))
            .finish();
    assert_eq!(finished.status.code(), Some(1));
    assert_has(&finished.stderr, "No space left on device");
    Recording::at(rig.path("x.gpuprof")).stacks("heap-allocated").assert_mostly(0.9, &["one_round (busy)"]);
    assert_eq!(target.succeed().stdout, expected);
}

fn other_processes_are_not_probed(rig: &Rig) {
    let (target, _) = busy(rig);
    let earlier = rig.start(&["./busy"]);
    let _gpuprof = rig.attach_to(target.pid(), &[], &rig.new_recording().path);
    let later = rig.start(&["./busy"]);
    assert_eq!([&target, &earlier, &later].map(|process| has_probes(process.pid())), [true, false, false]);
}
