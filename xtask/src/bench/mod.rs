//! What profiling costs: the target's slowdown, and gpuprof's own latency and memory.

mod agent;
mod event_loop;
mod extremes;
mod fleet;
mod footprint;
mod hangs;
mod latency;
mod launches;
mod peers;
mod processes;
mod readers;
mod slowdown;

use crate::{as_root, build_gpuprof, is_root, setup};
use anyhow::Result;
use std::{
    path::{Path, PathBuf},
    process::Command,
};
use xshell::Shell;

#[derive(clap::Args)]
pub struct Options {
    /// Only these measurements
    #[arg(value_enum, default_values = ["slowdown", "run", "footprint", "event-loop", "latency", "extremes", "launches", "readers", "snapshot", "hangs", "peers", "agent"])]
    parts: Vec<Part>,
    /// How many times each setting is run
    #[arg(long, default_value_t = 21)]
    rounds: usize,
    /// How many times each peer is run
    #[arg(long, default_value_t = 5)]
    peer_rounds: usize,
    /// Only these workloads
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "train,science,interpreter,example,transformer,service"
    )]
    workloads: Vec<String>,
    /// The settings to compare, each default, settled, poll or a value for --lenses, with @HZ for another frequency, or torch.profiler
    #[arg(long, num_args = 1.., default_values = ["default", "settled", "cpu", "cpu,rss", "poll"])]
    lenses: Vec<String>,
    /// How long the agent runs
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// Measure this binary instead of building one
    #[arg(long)]
    gpuprof: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    Slowdown,
    Run,
    Footprint,
    EventLoop,
    Latency,
    Extremes,
    Launches,
    Readers,
    Snapshot,
    Hangs,
    Peers,
    Agent,
}

pub struct Tools {
    gpuprof: PathBuf,
    python: PathBuf,
    viewers: PathBuf,
    scratch: tempfile::TempDir,
}

impl Tools {
    fn json(&self, words: &[&str], recording: &Path) -> Result<serde_json::Value> {
        let output = Command::new(&self.gpuprof).args(words).arg("--json").arg(recording).output()?;
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    let (python, viewers) =
        (setup::Tool::PyTorch.install(shell)?.join("bin/python"), setup::Tool::Viewers.install(shell)?);
    setup::Tool::ClickHouse(crate::clickhouse::NEWEST).install(shell)?;
    setup::Tool::Cuda.install(shell)?;
    setup::apt(shell, &["curl", "util-linux"])?;
    let gpuprof = options.gpuprof.clone().map_or_else(|| build_gpuprof(shell), Ok)?;
    if !is_root() {
        let again = as_root(shell, "env").arg(format!("GPUPROF_DEV_CACHE={}", setup::cache().display()));
        let again = again.arg(std::env::current_exe()?).args(std::env::args_os().skip(1));
        return Ok(if options.gpuprof.is_none() { again.arg("--gpuprof").arg(gpuprof) } else { again }.run()?);
    }
    let tools = Tools { gpuprof, python, viewers, scratch: tempfile::tempdir()? };
    options.parts.iter().try_for_each(|part| match part {
        Part::Slowdown => slowdown::measure(&tools, options),
        Part::Run => peers::measure_default_run(shell, &tools, options),
        Part::Footprint => footprint::measure(&tools),
        Part::EventLoop => event_loop::measure(&tools),
        Part::Latency => latency::measure(&tools),
        Part::Extremes => extremes::measure(&tools),
        Part::Launches => launches::measure(&tools),
        Part::Readers => readers::measure(&tools),
        Part::Snapshot => snapshot(shell, &tools),
        Part::Hangs => hangs::measure(&tools),
        Part::Peers => peers::measure(shell, &tools, options),
        Part::Agent => agent::measure(&tools, options.minutes),
    })
}

fn snapshot(shell: &Shell, tools: &Tools) -> Result<()> {
    let python = setup::pythons::Build::named("3.12").install(shell)?;
    let peers = setup::virtualenv(shell, "heap-walkers", &python, &["guppy3==3.2.0", "pympler==1.1"])?;
    Ok(shell.cmd(peers.join("bin/python")).arg("benchmarks/snapshot.py").arg(&tools.gpuprof).run()?)
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

/// The lower quartile, the median and the upper quartile.
fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}
