//! Programs whose costs are known, under real probes.

mod bad_input;
mod cpu;
mod gpu;
mod heap;
mod launching;
mod native;
mod python;
mod pytorch;
mod safety;

fn main() -> std::process::ExitCode {
    let mut suite = gpuprof_vm_tests::Suite::default();
    bad_input::add(&mut suite);
    cpu::add(&mut suite);
    gpu::add(&mut suite);
    heap::add(&mut suite);
    launching::add(&mut suite);
    native::add(&mut suite);
    python::add(&mut suite);
    pytorch::add(&mut suite);
    safety::add(&mut suite);
    suite.run()
}
