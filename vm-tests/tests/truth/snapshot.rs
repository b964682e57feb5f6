//! `gpuprof snapshot`, on programs that know what they hold.

use gpuprof_vm_tests::*;
use rustix::process::Signal;
use serde_json::Value;
use std::{fs, os::unix::process::CommandExt};
use xtask::setup::pythons::BUILDS;

const MIB: u64 = 1 << 20;

pub fn add(suite: &mut Suite) {
    for python in BUILDS.map(Python::Conda).into_iter().chain([Python::Distribution, Python::Musl]) {
        suite.add(format!("snapshot::holders::{}", python.name()), &python.tools(), move |rig| {
            holders(rig, python)
        });
    }
    add_tests!(suite: buffers_count_once_for_their_owners[PyTorch], a_training_job_is_explained[PyTorch], glibc_agrees_with_mallinfo2, a_growing_heap_keeps_its_holes, it_needs_no_root);
    add_tests!(suite: jemalloc_agrees_with_its_statistics[Debian(&["libjemalloc-dev"])], mimalloc_agrees_with_its_statistics[Debian(&["libmimalloc-dev"])], arrows_allocators_are_read[PyTorch], types_agree_with_a_census[PyTorch], a_sample_estimates_a_large_container);
    add_tests!(suite: it_brings_no_page_in_and_copies_none, a_diff_names_the_mebibyte_that_grew, a_holder_is_followed_to_another_path);
    add_tests!(suite: a_global_keeps_its_name_while_its_methods_run);
    add_tests!(suite: churn_invents_no_holder, a_torn_list_claims_no_other_memory, a_modules_state_is_no_object, corrupt_objects_end_the_walk, an_unknown_python_costs_only_its_objects[conda("2.7")]);
}

fn snapshot(rig: &Rig, job: &Running, flags: &[&str]) -> Value {
    let mut command = rig.gpuprof();
    command.args(["snapshot", "--json", "--pid", &job.pid().to_string()]).args(flags);
    serde_json::from_str(&Running::start(&mut command).succeed().stdout).unwrap()
}

fn rows<'a>(snapshot: &'a Value, list: &str) -> &'a [Value] {
    snapshot["processes"][0][list].as_array().unwrap()
}

#[track_caller]
fn row<'a>(snapshot: &'a Value, list: &str, name: &str) -> &'a Value {
    let found = rows(snapshot, list).iter().find(|row| row["path"] == name || row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {}", snapshot["processes"][0][list]))
}

fn bytes(row: &Value) -> u64 {
    row["bytes"].as_u64().unwrap()
}

/// A figure of the kernel's, in bytes.
fn kernel_figure(pid: u32, file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
}

/// Checks each holder that the job printed, and that it has no other large one than those and `others`.
fn assert_holders(found: &Value, printed: &str, others: &[&str]) {
    let expected: Vec<_> =
        printed.lines().filter_map(|line| line.strip_prefix("holds ")?.split_once(' ')).collect();
    assert!(expected.len() > 5, "{printed}");
    for (size, path) in &expected {
        assert_near(path, bytes(row(found, "holders", path)), size.parse().unwrap(), 0.05);
    }
    for holder in rows(found, "holders").iter().filter(|&holder| bytes(holder) > 8 * MIB) {
        let mut known = expected.iter().map(|it| it.1).chain(others.iter().copied());
        assert!(known.any(|path| holder["path"] == path), "{holder}");
    }
}

