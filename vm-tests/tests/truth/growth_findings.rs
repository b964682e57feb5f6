//! The first finding of a default capture, on jobs whose memory grows for a known reason, and on healthy ones.

use crate::{
    agent::Node,
    gpu::label,
    jobs::{Job, attach_for},
    python::script,
};
use gpuprof_vm_tests::*;
use serde_json::Value;
use std::fs;

/// These take a minute or more, since they compile all that they import.
const SLOW: [&str; 2] = ["after_imports", "imports"];

pub fn add(suite: &mut Suite) {
    for folder in ["growing", "healthy"] {
        for job in Job::all_in(folder) {
            let name = job.name.clone();
            suite.add(format!("growth_findings::jobs::{folder}::{name}"), &[job.tool()], move |rig| {
                if SLOW.contains(&&*name) && !effort(false, true) {
                    skip("it takes minutes: run `./x test --thorough`");
                }
                if job.setting("report").is_some() && !effort(false, true) {
                    skip(
                        "the leaks from public bug reports take minutes together: run `./x test --thorough`",
                    );
                }
                judge(rig, &job)
            });
        }
    }
    add_tests!(suite: a_leak_after_imports_is_named[PyTorch], windows_find_a_native_leak, bursts_find_a_native_leak);
    add_tests!(suite: a_capture_names_what_was_held_before_it, an_agent_leaves_an_answer_behind_a_kill);
    add_tests!(suite: no_snapshot_takes_the_last_of_a_shared_limit, the_source_names_what_a_traceback_keeps);
    add_tests!(suite: free_memory_below_an_earlier_peak_is_no_finding);
}

/// The first finding about growth, if there is one.
fn growth(recording: &Recording) -> Value {
    let findings = recording.report()["findings"].take();
    findings.as_array().unwrap().iter().find(|it| it["kind"] == "growth").cloned().unwrap_or_default()
}

fn judge(rig: &Rig, job: &Job) {
    let recording = job.capture(rig);
    let (finding, text) = (growth(&recording), recording.read(&["leaks"]));
    if job.setting("expect") == Some("none") {
        // Faulting the same pages in again and again does cost time, whatever else is well.
        let findings = recording.report()["findings"].take();
        return assert!(
            findings.as_array().unwrap().iter().all(|it| it["kind"] == "page-churn"),
            "{findings}\n{text}"
        );
    }
    job.assert_fields_and_line(&finding, &text);
    if finding["stored_at"]["source"].as_str().is_some_and(|line| line.contains(".detach(")) {
        assert!(!recording.printed.contains(" .detach()"), "{}", recording.printed);
    }
    let names = format!("{}{}", finding["holder"], finding["library"]);
    assert!(
        job.setting("mention").is_none_or(|words| words.split('|').any(|word| names.contains(word))),
        "{text}"
    );
}

fn a_leak_after_imports_is_named(rig: &Rig) {
    let run = |rest: &str| {
        fs::write(rig.path("job.py"), format!("import time\n{rest}")).unwrap();
        growth(&rig.run(&["--lenses", "-heap"], &[&Python::with_packages(), "job.py"]))
    };
    let imports = "for name in 'numpy scipy.sparse scipy.linalg pyarrow pandas scipy.stats scipy.signal'.split(): __import__(name); time.sleep(0.5)\n";
    assert_eq!(run(imports), Value::Null);
    let leak = run(&format!(
        "{imports}kept = []\nfor _ in range(500):\n    kept.append(b'x' * 50_000); time.sleep(0.02)"
    ));
    assert_eq!(
        [&leak["holder"], &leak["own_line"]["line"]],
        [&Value::from("__main__.kept"), &5.into()],
        "{leak}"
    );
}

fn the_source_names_what_a_traceback_keeps(rig: &Rig) {
    let job = program("jobs/growing/reraised_exception.py");
    let (target, recording) = (rig.start(&["/usr/bin/python3", job.to_str().unwrap()]), rig.new_recording());
    rig.attach_to(target.pid(), &["--lenses", "-heap", "--duration", "8s"], &recording.path).succeed();
    let leak = growth(&recording);
    assert!(leak["stored_at"]["source"].as_str().is_some_and(|it| it.starts_with("packet = ")), "{leak}");
}

