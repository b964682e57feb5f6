use crate::{console, reading::Reading};
use anyhow::Result;
use gpuprof_analysis::{View, overview::Overview};
use std::{
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
};

pub const DEFAULT_ROWS: usize = 5;

#[derive(clap::Args)]
pub struct Report {
    /// How many rows each table has
    #[arg(long, value_name = "N", default_value_t = DEFAULT_ROWS)]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Report {
    pub fn run(self) -> Result<()> {
        let profile = self.reading.profile()?;
        let lens = self.reading.checked_metric(&profile)?.lens();
        let view = self.reading.view(&profile);
        let mut overview = view.overview(self.top);
        if self.reading.metric.is_some() {
            overview.keep_only(lens);
        }
        profile.damage.iter().for_each(|damage| console::warn(&damage.to_string()));
        if self.json {
            return console::print_json(&overview);
        }
        Ok(print(&view, &overview, self.top, io::stdout())?)
    }
}

pub fn print(
    view: &View,
    overview: &Overview,
    rows: usize,
    mut stream: impl Write + AsFd + IsTerminal,
) -> io::Result<()> {
    let mut terminal = console::terminal(&stream);
    gpuprof_report::overview::write(view, overview, rows, &mut terminal);
    stream.write_all(terminal.into_text().as_bytes())
}