fn holders(rig: &Rig, python: Python) {
    let mut job = rig.start(&[python.executable(rig), rig.copy("holders.py")]);
    let (printed, recording) = (job.await_stdout("ready"), rig.new_recording());
    let resident = || kernel_figure(job.pid(), "smaps_rollup", "Rss:");
    let (before, found) = (resident(), snapshot(rig, &job, &["-o", recording.path.to_str().unwrap()]));
    let after = resident();
    let (shared, garbage) =
        (["__main__.first[*]", "__main__.second[*]"], "[unreachable cycles] __main__.Garbage.payload");
    // mimalloc writes the zeros of `untouched`, where glibc leaves that to the kernel.
    let untouched = if python.is_free_threaded() { "__main__.untouched" } else { garbage };
    assert_holders(&found, &printed, &[&shared[..], &[untouched, garbage, "__main__.records"]].concat());

    // Neither list alone keeps the items alive.
    let items =
        rows(&found, "holders").iter().find(|it| shared.iter().any(|path| it["path"] == *path)).unwrap();
    assert_near("shared", bytes(items), 27 * MIB, 0.05);
    let other = if items["path"] == shared[0] { "__main__.second" } else { "__main__.first" };
    assert_eq!(items["shared_with"], other);
    assert_eq!(row(&found, "types", "__main__.Record")["count"], 50_001);
    let process = &found["processes"][0];
    // Python 3.15 asks for huge pages, and the kernel fills them up at any time, even while the job sleeps.
    let rss = process["rss"].as_u64().unwrap();
    assert_near("RSS", rss, rss.clamp(before.min(after), before.max(after)), 0.001);
    assert!(process["unread_share"].as_f64().unwrap() < 0.001, "{}", process["unread_share"]);
    assert_near("garbage", bytes(row(&found, "holders", garbage)), 10 * MIB, 0.05);
    assert!(bytes(row(&found, "parts", "thread stacks")) < 2 * MIB, "{}", process["parts"]);
    // musl's allocator is not read, so what it keeps beside the objects stays unexplained.
    let unexplained = if matches!(python, Python::Musl) { rss / 10 } else { 2 * MIB };
    assert!(bytes(row(&found, "parts", "unexplained")) < unexplained, "{}", process["parts"]);
    assert_eq!(found["warnings"], Value::Array(Vec::new()));

    let held = recording.stacks("held");
    assert_eq!(held.total(), process["held"]);
    assert_near("drawn", held.under("__main__.trainer.history"), 12 * MIB, 0.05);
    let everything = format!("{found}{}", recording.read(&["export"]));
    assert!(everything.contains("by_secret") && !everything.contains("password"), "{everything}");
}

fn buffers_count_once_for_their_owners(rig: &Rig) {
    let mut job = rig.start(&[Python::with_packages(), rig.copy("held_buffers.py")]);
    let (printed, found) = (job.await_stdout("ready"), snapshot(rig, &job, &[]));
    assert_holders(&found, &printed, &["[small holders]", "[bytecode]"]);
    assert_near("written", bytes(row(&found, "parts", "changed pages of files")), 20 * MIB, 0.05);
    assert!(rows(&found, "devices").is_empty());
    assert_eq!(found["warnings"], Value::Array(Vec::new()));
}

fn a_training_job_is_explained(rig: &Rig) {
    let job = crate::pytorch::start_training(rig);
    let found = snapshot(rig, &job, &[]);
    assert!(bytes(row(&found, "parts", "unexplained")) < kernel_figure(job.pid(), "status", "RssAnon:") / 10);
    // ResNet-18 with ten classes has this many parameters, each of four bytes.
    assert!(bytes(row(&found, "types", "torch.nn.parameter.Parameter")) >= 4 * 11_181_642);
}

/// The program prints what its allocator says is in use and free.
fn assert_allocator(rig: &Rig, source: &str, flags: &[&str], allocator: &str, tolerance: f64) {
    let mut job = rig.start(&[rig.compile(source, "holes", flags)]);
    let (printed, found) = (job.await_stdout("ready"), snapshot(rig, &job, &[]));
    for (name, truth) in ["in_use", "free"].into_iter().zip(printed.split(' ')) {
        assert_near(
            name,
            row(&found, "allocators", allocator)[name].as_u64().unwrap(),
            truth.parse().unwrap(),
            tolerance,
        );
    }
    assert!(
        bytes(row(&found, "parts", "unexplained")) < bytes(row(&found, "parts", allocator)) / 20,
        "{found}"
    );
}

fn glibc_agrees_with_mallinfo2(rig: &Rig) {
    assert_allocator(rig, "holes.c", &[], "glibc malloc", 0.001);
}

