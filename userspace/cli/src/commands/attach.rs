use crate::capturing::{Capturing, Mode};
use anyhow::Result;
use gpuprof_capture::{Caller, Selection, Target};

#[derive(clap::Args)]
pub struct Attach {
    /// The process, or one of its threads; may be repeated
    #[arg(short, long, value_delimiter = ',', required = true)]
    pid: Vec<u32>,
    #[command(flatten)]
    capturing: Capturing,
}

impl Attach {
    pub fn run(self) -> Result<()> {
        let target = Target::running(&Selection::Pids(self.pid))?;
        self.capturing.capture(target, &Caller::find(), Mode::Attach).map(drop)
    }
}
