//! How quick and how small gpuprof is on a training job, with default flags.

use super::{
    Tools,
    processes::{Attached, Workload},
    quartiles, verdict,
};
use anyhow::{Context, Result};
use std::time::{Duration, Instant, SystemTime};

const RUNS: usize = 5;
const LENGTH: Duration = Duration::from_secs(10);

pub fn measure(tools: &Tools) -> Result<()> {
    let mut workload = Workload::start(tools, "train")?;
    workload.request(1000)?;
    let mut rows = [("first sample, ms", 300.0), ("Ctrl-C to exit, ms", 2000.0), ("peak memory, MiB", 200.0)]
        .map(|row| (row, Vec::new()));
    for _ in 0..RUNS {
        let typed = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as f64;
        let mut attached = Attached::start(tools, &workload, &[])?;
        std::thread::sleep(LENGTH);
        let interrupted = Instant::now();
        let memory = attached.stop()?;
        let to_exit = interrupted.elapsed().as_secs_f64() * 1e3;
        let report = attached.report(tools)?;
        let first = report["started_unix_us"]
            .as_f64()
            .zip(report["cpu"]["first_sample_us"].as_f64())
            .context("no sample")?;
        for ((_, values), value) in rows.iter_mut().zip([(first.0 + first.1 - typed) / 1e3, to_exit, memory])
        {
            values.push(value);
        }
    }
    println!("\n{:<27} {:>8}  {:<13} target", "attached to train for 10s", "median", "worst");
    for ((name, most), values) in rows {
        let (worst, [_, median, _]) = (values.iter().copied().fold(0.0, f64::max), quartiles(values));
        println!("{name:<27} {median:>8.0}  {worst:<13.0} {most}: {}", verdict(median <= most));
    }
    Ok(())
}
