//! How many events the event loop's one thread can take, beside what a host of 128 busy cores would send it.
//!
//! One rank shows how many stacks a busy core sends by default. Then eight are made to send as many as they can from the few
//! cores here: by samples, which are the dearest to unwind, and by the stack of every allocation too.

use super::{
    Tools,
    processes::{Attached, Workload},
    verdict,
};
use anyhow::{Context, Result};
use gpuprof_recording::{Micros, Reader, Record, marker};
use rustix::process::{Pid, setpriority_process};
use std::{fs, io::BufReader, ops::Range, thread::sleep, time::Duration};

const RANKS: usize = 8;
const CORES: f64 = 128.0;
/// In the recording's time. By its start, unwind tables have been read and the governor has stepped in.
const MEASURED: Range<Micros> = 6_000_000..12_000_000;

struct Load {
    /// Events with a stack, in a second.
    stacks: f64,
    /// Events that were lost, or lost their stacks, in a second.
    lost: f64,
    /// The share of a core that the event loop took.
    busy: f64,
}

/// Of its first thread, which runs the event loop.
fn first_threads_seconds(pid: u32) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{pid}/schedstat"))?;
    Ok(text.split(' ').next().context("a time")?.parse::<f64>()? / 1e9)
}

fn load(tools: &Tools, ranks: &[Workload], flags: &[&str]) -> Result<Load> {
    let others: Vec<_> = ranks[1..].iter().map(|rank| format!("--pid={}", rank.pid())).collect();
    let flags: Vec<_> = others.iter().map(String::as_str).chain(flags.iter().copied()).collect();
    let mut attached = Attached::start(tools, &ranks[0], &flags)?;
    // On a large host its threads have cores to themselves.
    for thread in fs::read_dir(format!("/proc/{}/task", attached.pid()))? {
        let _ = setpriority_process(Pid::from_raw(thread?.file_name().to_string_lossy().parse()?), -20);
    }
    let length = Duration::from_micros(MEASURED.end - MEASURED.start);
    sleep(Duration::from_micros(MEASURED.start));
    let before = first_threads_seconds(attached.pid())?;
    sleep(length);
    let busy = (first_threads_seconds(attached.pid())? - before) / length.as_secs_f64();
    attached.stop()?;

    let mut reader = Reader::new(BufReader::new(fs::File::open(&attached.recording)?))?;
    let (mut stacks, mut stackless, mut lost) = (0u64, 0, 0..0);
    while let Some(record) = reader.next_record()? {
        match record {
            Record::Progress(it) if it.time < MEASURED.start => lost.start = it.losses.events(),
            Record::Progress(it) if it.time < MEASURED.end => lost.end = it.losses.events(),
            _ => match record.moment().filter(|at| MEASURED.contains(&at.time)) {
                Some(at) if reader.tables().leaf_name(at.stack) == marker::LOST => stackless += 1,
                Some(_) => stacks += 1,
                None => {}
            },
        }
    }
    let [stacks, lost] = [stacks, stackless + lost.end.saturating_sub(lost.start)]
        .map(|count| count as f64 / length.as_secs_f64());
    Ok(Load { stacks, lost, busy })
}

pub fn measure(tools: &Tools) -> Result<()> {
    let mut ranks = (0..RANKS).map(|_| Workload::start(tools, "train")).collect::<Result<Vec<_>>>()?;
    println!("\n{:<34} {:>15} {:>8} {:>12}", "train", "stacks a second", "lost", "loop's core");
    let row = |name: &str, ranks: &[Workload], flags: &[&str]| {
        let it = load(tools, ranks, &[&["--lenses", "-snapshot"], flags].concat())?;
        println!("{name:<34} {:>15.0} {:>8.0} {:>11.1}%", it.stacks, it.lost, 100.0 * it.busy);
        anyhow::Ok(it)
    };
    ranks[0].request(1000)?;
    let needed = CORES * row("one rank, by default", &ranks[..1], &[])?.stacks;
    ranks[1..].iter_mut().try_for_each(|rank| rank.request(1000))?;
    let sampled = row("eight, sampled at 10 kHz", &ranks, &["-F", "10000"])?;
    let flags = ["-F", "10000", "--sample-bytes", "0", "--buffer-size", "64MiB"];
    let flood = row("and every allocation's stack", &ranks, &flags)?;
    let [samples, mixed] = [sampled, flood].map(|it| it.stacks / it.busy);
    println!(
        "{CORES} busy cores would send {needed:.0} a second; the loop is full at {samples:.0} samples, or {mixed:.0} of the mix: {}",
        verdict(needed < samples.min(mixed))
    );
    Ok(())
}
