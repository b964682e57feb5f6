use crate::reading::{Reading, Tabling};
use crate::storing::{Storing, in_place_of_recordings};
use anyhow::Result;
use clap::ValueEnum;
use gpuprof_analysis::Grouping;

#[derive(clap::Args)]
#[command(mut_arg("recordings", in_place_of_recordings))]
pub struct Summary {
    /// Own is what a row spent or allocated itself; total includes what it called
    #[arg(long, value_enum, default_value = "own")]
    sort: Sort,
    #[command(flatten)]
    tabling: Tabling,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    storing: Storing,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Sort {
    Own,
    Total,
}

impl Summary {
    pub fn run(self) -> Result<()> {
        let (grouping, name) =
            self.reading.choosing.grouping().unwrap_or((Grouping::Function, "function".into()));
        let profile = self.storing.profile(&self.reading)?;
        let view = self.reading.view(&profile);
        let metric = self.reading.choosing.checked_metric(&profile)?;
        let summary =
            view.summary(metric, grouping, self.sort == Sort::Total, self.tabling.top.unwrap_or(20));
        self.tabling.print(&summary, |out| gpuprof_report::summary::write(&view, &summary, &name, out))
    }
}
