//! From a fresh checkout to a flame graph.

use crate::{as_root, build_gpuprof, setup};
use anyhow::Result;
use xshell::Shell;

pub fn run(shell: &Shell) -> Result<()> {
    setup::apt(shell, &["python3"])?;
    let profile = ["run", "-o", "example.gpuprof", "--flamegraph", "example.svg"];
    let program = ["--", "/usr/bin/python3", "examples/word_index.py"];
    Ok(as_root(shell, build_gpuprof(shell)?).args(profile).args(program).run()?)
}
