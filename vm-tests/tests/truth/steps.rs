//! Steps, phases, modules and pools, against the programs' own timers.

use crate::{gpu::label, jobs::python_in};
use gpuprof_vm_tests::*;
use serde_json::Value;

pub fn add(suite: &mut Suite) {
    add_tests!(suite: a_plain_training_loop[PyTorch], a_cached_stack_keeps_its_forward[PyTorch], an_inference_loop[PyTorch], any_loop_by_its_line, a_checkpoint_keeps_its_path[PyTorch]);
    add_tests!(suite: a_pool_with_two_callers_is_not_guessed[Libraries]);
    for trainer in ["hugging_face", "lightning"] {
        suite.add(format!("steps::trainers::{trainer}"), &[Trainers], move |rig| a_trainer(rig, trainer));
    }
    for library in ["torch", "numpy", "arrow", "polars", "jax", "onnx"] {
        let (tool, name) = if matches!(library, "torch" | "arrow") {
            (PyTorch, "workloads")
        } else {
            (Libraries, "libraries")
        };
        suite.add(format!("steps::pools::{library}"), &[tool], move |rig| a_pool(rig, name, library));
    }
}

fn json(recording: &Recording, words: &[&str]) -> Value {
    serde_json::from_str(&recording.read(&[words, &["--json"]].concat())).unwrap()
}

/// The last line that the program printed.
fn truth(recording: &Recording) -> Value {
    serde_json::from_str(recording.target_output.lines().last().unwrap()).unwrap()
}

fn mean_step(steps: &Value) -> u64 {
    steps["total_us"].as_u64().unwrap() / steps["steps"].as_u64().unwrap()
}

fn a_plain_training_loop(rig: &Rig) {
    let flags = ["--lenses", "-heap", "-F", "997"];
    let recording = rig.attach(&flags, &[&Python::with_packages(), &rig.copy("steps.py"), "training"]);
    let (steps, seconds, text) =
        (json(&recording, &["steps"]), truth(&recording), recording.read(&["steps"]));
    // The first end of a step that is seen only starts the count.
    assert_eq!((&steps["steps"], &steps["marked_by"]), (&119.into(), &"optimizer".into()), "{text}");
    let total: f64 = seconds.as_object().unwrap().values().filter_map(Value::as_f64).sum();
    assert_near("a step", mean_step(&steps), (1e6 * total / 120.0) as u64, 0.03);
    for (phase, spent) in seconds.as_object().unwrap() {
        let error = steps["phases"][phase]["share"].as_f64().unwrap() - spent.as_f64().unwrap() / total;
        assert!(error.abs() < 0.03, "{phase} is {error} off {seconds}:\n{text}");
    }

    for only in [["--focus", "evaluate_function"], ["--ignore", "evaluate_function"]] {
        let modules = json(&recording, &[&["summary", "--by", "module"], &only[..]].concat());
        assert_eq!(modules["rows"][0]["name"], "h.2.mlp", "{modules}");
    }
    let backward = json(&recording, &["summary", "--by", "own-line", "--focus", "evaluate_function"]);
    assert_eq!(label(&backward["rows"][0]), line_of("steps.py", "forward"), "{backward}");
    recording.stacks_with("cpu", &["--by", "operator"]).assert_mostly(0.25, &["aten::mm", "Engine::execute"]);
    let in_range = recording.stacks_with("wall", &["--by", "range"]).under("the model");
    rig.assert_elapsed("the range", in_range, (1e6 * seconds["forward"].as_f64().unwrap()) as u64, 0.1);

    let median = steps["median_us"].as_u64().unwrap();
    for (budget, status) in [(median + 1, 0), (median - 1, 1)] {
        let mut check = rig.gpuprof();
        check.args(["check", "--max-step", &format!("{budget}us")]).arg(&recording.path);
        assert_eq!(Running::start(&mut check).finish().status.code(), Some(status));
    }
}

/// Nearly all of these tensors' stacks come from the stack cache, as do those of a GPU's launches.
fn a_cached_stack_keeps_its_forward(rig: &Rig) {
    let flags = ["--lenses", "tensor,steps", "--max-overhead", "off"];
    let recording = rig.attach(&flags, &[&Python::with_packages(), &rig.copy("steps.py"), "training"]);
    let words = ["summary", "--metric", "tensor-count", "--by", "own-line", "--focus", "evaluate_function"];
    let backward = json(&recording, &words);
    let rows = backward["rows"].as_array().unwrap().iter().filter(|row| row["own"] != 0);
    let lines: Vec<_> = rows.map(label).collect();
    assert_eq!(lines, [line_of("steps.py", "forward"), line_of("steps.py", "loss")], "{backward}");
}

