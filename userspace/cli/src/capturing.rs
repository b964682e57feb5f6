//! What `attach` and `run` share: their flags, the status line, and what follows the capture.

use crate::{
    commands::report,
    console,
    reading::{buffered, is_same_file},
    values,
};
use anyhow::{Result, anyhow};
use clap::Args;
use gpuprof_analysis::{Metric, Profile, Scope, View, ViewOptions};
use gpuprof_capture::{Caller, Capture, Observer, Options, OutputFile, Status, Target};
use gpuprof_recording::Lens;
use gpuprof_report::{flamegraph, text::fit, units};
use std::{
    io::{self, BufReader, Write},
    path::PathBuf,
    process::ExitStatus,
    time::{Duration, SystemTime},
};

#[derive(Args)]
#[command(next_help_heading = "Capture")]
pub struct Capturing {
    /// The recording [default: gpuprof-<name>-<time>.gpuprof]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The flame graph [default: beside the recording]
    #[arg(long, value_name = "FILE.svg")]
    flamegraph: Option<PathBuf>,
    /// What that flame graph shows [default: that of the first lens]
    #[arg(short, long)]
    metric: Option<Metric>,
    /// Stop after this long, such as 30s or 5m
    #[arg(short, long, value_parser = values::positive_duration)]
    duration: Option<Duration>,
    /// What to record: any of cpu, wall, gil, calls, rss, heap, tensor and gpu, which includes tensor
    #[arg(short, long, value_delimiter = ',', default_value = "cpu,rss,heap,gpu")]
    lenses: Vec<Lens>,
    /// Samples a second, for each busy thread
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    frequency: u32,
    /// Take one heap stack per this many bytes allocated; 0 takes them all
    #[arg(long, value_name = "SIZE", default_value = "32KiB", value_parser = values::sample_bytes)]
    sample_bytes: u64,
    /// How much the heap or the tensor lens may slow a process before it is cut back, or `off` [default: 10% for attach; off for run, and with --sample-bytes 0]
    #[arg(long, value_name = "PERCENT", value_parser = values::overhead)]
    max_overhead: Option<f64>,
    /// The kernel's buffer for events; raise it if any are lost [default: 16MiB, or 128MiB with --sample-bytes 0]
    #[arg(long, value_name = "SIZE", value_parser = values::buffer_bytes)]
    buffer_size: Option<u32>,
    /// Leave out the target's child processes
    #[arg(long)]
    no_children: bool,
    /// Keep the text of your source files out of the recording
    #[arg(long)]
    no_source: bool,
    /// Write the files, and print nothing but errors
    #[arg(short, long)]
    quiet: bool,
}

/// A command that gpuprof runs has the terminal, and stdout, to itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Attach,
    Run,
}

impl Capturing {
    /// Returns the status of the command, if the target is one.
    pub fn capture(&self, target: Target, caller: &Caller, mode: Mode) -> Result<Option<ExitStatus>> {
        let capture = Capture::prepare(self.options(mode)?)?;
        let mut recording =
            caller.create_recording(&self.output.clone().unwrap_or_else(|| default_path(target.name())))?;
        let beside = || {
            recording.reopen().map(|_| match recording.path().extension() {
                Some(extension) if extension == "gpuprof" => recording.path().with_extension("svg"),
                _ => recording.path().with_added_extension("svg"),
            })
        };
        let graph = self.flamegraph.clone().or_else(beside);
        // Only tried for now, so that no empty file is left if gpuprof is killed.
        if let Some(graph) = &graph
            && is_same_file(caller.create(graph, 0o666)?.path(), recording.path())
        {
            return Err(values::usage_error("--output and --flamegraph name the same file"));
        }

        let mut progress = Progress::new(self, &target, mode);
        let mut finished = capture.run(target, &mut recording, &mut progress)?;
        progress.clear();
        let outcome = match finished.write_error.take() {
            Some(error) => {
                let path = recording.path().display();
                Err(anyhow!(
                    "cannot write {path}: {error}; what was written still opens, so free some space and capture again"
                ))
            }
            None => self.present(&recording, graph, caller, mode),
        };
        let status = finished.wait();
        outcome.map(|()| status)
    }

