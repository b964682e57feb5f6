//! A target chooses its own names.

use gpuprof_tests::*;

const NASTY: &str = "</text><script>alert(1)</script>]]>&\"';x 9\n# \x1b[2J\0\u{202e}\u{ffff}計";

fn recording() -> Vec<u8> {
    let mut builder = Builder::default();
    for pid in [1, 2] {
        let (_, thread) = builder.process(pid, NASTY);
        let frames = [&*format!("{NASTY}@/home/{NASTY}.py"), &format!("{}@{NASTY}", NASTY.repeat(40))];
        builder.sample(thread, &frames, 5);
        builder.allocate(thread, &frames, 5);
    }
    let (_, thread) = builder.process(3, "job");
    let at = gpuprof_recording::Moment { time: 0, thread, stack: builder.line("/home/b.py", NASTY, 2) };
    builder.writer.write(gpuprof_recording::GpuWait { at, length: 1000 });
    builder.writer.write(gpuprof_recording::Notice { time: 0, text: NASTY.into() });
    builder.finish()
}

#[test]
fn it_stays_text_in_a_flame_graph() {
    let svg = output(&recording(), &["flamegraph"]);
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(&svg, options).unwrap();
    let named = |name| document.descendants().filter(move |node| node.has_tag_name(name));
    assert!(
        named("script").count() == 1
            && !named("script").any(|script| script.text().unwrap().contains("alert(1)"))
    );
    assert_eq!(named("title").filter(|title| title.text().unwrap().contains("alert(1)")).count(), 6);
}

#[test]
fn it_stays_one_frame_in_folded_stacks() {
    let folded = output(&recording(), &["export"]);
    assert_eq!(
        folded.lines().map(|line| (line.split(';').count(), line.ends_with(") 5"))).collect::<Vec<_>>(),
        [(3, true); 2]
    );
}

#[test]
fn it_cannot_reach_the_terminal_or_widen_it() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut file, &recording()).unwrap();
    for width in [60, 80, 200] {
        let report = ran(gpuprof().arg("report").arg(file.path()).env("COLUMNS", width.to_string())).stdout;
        assert!(report.contains("</text>") && !report.contains(['\x1b', '\0', '\u{202e}']), "{report}");
        assert!(report.lines().all(|line| line.chars().count() <= width), "{report}");
    }
}

#[test]
fn it_stays_text_in_every_other_view() {
    for words in [
        "lines --all",
        "script",
        "summary --by line",
        "check --max-cpu 0 --markdown -",
        "check --max-cpu 0 --junit -",
    ] {
        let text = read(&recording(), &words.split(' ').collect::<Vec<_>>()).stdout;
        assert!(text.contains("alert(1)") && !text.contains(['\x1b', '\0', '\u{202e}']), "{text}");
        assert!(!words.starts_with("check") || !text.contains("<script>"), "{text}");
    }
    assert_eq!(output(&recording(), &["script", "-e", "cpu"]).lines().count(), 2 * 4);
    let events = output(&recording(), &["script", "-e", "cpu", "--json"]);
    assert!(
        events.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["comm"] == NASTY)
    );
    let page = output(&recording(), &["html"]);
    assert!(
        !page.contains("alert(1)")
            && crate::agreement::page_data(&page)["title"].as_str().unwrap().contains("alert(1)")
    );
}
