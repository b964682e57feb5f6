//! The flags that say what a capture records, and for how long.

use crate::values;
use gpuprof_capture::Options;
use gpuprof_recording::Lens;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Capture")]
pub struct Sensing {
    /// Stop after this long, such as 30s or 5m
    #[arg(short, long, value_parser = values::positive_duration)]
    pub duration: Option<Duration>,
    /// What to record: any of cpu, wall, gil, calls, rss, heap, tensor and gpu, which includes tensor [default: cpu,rss,heap,gpu; for top without -o, no heap]
    #[arg(short, long, value_delimiter = ',')]
    pub lenses: Vec<Lens>,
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
}

impl Sensing {
    pub const USUAL: &[Lens] = &[Lens::Cpu, Lens::Rss, Lens::Heap, Lens::Gpu];

    /// `is_running` says that the target is someone's live job, whose slowdown is capped unless they say otherwise.
    pub fn options(&self, usual: &[Lens], is_running: bool) -> Options {
        let mut lenses = if self.lenses.is_empty() { usual.into() } else { self.lenses.clone() };
        // Both come from the same probes, and need the time on the CPU as well.
        if lenses.contains(&Lens::Wall) || lenses.contains(&Lens::Gil) {
            lenses.extend([Lens::Cpu, Lens::Wall, Lens::Gil]);
        }
        if lenses.contains(&Lens::Gpu) {
            lenses.push(Lens::Tensor);
        }
        lenses.sort();
        lenses.dedup();
        Options {
            lenses,
            frequency: self.frequency,
            sample_bytes: self.sample_bytes,
            duration: self.duration,
            max_overhead: self
                .max_overhead
                .or((is_running && self.sample_bytes > 0).then_some(0.1))
                .filter(|cap| cap.is_finite()),
            follow_children: !self.no_children,
            embed_source: !self.no_source,
            buffer_bytes: self.buffer_size,
            thorough_names: true,
        }
    }
}
