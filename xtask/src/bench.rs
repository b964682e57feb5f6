#[derive(clap::Args)]
pub struct Options {}
pub fn run(_: &xshell::Shell, _: &Options) -> anyhow::Result<()> {
    Ok(())
}
