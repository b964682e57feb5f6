//! Generating CPython's struct layouts, by compiling `offsetof` against each version's real headers.

use crate::setup::pythons::BUILDS;
use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const LAYOUTS: &str = "userspace/python/src/layouts.json";

fn generate(shell: &Shell) -> Result<String> {
    let scratch = tempfile::tempdir()?;
    let program = scratch.path().join("layout");
    let mut entries = Vec::new();
    for build in BUILDS {
        let python = build.install(shell)?;
        let query = "import sysconfig; print(sysconfig.get_path('include'))";
        let include = cmd!(shell, "{python} -c {query}").quiet().read()?;
        cmd!(shell, "cc -I{include} xtask/scripts/layout.c -o {program}").quiet().run()?;
        entries.push(format!("  \"{}\": {}", build.name, shell.cmd(&program).quiet().read()?));
    }
    Ok(format!("{{\n{}\n}}\n", entries.join(",\n")))
}

pub fn write(shell: &Shell) -> Result<()> {
    Ok(shell.write_file(LAYOUTS, generate(shell)?)?)
}

pub(crate) fn check(shell: &Shell) -> Result<()> {
    ensure!(shell.read_file(LAYOUTS)? == generate(shell)?, "{LAYOUTS} is stale: run `cargo xtask layouts`");
    Ok(())
}