fn free_memory_below_an_earlier_peak_is_no_finding(rig: &Rig) {
    let program = rig.compile("growth.c", "growth", &[]);
    let [without, with] = [&[&*program, "fragmentation"][..], &[&program, "fragmentation", "peak"]]
        .map(|command| attach_for(rig, command, "7s"));
    assert_eq!(growth(&without)["verdict"], "fragmentation", "{}", without.printed);
    assert_eq!(growth(&with), Value::Null);
    assert_has(&with.read(&["leaks"]), "fragmentation or allocator retention");
}

/// `warning` is how the governor says what it did.
fn assert_native_leak(rig: &Rig, work: &str, warning: &str) {
    crate::governor::require_windows(rig);
    let recording = attach_for(rig, &[&rig.compile("busy_leak.c", "busy_leak", &[]), work], "15s");
    let text = recording.read(&["leaks"]);
    assert_has(&text, warning);
    recording.stacks("rss-live").assert_mostly(0.8, &["use_temporary ("]);
    assert_eq!(label(&growth(&recording)["own_line"]), line_of("busy_leak.c", "lose"), "{text}");
}

fn windows_find_a_native_leak(rig: &Rig) {
    assert_native_leak(rig, "10", "short windows");
}

fn bursts_find_a_native_leak(rig: &Rig) {
    assert_native_leak(rig, "0", "was dropped");
}

fn a_capture_names_what_was_held_before_it(rig: &Rig) {
    let job = "import time; kept = [b'x' * 100_000 for _ in range(1000)]; print('ready', flush=True); time.sleep(60)";
    let recording = attach_for(rig, &["/usr/bin/python3", "-c", job], "3s");
    assert_eq!(recording.report()["held"][0]["holders"][0]["path"], "__main__.kept");
    assert_has(&recording.read(&["report"]), "__main__.kept");
    // It was read at the start and at the end, and counts once.
    assert_near("held", recording.stacks("held").under("__main__.kept"), 100_000_000, 0.01);
    assert_eq!(growth(&recording), Value::Null);
}

fn an_agent_leaves_an_answer_behind_a_kill(rig: &Rig) {
    let cgroup = Cgroup::with_memory_limit(rig, "300M");
    let job =
        cgroup.start(rig, &format!("/usr/bin/python3 {} slowly_until_killed", script(rig, "growth.py")));
    let mut node = Node::of(job, cgroup, "killed");
    let agent = node.agent(rig.gpuprof(), &[]);
    node.job.send_line("");
    wait_until("the kill", || {
        !fs::read_to_string(node.cgroup.0.join("cgroup.procs")).unwrap().contains(char::is_numeric)
    });
    node.await_files(rig, 2);
    agent.terminate();
    let report = node.spool(rig).report();
    let holder = &report["out_of_memory"][0]["held"]["holders"][0];
    let path = "__main__.slowly_until_killed().kept";
    assert_eq!(holder["path"], path, "{report}");
    assert!(holder["bytes"].as_u64().unwrap() > 200 << 20, "{holder}");
    assert_eq!(report["findings"][0]["holder"], path, "{report}");
}

fn no_snapshot_takes_the_last_of_a_shared_limit(rig: &Rig) {
    let cgroup = Cgroup::with_memory_limit(rig, "200M");
    let job = "import sys; kept = b'x' * (160 << 20); print('ready', flush=True); sys.stdin.readline()";
    let job = cgroup.start(rig, &format!("/usr/bin/python3 -c \"{job}\""));
    let script = format!(
        "echo $$ >{}/cgroup.procs; exec {} snapshot {}",
        cgroup.0.display(),
        gpuprof_path().display(),
        job.pid()
    );
    assert_has(
        &Running::start(rig.command("sh").args(["-c", &script])).finish().stderr,
        "too little memory is left",
    );
    job.succeed();
}