    fn options(&self, mode: Mode) -> Result<Options> {
        let mut lenses = self.lenses.clone();
        // Both come from the same probes, and need the time on the CPU as well.
        if lenses.contains(&Lens::Wall) || lenses.contains(&Lens::Gil) {
            lenses.extend([Lens::Cpu, Lens::Wall, Lens::Gil]);
        }
        if lenses.contains(&Lens::Gpu) {
            lenses.push(Lens::Tensor);
        }
        if lenses.contains(&Lens::Calls) && !self.quiet {
            console::warn(
                "the calls lens traps every Python call, and can slow call-heavy code several times over",
            );
        }
        lenses.sort();
        lenses.dedup();
        if let Some(metric) = self.metric.filter(|metric| !lenses.contains(&metric.lens())) {
            return Err(values::usage_error(&format!(
                "--metric {metric} needs {} among --lenses",
                metric.lens()
            )));
        }
        Ok(Options {
            lenses,
            frequency: self.frequency,
            sample_bytes: self.sample_bytes,
            duration: self.duration,
            max_overhead: self
                .max_overhead
                .or((mode == Mode::Attach && self.sample_bytes > 0).then_some(0.1))
                .filter(|cap| cap.is_finite()),
            follow_children: !self.no_children,
            embed_source: !self.no_source,
            buffer_bytes: self.buffer_size,
            thorough_names: true,
        })
    }

    fn present(
        &self,
        recording: &OutputFile,
        graph: Option<PathBuf>,
        caller: &Caller,
        mode: Mode,
    ) -> Result<()> {
        let Some(file) = recording.reopen() else { return Ok(()) };
        let profile = Profile::read(BufReader::new(file), Scope::default())?;
        let view = View::new(&profile, ViewOptions::default());
        let mut written = vec![format!("Recording:   {}", recording.path().display())];
        if let Some(graph) = graph {
            let first = Metric::all().find(|metric| Some(&metric.lens()) == self.lenses.first());
            let metric = self.metric.or(first).unwrap_or(profile.default_metric());
            buffered(caller.create(&graph, 0o666)?.begin()?, |output| {
                flamegraph::write(&view, metric, &Default::default(), output)
            })
            .map_err(|error| anyhow!("cannot write {}: {error}; the recording is whole", graph.display()))?;
            written.push(format!("Flame graph: {}", graph.display()));
        }
        if !self.quiet {
            let overview = view.overview(report::DEFAULT_ROWS);
            // After SIGHUP there may be no terminal to print to, and the files are what matters.
            let _ = match mode {
                Mode::Attach => report::print(&view, &overview, report::DEFAULT_ROWS, io::stdout()),
                Mode::Run => {
                    console::say("");
                    report::print(&view, &overview, report::DEFAULT_ROWS, io::stderr())
                }
            };
            console::say("");
            written.iter().for_each(|line| console::say(line));
        }
        Ok(())
    }
}

fn default_path(name: &str) -> PathBuf {
    let name: String = name
        .chars()
        .map(|c| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' })
        .take(40)
        .collect();
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let suffixes = [String::new()].into_iter().chain((2..).map(|number| format!("-{number}")));
    let mut paths = suffixes.map(|suffix| PathBuf::from(format!("gpuprof-{name}-{time}{suffix}.gpuprof")));
    paths.find(|path| path.symlink_metadata().is_err()).expect("there is no end of names")
}

struct Progress {
    quiet: bool,
    /// Said once, when the capture has begun.
    greeting: Option<String>,
    is_live: bool,
    is_showing: bool,
}

impl Progress {
    fn new(flags: &Capturing, target: &Target, mode: Mode) -> Self {
        let end = match flags.duration {
            Some(length) => format!("for {}", humantime::format_duration(length)),
            None => "until it exits, or Ctrl-C".into(),
        };
        Self {
            quiet: flags.quiet,
            greeting: (!flags.quiet && mode == Mode::Attach)
                .then(|| format!("gpuprof: profiling {} {end}", target.name())),
            is_live: !flags.quiet && mode == Mode::Attach && console::is_interactive(&io::stderr()),
            is_showing: false,
        }
    }

    fn clear(&mut self) {
        if std::mem::take(&mut self.is_showing) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

impl Observer for Progress {
    fn ready(&mut self) {
        self.clear();
        self.greeting.iter().for_each(|greeting| console::say(greeting));
    }

    fn status(&mut self, status: &Status) {
        if self.is_live {
            let counts = [
                (status.processes as u64, "process"),
                (status.samples, "sample"),
                (status.allocations, "memory stack"),
            ];
            let counts = counts.map(|(number, noun)| units::counted(number, noun)).join(", ");
            let line =
                format!("{}s: {counts}, {} lost", status.elapsed / 1_000_000, units::count(status.lost));
            let _ = write!(io::stderr(), "\r\x1b[K{}", fit(&line, console::width(&io::stderr()) - 1));
            self.is_showing = true;
        }
    }

    fn notice(&mut self, text: &str) {
        if !self.quiet {
            self.clear();
            console::warn(text);
        }
    }
}