fn an_inference_loop(rig: &Rig) {
    let recording =
        rig.attach(&["--lenses", "-heap"], &[&Python::with_packages(), &rig.copy("steps.py"), "inference"]);
    let steps = json(&recording, &["steps"]);
    // The first call only shows which modules there are.
    assert!(
        steps["marked_by"] == "model" && (190..200).contains(&steps["steps"].as_u64().unwrap()),
        "{steps}"
    );
    assert_near(
        "a step",
        mean_step(&steps),
        (1e6 * truth(&recording)["step"].as_f64().unwrap()) as u64 / 200,
        0.1,
    );
}

fn any_loop_by_its_line(rig: &Rig) {
    let (command, line) =
        (["/usr/bin/python3", &rig.copy("steps.py"), "plain"], line_of("steps.py", "simulate"));
    let unmarked = rig.attach(&["-F", "997"], &command);
    for place in [line.trim_end_matches(')'), "simulate"] {
        let steps = json(&unmarked, &["steps", "--step-at", place]);
        assert!(steps["steps"] == 59 || steps["steps"] == 58, "{steps}");
        assert_near(
            place,
            mean_step(&steps),
            (1e6 * truth(&unmarked)["step"].as_f64().unwrap()) as u64 / 60,
            0.05,
        );
    }
    assert_has(
        &Running::start(rig.gpuprof().arg("steps").arg(&unmarked.path)).finish().stderr,
        "give --step-at",
    );
}

fn a_checkpoint_keeps_its_path(rig: &Rig) {
    let recording = rig.attach(
        &["--lenses", "-heap", "-F", "997"],
        &[&Python::with_packages(), &rig.copy("steps.py"), "checkpointed"],
    );
    let again = recording.stacks_with("cpu", &["--by", "module", "--focus", "recompute_fn"]);
    again.assert_mostly(0.5, &["Model", "block.h.2.mlp", "recompute_fn"]);
}

fn a_trainer(rig: &Rig, trainer: &str) {
    let recording =
        rig.attach(&["--lenses", "-heap"], &[&python_in("trainers"), &rig.copy("trainers.py"), trainer]);
    let (steps, text) = (json(&recording, &["steps"]), recording.read(&["steps"]));
    let share = |phase: &str| steps["phases"][phase]["share"].as_f64().unwrap();
    assert!(steps["steps"] == 39 && share("forward") > 0.2 && share("backward") > 0.3, "{text}");
    assert_has(
        &recording.read(&["summary", "--by", "module", "--focus", "evaluate_function"]),
        "transformer.h.1.mlp",
    );
}

fn a_pool(rig: &Rig, environment: &str, library: &str) {
    let flags = ["--lenses", "wall", "-F", "499"];
    let recording = rig.attach(&flags, &[&python_in(environment), &rig.copy("pools.py"), library]);
    let cpu = recording.stacks("cpu");
    let (heavy, percent) =
        (line_of("pools.py", "heavy"), |time: u64| 100.0 * time as f64 / cpu.total() as f64);
    let (share, truth) = (percent(cpu.under(&heavy)), truth(&recording).as_f64().unwrap());
    // A thread that spins for its next work is no line's. The job's clock counts that for the line if its caller is held up there.
    let idle = percent(cpu.under("[spinning]") - cpu.with(&[&heavy, "[spinning]"]).total());
    assert!(
        share < truth + 5.0 && share + idle > truth - 5.0,
        "{share} with {idle} idle is not {truth}:\n{cpu:?}"
    );
    cpu.assert_mostly(0.1, &[&heavy, "[in a pool thread, inferred]"]);
}

fn a_pool_with_two_callers_is_not_guessed(rig: &Rig) {
    let recording =
        rig.attach(&["--lenses", "wall"], &[&python_in("libraries"), &rig.copy("pools.py"), "polars", "two"]);
    // Until the second thread has made its first call, there is only one caller.
    let cpu = recording.stacks_with("cpu", &["--from", "1s", "--to", "7s"]);
    assert!(cpu.under("polars") > cpu.total() / 3 && cpu.under("inferred") == 0, "{cpu:?}");
}
