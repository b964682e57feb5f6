//! What an agent costs a busy node, with its store and its endpoint in use. It sees only a cgroup made for it.

use super::{
    Tools,
    fleet::{self, Store},
    processes::{Workload, cpu_seconds, memory},
    verdict,
};
use crate::repository;
use anyhow::{Context, Result};
use std::{fs, path::Path, process::Command, time::Duration};

const ROWS: u32 = 6;

pub fn measure(tools: &Tools, minutes: u32) -> Result<()> {
    let mounts = Command::new("findmnt").args(["-n", "-t", "cgroup2", "-o", "TARGET"]).output()?.stdout;
    let root = String::from_utf8(mounts)?.lines().next().context("there is no cgroup2 hierarchy")?.to_owned();
    let cgroup = Path::new(&root).join(format!("gpuprof-bench-{}", std::process::id()));
    fs::create_dir(&cgroup)?;
    let store = Store::start(tools)?;
    let soaked = soak(tools, &cgroup, &store, minutes);
    fs::remove_dir(&cgroup)?;
    soaked.and_then(|()| fleet::measure(tools, &store, minutes))
}

fn soak(tools: &Tools, cgroup: &Path, store: &Store, minutes: u32) -> Result<()> {
    let mut command = Command::new("sh");
    command
        .current_dir(repository().join("benchmarks"))
        .args(["-c", "echo $$ >$0/cgroup.procs; exec $1 crowd.py"]);
    let mut crowd = Workload::spawn(command.arg(cgroup).arg(&tools.python))?;
    crowd.line()?;
    let (spool, mut command) = (tools.scratch.path().join("spool"), Command::new(&tools.gpuprof));
    command.args(["agent", "--listen", "0", "--clickhouse", &store.url, "--cgroup"]).arg(cgroup);
    let mut agent = Workload::spawn(command.arg("--spool").arg(&spool))?;

    let cpus = std::thread::available_parallelism()?.get() as f64;
    let (seconds, mut spent) = (60.0 * f64::from(minutes), 0.0);
    println!("\n{:<8} {:>20} {:>8}", "minute", "agent's share of CPU", "MiB");
    for row in 1..=ROWS {
        let step = seconds / f64::from(ROWS);
        std::thread::sleep(Duration::from_secs_f64(step));
        let before = std::mem::replace(&mut spent, cpu_seconds(agent.pid())?);
        let (minute, share) = (f64::from(row) * step / 60.0, 100.0 * (spent - before) / step / cpus);
        println!("{minute:<8.1} {share:>19.2}% {:>8.0}", memory(agent.pid(), "VmRSS")?);
    }
    let peak = memory(agent.pid(), "VmHWM")?;
    agent.interrupt()?;
    crowd.finish()?;

    let share = |seconds_spent: f64| 100.0 * seconds_spent / seconds / cpus;
    let total = |metric| -> Result<f64> {
        let summary = tools.json(&["summary", "--metric", metric], &spool)?;
        Ok(summary["total"].as_f64().context("no total")? / 1e6)
    };
    let (own, probes) = (share(spent), share(total("probes")?));
    println!("the node's load: {:.0}% of {cpus} CPUs", share(total("cpu")?));
    println!("the agent {own:.2}%, and its probes {probes:.2}%; 1%: {}", verdict(own + probes <= 1.0));
    println!("peak memory: {peak:.0} MiB; 100: {}", verdict(peak <= 100.0));
    let bytes: u64 = spool.read_dir()?.flatten().filter_map(|entry| Some(entry.metadata().ok()?.len())).sum();
    println!("the spool: {:.0} MB a day", bytes as f64 * 86_400.0 / seconds / 1e6);
    Ok(())
}
