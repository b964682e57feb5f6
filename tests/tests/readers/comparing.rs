//! `diff` and `check`.

use gpuprof_recording::*;
use gpuprof_tests::*;
use serde_json::{Value, json};
use std::fs;

/// Two files of one name, under `root`, with `shift` lines added at their tops.
fn job(root: &str, shift: usize, seconds: [u64; 3]) -> Vec<u8> {
    let mut builder = Builder::with_lenses(&[Lens::Cpu, Lens::Rss]);
    let (process, thread) = builder.process(shift as u32 + 1, "job");
    let text = format!("{}load()\n  train() # <&|>\n", "\n".repeat(shift));
    for ((file, line), seconds) in
        [("a/util.py", 1), ("a/util.py", 2), ("b/util.py", 1)].into_iter().zip(seconds)
    {
        let at = Moment {
            time: 0,
            thread,
            stack: builder.line(&format!("{root}/{file}"), &text, line + shift as u32),
        };
        builder.writer.write(Sample { at, weight: seconds * 1_000_000, mode: Mode::User, holds_gil: false });
    }
    for time in (0..100).map(|tenth| tenth * 100_000) {
        builder.writer.write(Usage { time, process, anonymous: (100 << 20) + 10 * time, ..Usage::default() });
    }
    builder.time = 10_000_000;
    builder.finish()
}

fn in_directory(budgets: &[u8], words: &str) -> (Ran, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let (old, new) = (job("/home/ci/1", 0, [1, 2, 4]), job("/builds/x", 5, [1, 5, 3]));
    for (name, bytes) in
        [("old", &old[..]), ("new", &new), ("cut", &new[..new.len() - 1]), ("budgets.toml", budgets)]
    {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    (ran(gpuprof().current_dir(&directory).args(words.split(' '))), directory)
}

#[test]
fn lines_are_matched_across_moves_and_checkouts() {
    let (ran, directory) = in_directory(b"", "diff old new --json -o change.svg");
    let rows = json!([
        {"name": "main", "file": "a/util.py", "line": 7, "source": "train() # <&|>", "before": 2_000_000, "after": 5_000_000},
        {"name": "main", "file": "b/util.py", "line": 6, "source": "load()", "before": 4_000_000, "after": 3_000_000},
    ]);
    assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap()["rows"], rows);
    let svg = fs::read_to_string(directory.path().join("change.svg")).unwrap();
    assert!(
        svg.contains("main (a/util.py): load() (1,000,000 microseconds, 11.11%; 0.00%)")
            && svg.contains("55.56%; +33.33%"),
        "{svg}"
    );
    assert!(in_directory(b"", "diff new new").0.stdout.contains("Nothing differs"));
}

#[test]
fn each_budget_passes_or_fails_at_its_limit() {
    for (flags, code) in [
        ("--max-cpu 9s", 0),
        ("--max-cpu 8.9s", 1),
        ("--max-peak 195MiB", 0),
        ("--max-peak 194MiB", 1),
        ("--max-growth 10.1MB/s", 0),
        ("--max-growth 590MB/m", 1),
        ("--baseline old --max-regression 29%", 0),
        ("--baseline old --max-regression cpu=28%", 1),
        // What cannot be told does not pass.
        ("--max heap-peak=1TiB", 1),
        ("--max-growth 1TiB/s --to 2s", 1),
        ("--baseline cut --max-regression 900%", 1),
        ("--max-regression 10%", 2),
        ("--baseline old --max-regression 0.1", 2),
        ("--json", 2),
    ] {
        let (ran, _) = in_directory(b"", &format!("check new {flags}"));
        assert_eq!(ran.code, Some(code), "{flags}: {ran:?}");
    }
}

#[test]
fn a_budget_file_gives_markdown_and_junit() {
    let budgets =
        "\u{FEFF}peak = \"1GiB\"\r\ncpu = 1\r\nbaseline = \"old\"\r\n[regression]\r\ncpu = \"10%\"\r\n";
    let (ran, directory) = in_directory(
        budgets.as_bytes(),
        "check new --budget budgets.toml --max-cpu 1m --markdown out.md --junit out.xml",
    );
    let [markdown, xml] =
        ["out.md", "out.xml"].map(|name| fs::read_to_string(directory.path().join(name)).unwrap());
    assert!(ran.code == Some(1) && markdown.contains("| FAIL | 9.00s | 7.70s | cpu regression | the baseline has 7.00s; the largest part is from main (a/util.py:7) |"), "{markdown}");
    let document = roxmltree::Document::parse(&xml).unwrap();
    assert_eq!(
        ["testcase", "failure"]
            .map(|name| document.descendants().filter(|node| node.has_tag_name(name)).count()),
        [3, 1]
    );
}

#[test]
fn a_mistake_in_a_budget_file_is_named_with_its_line() {
    for (text, message) in [
        (&b"cpu = 1\npeek = 2"[..], "budgets.toml:2: unknown field `peek`"),
        (b"[max]\n\nheap-top = 1", "budgets.toml:3: max.heap-top: `heap-top` is no metric"),
        (b"peak = \"lots\"", "budgets.toml:1: peak: give a size"),
        (b"peak = 2GiB", "budgets.toml:1:"),
        (b"\xff\xfe", "UTF-8"),
    ] {
        let (ran, _) = in_directory(text, "check new --budget budgets.toml");
        assert!(ran.code == Some(1) && ran.stderr.contains(message), "{ran:?}");
    }
}
