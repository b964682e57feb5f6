use crate::{
    reading::{Reading, Tabling},
    values::usage_error,
};
use anyhow::Result;
use gpuprof_analysis::{Measure, Metric};
use gpuprof_recording::Pool;

#[derive(clap::Args)]
pub struct Stats {
    #[command(flatten)]
    tabling: Tabling,
    #[command(flatten)]
    reading: Reading,
}

impl Stats {
    pub fn run(mut self) -> Result<()> {
        let profile = self.reading.profile()?;
        let pool = match self.reading.choosing.metric {
            Some(Metric::Memory(pool, _)) => pool,
            Some(_) => {
                return Err(usage_error(
                    "stats is about memory: give a metric such as rss-allocated, or none",
                ));
            }
            None => [Pool::Heap, Pool::Rss, Pool::Gpu, Pool::Tensor]
                .into_iter()
                .find(|pool| profile.start.has(pool.lens()))
                .unwrap_or(Pool::Heap),
        };
        self.reading.choosing.metric = Some(Metric::Memory(pool, Measure::Allocated));
        self.reading.choosing.checked_metric(&profile)?;
        let view = self.reading.view(&profile);
        let stats = view.stats(pool, self.tabling.top.unwrap_or(5));
        self.tabling.print(&stats, |out| gpuprof_report::stats::write(&view, &stats, out))
    }
}
