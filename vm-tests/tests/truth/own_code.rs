//! Own code wherever people keep it, and names for code that is made at run time.

use crate::jobs::python_in;
use gpuprof_vm_tests::*;
use serde_json::Value;
use std::fs;

pub fn add(suite: &mut Suite) {
    add_tests!(suite: an_installed_application_is_own, a_zipapp_has_its_text, a_pth_file_is_not_own, an_unrelated_file_is_not_shown, nvidias_driver_is_not_own_anywhere);
    add_tests!(suite: a_cell_has_its_number_and_text[Libraries], a_bundles_standard_library_is_not_own[Libraries]);
    add_tests!(suite: perf_maps_and_jitdumps_give_names, numbas_functions_have_names[Libraries]);
}

const CPU: &[&str] = &["--lenses", "cpu"];
/// Most of its time is in the standard library, under its third line.
const MAIN: &str =
    "import fractions\ndef main():\n    sum(fractions.Fraction(1, 3) for _ in range(400000))\n";

fn hottest(recording: &Recording) -> Value {
    recording.report()["cpu"]["own_lines"][0].take()
}

#[track_caller]
fn assert_hottest(recording: &Recording, file: &str, has_text: bool) {
    let row = hottest(recording);
    assert!(row["file"].as_str().unwrap_or_default().ends_with(file) && row["line"] == 3, "{row}");
    assert_eq!(row["source"].as_str(), MAIN.lines().nth(2).map(str::trim).filter(|_| has_text), "{row}");
}

/// Returns its `site-packages`.
fn virtualenv(rig: &Rig) -> String {
    rig.shell("/usr/bin/python3 -m venv --without-pip env; echo $PWD/env/lib/*/site-packages").trim().into()
}

fn an_installed_application_is_own(rig: &Rig) {
    let packages = virtualenv(rig);
    fs::create_dir(format!("{packages}/app")).unwrap();
    fs::write(format!("{packages}/app/cli.py"), format!("{MAIN}if __name__ == '__main__': main()")).unwrap();
    // As pip writes it.
    let script = "import sys\nfrom app.cli import main\nif __name__ == '__main__':\n    sys.exit(main())\n";
    fs::write(rig.path("env/bin/app"), script).unwrap();
    for command in [&["env/bin/python", "-m", "app.cli"][..], &["env/bin/python", "env/bin/app"]] {
        assert_hottest(&rig.run(CPU, command), "app/cli.py", true);
    }
    assert_eq!(
        hottest(&rig.run(CPU, &["env/bin/python", "-c", "import app.cli; app.cli.main()"]))["file"],
        "<string>"
    );
}

fn a_zipapp_has_its_text(rig: &Rig) {
    fs::create_dir(rig.path("app")).unwrap();
    fs::write(rig.path("app/cli.py"), MAIN).unwrap();
    rig.shell("/usr/bin/python3 -m zipapp --compress --main cli:main app && rm -r app");
    assert_hottest(&rig.run(CPU, &["/usr/bin/python3", "app.pyz"]), "app.pyz/cli.py", true);
}

/// Kubernetes and Apptainer mount the driver outside the system's directories, and a job that is bound by its GPU spins in it.
fn nvidias_driver_is_not_own_anywhere(rig: &Rig) {
    for (name, is_own) in [("libcuda.so.580.178.04", false), ("libcuda_ops.so", true)] {
        let library = rig.compile("native.c", name, &["-shared", "-fPIC"]);
        let job = format!("import ctypes; ctypes.CDLL('{library}').crunch(500)");
        let row = hottest(&rig.run(CPU, &["/usr/bin/python3", "-c", &job]));
        assert_eq!(row["file"] != "<string>", is_own, "{row}");
    }
}

fn a_pth_file_is_not_own(rig: &Rig) {
    fs::write(format!("{}/slow.pth", virtualenv(rig)), "import os; sum(range(50000000))\n").unwrap();
    let recording = rig.run(CPU, &["env/bin/python", "-c", "\n\nsum(range(10000000))"]);
    let own = recording.stacks_with("cpu", &["--frames", "own"]);
    assert!(own.under("<string>:3") > 0 && own.under("<string>:1") == 0, "{own:?}");
}

fn an_unrelated_file_is_not_shown(rig: &Rig) {
    // The time goes to a function's own frame, a generator expression's, and a lambda's.
    for work in [
        "sum(range(20000000))",
        "next(0 for _ in [0] if sum(range(20000000)))",
        "(lambda: sum(range(20000000)))()",
    ] {
        let program = format!("import os\ndef main():\n    {work}\n");
        let command = format!("exec(compile({program:?}, 'cli.py', 'exec')); main()");
        for (text, shown) in [("import os\ndef other():\n    return 1\n", None), (&program, Some(work))] {
            fs::write(rig.path("cli.py"), text).unwrap();
            let row = hottest(&rig.run(CPU, &["/usr/bin/python3", "-c", &command]));
            assert!(row["file"].as_str().unwrap().ends_with("cli.py") && row["line"] == 3, "{row}");
            assert_eq!(row["source"].as_str(), shown, "{row}");
        }
    }
}

fn a_cell_has_its_number_and_text(rig: &Rig) {
    let (mut notebook, recording) =
        (rig.start(&[python_in("libraries"), rig.copy("notebook.py")]), rig.new_recording());
    let kernel = notebook.await_stdout("ready").split(' ').next().unwrap().parse().unwrap();
    rig.attach_to(kernel, &["--lenses", "cpu", "--duration", "2s"], &recording.path).succeed();
    notebook.succeed();
    let row = hottest(&recording);
    assert!(
        row["file"] == "Cell In[1]" && row["source"] == "return sum(range(1000000))  # the hot line",
        "{row}"
    );
    recording.stacks("cpu").assert_mostly(0.9, &["Cell In[2]:2", "Cell In[1]:2"]);
}

fn a_bundles_standard_library_is_not_own(rig: &Rig) {
    fs::write(rig.path("cli.py"), format!("{MAIN}main()")).unwrap();
    rig.shell(&format!("{} -m PyInstaller cli.py", python_in("libraries")));
    fs::write(rig.path("cli.py"), "import os\ndef main():\n    return 'another program'\nmain()").unwrap();
    assert_hottest(&rig.run(CPU, &["dist/cli/cli"]), "cli.py", false);
}

fn perf_maps_and_jitdumps_give_names(rig: &Rig) {
    let recording =
        rig.attach(&["--lenses", "cpu", "-F", "997"], &[rig.compile("published.c", "published", &[])]);
    let shares = ["in the map (", "in_the_dump (", "[generated code]"].map(|name| (name, 100.0 / 3.0));
    recording.stacks("cpu").assert_split(&shares, 10.0);
    assert!(!recording.printed.contains("have no names"), "{}", recording.printed);
}

fn numbas_functions_have_names(rig: &Rig) {
    let job = "import numba, sys\n@numba.njit\ndef orbit(x):\n    for _ in range(400_000_000): x = 3.9 * x * (1 - x)\n    return x\n\
               orbit.compile('(float64,)'); print('ready', flush=True); sys.stdin.readline()\norbit(0.3)";
    fs::write(rig.path("job.py"), job).unwrap();
    let cpu = rig.attach(CPU, &[&python_in("libraries"), "job.py"]).stacks("cpu");
    cpu.assert_mostly(0.5, &["job.py:7", "__main__.orbit ([anon])"]);
}