fn a_growing_heap_keeps_its_holes(rig: &Rig) {
    let mut job = rig.start(&[rig.compile("growing_holes.c", "growing_holes", &[])]);
    let (printed, found) = (job.await_stdout("ready"), snapshot(rig, &job, &[]));
    let at_first: u64 = printed.split(' ').next().unwrap().parse().unwrap();
    assert!(
        row(&found, "allocators", "glibc malloc")["free"].as_u64() >= Some(at_first),
        "{at_first}: {found}"
    );
}

fn jemalloc_agrees_with_its_statistics(rig: &Rig) {
    assert_allocator(rig, "other_holes.c", &["-ljemalloc"], "jemalloc", 0.01);
}

fn mimalloc_agrees_with_its_statistics(rig: &Rig) {
    assert_allocator(rig, "other_holes.c", &["-DMIMALLOC", "-lmimalloc"], "mimalloc", 0.01);
}

/// Both are inside its library, under names of their own.
fn arrows_allocators_are_read(rig: &Rig) {
    // Both round this size up to 8,192.
    let script = "import pyarrow, sys
kept = [pyarrow.allocate_buffer(8000) for _ in range(20000)]
for buffer in kept: memoryview(buffer).cast('B')[:] = bytes(8000)
del kept[::2]
print('ready', flush=True); sys.stdin.readline()";
    for name in ["jemalloc", "mimalloc"] {
        let job = rig.start(&[
            "env",
            &format!("ARROW_DEFAULT_MEMORY_POOL={name}"),
            &Python::with_packages(),
            "-c",
            script,
        ]);
        let found = snapshot(rig, &job, &[]);
        let in_use = row(&found, "allocators", name)["in_use"].as_u64().unwrap();
        assert_near(name, in_use, 10_000 * 8192, 0.05);
    }
}

fn types_agree_with_a_census(rig: &Rig) {
    let mut job = rig.start(&[Python::with_packages(), rig.copy("census.py")]);
    let (printed, found) = (job.await_stdout("ready"), snapshot(rig, &job, &["--top", "1000"]));
    let census: Vec<_> =
        printed.lines().filter_map(|line| line.strip_prefix("has ")?.split_once(' ')).collect();
    assert!(census.len() > 8, "{printed}");
    for (count, name) in census {
        let is_it = |row: &&Value| row["name"].as_str().unwrap().rsplit('.').next() == Some(name);
        let counted =
            rows(&found, "types").iter().filter(is_it).map(|row| row["count"].as_u64().unwrap()).sum();
        assert_near(name, counted, count.parse().unwrap(), 0.02);
    }
}

fn a_sample_estimates_a_large_container(rig: &Rig) {
    let script = "import sys
shared = b'x' * (10 << 20)
rows, names = [(number / 2, shared) for number in range(10**6)], {str(number): number + 1000 for number in range(10**6)}
print('ready', flush=True); sys.stdin.readline()";
    let job = rig.start(&["/usr/bin/python3", "-c", script]);
    let [exact, sampled] = [&[][..], &["--max-objects", "100000"]].map(|flags| snapshot(rig, &job, flags));
    for path in ["__main__.rows", "__main__.names", "__main__.shared"] {
        assert_near(path, bytes(row(&sampled, "holders", path)), bytes(row(&exact, "holders", path)), 0.02);
    }
    assert_near("tuples", row(&sampled, "types", "tuple")["count"].as_u64().unwrap(), 1_000_000, 0.02);
    assert_has(&sampled["warnings"].to_string(), "estimated from a sample");
    assert_eq!(exact["warnings"], Value::Array(Vec::new()));
}

