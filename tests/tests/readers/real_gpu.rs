//! Recordings from an H100, with driver 580 and PyTorch 2.11. They are cut down to a few seconds, without the host's memory.

use gpuprof_tests::*;
use serde_json::Value;

fn json(name: &str, command: &str) -> Value {
    let recording = std::fs::read(sample(&format!("h100-{name}.gpuprof"))).unwrap();
    serde_json::from_str(&output(&recording, &[command, "--json", "--top", "1000"])).unwrap()
}

/// Thirty steps. The counts are `torch.profiler`'s.
#[test]
fn kernels_of_pytorch_cublas_and_cudnn_have_their_names_after_a_late_attach() {
    let found = json("eager", "cuda");
    for (part, count) in
        [("multi_tensor_apply_kernel", 210), ("Kernel2", 180), ("nchwToNhwcKernel", 60), ("unnamed", 0)]
    {
        let kernels = found["kernels"].as_array().unwrap().iter();
        let named = kernels.filter(|it| it["name"].as_str().unwrap().contains(part));
        assert_eq!(named.map(|it| it["launches"].as_u64().unwrap()).sum::<u64>(), count, "{part}");
    }
}

#[test]
fn a_backward_pass_on_the_devices_thread_is_no_wait_for_a_lock() {
    let threads = json("eager", "report")["wall"]["threads"].take();
    let main = threads.as_array().unwrap().iter().find(|it| it["name"] == "MainThread").unwrap();
    assert!(
        main["waiting_us"]["backward"].as_u64() > Some(100_000) && main["waiting_us"]["lock"].is_null(),
        "{main}"
    );
}

#[test]
fn the_launch_behind_an_assert_comes_first() {
    let error = json("assert", "cuda")["errors"][0].take();
    assert_eq!(error["name"], "cudaErrorAssert");
    assert_has_source(&error["candidates"][0], "rows = table(indices)");
}

/// GPT-2 copies 256 MiB in each step, just after reading the last one's loss. It waits twice as long for the loss.
#[test]
fn a_pageable_copy_is_the_finding_and_the_read_before_it_is_none() {
    let findings = json("pageable-copies", "report")["findings"].take();
    let kinds: Vec<_> = findings.as_array().unwrap().iter().map(|it| &it["kind"]).collect();
    assert_eq!(kinds, ["pageable-copies"]);
    assert_has_source(&findings[0]["own_line"], "extra = features.cuda()");
    assert_eq!(json("pageable-copies", "steps")["gpu"]["usual"], "device");
}

#[track_caller]
fn assert_has_source(row: &Value, start: &str) {
    assert!(row["source"].as_str().is_some_and(|it| it.starts_with(start)), "{row}");
}
