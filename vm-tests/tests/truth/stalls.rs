//! Nothing that fails to answer stalls a capture, or makes gpuprof deaf to a signal.

use crate::agent::Node;
use gpuprof_vm_tests::*;
use rustix::process::Signal;
use std::{fs, path::Path};

pub fn add(suite: &mut Suite) {
    add_tests!(suite: a_stalled_file_system_stops_nothing[Debian(&["libfuse3-dev"])], a_reader_that_never_reads_cannot_hold_it);
    add_tests!(suite: the_scout_is_there_before_the_command_starts);
}

/// One that started later could inherit the last copy of a closed probe, and would hold up the event loop while that goes.
fn the_scout_is_there_before_the_command_starts(rig: &Rig) {
    let script = "for child in $(cat /proc/$PPID/task/$PPID/children); do cat /proc/$child/cmdline; done";
    assert_has(&rig.run(&["--lenses", "cpu"], &["sh", "-c", script]).target_output, "gpuprof-scout");
}

/// A FUSE mount at `slow`. Dropped, it answers again and goes.
struct Mount<'a> {
    rig: &'a Rig,
    _daemon: Running,
}

impl<'a> Mount<'a> {
    fn new(rig: &'a Rig) -> Self {
        if !Path::new("/dev/fuse").exists() {
            skip("this machine has no FUSE");
        }
        rig.shell("mkdir shown slow");
        rig.compile("cpu.c", "shown/cpu", &[]);
        let daemon = rig.compile("stalling_fs.c", "stalling_fs", &["-lfuse3", "-D_FILE_OFFSET_BITS=64"]);
        let _daemon = Running::start(rig.command(daemon).args(["shown", "slow"]));
        wait_until("the mount", || rig.path("slow/cpu").exists());
        Self { rig, _daemon }
    }
}

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.rig.path("stall"));
        let _ = self.rig.command("umount").args(["--lazy", "slow"]).status();
    }
}

fn a_stalled_file_system_stops_nothing(rig: &Rig) {
    let (node, mount) = (Node::start(rig, "stalled"), Mount::new(rig));
    let on_it = node.cgroup.start(rig, "slow/cpu");
    fs::write(rig.path("stall"), "").unwrap();

    let mut agent = node.agent(rig.gpuprof(), &[]);
    node.await_files(rig, 4);
    let doctor = Running::start(rig.gpuprof().args(["doctor", &on_it.pid().to_string()])).finish();
    assert_has(&doctor.stdout, "does not answer");
    let attach = rig.attach_to(on_it.pid(), &["--lenses", "cpu,rss"], &rig.path("x.gpuprof"));
    let finished = attach.terminate();
    assert_has(&(finished.stdout + &finished.stderr), "does not answer");
    agent.await_stderr("does not answer");
    agent.terminate();
    assert!(node.spool(rig).stacks("cpu").under("compute (") > 0);
    drop(mount);
}

fn a_reader_that_never_reads_cannot_hold_it(rig: &Rig) {
    let target = rig.start(&[rig.compile("cpu.c", "cpu", &[])]);
    // The pipe is open for reading, and full.
    let script = "mkfifo pipe; exec 3<>pipe; timeout 1 cat /dev/zero >&3 || true; exec \"$0\" \"$@\" >&3";
    let mut command = rig.command("sh");
    command.args(["-ec", script]).arg(gpuprof_path());
    let mut gpuprof = Running::start(command.args(["attach", &target.pid().to_string(), "-o", "x.gpuprof"]));
    gpuprof.await_stderr("profiling");
    gpuprof.signal(Signal::TERM);
    assert!(!gpuprof.finish().status.success());
    assert_eq!(Recording::at(rig.path("x.gpuprof")).report()["processes"][0]["pid"], target.pid());
}
