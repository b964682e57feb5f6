use crate::reading::{Reading, Tabling};
use anyhow::{Result, ensure};
use gpuprof_recording::Lens;

#[derive(clap::Args)]
pub struct Cuda {
    #[command(flatten)]
    tabling: Tabling,
    #[command(flatten)]
    reading: Reading,
}

impl Cuda {
    pub fn run(self) -> Result<()> {
        let profile = self.reading.profile()?;
        ensure!(
            profile.start.has(Lens::Gpu) || profile.start.has(Lens::Tensor),
            "this recording has no GPU figures: capture again with `--lenses cpu,gpu`"
        );
        let view = self.reading.view(&profile);
        let mut cuda = view.cuda(self.tabling.top.unwrap_or(8));
        if let Some(metric) = self.reading.choosing.metric {
            cuda.memory.retain(|pool, _| pool.lens() == metric.lens());
        }
        self.tabling.print(&cuda, |out| gpuprof_report::cuda::write(&view, &cuda, out))
    }
}
