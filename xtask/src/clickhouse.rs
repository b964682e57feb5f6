//! A ClickHouse to try the fleet against: its own engine, from the `chdb` package, behind a thin HTTP server.

use crate::{repository, setup};
use anyhow::Result;
use std::{path::Path, process::Command};
use xshell::Shell;

pub fn install(shell: &Shell) -> Result<()> {
    let python = setup::pythons::Build::named("3.12").install(shell)?;
    setup::virtualenv(shell, "clickhouse", &python, &["chdb-core"]).map(drop)
}

/// It listens on loopback, and prints `ready at URL`. Port 0 is any free one.
pub fn server(directory: &Path, port: u16) -> Command {
    let mut command = Command::new(setup::cache().join("clickhouse/bin/python"));
    command.arg(repository().join("xtask/scripts/clickhouse.py")).arg(directory).arg(port.to_string());
    command
}
