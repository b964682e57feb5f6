//! Each view of a real recording, against the truth and in other tools.

use crate::{
    gpu::{build_stand_ins, label},
    python::script,
};
use gpuprof_vm_tests::*;
use inferno::collapse::{Collapse, perf::Folder};
use rustix::process::Signal;
use serde_json::Value;

pub fn add(suite: &mut Suite) {
    add_tests!(suite: lines_are_true, lines_of_c_without_debug_files, gpu_columns_are_true[Cuda], other_tools_agree[Viewers, Go], top_works_in_a_terminal[Terminal]);
    add_tests!(suite: scripts_stream_live, example_scripts_run, source_lines_up_however_it_was_saved_or_started[conda("3.8")]);
    add_tests!(suite: allocating_amid_real_work_is_no_churn[PyTorch], waiting_for_a_cpu_is_no_gil_contention);
    add_tests!(suite: workers_that_wait_for_a_cpu_starve_no_loop[PyTorch]);
    for (kind, has_line) in [
        ("gil-contention", false),
        ("oversubscribed", false),
        ("churn", true),
        ("page-churn", true),
        ("starved-loop", true),
        ("sync-in-loop", true),
        ("growth", true),
        ("nothing", false),
    ] {
        suite.add(format!("views::finds::{kind}"), &[PyTorch, Cuda], move |rig| finds(rig, kind, has_line));
    }
}

const LENSES: &[&str] = &["--lenses", "wall,rss,heap,gpu", "--max-overhead", "off"];

pub fn known_costs(rig: &Rig, flags: &[&str]) -> Recording {
    rig.attach(&[LENSES, flags].concat(), &["/usr/bin/python3".into(), script(rig, "known_costs.py")])
}

fn lines(recording: &Recording, flags: &[&str]) -> Value {
    serde_json::from_str(&recording.read(&[&["lines", "--json"], flags].concat())).unwrap()
}

fn figure(lines: &Value, (file, mark): (&str, &str), name: &str) -> u64 {
    let file_lines = lines["files"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["path"].as_str().unwrap().ends_with(file))
        .expect(file);
    let mut rows = file_lines["lines"].as_array().unwrap().iter();
    rows.find(|row| format!("{file}:{})", row["line"]) == line_of(file, mark)).expect(mark)[name]
        .as_f64()
        .expect(name) as u64
}

fn lines_are_true(rig: &Rig) {
    let recording = known_costs(rig, &["-F", "997"]);
    let (found, resident, text) =
        (lines(&recording, &[]), lines(&recording, &["--memory"]), recording.read(&["lines"]));
    let of = |mark, name| figure(&found, ("known_costs.py", mark), name);
    // Three points of the 4.25 s, and more for waiting, since a busy machine adds to it.
    for (mark, truth) in [
        ("python", [1000, 0, 0, 0]),
        ("native", [0, 750, 0, 0]),
        ("system", [0, 0, 500, 0]),
        ("memcpy", [0, 500, 0, 500]),
    ] {
        let measured =
            ["python_us", "native_us", "system_us", "copying_us"].map(|name| of(mark, name) / 1000);
        let is_near = |(&measured, truth): (&u64, u64)| {
            let truth = if truth == 0 { 0 } else { rig.time_on_cpu(1000 * truth, 1000 * measured) / 1000 };
            measured.abs_diff(truth) < 127
        };
        assert!(measured.iter().zip(truth).all(is_near), "{mark} has {measured:?}:\n{text}");
    }
    assert_near("waiting", of("waiting", "waiting_us"), 1_500_000, 0.05);
    for (mark, [peak, growth, by_python]) in
        [("brief", [400, 0, 400]), ("kept", [200, 200, 200]), ("foreign", [100, 100, 0])]
    {
        assert_eq!(
            ["peak", "growth", "allocated_by_python"].map(|name| of(mark, name) >> 20),
            [peak, growth, by_python],
            "{text}"
        );
        assert_near(mark, figure(&resident, ("known_costs.py", mark), "peak"), peak << 20, 0.05);
    }
    let sleeping = 1.5e6 / found["duration_us"].as_f64().unwrap();
    assert!(
        (sleeping..1.3 * sleeping).contains(&(of("foreign", "average") as f64 / f64::from(100 << 20))),
        "{text}"
    );
    let rss = recording.target_output.split("rss ").nth(1).unwrap().trim().parse().unwrap();
    assert_near("usage", figure(&resident, ("known_costs.py", "foreign"), "usage"), rss, 0.05);
    for width in [80, 200] {
        let shown = rig.shell(&format!(
            "COLUMNS={width} {} lines {}",
            gpuprof_path().display(),
            recording.path.display()
        ));
        assert!(
            shown.lines().all(|line| line.chars().count() <= width) && !shown.contains('\x1b'),
            "{shown}"
        );
        assert_has(&shown, "│ zlib.compress(noise)");
        assert_eq!(shown.matches("known_costs.py  ").count(), if width == 80 { 2 } else { 0 }, "{shown}");
    }
}

