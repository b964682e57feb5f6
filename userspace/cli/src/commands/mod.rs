//! One file for each command.

mod attach;
mod cuda;
mod doctor;
mod dump;
mod export;
mod flamegraph;
mod leaks;
pub mod report;
mod run;
mod stats;
mod summary;

use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Profile a running process and its descendants (needs root)
    Attach(attach::Attach),
    /// Profile a command from its first instruction (needs root; the command runs as you)
    Run(run::Run),
    /// Show every thread's state and stack, now, without stopping it (needs root)
    Dump(dump::Dump),
    /// Say what works on this machine and for a process, and how to fix what does not
    Doctor(doctor::Doctor),
    /// Show where time and memory went, and how complete the capture was
    Report(report::Report),
    /// Say what grows, since when, and whether it is a leak, fragmentation or a cache
    Leaks(leaks::Leaks),
    /// Show total and own cost by function, line, file, library, package, thread or process
    Summary(summary::Summary),
    /// Show allocation totals, sizes, allocators, top sites and short-lived blocks
    Stats(stats::Stats),
    /// Show device memory, tensors, launches, waits, copies, and the launches behind a CUDA error
    Cuda(cuda::Cuda),
    /// Draw an interactive flame graph
    Flamegraph(flamegraph::Flamegraph),
    /// Write a recording in another tool's format
    Export(export::Export),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(command) => return command.run(),
            Self::Doctor(command) => return command.run(),
            Self::Dump(command) => command.run(),
            Self::Attach(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Leaks(command) => command.run(),
            Self::Summary(command) => command.run(),
            Self::Stats(command) => command.run(),
            Self::Cuda(command) => command.run(),
            Self::Flamegraph(command) => command.run(),
            Self::Export(command) => command.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
