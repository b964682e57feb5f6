//! Allocations whose stacks the probes recognise, beside others that they could take for the same.

use gpuprof_vm_tests::*;

pub fn add(suite: &mut Suite) {
    add_tests!(suite: native_lookalikes_are_told_apart, functions_at_one_address_are_told_apart);
}

fn native_lookalikes_are_told_apart(rig: &Rig) {
    for name in ["one", "two"] {
        rig.compile(
            "lookalikes.c",
            &format!("lib{name}.so"),
            &["-shared", "-fPIC", &format!("-DNAME={name}")],
        );
    }
    let program = rig.compile("lookalikes.c", "lookalikes", &["-ldl"]);
    let recording = rig.run(&["--lenses", "heap"], &[program]);
    let addresses: Vec<_> = recording.target_output.lines().collect();
    assert_eq!(addresses[0], addresses[1], "the libraries must share an address");
    let blocks = recording.stacks("heap-count");
    assert_eq!(
        ["left (", "right (", "one (libone", "two (libtwo"].map(|name| blocks.under(name)),
        [400, 200, 200, 100]
    );
}

fn functions_at_one_address_are_told_apart(rig: &Rig) {
    let recording = rig.run(&["--lenses", "heap"], &["/usr/bin/python3", &rig.copy("lookalikes.py")]);
    let addresses: u32 = recording.target_output.trim().parse().unwrap();
    assert!(addresses < 10, "some functions must share an address");
    let blocks = recording.stacks("heap-count");
    assert_eq!((0..10).map(|number| blocks.under(&format!("made_{number} ("))).collect::<Vec<_>>(), [60; 10]);
}
