use crate::reading::Reading;
use anyhow::Result;
use gpuprof_report::folded;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Export {
    #[arg(short, long, value_enum, default_value = "folded")]
    format: Format,
    /// Where to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One stack a line, root first, then its amount
    Folded,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let profile = self.reading.profile()?;
        let view = self.reading.view(&profile);
        let metric = self.reading.metric_with_warnings(&view)?;
        self.reading.write(self.output.as_deref(), |output| match self.format {
            Format::Folded => folded::write(&view, metric, output),
        })
    }
}
