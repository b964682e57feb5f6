use crate::reading::{Reading, Tabling};
use anyhow::{Result, ensure};
use gpuprof_recording::Lens;

#[derive(clap::Args)]
pub struct Leaks {
    #[command(flatten)]
    tabling: Tabling,
    #[command(flatten)]
    reading: Reading,
}

impl Leaks {
    pub fn run(self) -> Result<()> {
        let profile = self.reading.profile()?;
        ensure!(
            profile.start.has(Lens::Rss) || profile.start.has(Lens::Heap),
            "this recording has no memory lens: capture again with `--lenses cpu,rss,heap`"
        );
        let view = self.reading.view(&profile);
        let leaks = view.leaks(self.tabling.top.unwrap_or(5));
        self.tabling.print(&leaks, |out| gpuprof_report::leaks::write(&view, &leaks, out))
    }
}