fn it_needs_no_root(rig: &Rig) {
    let script = "import sys; kept = b'x' * (20 << 20); print('ready', flush=True); sys.stdin.readline()";
    let as_nobody = |program: &str, words: &[&str]| {
        Running::start(rig.command(program).args(words).uid(NOBODY).gid(NOBODY))
    };
    let mut jobs =
        [as_nobody("/usr/bin/python3", &["-c", script]), rig.start(&["/usr/bin/python3", "-c", script])];
    let [own, roots] = jobs.each_mut().map(|job| {
        job.await_stdout("ready");
        as_nobody(rig.public_gpuprof().to_str().unwrap(), &["snapshot", &job.pid().to_string()]).finish()
    });
    assert_has(&roots.stderr, "use sudo");
    // Yama may keep a user from reading even a process of their own.
    if fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() != "0") {
        assert_has(&own.stderr, "use sudo");
    } else {
        assert_has(&own.stdout, "__main__.kept");
    }
}

fn it_brings_no_page_in_and_copies_none(rig: &Rig) {
    let script = "import os, sys
kept, untouched = [str(number) for number in range(10**6)], bytes(1 << 30)
if os.fork() == 0:
    print(os.getpid(), 'ready', flush=True)
    sys.stdin.readline()
else:
    os.wait()";
    let mut job = rig.start(&["/usr/bin/python3", "-c", script]);
    let child: u32 = job.await_stdout("ready").split(' ').next().unwrap().parse().unwrap();
    let is_asleep = |pid| fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("S (sleeping)");
    wait_until("both to sleep", || is_asleep(child) && is_asleep(job.pid()));
    let figures = || {
        let wanted = [("smaps_rollup", "Rss:"), ("smaps_rollup", "Private_Dirty:"), ("status", "VmPTE:")];
        [job.pid(), child].map(|pid| wanted.map(|(file, name)| kernel_figure(pid, file, name)))
    };
    let (before, found) = (figures(), snapshot(rig, &job, &[]));
    assert_eq!(figures(), before);
    for process in [0, 1] {
        assert_eq!(found["processes"][process]["holders"][0]["path"], "__main__.kept");
    }
}

fn start_churning(rig: &Rig, entries: u32) -> Running {
    rig.start(&["/usr/bin/python3", &rig.copy("churning_holders.py"), &entries.to_string()])
}

fn a_diff_names_the_mebibyte_that_grew(rig: &Rig) {
    let mut job = start_churning(rig, effort(500_000, 9_000_000));
    snapshot(rig, &job, &["-o", "before.gpuprof"]);
    job.send_line("");
    job.await_stdout("grown");
    snapshot(rig, &job, &["-o", "after.gpuprof"]);
    let diff = |flags: &[&str]| {
        Running::start(rig.gpuprof().args(["diff", "before.gpuprof", "after.gpuprof"]).args(flags))
            .succeed()
            .stdout
    };
    let changes: Value = serde_json::from_str(&diff(&["--json"])).unwrap();
    let grown = row(&changes, "holders", "__main__.service.audit");
    assert_near("growth", grown["after"].as_u64().unwrap() - grown["before"].as_u64().unwrap(), MIB, 0.05);
    assert!(!changes.to_string().contains("service.index"), "{changes}");
    assert_has(&diff(&[]), "+1.0MiB");
    let both = Running::start(rig.gpuprof().args(["summary", "before.gpuprof", "after.gpuprof"])).finish();
    assert_has(&both.stderr, "do not add up");
}

/// About half of the snapshots meet the method, which has mostly returned by the time that its `self` is read.
fn a_global_keeps_its_name_while_its_methods_run(rig: &Rig) {
    let script = "
class Trainer:
    def validate(self): sum(range(300))
trainer = Trainer()
trainer.history = [b'x' * (10 << 20)]
print('ready', flush=True)
while True: trainer.validate(); sum(range(300))";
    let job = rig.start(&["/usr/bin/python3", "-c", script]);
    for _ in 0..30 {
        assert_eq!(
            snapshot(rig, &job, &[])["processes"][0]["holders"][0]["path"],
            "__main__.trainer.history"
        );
    }
}