fn lines_of_c_without_debug_files(rig: &Rig) {
    let (program, mut gpuprof) = (rig.compile("copying.c", "copying", &[]), rig.command("unshare"));
    gpuprof
        .args(["--mount", "sh", "-ec", "mount -t tmpfs tmpfs /usr/lib/debug; exec \"$@\"", "sh"])
        .arg(gpuprof_path());
    let recording = rig.run_with(gpuprof, &["--lenses", "cpu", "-F", "997"], &[program]);
    rig.assert_cpu_time(
        "copying",
        figure(&lines(&recording, &[]), ("copying.c", "copy"), "copying_us"),
        1_000_000,
        0.05,
    );
    assert_has(&recording.read(&["lines"]), "│ memcpy(to, from, sizeof to);");
}

fn gpu_columns_are_true(rig: &Rig) {
    build_stand_ins(rig);
    let mut gpuprof = rig.gpuprof();
    gpuprof.env("GPUPROF_NVML", rig.path("libnvidia-ml.so"));
    let recording = rig.run_with(gpuprof, &[], &["/usr/bin/python3", "cuda_jobs.py", "columns"]);
    let (found, at) = (lines(&recording, &[]), |mark| ("cuda_jobs.py", mark));
    assert_eq!(
        [figure(&found, at("holds"), "gpu_peak"), figure(&found, at("copies"), "gpu_copied")],
        [64 << 20, 10 << 20]
    );
    assert_near("wait", figure(&found, at("waits"), "gpu_wait_us"), 1_000_000, 0.05);
    assert!((61..=62).contains(&figure(&found, at("waits"), "gpu_utilisation")));
    assert_has(&recording.read(&["lines"]), "GPU peak GPU wait copied GPU busy");
}

/// A program that runs in one of the tools' virtualenvs.
pub fn viewer(rig: &Rig, environment: &str, name: &str) -> std::process::Command {
    let mut command = rig.command(installed(environment).join("bin/python"));
    command.arg(program(name)).env("PYTHONPATH", xtask::repository().join("xtask/scripts"));
    command
}

