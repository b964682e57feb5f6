//! The two worst cases for the memory lenses: a loop of nothing but `malloc` and `free`, and ten
//! million live blocks.

use super::{
    Tools,
    processes::{Attached, Workload},
    quartiles, verdict,
};
use crate::repository;
use anyhow::{Result, ensure};
use std::process::Command;

const RUNS: usize = 3;

pub fn measure(tools: &Tools) -> Result<()> {
    let program = tools.scratch.path().join("churn");
    let source = repository().join("vm-tests/programs/churn.c");
    ensure!(
        Command::new("cc").args(["-O2", "-fno-builtin", "-o"]).args([&program, &source]).status()?.success(),
        "cc failed"
    );
    // Returns the rounds in each half second, and gpuprof's memory.
    let run = |arguments: &[&str], flags: Option<&[&str]>| -> Result<(Vec<f64>, f64)> {
        let mut target = Workload::spawn(Command::new(&program).args(arguments))?;
        target.line()?;
        let mut attached = flags.map(|flags| Attached::start(tools, &target, flags)).transpose()?;
        target.request(1)?;
        let rounds = std::iter::from_fn(|| target.line().ok()?.parse().ok()).collect();
        Ok((rounds, attached.as_mut().map_or(Ok(0.0), Attached::stop)?))
    };
    let (mut alone, mut probed) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        alone.extend(run(&[], None)?.0.into_iter().skip(2));
        probed.extend(run(&[], Some(&[]))?.0.into_iter().skip(2));
    }
    let slowdown = quartiles(alone)[1] / quartiles(probed)[1];
    let (_, memory) = run(&["10000000"], Some(&["--max-overhead", "off"]))?;

    println!(
        "\nmalloc and free alone, after the first second: {slowdown:.3}x; 1.10x: {}",
        verdict(slowdown <= 1.1)
    );
    println!("peak memory with 10 million live blocks: {memory:.0} MiB; 300: {}", verdict(memory <= 300.0));
    Ok(())
}
