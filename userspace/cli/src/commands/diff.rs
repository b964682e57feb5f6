use super::summary::By;
use crate::{
    input::Input,
    reading::{Choosing, Tabling, write},
};
use anyhow::{Result, anyhow};
use gpuprof_analysis::{Grouping, View, diff::Pair};
use gpuprof_report::{diff, flamegraph};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Diff {
    /// The earlier recording
    before: Input,
    /// The later one
    after: Input,
    /// What to compare [default: your own lines, with what they call]
    #[arg(long, value_enum)]
    by: Option<By>,
    /// Scale the first to the second's total, to compare shares
    #[arg(long)]
    normalize: bool,
    /// Also draw a differential flame graph
    #[arg(short = 'o', long, visible_alias = "output", value_name = "FILE.svg")]
    flamegraph: Option<PathBuf>,
    #[command(flatten)]
    tabling: Tabling,
    #[command(flatten)]
    choosing: Choosing,
}

impl Diff {
    pub fn run(mut self) -> Result<()> {
        let (before, after) = (self.choosing.profile(&self.before)?, self.choosing.profile(&self.after)?);
        let metric = *self.choosing.metric.get_or_insert(after.default_metric());
        for (profile, input) in [(&before, &self.before), (&after, &self.after)] {
            self.choosing
                .checked_metric(profile)
                .map_err(|error| anyhow!("{}: {error}", input.path.display()))?;
        }
        let (before, after) = (
            View::new(&before, self.choosing.options(&self.before)),
            View::new(&after, self.choosing.options(&self.after)),
        );
        let pair = Pair::new([&before, &after], self.normalize.then_some(metric));
        if let Some(path) = &self.flamegraph {
            write(Some(path), &[&self.before, &self.after], |output| {
                flamegraph::write_difference(&pair, metric, output)
            })?;
        }
        let (grouping, name) = self.by.map_or((Grouping::OwnLine, "own line"), By::grouping);
        let found = pair.diff(metric, grouping, self.tabling.top.unwrap_or(20));
        self.tabling.print(&found, |out| diff::write(&after, &found, name, out))
    }
}
