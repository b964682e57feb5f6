//! What is said of a job's memory at one moment is true of that moment.

use gpuprof_vm_tests::*;
use serde_json::Value;
use std::{thread::sleep, time::Duration};
use xtask::setup::pythons::Build;

pub fn add(suite: &mut Suite) {
    add_tests!(suite: children_that_never_met_are_not_added_up, a_workers_first_block_counts, a_workers_spike_passes_no_budget, pss_follows_copying);
    add_tests!(suite: training_agrees_with_the_kernel[PyTorch], objects_in_mimalloc_leak_too[conda("3.14t"), conda("3.13")], overlapping_attaches_count_once);
    add_tests!(suite: a_go_programs_heap_passes_no_budget[Go]);
}

const MIB: u64 = 1 << 20;

fn job(rig: &Rig, python: &str, function: &str) -> [String; 3] {
    [python.into(), rig.copy("workers.py"), function.into()]
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no amount"))
}

fn check(rig: &Rig, recording: &Recording, budget: &str) -> Finished {
    Running::start(rig.gpuprof().args(["check", "--max", budget]).arg(&recording.path)).finish()
}

fn children_that_never_met_are_not_added_up(rig: &Rig) {
    for recording in rig.both_ways(&[], &job(rig, "/usr/bin/python3", "one_after_another")) {
        let report = recording.report();
        for pool in ["heap", "rss"].map(|pool| &report["memory"][pool]) {
            assert!((100 * MIB..135 * MIB).contains(&number(&pool["peak"])), "{}", pool["peak"]);
            assert!(number(&pool["live_at_end"]) < 25 * MIB && number(&pool["live"]) > 750 * MIB);
        }
        let resident = &report["resident"];
        assert!(number(&resident["after"]) < 30 * MIB && number(&resident["peak"]) < 150 * MIB, "{resident}");
    }
}

fn a_workers_first_block_counts(rig: &Rig) {
    let recording = rig.run(&[], &job(rig, "/usr/bin/python3", "at_once"));
    let peak = recording.stacks("heap-peak").total();
    assert!((128 * MIB..145 * MIB).contains(&peak), "{peak}");
    assert_eq!(recording.report()["memory"]["heap"]["estimated"], true);
    assert_has(&recording.printed, "allocations went unseen");
    assert!(!check(rig, &recording, "heap-peak=128MiB").status.success());
    // What may be missing could take it over this one, and not over the next.
    assert!(!check(rig, &recording, &format!("heap-peak={}", peak + 1)).status.success());
    assert!(check(rig, &recording, "heap-peak=400MiB").status.success());
}

fn a_workers_spike_passes_no_budget(rig: &Rig) {
    let recording = rig.attach(&["--lenses", "rss"], &job(rig, "/usr/bin/python3", "spike"));
    let highest: u64 = recording.target_output.split_whitespace().last().unwrap().parse().unwrap();
    let passes = |limit: u64| {
        let words = ["check", "--max-peak", &limit.to_string()];
        Running::start(rig.gpuprof().args(words).arg(&recording.path)).finish().status.success()
    };
    // The margins are for the sampling of pages, and for those that the worker touches before it is known.
    assert_eq!([highest - 25 * MIB, highest + 40 * MIB].map(passes), [false, true], "{highest}");
}

fn pss_follows_copying(rig: &Rig) {
    let recording = rig.attach(&["--lenses", "rss"], &job(rig, "/usr/bin/python3", "copying"));
    let leaks: Value = serde_json::from_str(&recording.read(&["leaks", "--json"])).unwrap();
    let tree = leaks["tree"].as_array().unwrap();
    let at = |share: f64, name: &str| number(&tree[(share * tree.len() as f64) as usize][name]);
    assert_near("RSS at the start", at(0.0, "rss"), at(0.5, "rss"), 0.02);
    for share in [0.25, 0.5, 0.75] {
        assert_near("PSS", at(share, "pss"), ((210.0 + 200.0 * share) * MIB as f64) as u64, 0.1);
    }
}

