//! Programs whose costs are known, under real probes.

mod bad_input;
mod containers;
mod cpu;
mod crashes;
mod doctor;
mod dump;
mod gpu;
mod gpu_jobs;
mod heap;
mod kernels;
mod launching;
mod leaks;
mod native;
mod odd_targets;
mod overload;
mod python;
mod pytorch;
mod resident;
mod safety;
mod tensors;
mod trees;
mod views;
mod waiting;

fn main() -> std::process::ExitCode {
    let mut suite = gpuprof_vm_tests::Suite::default();
    bad_input::add(&mut suite);
    containers::add(&mut suite);
    cpu::add(&mut suite);
    doctor::add(&mut suite);
    dump::add(&mut suite);
    gpu::add(&mut suite);
    crashes::add(&mut suite);
    gpu_jobs::add(&mut suite);
    tensors::add(&mut suite);
    heap::add(&mut suite);
    kernels::add(&mut suite);
    launching::add(&mut suite);
    leaks::add(&mut suite);
    native::add(&mut suite);
    odd_targets::add(&mut suite);
    overload::add(&mut suite);
    python::add(&mut suite);
    pytorch::add(&mut suite);
    resident::add(&mut suite);
    safety::add(&mut suite);
    trees::add(&mut suite);
    views::add(&mut suite);
    waiting::add(&mut suite);
    suite.run()
}
