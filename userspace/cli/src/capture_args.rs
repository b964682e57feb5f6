//! The flags that say what a capture records, and for how long.

use crate::{
    lenses::{self, Lens, LensList},
    values,
};
use anyhow::Result;
use gpuprof_capture::{Backend, Options, Target};
use std::time::Duration;

#[derive(Clone, Copy, clap::ValueEnum)]
enum BackendChoice {
    Auto,
    Ebpf,
    Poll,
}

#[derive(clap::Args)]
pub struct BackendArgs {
    /// How to watch the target: by eBPF, which needs root; by polling /proc, which shows less; or by the better that is allowed
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    backend: BackendChoice,
}

impl BackendArgs {
    /// `needing_ebpf` names something that was asked for, and that polling cannot do.
    pub fn choose(&self, target: &Target, needing_ebpf: Option<String>) -> Result<Backend> {
        match (self.backend, needing_ebpf.or(target.is_everything().then(|| "a whole machine".into()))) {
            (BackendChoice::Poll, Some(what)) => {
                Err(values::usage_error(&format!("{what} needs eBPF: leave out `--backend poll`")))
            }
            (BackendChoice::Poll, None) => Ok(Backend::Poll),
            (BackendChoice::Auto, None) => Ok(Backend::Auto),
            (BackendChoice::Auto | BackendChoice::Ebpf, _) => Ok(Backend::Ebpf),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Capture")]
pub struct CaptureArgs {
    /// Stop after this long, such as 30s or 5m
    #[arg(short, long, value_parser = values::positive_duration)]
    pub duration: Option<Duration>,
    /// What to record: any of cpu, wall, gil, calls, rss, heap, tensor, steps, state, gpu, which includes tensor, and snapshot, which includes rss; or all; or changes to the default, such as +calls,-heap [default: cpu,wall,rss,heap,gpu,snapshot,steps,state; no wall, heap or steps for --all and for agent; no heap or snapshot for top without -o]
    #[arg(short, long, allow_hyphen_values = true)]
    pub lenses: Vec<LensList>,
    /// Samples a second, for each busy thread [default: 99; 19 for agent]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub frequency: Option<u32>,
    /// Take one heap stack per this many bytes allocated; 0 takes them all
    #[arg(long, value_name = "SIZE", default_value = "32KiB", value_parser = values::sample_bytes)]
    sample_bytes: u64,
    /// How much the probes on its heap, its tensors or its kernel launches may slow a process before they are cut back, or `off` [default: 10% for attach; off for run, and with --sample-bytes 0]
    #[arg(long, value_name = "PERCENT", value_parser = values::overhead)]
    max_overhead: Option<f64>,
    /// The kernel's buffer for events; raise it if any are lost [default: 16 to 128MiB, by CPUs; 128MiB with --sample-bytes 0; 4 to 32MiB, by CPUs, for a whole machine]
    #[arg(long, value_name = "SIZE", value_parser = values::buffer_bytes)]
    buffer_size: Option<u32>,
    /// Set uprobes, as the heap, gpu, tensor, steps and calls lenses need, only in processes with this name, script or service; may be repeated [default: in all of a job, and in none for --all and agent]
    #[arg(long, value_name = "NAME")]
    probe: Vec<String>,
    /// Leave out the target's child processes
    #[arg(long)]
    no_children: bool,
    /// Keep the text of your source files out of the recording
    #[arg(long)]
    no_source: bool,
    #[command(flatten)]
    backend_args: BackendArgs,
}

impl CaptureArgs {
    pub const USUAL: &[Lens] = &["cpu", "wall", "rss", "heap", "gpu", "snapshot", "steps", "state"];
    pub const CHEAP: &[Lens] = &["cpu", "wall", "rss", "gpu", "steps", "state"];

    /// `is_running` says that the target is someone's live job, whose slowdown is capped unless they say otherwise.
    /// `--lenses all` leaves out the `unsupported` lenses.
    pub fn options(
        &self,
        target: &Target,
        usual: &[Lens],
        unsupported: &[Lens],
        is_running: bool,
    ) -> Result<Options> {
        let probes_none = target.is_everything() && self.probe.is_empty();
        let needs_probe_flag = |lens| probes_none && matches!(lens, "heap" | "tensor" | "calls" | "steps");
        let is_possible = |lens| !needs_probe_flag(lens) && !unsupported.contains(&lens);
        let is_too_much = |lens| target.is_everything() && matches!(lens, "wall" | "steps");
        let usual: Vec<_> =
            usual.iter().copied().filter(|&lens| is_possible(lens) && !is_too_much(lens)).collect();
        let lenses = lenses::resolve(&self.lenses, &usual, is_possible);
        if lenses.is_empty() {
            return Err(values::usage_error("--lenses leaves nothing to record: keep at least one lens"));
        }
        if let Some(lens) = lenses.iter().find(|&&lens| needs_probe_flag(lens)) {
            return Err(values::usage_error(&format!(
                "the {lens} lens would slow every process: say which with --probe NAME"
            )));
        }
        let named = Options::EBPF_LENSES.into_iter().find(|lens| lenses::is_named(&self.lenses, lens));
        Ok(Options {
            backend: self.backend_args.choose(target, named.map(|lens| format!("the {lens} lens")))?,
            lenses: lenses.into_iter().map(String::from).collect(),
            frequency: self.frequency.unwrap_or(99),
            sample_bytes: self.sample_bytes,
            duration: self.duration,
            max_overhead: self
                .max_overhead
                .or((is_running && self.sample_bytes > 0).then_some(0.1))
                .filter(|cap| cap.is_finite()),
            follow_children: !self.no_children,
            embed_source: !self.no_source,
            locals: false,
            buffer_bytes: self.buffer_size,
            thorough_names: true,
            probed: Some(self.probe.clone()).filter(|names| target.is_everything() || !names.is_empty()),
            system_wide: target.is_everything(),
            is_endless: target.is_everything(),
            labels: Default::default(),
            duty: Default::default(),
        })
    }
}
