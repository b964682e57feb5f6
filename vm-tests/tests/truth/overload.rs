//! Nothing is silently lost, and gpuprof stays small.

use crate::trees::WITH_WALL;
use gpuprof_vm_tests::*;
use std::{fs, thread, time::Duration};

pub fn add(suite: &mut Suite) {
    add_tests!(suite: a_thousand_threads, two_hundred_children_a_second);
}

/// Also returns gpuprof's most descriptors, and its peak memory in MiB.
fn watch(rig: &Rig, arguments: &[&str]) -> (Recording, usize, u64) {
    let program = rig.compile("crowd.c", "crowd", &[]);
    let (target, recording) = (rig.start(&[&[&*program], arguments].concat()), rig.new_recording());
    let gpuprof = rig.attach_to(target.pid(), WITH_WALL, &recording.path);
    let directory = format!("/proc/{}", gpuprof.pid());
    let watcher = thread::spawn(move || {
        let (mut descriptors, mut memory) = (0, 0);
        let peak = || {
            fs::read_to_string(format!("{directory}/status"))
                .ok()?
                .split("VmHWM:")
                .nth(1)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        };
        while let Some::<u64>(kib) = peak() {
            descriptors = descriptors.max(fs::read_dir(format!("{directory}/fd")).map_or(0, Iterator::count));
            memory = kib >> 10;
            thread::sleep(Duration::from_millis(50));
        }
        (descriptors, memory)
    });
    let target_output = target.succeed().stdout;
    let printed = gpuprof.succeed().stdout;
    let (descriptors, memory) = watcher.join().unwrap();
    println!("{descriptors} descriptors, {memory} MiB; {}", target_output.replace('\n', " "));
    (Recording { target_output, printed, ..recording }, descriptors, memory)
}

fn a_thousand_threads(rig: &Rig) {
    let (recording, descriptors, memory) = watch(rig, &["threads"]);
    assert!(descriptors < 200 && memory < 200);
    let report = recording.report();
    let recorded = recording.stacks("heap-allocated").0.iter().map(|(_, bytes)| bytes / 100_000).sum::<u64>();
    assert!(
        (20_000..20_020).contains(&(recorded + report["losses"]["allocations"].as_u64().unwrap())),
        "{}",
        recording.printed
    );
    assert_near("sleep", recording.stacks("wall").under("[sleeping]"), 2_000_000_000, 0.05);
    recording.stacks("wall").assert_mostly(0.9, &["in_thread", "usleep"]);
}

fn two_hundred_children_a_second(rig: &Rig) {
    let (recording, descriptors, memory) = watch(rig, &["children", "2000"]);
    assert!(descriptors < 1000 && memory < 200);
    let report = recording.report();
    let ended = report["processes"].as_array().unwrap().iter().filter(|process| process["exit_code"] == 0);
    assert_eq!((ended.count(), &report["losses"]["process_events"]), (2001, &0.into()));
    let delay = &report["probe_delay"];
    assert_eq!(delay["probed"].as_u64().unwrap() + delay["never_probed"].as_u64().unwrap(), 2000);
    // Each burns for 2 ms, and a little more to finish its turn.
    assert!(
        recording.stacks("cpu").with(&["_start", "in_child (crowd)"]).total() > 3_400_000,
        "{}",
        recording.printed
    );
    println!("{delay}");
}
