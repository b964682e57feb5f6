use crate::python::{LARGE_BLOCKS, assert_expected_stacks, script};
use gpuprof_vm_tests::*;

pub fn add(suite: &mut Suite) {
    add_tests!(suite: follows_every_kind_of_child[PyTorch], no_children_means_none[PyTorch], follows_dlopen_and_dlclose[Cuda], torchrun[PyTorch]);
    add_tests!(suite: a_reused_pid_is_another_process);
}

fn tree(rig: &Rig) -> [String; 2] {
    rig.compile("cpu.c", "cpu", &[]);
    [Python::with_packages(), script(rig, "tree.py")]
}

fn follows_every_kind_of_child(rig: &Rig) {
    // A child's start-up can spend its budget, and its blocks must be counted exactly.
    for recording in rig.both_ways(&[LARGE_BLOCKS, &["--max-overhead", "off"]].concat(), &tree(rig)) {
        assert_expected_stacks(&recording, 5);
        let cpu = recording.stacks("cpu");
        for child in recording.target_output.lines().filter_map(|line| line.strip_prefix("child ")) {
            let (name, pid) = child.split_once(' ').unwrap();
            let label = format!("python{} [{pid}]", if name == "wrapped" { " (rank 3)" } else { "" });
            rig.assert_cpu_time(
                name,
                cpu.with(&[&label, "work (", "crunch (libnative.so)"]).total(),
                200_000,
                0.5,
            );
        }
        rig.assert_cpu_time("the C child", cpu.with(&["cpu [", "read_zeros (cpu)"]).total(), 1_000_000, 0.2);
        // The shell's own command line has it; nothing else may.
        let report = recording.report();
        let mut pythons =
            report["processes"].as_array().unwrap().iter().filter(|process| process["rank"] == 3);
        assert!(pythons.next().is_some_and(
            |process| process["command"][2] == "wrapped" && !process.to_string().contains("hunter2")
        ));
        assert_has(&recording.printed, "allocations went unseen in the first");
    }
}

fn no_children_means_none(rig: &Rig) {
    assert_eq!(rig.attach(&["--no-children"], &tree(rig)).report()["processes"].as_array().unwrap().len(), 1);
}

fn follows_dlopen_and_dlclose(rig: &Rig) {
    for name in ["first", "other"] {
        rig.compile("plugins.c", &format!("lib{name}.so"), &["-shared", "-fPIC", &format!("-DNAME={name}")]);
    }
    crate::gpu::build_stand_ins(rig);
    let recording = rig.attach(&[], &[rig.compile("plugins.c", "plugins", &["-ldl"])]);
    let addresses: std::collections::BTreeSet<_> = recording.target_output.lines().skip(1).collect();
    assert_eq!(addresses.len(), 1, "the test needs both at one address");
    for label in ["first (libfirst.so)", "other (libother.so)"] {
        assert_eq!(recording.stacks("heap-allocated").with(&["_start", "main", label]).total(), 2 << 20);
        rig.assert_cpu_time(
            label,
            recording.stacks("cpu").with(&["_start", "main", label]).total(),
            600_000,
            0.2,
        );
    }
    assert_eq!(recording.stacks("gpu-live").total(), 12345);
}

/// `ranks.py` under `torchrun`, at the point where its ranks wait for a file named `go`.
pub fn torchrun_command(rig: &Rig) -> Vec<String> {
    let launcher = Python::with_packages().replace("bin/python", "bin/torchrun");
    let options = "--nproc-per-node 2 --master-addr 127.0.0.1 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1";
    ["env", "GLOO_SOCKET_IFNAME=lo", &launcher]
        .into_iter()
        .chain(options.split(' '))
        .map(String::from)
        .chain([rig.copy("ranks.py")])
        .collect()
}

/// `pid_field` is the report's name for the pids that the target itself sees.
pub fn assert_ranks(recording: &Recording, pid_field: &str) {
    let (report, cpu, wall) = (recording.report(), recording.stacks("cpu"), recording.stacks("wall"));
    let processes = report["processes"].as_array().unwrap();
    let workers: Vec<_> = recording
        .target_output
        .lines()
        .filter_map(|line| line.strip_prefix("worker ")?.split_once(' '))
        .collect();
    assert_eq!(workers.len(), 20);
    for (rank, pid) in workers {
        let worker = processes
            .iter()
            .find(|process| process[pid_field].as_u64() == pid.parse().ok())
            .expect("every worker");
        let label = worker["label"].as_str().unwrap();
        assert_eq!(label, format!("pt_data_worker (rank {rank}) [{}]", worker["pid"]));
        assert!(worker["command"].to_string().contains("ranks.py"));
        let named = [label, "_worker_loop (", &line_of("ranks.py", "prepare"), "at::native::"];
        assert!(cpu.with(&named).total() > 0, "{:?}", cpu.with(&[label]));
        assert!(
            wall.with(&[label, &line_of("ranks.py", "sleep"), "[sleeping]"]).total() >= 95_000,
            "{:?}",
            wall.with(&[label, "[sleeping]"])
        );
    }
    for rank in [0, 1] {
        let is_rank =
            |process: &&serde_json::Value| process["rank"] == rank && process["name"] != "pt_data_worker";
        let pid = processes.iter().find(is_rank).expect("each rank")["pid"].to_string();
        let main = recording.stacks_with("wall", &["--pid", &pid, "--thread", &pid]);
        let waiting = main.with(&[&line_of("ranks.py", "next_batch"), "_next_data", "[waiting for "]);
        assert!(waiting.total() >= 5 * 150_000, "{main:?}");
    }
    // Gloo's threads run no Python, and are not charged to any.
    wall.with(&["gloo::transport::tcp::Loop::run"]).assert_mostly(1.0, &["[thread gloo_tcp_loop]"]);
}

pub const WITH_WALL: &[&str] = &["--lenses", "cpu,wall,heap"];

fn torchrun(rig: &Rig) {
    let (launcher, recording) = (rig.start(&torchrun_command(rig)), rig.new_recording());
    let gpuprof = rig.attach_to(launcher.pid(), WITH_WALL, &recording.path);
    rig.shell("touch go");
    let target_output = launcher.succeed().stdout;
    gpuprof.succeed();
    assert_ranks(&Recording { target_output, ..recording }, "pid");
}

fn a_reused_pid_is_another_process(rig: &Rig) {
    let [heap, cpu] = ["heap", "cpu"].map(|name| rig.compile(&format!("{name}.c"), name, &[]));
    // In a pid namespace of its own, the test can choose the next pid.
    // One of gpuprof's threads may take it first, and soon gives it up.
    let attempt =
        "echo 499 >/proc/sys/kernel/ns_last_pid; sh -c '[ $$ = 500 ] && sleep 0.2 && exec $0' \"$job\"";
    let twice = format!("for job in '{cpu} kernel' '{heap}'; do until {attempt}; do sleep 0.05; done; done");
    let mut gpuprof = rig.command("unshare");
    gpuprof.args(["--pid", "--fork", "--mount-proc"]).arg(gpuprof_path());
    let recording = rig.run_with(gpuprof, &[], &["sh", "-c", &twice]);
    recording.stacks("cpu").with(&["read_zeros"]).assert_mostly(1.0, &["cpu [500]"]);
    // Each shell and `sleep` that went before leaves blocks live too, and there are more of them after a retry.
    let live = recording.stacks("heap-live");
    live.with(&["[500]"]).assert_mostly(0.99, &["heap [500]", "main (heap)"]);
    assert_eq!(live.under("main (heap)"), live.with(&["heap [500]", "main (heap)"]).total());
}