fn a_holder_is_followed_to_another_path(rig: &Rig) {
    // While the method runs, its frame has the shortest path to the log.
    let script = "
class Server:
    def serve(self):
        self.log.append(b'x' * (1 << 20))
        print('serving', flush=True); input()
servers = [[[Server()]]]
servers[0][0][0].log = [b'x' * (20 << 20)]
print('ready', flush=True); input()
servers[0][0][0].serve()";
    let mut job = rig.start(&["/usr/bin/python3", "-c", script]);
    let path = |snapshot: Value| snapshot["processes"][0]["holders"][0]["path"].clone();
    let before = path(snapshot(rig, &job, &["-o", "before.gpuprof"]));
    job.send_line("");
    job.await_stdout("serving");
    assert_ne!(before, path(snapshot(rig, &job, &["-o", "after.gpuprof"])));
    let diff =
        Running::start(rig.gpuprof().args(["diff", "--json", "before.gpuprof", "after.gpuprof"])).succeed();
    let changes: Value = serde_json::from_str(&diff.stdout).unwrap();
    let largest = &rows(&changes, "holders")[0];
    assert_eq!(largest["path"], "__main__.Server.serve().self.log", "{changes}");
    assert_near(
        "growth",
        largest["after"].as_u64().unwrap() - largest["before"].as_u64().unwrap(),
        MIB,
        0.05,
    );
}

fn churn_invents_no_holder(rig: &Rig) {
    let job = start_churning(rig, 20_000);
    let mut index = None;
    for _ in 0..effort(30, 1000) {
        let found = snapshot(rig, &job, &[]);
        let size = bytes(row(&found, "holders", "__main__.service.index"));
        assert_near("the index", size, *index.get_or_insert(size), 0.01);
        for holder in rows(&found, "holders").iter().filter(|&holder| bytes(holder) > MIB / 2) {
            let path = holder["path"].as_str().unwrap();
            let churned =
                ["__main__.recent", "__main__.table", "__main__.churn().rows", "__main__.scratch", "["];
            let is_true =
                path == "__main__.service.index" || churned.iter().any(|start| path.starts_with(start));
            assert!(is_true, "{holder}");
        }
    }
}

fn a_torn_list_claims_no_other_memory(rig: &Rig) {
    let found = snapshot(rig, &rig.start(&["/usr/bin/python3", &rig.copy("torn_lists.py")]), &[]);
    let large = rows(&found, "holders").iter().filter(|&holder| bytes(holder) > 3 * MIB / 2);
    assert_eq!(large.map(|holder| &holder["path"]).collect::<Vec<_>>(), ["__main__.kept"]);
}

/// The state of `_lsprof` begins with three types, which looks like a tuple of millions of items. PyTorch imports it.
fn a_modules_state_is_no_object(rig: &Rig) {
    let job = rig.start(&["/usr/bin/python3", "-uc", "import _lsprof; print('ready'); input()"]);
    assert_eq!(snapshot(rig, &job, &["--max-objects", "1000000"])["warnings"], serde_json::json!([]));
}

fn corrupt_objects_end_the_walk(rig: &Rig) {
    let job = start_churning(rig, 1000);
    job.signal(Signal::STOP);
    let mut corrupter =
        rig.start(&["/usr/bin/python3", &rig.copy("corrupt_objects.py"), &job.pid().to_string()]);
    let mut walked = 0;
    for round in 0..effort(40, 1000) {
        corrupter.send_line("");
        corrupter.await_stdout(&format!("round {round}."));
        walked += usize::from(!rows(&snapshot(rig, &job, &[]), "holders").is_empty());
    }
    assert!(walked > effort(20, 500), "only {walked} snapshots got as far as the objects");
}

fn an_unknown_python_costs_only_its_objects(rig: &Rig) {
    let python = xtask::setup::pythons::Build::named("2.7").executable().display().to_string();
    let job = rig.start(&[&python, "-u", "-c", "kept = 'x' * (50 << 20); print('ready'); raw_input()"]);
    let found = snapshot(rig, &job, &[]);
    assert_has(&found["warnings"].to_string(), "is not supported");
    assert!(bytes(row(&found, "parts", "glibc malloc")) > 50 * MIB && rows(&found, "holders").is_empty());
}