fn training_agrees_with_the_kernel(rig: &Rig) {
    let (mut target, recording) =
        (rig.start(&job(rig, &Python::with_packages(), "epochs")), rig.new_recording());
    let pid = target.pid();
    let kernels = |field: &str| {
        let each = format!(
            "for pid in {pid} $(cat /proc/{pid}/task/*/children); do cat /proc/$pid/smaps_rollup; done"
        );
        rig.shell(&format!("{each} | awk '/^{field}:/ {{ sum += $2 }} END {{ print sum }}'"))
            .trim()
            .parse::<u64>()
            .unwrap()
            << 10
    };
    let gpuprof = rig.attach_to(pid, &[], &recording.path);
    let before = kernels("Rss");
    target.send_line("");
    target.await_stdout("standing");
    sleep(Duration::from_secs(1));
    let printed = gpuprof.terminate().stdout;
    let report = recording.report();
    let resident = &report["resident"];
    assert_near("before", number(&resident["before"]), before, 0.05);
    assert_near("after", number(&resident["after"]), kernels("Rss"), 0.05);
    assert_near("PSS", number(&resident["pss_at_end"]), kernels("Pss"), 0.05);
    assert!(
        report["processes"].as_array().unwrap().len() > 10 && resident["processes_at_end"] == 3,
        "{printed}"
    );
    // How far its heap grows varies. Each worker is a fork of it, so all three were larger by no more than it was.
    let shrunk = rig
        .shell(&format!("awk '/^VmHWM/ {{ most = $2 }} /^VmRSS/ {{ print most - $2 }}' /proc/{pid}/status"));
    let most = kernels("Rss") + 3 * (shrunk.trim().parse::<u64>().unwrap() << 10);
    assert!(number(&resident["peak"]) < most + most / 20, "over {most}: {resident}");
}

fn objects_in_mimalloc_leak_too(rig: &Rig) {
    for (build, allocator) in [("3.14t", ""), ("3.13", "mimalloc")] {
        let python = Build::named(build).executable().display().to_string();
        let setting = ["env".into(), format!("PYTHONMALLOC={allocator}")];
        let recording = rig.attach(&[], &[&setting[..], &job(rig, &python, "leaking_objects")].concat());
        let leaks: Value = serde_json::from_str(&recording.read(&["leaks", "--json"])).unwrap();
        assert_eq!(leaks["processes"][0]["verdict"], "leak", "{build}");
        assert_has(&recording.read(&["leaks"]), line_of("workers.py", "objects").trim_end_matches(')'));
        assert_has(&recording.printed, "keeps its objects in its own mimalloc");
        assert!(recording.stacks("heap-peak").total() <= number(&recording.report()["resident"]["peak"]));
        assert_has(&check(rig, &recording, "heap-peak=1GiB").stdout, "mimalloc");
    }
}

fn overlapping_attaches_count_once(rig: &Rig) {
    let target = rig.start(&[rig.compile("heap.c", "heap", &[])]);
    let both = [rig.new_recording(), rig.new_recording()];
    let attaches = both.each_ref().map(|recording| rig.attach_to(target.pid(), &[], &recording.path));
    target.succeed();
    attaches.into_iter().for_each(|gpuprof| drop(gpuprof.succeed()));
    let second = both[1].path.to_str().unwrap();
    assert_eq!(both[0].stacks_with("heap-allocated", &[second]), both[0].stacks("heap-allocated"));
}

fn a_go_programs_heap_passes_no_budget(rig: &Rig) {
    rig.go(&format!("build -o gopher {}", rig.copy("restless.go")));
    for recording in rig.both_ways(&[], &["./gopher"]) {
        let finished = check(rig, &recording, "heap-peak=100GiB");
        assert!(!finished.status.success());
        assert_has(&finished.stdout, "Go program");
    }
}
