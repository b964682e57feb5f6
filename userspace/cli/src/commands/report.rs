use crate::{
    console,
    reading::{Reading, Tabling},
};
use anyhow::Result;
use gpuprof_analysis::{View, overview::Overview};
use std::{
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
};

pub const DEFAULT_ROWS: usize = 4;

#[derive(clap::Args)]
pub struct Report {
    #[command(flatten)]
    tabling: Tabling,
    #[command(flatten)]
    reading: Reading,
}

impl Report {
    pub fn run(self) -> Result<()> {
        if self.reading.choosing.metric == Some(gpuprof_analysis::Metric::Probes) {
            return Err(crate::values::usage_error(
                "the report has no section on probes: use `gpuprof summary --metric probes`",
            ));
        }
        let profile = self.reading.profile()?;
        let lens = self.reading.choosing.checked_metric(&profile)?.lens();
        let view = self.reading.view(&profile);
        let rows = self.tabling.top.unwrap_or(DEFAULT_ROWS);
        let mut overview = view.overview(rows);
        if self.reading.choosing.metric.is_some() {
            overview.keep_only(lens);
        }
        profile.damage.iter().for_each(|damage| console::warn(&damage.to_string()));
        self.tabling.print(&overview, |out| gpuprof_report::overview::write(&view, &overview, rows, out))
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