fn other_tools_agree(rig: &Rig) {
    let recording = known_costs(rig, &[]);
    for (metric, events, unit) in
        [("cpu", "cpu", "us"), ("wall", "wait", "us"), ("heap-allocated", "heap", "B")]
    {
        let total = recording.stacks(metric).total();
        for format in ["pprof", "speedscope", "firefox", "perfetto"] {
            recording.read(&[
                "export",
                "--metric",
                metric,
                "--format",
                format,
                "-o",
                &rig.path(format).to_string_lossy(),
            ]);
        }
        let schema =
            installed("speedscope").join("node_modules/speedscope/dist/release/file-format-schema.json");
        let printed = Running::start(viewer(rig, "viewers", "view_exports.py").arg(schema)).succeed().stdout;
        let totals: Vec<u64> = printed.split_whitespace().map(|total| total.parse().unwrap()).collect();
        // Firefox's weights are whole milliseconds, or whole samples of the mean period.
        let grain = match metric {
            "cpu" => 1_000_000 / 99,
            "wall" => 1000,
            _ => 1,
        };
        assert!(
            totals[..2] == [total; 2] && totals[2].abs_diff(total) <= grain / 2,
            "{metric}: {printed} and {total}"
        );

        let top = rig.go(&format!("tool pprof -top -lines -nodefraction 0 -unit {unit} pprof"));
        assert_has(&top, &format!("100% of {total}{unit} total"));
        assert_has(
            &top,
            line_of("known_costs.py", if unit == "B" { "kept" } else { "python" }).trim_end_matches(')'),
        );

        let mut folded = Vec::new();
        Folder::default()
            .collapse(recording.read(&["script", "--event", events]).as_bytes(), &mut folded)
            .unwrap();
        let folded = String::from_utf8(folded).unwrap();
        let sum: u64 =
            folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
        assert_eq!(sum + if metric == "wall" { recording.stacks("cpu").total() } else { 0 }, total);
        assert_has(&folded, ";py::<module>:");
    }
}

fn top_works_in_a_terminal(rig: &Rig) {
    Running::start(viewer(rig, "terminal", "view_top.py").arg(gpuprof_path())).succeed();
}

fn scripts_stream_live(rig: &Rig) {
    let target = rig.start(&[rig.compile("busy.cpp", "busy", &[])]);
    let handlers = "def on_cpu(event): print(event.pid, *[frame.name for frame in event.stack], flush=True)\ndef end(): print('the end')";
    std::fs::write(rig.path("live.py"), handlers).unwrap();
    let pipeline = format!("trap : INT; \"$0\" attach -p {} -o - | \"$0\" script - -s live.py", target.pid());
    let mut both = Running::start(rig.command("sh").args(["-c", &pipeline]).arg(gpuprof_path()));
    both.await_stdout("one_round");
    // As Ctrl-C does.
    rustix::process::kill_process_group(
        rustix::process::Pid::from_raw(both.pid() as i32).unwrap(),
        Signal::INT,
    )
    .unwrap();
    let finished = both.succeed();
    assert!(
        finished.stdout.ends_with("the end\n") && !finished.stderr.contains("cut short"),
        "{}",
        finished.stderr
    );
    let head = rig.shell(&format!(
        "{0} attach -q -p {1} -o - | {0} script - -e cpu -F pid | head -1",
        gpuprof_path().display(),
        target.pid()
    ));
    assert_eq!(head.trim(), target.pid().to_string());
}

fn example_scripts_run(rig: &Rig) {
    let recording = known_costs(rig, &[]);
    let run = |script: std::path::PathBuf| recording.read(&["script", "-s", &script.to_string_lossy()]);
    let example = |name: &str| run(xtask::repository().join("examples/scripts").join(name));
    let at = |mark| line_of("known_costs.py", mark).replace(')', "'");
    assert_eq!(
        example("large_blocks.py")
            .lines()
            .map(|line| line.rsplit('/').next().unwrap().to_owned())
            .collect::<Vec<_>>(),
        ["brief", "kept", "foreign"].map(at)
    );
    let stalls = example("stalls.py");
    assert!(
        stalls.trim_start().starts_with("150") && stalls.lines().next().unwrap().ends_with(&at("waiting")),
        "{stalls}"
    );
    assert_has(&example("processes.py"), "second,pid,cpu_percent,rss_bytes 0,");
    Running::start(rig.gpuprof().args(["script", "--gen-script"])).succeed();
    assert_has(&run(rig.path("gpuprof-script.py")), &at("python"));
}

