//! The core of the suite on older kernels, in QEMU. It emulates, so no time is checked.

use crate::{
    gpu,
    heap::assert_exact,
    python::{assert_stacks, script},
};
use gpuprof_vm_tests::*;
use std::fs;
use xtask::setup::kernels::{SERIES, image};

pub fn add(suite: &mut Suite) {
    for series in SERIES {
        suite.add(format!("kernels::linux_{series}"), move |rig| boot(rig, series));
    }
}

const JOB: &str = "
gpuprof doctor
unshare -p -f sh -c 'mount -t proc proc /proc; gpuprof doctor && umount /proc'
gpuprof run -q --sample-bytes 0 -o out/heap.gpuprof ./heap
gpuprof run -q --sample-bytes 64KiB --lenses wall,heap -o out/stacks.gpuprof python3 $PWD/stacks.py >out/stacks.txt
gpuprof run -q --lenses rss -o out/resident.gpuprof ./resident
gpuprof run -q --lenses gpu -o out/cuda.gpuprof ./calls
    python3 deadlock.py >deadlock.txt &
until grep -q ready deadlock.txt; do sleep 1; done
gpuprof dump --pid $! >out/dump.txt
";

fn boot(rig: &Rig, series: &str) {
    if !image(series).exists() {
        skip("this distribution has no package of that kernel");
    }
    gpu::build_stand_ins(rig);
    gpu::compile_calls(rig, "runtime", gpu::SHARED);
    rig.compile("heap.c", "heap", &[]);
    script(rig, "stacks.py");
    rig.copy("deadlock.py");
    rig.compile("resident.cpp", "resident", &["-static"]);
    fs::write(rig.path("job.sh"), JOB).unwrap();
    Running::start(rig.command(program("guest.sh")).arg(image(series)).arg(gpuprof_path())).succeed();
    let resident = Recording::at(rig.path("out/resident.gpuprof")).lines("rss-live");
    assert_near("resident", resident.under(&line_of("resident.cpp", "whole")), 128 << 20, 0.05);
    assert_near("all resident", resident.total(), 384 << 20, 0.05);
    gpu::assert_calls(&Recording::at(rig.path("out/cuda.gpuprof")), "runtime", true);
    let text = |name| fs::read_to_string(rig.path(name)).unwrap();
    assert_exact(&Recording::at(rig.path("out/heap.gpuprof")));
    assert_stacks(&Recording {
        target_output: text("out/stacks.txt"),
        ..Recording::at(rig.path("out/stacks.gpuprof"))
    });
    ["wants_left", "wants_right"]
        .iter()
        .for_each(|mark| assert_has(&text("out/dump.txt"), &line_of("deadlock.py", mark)));
}
