//! `gpuprof dump` as text. Threads in the same state under the same stack are shown once.

use crate::Terminal;
use gpuprof_analysis::dump::{Dump, Thread};

pub fn write(dump: &Dump, out: &mut Terminal) {
    for process in &dump.processes {
        let python = process.python.iter().map(|version| format!("Python {version}"));
        let facts: Vec<_> =
            python.chain(process.inner_pid.map(|pid| format!("pid {pid} in its container"))).collect();
        out.heading(&process.label, &facts.join(", "));
        out.line(&process.command.join(" "));
        let mut groups: Vec<Vec<&Thread>> = Vec::new();
        for thread in &process.threads {
            let is_alike = |other: &Thread| {
                (other.state, other.holds_gil, &other.name) == (thread.state, thread.holds_gil, &thread.name)
            };
            match groups.iter_mut().find(|group| is_alike(group[0]) && group[0].frames == thread.frames) {
                Some(group) => group.push(thread),
                None => groups.push(vec![thread]),
            }
        }
        groups.iter().for_each(|group| threads(group, out));
    }
}

fn threads(group: &[&Thread], out: &mut Terminal) {
    let (thread, ids) = (group[0], group.iter().map(|thread| thread.tid.to_string()).collect::<Vec<_>>());
    let gil = if thread.holds_gil { ", holding the GIL" } else { "" };
    match &ids[..] {
        [only] => out.heading(&format!("Thread {only}"), &format!("{}: {}{gil}", thread.name, thread.state)),
        _ => out.heading(
            &format!("{} threads", ids.len()),
            &format!("{}: {} ({})", thread.name, thread.state, ids.join(", ")),
        ),
    }
    for frame in &thread.frames {
        out.whole_line(&frame.label, frame.own);
        frame.source.iter().for_each(|source| out.line(&format!("    {source}")));
    }
    if thread.frames.is_empty() {
        out.line("(no frames)");
    }
}
