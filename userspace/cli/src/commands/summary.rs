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
pub enum By {
    Function,
    Line,
    File,
    Library,
    Package,
    Thread,
    Process,
    /// Your own lines, each with the libraries that it calls
    OwnLine,
    /// Your own functions, likewise
    OwnFunction,
}

impl By {
    /// With its name.
    pub fn grouping(self) -> (Grouping, &'static str) {
        match self {
            Self::Function => (Grouping::Function, "function"),
            Self::Line => (Grouping::Line, "line"),
            Self::File => (Grouping::File, "file"),
            Self::Library => (Grouping::Library, "library"),
            Self::Package => (Grouping::Package, "package"),
            Self::Thread => (Grouping::Thread, "thread"),
            Self::Process => (Grouping::Process, "process"),
            Self::OwnLine => (Grouping::OwnLine, "own line"),
            Self::OwnFunction => (Grouping::OwnFunction, "own function"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Sort {
    Own,
    Total,
}

impl Summary {
    pub fn run(self) -> Result<()> {
        let (grouping, name) = self.by.grouping();
        let profile = self.reading.profile()?;
        let view = self.reading.view(&profile);
        let metric = self.reading.choosing.checked_metric(&profile)?;
        let summary =
            view.summary(metric, grouping, self.sort == Sort::Total, self.tabling.top.unwrap_or(20));
        self.tabling.print(&summary, |out| gpuprof_report::summary::write(&view, &summary, name, out))
    }
}
