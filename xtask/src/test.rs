//! Running every test, the privileged ones as root.

use crate::{build_gpuprof, is_root, setup};
use anyhow::Result;
use xshell::{Shell, cmd};

pub fn run(shell: &Shell, filter: Option<&str>) -> Result<()> {
    setup::for_tests(shell)?;
    shell.set_var("GPUPROF", build_gpuprof(shell)?);
    // Both name the whole workspace, so that its dependencies are built once.
    let others = ["--workspace", "--lib", "--bins", "--test", "readers"];
    let unprivileged = cmd!(shell, "cargo test --locked --no-fail-fast {others...} {filter...}").run();
    privileged(shell, filter).and(unprivileged.map_err(Into::into))
}

pub(crate) fn privileged(shell: &Shell, filter: Option<&str>) -> Result<()> {
    let mut test = cmd!(shell, "cargo test --locked --workspace --test truth {filter...}");
    if !is_root() {
        let kept = "GPUPROF,GPUPROF_AARCH64,GPUPROF_DEV_CACHE,GPUPROF_KERNEL,GPUPROF_THOROUGH,HOME,PATH";
        test =
            test.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", format!("sudo --preserve-env={kept}"));
    }
    Ok(test.run()?)
}
