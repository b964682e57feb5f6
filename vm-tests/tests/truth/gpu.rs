use crate::heap::assert_books;
use gpuprof_vm_tests::*;

pub fn add(suite: &mut Suite) {
    add_tests!(suite: is_exact_on_the_stand_in, finds_a_static_runtime, records_the_real_runtimes_failures, says_when_there_is_none);
}

pub fn cuda(part: &str) -> String {
    xtask::setup::cache().join("cuda/targets/x86_64-linux").join(part).display().to_string()
}

const TRUTH: [(&str, [u64; 4]); 5] = [
    ("kept", [1000, 1, 1000, 1000]),
    ("churn", [5120, 10, 0, 0]),
    ("at_peak", [8 << 30, 1, 8 << 30, 0]),
    ("too_large", [0; 4]),
    ("after_peak", [1 << 20, 1, 0, 1 << 20]),
];

fn is_exact_on_the_stand_in(rig: &Rig) {
    let library = rig.compile("cudart.c", "libcudart.so", &["-shared", "-fPIC", "-I", &cuda("include")]);
    for recording in rig.both_ways(&[], &[rig.compile("gpu.c", "gpu", &["-I", &cuda("include"), &library])]) {
        assert_books(&recording, "gpu", "gpu.c", &TRUTH);
        let failure = &recording.report()["memory"]["gpu"]["failures"][0];
        assert_eq!([&failure["code"], &failure["largest"]], [2, 1u64 << 40]);
        assert_eq!(format!("gpu.c:{})", failure["line"]), line_of("gpu.c", "too_large"));
    }
}

fn finds_a_static_runtime(rig: &Rig) {
    let object = rig.compile("cudart.c", "cudart.o", &["-c", "-I", &cuda("include")]);
    let program = rig.compile("gpu.c", "gpu", &["-I", &cuda("include"), &object]);
    assert_books(&rig.run(&["--lenses", "gpu"], &[program]), "gpu", "gpu.c", &TRUTH);
}

fn records_the_real_runtimes_failures(rig: &Rig) {
    let flags =
        ["-I", &cuda("include"), &cuda("lib/libcudart.so.13"), &format!("-Wl,-rpath,{}", cuda("lib"))];
    for recording in rig.both_ways(&[], &[rig.compile("gpu.c", "gpu", &flags)]) {
        let code: u64 = recording.target_output.split("result ").nth(1).unwrap().trim().parse().unwrap();
        if code == 0 {
            skip("there is a GPU here, so the calls succeed");
        }
        let gpu = &recording.report()["memory"]["gpu"];
        let failures = gpu["failures"].as_array().unwrap();
        assert_eq!(failures.iter().map(|row| row["calls"].as_u64().unwrap()).sum::<u64>(), 14);
        assert!(
            failures
                .iter()
                .all(|row| row["code"] == code && row["function"] == "cudaMalloc" && row["name"] == "main")
        );
        assert_eq!(gpu["allocated"], 0);
    }
}

fn says_when_there_is_none(rig: &Rig) {
    assert_has(&rig.run(&[], &["true"]).printed, "GPU not available");
}
