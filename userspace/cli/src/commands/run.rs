use crate::capturing::{Capturing, Mode};
use anyhow::Result;
use gpuprof_capture::{Caller, Target};
use std::{ffi::OsString, os::unix::process::ExitStatusExt, process::ExitCode};

#[derive(clap::Args)]
pub struct Run {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    capturing: Capturing,
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let caller = Caller::find();
        let status = self.capturing.capture(Target::command(&self.command, &caller)?, &caller, Mode::Run)?;
        // As a shell reports it.
        let code = status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
    }
}
