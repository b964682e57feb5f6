use crate::reading::{Reading, Tabling};
use anyhow::Result;
use clap::ValueEnum;
use gpuprof_analysis::Grouping;

#[derive(clap::Args)]
pub struct Summary {
    #[arg(long, value_enum, default_value = "function")]
    by: By,
    /// Own is what a row spent or allocated itself; total includes what it called
    #[arg(long, value_enum, default_value = "own")]
    sort: Sort,
    #[command(flatten)]
    tabling: Tabling,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Function,
    Line,
    File,
    Library,
    Package,
    Thread,
    Process,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Sort {
    Own,
    Total,
}

impl Summary {
    pub fn run(self) -> Result<()> {
        let (grouping, name) = match self.by {
            By::Function => (Grouping::Function, "function"),
            By::Line => (Grouping::Line, "line"),
            By::File => (Grouping::File, "file"),
            By::Library => (Grouping::Library, "library"),
            By::Package => (Grouping::Package, "package"),
            By::Thread => (Grouping::Thread, "thread"),
            By::Process => (Grouping::Process, "process"),
        };
        let profile = self.reading.profile()?;
        let view = self.reading.view(&profile);
        let metric = self.reading.checked_metric(&profile)?;
        let summary =
            view.summary(metric, grouping, self.sort == Sort::Total, self.tabling.top.unwrap_or(20));
        self.tabling.print(&summary, |out| gpuprof_report::summary::write(&view, &summary, name, out))
    }
}
