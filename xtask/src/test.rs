//! Running every test, the privileged ones as root.

use crate::{build_gpuprof, is_root, setup};
use anyhow::Result;
use xshell::{Shell, cmd};

pub fn run(shell: &Shell, filter: Option<&str>) -> Result<()> {
    setup::for_tests(shell)?;
    let _binary = shell.push_env("GPUPROF", build_gpuprof(shell)?);
    let test = || cmd!(shell, "cargo test --locked --no-fail-fast {filter...}");
    let unprivileged = test().args(["--workspace", "--exclude", "gpuprof-vm-tests"]).run();
    let mut privileged = test().args(["--package", "gpuprof-vm-tests"]);
    if !is_root() {
        let runner = "sudo --preserve-env=GPUPROF,GPUPROF_DEV_CACHE,GPUPROF_THOROUGH,HOME,PATH";
        privileged = privileged.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", runner);
    }
    Ok(privileged.run().and(unprivileged)?)
}
