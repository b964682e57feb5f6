//! The target's slowdown. Each profiled run is compared with the unprofiled runs just before and after it.

use super::{
    Options, Tools,
    processes::{Attached, Workload},
    quartiles, verdict,
};
use anyhow::Result;
use std::time::{Duration, Instant};

const CONTROL: &str = "(unprofiled)";
/// A setting that the workload applies to itself.
const TORCH_PROFILER: &str = "torch.profiler";
/// The default lenses, without eBPF.
const POLL: &str = "poll";
/// No flags, and so the governor's cap.
const DEFAULT: &str = "default";
/// The same, once the job has worked for a while under it. It is the mean of several runs, since windows are rare.
const SETTLED: &str = "settled";
const SETTLING: Duration = Duration::from_secs(8);
const SETTLED_RUNS: usize = 3;

fn target(workload: &str, lenses: &str) -> Option<f64> {
    match (workload, lenses) {
        (_, "cpu" | "cpu,rss" | POLL) | ("train", "wall,steps") => Some(1.02),
        (_, DEFAULT | SETTLED) => Some(1.03),
        (_, "wall") => Some(1.05),
        ("train", "cpu,heap") => Some(1.5),
        _ => None,
    }
}

/// `cpu@9900` means that lens at that frequency.
fn flags(setting: &str) -> Vec<&str> {
    if setting == DEFAULT || setting == SETTLED {
        return Vec::new();
    }
    let (lenses, frequency) = setting.split_once('@').unwrap_or((setting, "99"));
    vec![
        if lenses == POLL { "--backend" } else { "--lenses" },
        lenses,
        "--frequency",
        frequency,
        "--max-overhead",
        "off",
    ]
}

fn settled(workload: &mut Workload) -> Result<f64> {
    let started = Instant::now();
    while started.elapsed() < SETTLING {
        workload.run()?;
    }
    Ok((0..SETTLED_RUNS).map(|_| workload.run()).sum::<Result<f64>>()? / SETTLED_RUNS as f64)
}

pub fn measure(tools: &Tools, options: &Options) -> Result<()> {
    println!("{:<12} {:<14} {:>8}  {:<13} target", "workload", "lenses", "slowdown", "quartiles");
    let settings: Vec<_> = [CONTROL].into_iter().chain(options.lenses.iter().map(String::as_str)).collect();
    for name in &options.workloads {
        let mut workload = Workload::start(tools, name)?;
        let mut ratios = vec![Vec::new(); settings.len()];
        let mut before = workload.run()?;
        for _ in 0..options.rounds.max(1) {
            for (&lenses, ratios) in settings.iter().zip(&mut ratios) {
                let attached = (lenses != CONTROL && lenses != TORCH_PROFILER)
                    .then(|| Attached::start(tools, &workload, &flags(lenses)))
                    .transpose()?;
                let seconds =
                    if lenses == SETTLED { settled(&mut workload)? } else { workload.ask(lenses)? };
                attached.map(|mut attached| attached.stop()).transpose()?;
                let after = workload.run()?;
                ratios.push(2.0 * seconds / (std::mem::replace(&mut before, after) + after));
            }
        }
        for (lenses, ratios) in settings.iter().zip(ratios) {
            let [low, median, high] = quartiles(ratios);
            let verdict = target(name, lenses).map(|most| format!("{most:.2}x: {}", verdict(median <= most)));
            println!(
                "{name:<12} {lenses:<14} {median:>7.3}x  {low:.3}-{high:.3}   {}",
                verdict.unwrap_or_default()
            );
        }
    }
    Ok(())
}
