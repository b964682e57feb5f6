//! Each reader's time and memory on long recordings, and the size and speed of the HTML page.
//!
//! The long ones repeat the events of a real minute of training, so their stacks are real too.

use super::{
    Tools,
    processes::{Attached, Workload, peak_until_exit},
    verdict,
};
use anyhow::{Result, ensure};
use gpuprof_recording::{BlockId, End, Free, Reader, Record, Writer, header};
use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufReader, Write},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

const READERS: [&str; 17] = [
    "report",
    "lines",
    "summary",
    "stats",
    "leaks",
    "cuda",
    "flamegraph",
    "html",
    "export -f folded",
    "export -f pprof",
    "export -f speedscope",
    "export -f firefox",
    "export -f perfetto",
    "script",
    "script --json",
    "diff RECORDING",
    "check --max-peak 1TiB --max-growth 1TiB/s",
];

pub fn measure(tools: &Tools) -> Result<()> {
    let mut workload = Workload::start(tools, "train")?;
    workload.request(1000)?;
    let mut attached = Attached::start(tools, &workload, &[])?;
    std::thread::sleep(Duration::from_secs(60));
    attached.stop()?;
    drop(workload);
    page(tools, &attached.recording)?;

    let long = [1_000_000, 10_000_000]
        .map(|events| (events, tools.scratch.path().join(format!("{events}.gpuprof"))));
    long.iter().try_for_each(|(events, path)| repeat(&attached.recording, *events, path))?;
    println!("{:<20} {:>9} {:>10} {:>6}  5s and 500MiB", "reader", "1M events", "10M events", "MiB");
    for words in READERS {
        let [small, large] = long.each_ref().map(|(_, path)| read(tools, words, path));
        let ((short, _), (seconds, memory)) = (small?, large?);
        println!(
            "{words:<20.20} {short:>8.2}s {seconds:>9.2}s {memory:>6.0}  {}",
            verdict(seconds <= 5.0 && memory <= 500.0)
        );
    }
    Ok(())
}

fn read(tools: &Tools, words: &str, path: &Path) -> Result<(f64, f64)> {
    let words = words.split(' ').map(|word| if word == "RECORDING" { path } else { Path::new(word) });
    let started = Instant::now();
    let memory = peak_until_exit(
        &mut Command::new(&tools.gpuprof)
            .args(words)
            .arg(path)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?,
    )?;
    Ok((started.elapsed().as_secs_f64(), memory))
}

fn page(tools: &Tools, recording: &Path) -> Result<()> {
    let page = recording.with_extension("html");
    ensure!(
        Command::new(&tools.gpuprof).arg("html").arg(recording).arg("-o").arg(&page).status()?.success(),
        "html failed"
    );
    let opened = Command::new(tools.viewers.join("bin/python"))
        .arg(crate::repository().join("xtask/scripts/open_page.py"))
        .arg(&page)
        .output()?;
    let (size, seconds) = (
        page.metadata()?.len() as f64 / f64::from(1 << 20),
        String::from_utf8(opened.stdout)?.trim().parse::<f64>()?,
    );
    println!(
        "\nthe page of a minute of train: {size:.2}MiB, open in {seconds:.2}s; 5MiB and 2s: {}",
        verdict(size < 5.0 && seconds <= 2.0)
    );
    Ok(())
}

/// Each turn frees what it still holds at its end.
fn repeat(source: &Path, mut events: u64, path: &Path) -> Result<()> {
    let mut file = File::create(path)?;
    file.write_all(&header())?;
    let (mut reader, mut writer) = (Reader::new(BufReader::new(File::open(source)?))?, Writer::new(file));
    let (mut turn, mut length) = (Vec::new(), 0);
    while let Some(record) = reader.next_record()? {
        match record {
            Record::Sample(_)
            | Record::Allocation(_)
            | Record::Free(_)
            | Record::Usage(_)
            | Record::Progress(_) => turn.push(record),
            Record::End(end) => length = end.time,
            other => writer.write(other),
        }
    }
    let (mut start, mut blocks, mut held) = (0, 0, BTreeSet::new());
    while events > 0 {
        let renumbered =
            |block: BlockId| if block == BlockId::UNTRACKED { block } else { BlockId(block.0 + blocks) };
        for mut record in turn.iter().cloned() {
            match &mut record {
                Record::Sample(it) => it.at.time += start,
                Record::Allocation(it) => {
                    (it.at.time, it.block) = (it.at.time + start, renumbered(it.block));
                    held.insert(it.block.0);
                }
                Record::Free(it) => {
                    (it.time, it.block) = (it.time + start, renumbered(it.block));
                    held.remove(&it.block.0);
                }
                Record::Usage(it) => it.time += start,
                Record::Progress(it) => it.time += start,
                _ => {}
            }
            writer.write(record);
        }
        (start, blocks, events) =
            (start + length, blocks + (1 << 32), events.saturating_sub(turn.len() as u64));
        std::mem::take(&mut held)
            .into_iter()
            .for_each(|block| writer.write(Free { time: start, block: BlockId(block) }));
    }
    writer.write(End { time: start });
    Ok(writer.flush()?)
}
