//! What a snapshot says of tensors from before the attach, against PyTorch's own figures.

use crate::{
    gpu::{build_stand_ins, cuda},
    python::script,
    tensors::with_allocator,
};
use gpuprof_vm_tests::*;
use serde_json::{Value, json};

pub fn add(suite: &mut Suite) {
    add_tests!(suite: roles_are_pytorchs_own[PyTorch], the_cache_equals_its_own_statistics[PyTorch, Cuda]);
    for (environment, tool) in [("middle-pytorch", MiddlePyTorch), ("trainers", Trainers)] {
        suite.add(format!("tensor_holders::older_releases::{environment}"), &[tool, Cuda], move |rig| {
            assert_cache(rig, environment);
            assert_roles(rig, &[&installed(environment).join("bin/python").to_string_lossy()], &[]);
        });
    }
}

fn snapshot(rig: &Rig, job: &Running, flags: &[&str]) -> String {
    Running::start(rig.gpuprof().args(["snapshot", "--pid", &job.pid().to_string()]).args(flags))
        .succeed()
        .stdout
}

/// Starts a job, and returns it with the JSON that it printed and with its snapshot.
fn snapshot_of(rig: &Rig, command: &[&str]) -> (Running, Value, Value) {
    let mut job = rig.start(command);
    let printed = job.await_stdout("ready");
    let truth = printed.lines().find_map(|line| serde_json::from_str(line).ok()).unwrap_or_default();
    let found = snapshot(rig, &job, &["--json"]);
    (job, truth, serde_json::from_str(&found).unwrap())
}

fn assert_roles(rig: &Rig, python: &[&str], arguments: &[&str]) {
    let (_job, truth, found) =
        snapshot_of(rig, &[python, &[&script(rig, "tensor_roles.py")], arguments].concat());
    let tensors = &found["processes"][0]["tensors"][0];
    assert_eq!(tensors["device"], "cpu");
    let size = |role: &str| {
        let row = tensors["roles"].as_array().unwrap().iter().find(|row| row["name"] == role);
        row.unwrap_or_else(|| panic!("no {role} in {tensors}"))["bytes"].as_u64().unwrap()
    };
    for role in ["parameters", "gradients", "optimizer state", "activations"] {
        assert_eq!(size(role), truth[role], "{role}: {tensors}");
    }
    // PyTorch's own modules have a few small tensors.
    assert_near("other", size("other"), truth["other"].as_u64().unwrap(), 0.001);
}

fn roles_are_pytorchs_own(rig: &Rig) {
    assert_roles(rig, &[&Python::with_packages()], &["sharded"]);
}

fn assert_cache(rig: &Rig, environment: &str) -> (String, Running, Value) {
    build_stand_ins(rig);
    let program = with_allocator(rig, "fragmented.cpp", environment);
    let (job, truth, found) = snapshot_of(rig, &[&program]);
    assert!(
        truth["fragmented"].as_u64() > Some(100 << 20) && truth["cached"] != truth["fragmented"],
        "{truth}"
    );
    let expected = json!([{"device": "cuda:1", "found": 0, "roles": [], "cache": truth}]);
    assert_eq!((&found["processes"][0]["tensors"], &found["warnings"]), (&expected, &json!([])));
    (program, job, expected)
}

fn the_cache_equals_its_own_statistics(rig: &Rig) {
    let (program, mut job, expected) = assert_cache(rig, "workloads");
    assert_has(&snapshot(rig, &job, &[]), "cached, but fragmented");

    let recording = rig.new_recording();
    let mut command = rig.gpuprof();
    command.args(["-v", "attach", "-p", &job.pid().to_string(), "-o"]).arg(&recording.path);
    let mut gpuprof = Running::start(&mut command);
    gpuprof.await_stderr("a look at the memory");
    job.send_line("");
    job.await_stdout("caught");
    wait_until("the shortage's snapshot", || {
        gpuprof.await_stderr("").matches("a look at the memory").count() > 1
    });
    let printed = gpuprof.terminate().stdout;
    assert_has(&printed, "Out of memory on cuda:1");
    assert_has(&printed, "taken after that, and found just as many bytes");
    // Running out of memory empties the cache of its whole segments, and leaves these two figures as they were.
    let lasting = |devices: &Value| ["allocated", "fragmented"].map(|name| devices[0]["cache"][name].clone());
    let found = cuda(&recording);
    for process in [&found["held"][0], &found["out_of_memory"][0]["snapshot"]] {
        assert_eq!(lasting(&process["devices"]), lasting(&expected), "{found}");
    }

    rig.shell("mkdir -p dev");
    let (_job, _, found) = snapshot_of(rig, &[&program, "dev/nvidia-uvm"]);
    assert_eq!([0, 1].map(|index| &found["processes"][index]["tensors"]), [&expected, &json!([])]);

    let (_job, _, found) =
        snapshot_of(rig, &["env", "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync", &program]);
    assert_eq!(found["processes"][0]["tensors"], json!([]));
    assert_has(&found["warnings"].to_string(), "does not use its native CUDA allocator");
}
