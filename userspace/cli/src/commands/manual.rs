//! Shell completions and man pages, made from the same definitions as `--help`.

use crate::Arguments;
use anyhow::{Result, anyhow};
use clap::CommandFactory;
use std::{
    io::{self, Write},
    path::PathBuf,
};

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // Written straight to a closed pipe, it would panic.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "gpuprof", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

#[derive(clap::Args)]
pub struct Man {
    /// Where to put them, such as /usr/local/share/man/man1
    directory: PathBuf,
}

impl Man {
    pub fn run(self) -> Result<()> {
        let written = std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(Arguments::command(), &self.directory));
        written.map_err(|error| {
            anyhow!("cannot write into {}: {error}; choose another directory", self.directory.display())
        })
    }
}
