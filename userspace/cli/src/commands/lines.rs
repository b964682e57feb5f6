use crate::{
    reading::{Reading, Tabling},
    values::usage_error,
};
use anyhow::Result;
use gpuprof_analysis::{Measure, Metric};
use gpuprof_recording::Pool;
use gpuprof_report::lines::{self, Style};

#[derive(clap::Args)]
pub struct Lines {
    /// Show only the process's resident memory after each line, and what the line added
    #[arg(long)]
    memory: bool,
    /// Show every line of each file, and every figure however small
    #[arg(long)]
    all: bool,
    /// How many cold lines to show on each side of a hot one
    #[arg(short = 'C', long, value_name = "N", default_value_t = 1)]
    context: u32,
    #[command(flatten)]
    tabling: Tabling,
    #[command(flatten)]
    reading: Reading,
}

impl Lines {
    pub fn run(mut self) -> Result<()> {
        let metric = &mut self.reading.choosing.metric;
        match metric {
            Some(Metric::Memory(Pool::Rss, _)) => {}
            Some(_) if self.memory => return Err(usage_error("--memory is about rss: leave out --metric")),
            _ if self.memory => *metric = Some(Metric::Memory(Pool::Rss, Measure::Live)),
            Some(Metric::Memory(_, measure @ (Measure::Allocated | Measure::Count))) => {
                *measure = Measure::Live
            }
            _ => {}
        }
        let profile = self.reading.profile()?;
        let view = self.reading.view(&profile);
        let pool = match self
            .reading
            .choosing
            .metric
            .map(|_| self.reading.choosing.checked_metric(&profile))
            .transpose()?
        {
            Some(Metric::Memory(pool, _)) => Some(pool),
            _ => view.best_pool(),
        };
        let found = view
            .lines(self.reading.input().open()?, pool)
            .map_err(|error| self.reading.input().failure(error))?;
        let style = Style {
            memory: self.memory,
            everything: self.all,
            context: self.context,
            rows: self.tabling.top.unwrap_or(5),
        };
        self.tabling.print(&found, |out| lines::write(&view, &found, style, out))
    }
}
