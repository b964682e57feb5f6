use gpuprof_tests::*;

const MAIN: &str = "main@/home/job/a.py";
const FORWARD: &str = "forward@/env/site-packages/nn.py";

fn recording() -> Vec<u8> {
    let mut builder = Builder::default();
    let (process, first) = builder.process(10, "job");
    let pool = builder.thread(process, 11, "pool");
    let (_, worker) = builder.process(20, "worker");
    builder.sample(first, &[MAIN, "PyObject_Call@python3", FORWARD, "conv@/env/libnn.so"], 1);
    builder.sample(first, &[MAIN, "list_sort@python3"], 2);
    builder.sample(pool, &["conv@/env/libnn.so"], 4);
    builder.sample(worker, &[MAIN, MAIN], 8);
    builder.finish()
}

fn folded(flags: &[&str]) -> Vec<String> {
    let text = output(&recording(), &[&["export", "--format", "folded"], flags].concat());
    text.lines().map(|line| line.replace("/home/job/", "").replace("/env/site-packages/", "")).collect()
}

/// The weights are powers of two, so their sum tells which samples count.
fn total(flags: &[&str]) -> u64 {
    let from_stacks =
        folded(flags).iter().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    let report: serde_json::Value =
        serde_json::from_str(&output(&recording(), &[&["report", "--json"], flags].concat())).unwrap();
    assert_eq!(report["cpu"]["total_us"], from_stacks);
    from_stacks
}

#[test]
fn stacks_are_written_as_the_manual_says() {
    let expected = [
        "job [10];[thread pool];conv (libnn.so) 4",
        "job [10];main (a.py:1);forward (nn.py:1);conv (libnn.so) 1",
        "job [10];main (a.py:1);list_sort (python3) 2",
        "worker [20];main (a.py:1);main (a.py:1) 8",
    ];
    assert_eq!(folded(&[]), expected);
    assert_eq!(folded(&["--pid", "20"]), ["main (a.py:1);main (a.py:1) 8"]);
}

#[test]
fn each_filter_keeps_what_it_should() {
    assert_eq!(total(&[]), 15);
    assert_eq!(total(&["--pid", "10"]), 7);
    assert_eq!(total(&["--thread", "pool", "--thread", "20"]), 12);
    assert_eq!(total(&["--from", "2ms", "--to", "0.003"]), 6);
    assert_eq!(total(&["--focus", "^conv"]), 5);
    assert_eq!(total(&["--focus", "a.py", "--ignore", "libnn"]), 10);
    assert_eq!(total(&["--focus", "nothing"]), 0);
}

#[test]
fn choosing_frames_never_changes_the_total() {
    let first = |flags: &[&str]| folded(&[&["--pid", "10", "--to", "1ms"], flags].concat()).remove(0);
    assert_eq!(first(&["--frames", "python"]), "main (a.py:1);forward (nn.py:1) 1");
    assert_eq!(first(&["--frames", "native"]), "conv (libnn.so) 1");
    assert_eq!(first(&["--frames", "own"]), "main (a.py:1) 1");
    assert_eq!(first(&["--frames", "own", "--own", "/env/site-packages"]), "forward (nn.py:1) 1");
    assert_eq!(first(&["--frames", "own", "--own", "/en"]), "[no own code] 1");
    assert!(first(&["--interpreter-frames"]).contains(";PyObject_Call (python3);"));
    assert_eq!(["python", "native", "own"].map(|frames| total(&["--frames", frames])), [15; 3]);
}

#[test]
fn a_library_is_charged_to_the_own_line_that_called_it_and_recursion_counts_once() {
    let report: serde_json::Value =
        serde_json::from_str(&output(&recording(), &["report", "--json"])).unwrap();
    let expected = serde_json::json!([
        {"name": "main", "file": "/home/job/a.py", "line": 1, "own": 11, "total": 11},
        {"name": "[thread pool]", "own": 4, "total": 4},
    ]);
    assert_eq!(report["cpu"]["own_lines"], expected);
}

#[test]
fn a_budget_that_is_focused_on_nothing_fails() {
    let code = |focus| read(&recording(), &["check", "--max-cpu", "1s", "--focus", focus]).code;
    assert_eq!([code("forward"), code("renamed")], [Some(0), Some(1)]);
}
