//! Programs whose costs are known, under real probes.

mod agent;
mod bad_input;
mod containers;
mod cpu;
mod crashes;
mod deaths;
mod doctor;
mod dump;
mod engines;
mod estimates;
mod features;
mod governor;
mod gpu;
mod gpu_check;
mod gpu_governor;
mod gpu_jobs;
mod gpu_limits;
mod gpu_streams;
mod growth_findings;
mod guides;
mod hangs;
mod harm;
mod heap;
mod hosts;
mod idling;
mod jobs;
mod keeping;
mod kernels;
mod launching;
mod leaks;
mod limits;
mod native;
mod odd_targets;
mod overload;
mod own_code;
mod packaging;
mod page;
mod polling;
mod python;
mod pytorch;
mod replay;
mod resident;
mod safety;
mod snapshot;
mod stack_cache;
mod stalls;
mod steps;
mod stores;
mod tasks;
mod tensor_holders;
mod tensors;
mod time_findings;
mod totals;
mod transparency;
mod trees;
mod untrusted;
mod views;
mod waiting;

/// These take long, and try more cases of what a shorter test tries already.
const LONG: &[&str] = &[
    "containers::torchrun",
    "estimates::work_in_step",
    "gpu_check::",
    "gpu_jobs::what_nvml_lacks",
    "growth_findings::an_agent",
    "growth_findings::a_leak_after",
    "growth_findings::bursts",
    "growth_findings::jobs",
    "hangs::planted",
    "hosts::dumps_of_two_hosts",
    "guides::",
    "harm::training_gives_the_same_losses",
    "leaks::corpus::beside_a",
    "leaks::corpus::stairs",
    "leaks::corpus::static_leak",
    "leaks::corpus::steady_c",
    "overload::a_stopped_gpuprof",
    "overload::two_hundred_children",
    "python::stacks::pyenv",
    "safety::sigkill_at_any_moment",
    "stalls::a_stalled_file_system",
    "steps::pools::arrow",
    "stores::a_batch_that_clickhouse",
    "tensor_holders::older_releases",
    "time_findings::jobs",
    "waiting::gil::pyenv",
];

fn main() -> std::process::ExitCode {
    let mut suite = gpuprof_vm_tests::Suite::default();
    suite.is_sharing = true;
    kernels::add(&mut suite);
    stores::add(&mut suite);
    agent::add(&mut suite);
    packaging::add(&mut suite);
    untrusted::add(&mut suite);
    bad_input::add(&mut suite);
    crashes::add(&mut suite);
    doctor::add(&mut suite);
    native::add(&mut suite);
    python::add(&mut suite);
    own_code::add(&mut suite);
    containers::add(&mut suite);
    dump::add(&mut suite);
    deaths::add(&mut suite);
    hangs::add(&mut suite);
    hosts::add(&mut suite);
    tasks::add(&mut suite);
    gpu::add(&mut suite);
    gpu_streams::add(&mut suite);
    heap::add(&mut suite);
    launching::add(&mut suite);
    leaks::add(&mut suite);
    page::add(&mut suite);
    replay::add(&mut suite);
    resident::add(&mut suite);
    snapshot::add(&mut suite);
    stack_cache::add(&mut suite);
    tensors::add(&mut suite);
    tensor_holders::add(&mut suite);
    transparency::add(&mut suite);
    suite.is_sharing = false;
    cpu::add(&mut suite);
    engines::add(&mut suite);
    estimates::add(&mut suite);
    features::add(&mut suite);
    governor::add(&mut suite);
    gpu_check::add(&mut suite);
    gpu_governor::add(&mut suite);
    gpu_jobs::add(&mut suite);
    gpu_limits::add(&mut suite);
    growth_findings::add(&mut suite);
    guides::add(&mut suite);
    harm::add(&mut suite);
    idling::add(&mut suite);
    keeping::add(&mut suite);
    limits::add(&mut suite);
    odd_targets::add(&mut suite);
    overload::add(&mut suite);
    polling::add(&mut suite);
    pytorch::add(&mut suite);
    safety::add(&mut suite);
    stalls::add(&mut suite);
    steps::add(&mut suite);
    time_findings::add(&mut suite);
    totals::add(&mut suite);
    trees::add(&mut suite);
    views::add(&mut suite);
    waiting::add(&mut suite);
    suite.run(LONG)
}
