//! The corpus: programs that grow for a known reason, attached to with default flags.

use crate::{gpu::label, python::script};
use gpuprof_vm_tests::*;
use serde_json::Value;

/// Each program, its verdict, and whether the line marked with its name must come first.
const CORPUS: [(&str, &str, bool); 19] = [
    ("c_library", "leak", false),
    ("small_objects", "leak", true),
    ("arrays", "leak", true),
    ("losses", "leak", true),
    ("hidden_in_churn", "leak", true),
    ("static_leak", "leak", false),
    ("stairs", "leak", true),
    ("beside_a_file", "leak", true),
    ("beside_a_buffer", "leak", true),
    ("beside_a_queue", "leak", true),
    ("filling", "leak", true),
    ("fragmentation", "fragmentation", true),
    ("bounded_cache", "warm-up", true),
    ("mapped_file", "file-cache", true),
    ("shared_segments", "shared-memory", true),
    ("forked_workers", "copy-on-write", true),
    ("steady", "no-growth", false),
    ("training", "no-growth", false),
    ("steady_c", "no-growth", false),
];

pub fn add(suite: &mut Suite) {
    let repeats = std::env::var("GPUPROF_REPEAT").map_or(1, |count| count.parse().unwrap());
    for (run, (name, verdict, by_line)) in (1..=repeats).flat_map(|run| CORPUS.map(|case| (run, case))) {
        suite.add(format!("leaks::corpus::{name}::{run}"), &[PyTorch], move |rig| {
            case(rig, name, verdict, by_line)
        });
    }
    add_tests!(suite: a_short_capture_gives_no_verdict, an_exit_hides_no_growth, names_the_line_when_a_cgroup_kills);
}

fn leaks(recording: &Recording) -> Value {
    serde_json::from_str(&recording.read(&["leaks", "--json"])).unwrap()
}

fn case(rig: &Rig, name: &str, verdict: &str, by_line: bool) {
    let source = if std::fs::read_to_string(program("growth.c")).unwrap().contains(&format!("\"{name}\"")) {
        "growth.c"
    } else {
        "growth.py"
    };
    rig.shell("truncate -s 1G data");
    let command = match name {
        "static_leak" => vec![rig.compile(source, "growth", &["-static", "-s"])],
        _ if source == "growth.c" => vec![rig.compile(source, "growth", &[])],
        _ => vec![Python::with_packages(), script(rig, source)],
    };
    let (mut target, recording) = (rig.start(&[command, vec![name.into()]].concat()), rig.new_recording());
    let gpuprof = rig.attach_to(target.pid(), &["--duration", "9s"], &recording.path);
    target.send_line("");
    gpuprof.succeed();
    let (found, text) = (leaks(&recording), recording.read(&["leaks"]));
    let first = &found["processes"][0];
    // Going from idle to work may take a little memory, and that is no alarm either.
    assert!(
        first["verdict"] == verdict || (verdict == "no-growth" && first["verdict"] == "warm-up"),
        "{text}"
    );
    if by_line {
        assert_eq!(label(&first["sites"][0]), line_of(source, name), "{text}");
    }
    match name {
        "c_library" => {
            assert_eq!(
                (label(&first["sites"][0]), &first["pool"]),
                (line_of("native.c", "lose"), &"heap".into()),
                "{text}"
            );
            recording
                .stacks("heap-live")
                .assert_mostly(0.95, &[&line_of(source, name), "lose (libnative.so)"]);
            assert_has(&text, &format!("from c_library ({}", line_of(source, name)));
            assert_has(&text, "At this rate it would reach");
        }
        "filling" => assert_has(&text, "older buffer that is being filled"),
        "static_leak" => assert_has(&text, "fragmentation cannot be ruled out"),
        "forked_workers" => {
            assert_eq!(
                [&found["processes"][1]["verdict"], &found["processes"][2]["verdict"]],
                [verdict, "no-growth"]
            );
            // The dataset is far smaller than the machine.
            assert!(!text.contains("would reach"), "{text}");
        }
        _ => {}
    }
}

fn a_short_capture_gives_no_verdict(rig: &Rig) {
    let (mut target, recording) =
        (rig.start(&[&rig.compile("growth.c", "growth", &[]), "static_leak"]), rig.new_recording());
    target.send_line("");
    rig.attach_to(target.pid(), &["--duration", "2s"], &recording.path).succeed();
    assert_eq!(leaks(&recording)["processes"][0]["verdict"], "too-short");
}

fn an_exit_hides_no_growth(rig: &Rig) {
    let code = "import time\nkept = [time.sleep(0.05) or b'x' * 2**20 for _ in range(90)]\ndel kept; time.sleep(0.3)";
    let text = rig.run(&[], &["/usr/bin/python3", "-c", code]).read(&["leaks"]);
    let last = |row| -> Option<f64> {
        text.lines()
            .find(|line| line.contains(row))?
            .split_whitespace()
            .nth(1)?
            .strip_suffix("MiB")?
            .parse()
            .ok()
    };
    assert!(["  anonymous  ", "  new heap  "].into_iter().all(|row| last(row) > Some(60.0)), "{text}");
}

fn names_the_line_when_a_cgroup_kills(rig: &Rig) {
    let cgroup = Cgroup::with_memory_limit(rig, "200M");
    let (target, recording) = (
        cgroup.start(rig, &format!("/usr/bin/python3 {} until_killed", script(rig, "growth.py"))),
        rig.new_recording(),
    );
    let gpuprof = rig.attach_to(target.pid(), &[], &recording.path);
    assert!(!target.finish().status.success());
    assert_has(&gpuprof.succeed().stdout, "Out of memory the kernel killed python3");
    let death = &recording.report()["out_of_memory"][0];
    assert_eq!(
        (label(&death["own_lines"][0]), &death["limit"]),
        (line_of("growth.py", "until_killed"), &(200 << 20).into())
    );
    assert_near("held", death["own_lines"][0]["own"].as_u64().unwrap(), 193 << 20, 0.07);
}
