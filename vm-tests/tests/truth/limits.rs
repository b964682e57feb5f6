//! Past the limits on stacks, names and processes comes a marked cut or a count, and gpuprof stays within a cap on its memory.

use gpuprof_vm_tests::*;
use std::process::Command;

pub fn add(suite: &mut Suite) {
    add_tests!(suite: deep_stacks_and_long_names_are_cut, processes_past_the_limit_are_counted);
}

/// Of its 768 MiB, 256 are a thread's stack, which is never touched.
pub fn capped(rig: &Rig) -> Command {
    let mut command = rig.command("prlimit");
    command.arg(format!("--data={}", 768 << 20)).arg(gpuprof_path());
    command
}

fn extreme(rig: &Rig) -> String {
    rig.compile("extreme.c", "extreme", &["-static", &format!("-DLONG={}", "n".repeat(100_000))])
}

fn deep_stacks_and_long_names_are_cut(rig: &Rig) {
    let cpu = rig.run_with(capped(rig), &[], &[extreme(rig)]).stacks("cpu");
    cpu.assert_mostly(0.3, &["[truncated]", "descend"]);
    cpu.assert_mostly(0.3, &["main", &format!("{}… (extreme)", "n".repeat(1024))]);
    assert!(
        cpu.0.iter().all(|(frames, _)| frames.len() < 4200 && frames.iter().all(|frame| frame.len() < 1100))
    );

    let code = "import sys; sys.setrecursionlimit(9999)\ndef f(n): return f(n - 1) if n else sum(range(30_000_000))\n\
                f.__code__ = f.__code__.replace(co_qualname='q' * 100_000); f(5000)";
    let cpu =
        rig.run_with(capped(rig), &["--frequency", "19"], &["/usr/bin/python3", "-c", code]).stacks("cpu");
    cpu.assert_mostly(0.5, &["[unknown Python frames]", &format!("{}… (", "q".repeat(1024))]);
}

fn processes_past_the_limit_are_counted(rig: &Rig) {
    let recording = rig.run_with(capped(rig), &["--lenses", "cpu"], &[&extreme(rig), "8300"]);
    let report = recording.report();
    assert_eq!(
        report["processes"].as_array().unwrap().len() as u64
            + report["losses"]["process_events"].as_u64().unwrap(),
        8301
    );
    assert_has(&recording.printed, "were lost");
}