fn source_lines_up_however_it_was_saved_or_started(rig: &Rig) {
    let long = "x".repeat(5000);
    let body = format!(
        "import os, sys\r\nos.chdir('/')\r\n\x0c\r\nprint('ready', flush=True); sys.stdin.readline() # {long}\r\nif True:\r\n\tsum(range(30000000)) # "
    );
    std::fs::write(rig.path("wide.py"), format!("\u{FEFF}# one\r\n{body}計算\r\n")).unwrap();
    std::fs::write(
        rig.path("latin.py"),
        [b"# coding: latin-1\r\n", body.as_bytes(), b"caf\xe9\r\n"].concat(),
    )
    .unwrap();
    // Before 3.9, a script's path stays as it was typed.
    let old = xtask::setup::pythons::Build::named("3.8").executable();
    for (command, comment) in
        [(format!("{} wide.py", old.display()), "計算"), ("/usr/bin/python3 -m latin".into(), "café")]
    {
        let text = rig
            .attach(&["--lenses", "cpu"], &["sh", "-c", &format!("exec {command}")])
            .read(&["lines", "-C", "3"]);
        let hot =
            text.lines().find(|line| line.ends_with(&format!("│     sum(range(30000000)) # {comment}")));
        assert!(
            hot.is_some_and(|line| line.trim_start().starts_with("7 ")) && text.contains("xxx…\n"),
            "{text}"
        );
    }
}

/// A healthy program, on a CPU that another one keeps busy.
fn crowded(rig: &Rig, python: &str, name: &str) -> Recording {
    let path = script(rig, "findings.py");
    let (mut neighbour, target) =
        (rig.start(&[python, &path, "neighbour"]), rig.start(&[python, &path, name]));
    neighbour.send_line("");
    rig.follow(target, &["--lenses", "wall"])
}

fn waiting_for_a_cpu_is_no_gil_contention(rig: &Rig) {
    let recording = crowded(rig, "/usr/bin/python3", "crowded_threads");
    assert!(recording.stacks("gil").total() > 1_000_000, "{}", recording.printed);
    assert_eq!(recording.report()["findings"], Value::Array(Vec::new()));
}

fn workers_that_wait_for_a_cpu_starve_no_loop(rig: &Rig) {
    let recording = crowded(rig, &Python::with_packages(), "crowded_workers");
    assert!(recording.stacks("wall").under("_try_get_data") > 1_000_000, "{}", recording.printed);
    assert_eq!(recording.report()["findings"], Value::Array(Vec::new()));
}

fn allocating_amid_real_work_is_no_churn(rig: &Rig) {
    let report = rig
        .attach(LENSES, &[Python::with_packages(), script(rig, "findings.py"), "encoding".into()])
        .report();
    assert!(report["memory"]["heap"]["exact"]["count"].as_u64().unwrap() > 100_000, "{}", report["memory"]);
    assert_eq!(report["findings"], Value::Array(Vec::new()));
}

fn finds(rig: &Rig, kind: &str, has_line: bool) {
    build_stand_ins(rig);
    let recording = rig.attach(LENSES, &[Python::with_packages(), rig.copy("findings.py"), kind.into()]);
    let findings = recording.report()["findings"].as_array().unwrap().clone();
    let Some(found) = findings.iter().find(|finding| finding["kind"] == kind) else {
        return assert!(kind == "nothing" && findings.is_empty(), "{}", recording.printed);
    };
    assert!(
        !has_line || label(&found["own_line"]) == line_of("findings.py", &kind.replace('-', "_")),
        "{}",
        recording.printed
    );
    let command = found["command"].as_str().unwrap();
    assert_has(&recording.printed, findings[0]["command"].as_str().unwrap());
    assert!(recording.full_report().split("\nCPU").next().unwrap().contains(command));
    rig.shell(&command.replacen("gpuprof", &gpuprof_path().to_string_lossy(), 1));
}
