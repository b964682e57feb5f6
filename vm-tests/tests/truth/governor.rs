//! What the governor does about a costly heap lens. It judges by the clock, so these tests have the machine to themselves.

use gpuprof_vm_tests::*;

pub fn add(suite: &mut Suite) {
    add_tests!(suite: drops_a_lens_that_costs_too_much, windows_estimate_what_was_allocated);
}

pub fn require_windows(rig: &Rig) {
    if rig.shell("printf '6.10\n%s\n' $(uname -r) | sort -V | head -1").trim() != "6.10" {
        skip("this kernel has no multi-uprobe links");
    }
}

fn drops_a_lens_that_costs_too_much(rig: &Rig) {
    let (mut target, recording) = (rig.start(&[rig.compile("churn.c", "churn", &[])]), rig.new_recording());
    let mut gpuprof = rig.attach_to(target.pid(), &[], &recording.path);
    target.send_line("");
    gpuprof.await_stderr("was dropped");
    wait_until("the probes to go", || !crate::safety::has_probes(target.pid()));
    target.succeed();
    gpuprof.succeed();
    let (report, stats) = (recording.full_report(), recording.read(&["stats"]));
    assert_has(&report, "peak and live are not available");
    assert_has(&report, "Heap too low, since the lens was dropped");
    assert_has(&stats, "heap too low, since the lens was dropped");
    assert!(!stats.contains('±'), "{stats}");
    assert_eq!(recording.report()["memory"]["heap"]["dropped"], true);
    let refused =
        Running::start(rig.gpuprof().args(["export", "--metric", "heap-live"]).arg(&recording.path)).finish();
    assert_has(&refused.stderr, "heap-live is not available");
}

fn windows_estimate_what_was_allocated(rig: &Rig) {
    require_windows(rig);
    // The windows' weight rests on what samples say a call costs. At the default rate, this short job gives only about 25.
    let recording = rig.attach(crate::cpu::OFTEN, &[rig.compile("paced.c", "paced", &[])]);
    assert_has(&recording.printed, "in short windows");
    assert_near(
        "bytes",
        recording.lines("heap-allocated").under(&line_of("paced.c", "paced")),
        1_000_000_000,
        0.2,
    );
    let heap = &recording.report()["memory"]["heap"];
    assert!(heap["exact"].is_null() && heap["dropped"].is_null(), "{heap}");
}
