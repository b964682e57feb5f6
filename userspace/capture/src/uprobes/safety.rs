//! The processes that a return probe would kill, or could not watch.

use crate::{
    kernel::Kernel,
    process::{Module, live_thread},
};
use std::sync::Arc;

/// Why this process must be left without uprobes, if it must.
pub fn hazard(kernel: &Kernel, pid: u32, modules: &[Arc<Module>]) -> Option<String> {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    let reason = if modules.iter().any(|module| module.is_go_program) {
        "it is a Go program, and Go moves stacks, which return probes cannot survive".into()
    } else if kernel.return_probes_trip_seccomp() && !matches!(field("Seccomp:"), "0" | "") {
        format!(
            "it has a seccomp filter, which return probes trip on Linux {}; 6.12.14 and 6.13.3 fix that",
            kernel.release
        )
    } else if !kernel.return_probes_keep_shadow_stacks() && field("x86_Thread_features:").contains("shstk") {
        "it has a shadow stack, which return probes break before Linux 6.11".into()
    } else if !matches!(field("TracerPid:"), "0" | "") {
        "it is being debugged or traced, and probes could clash with breakpoints; detach the debugger".into()
    } else if live_thread(pid).is_some_and(|tid| tid != pid) {
        "its first thread has exited, and the kernel scopes probes by that thread".into()
    } else {
        return None;
    };
    Some(format!("CUDA, Python calls and allocations in {} are not recorded: {reason}", field("Name:")))
}
