//! Following processes through fork, exec and exit.

use crate::{
    allocation::{THREADS, stacks::SCRATCHES},
    cuda::CALLERS,
    maps::Lookup,
    memory::kernel,
    output::send_event,
    python::INTERPRETERS,
    resident::{FAULTS, RESIDENT, pages},
    settings::{count, setting},
    task::{PROCESSES, Task, known, profiled, thread_key},
    wait::{WAITS, note_running},
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use aya_log_ebpf::debug;
use gpuprof_abi::{
    event::{Exec, ExecId, Exit, ExitStatus, Fork, Payload, Who},
    settings::{Counter, FIRST_ADOPTED_EXEC, Tracked},
};

#[inline(always)]
fn start_exec(pid: u32) -> Option<ExecId> {
    let exec = count(Counter::NextExec) as u32 % FIRST_ADOPTED_EXEC;
    PROCESSES.insert(pid, Tracked { exec, dormant: 0 }, 0).ok().map(|()| exec)
}

#[inline(always)]
fn announce(event: impl Payload, who: &Who) {
    if !send_event(event, 0, who) {
        count(Counter::LostProcesses);
    }
}

#[inline(always)]
fn forget_thread(key: u32) {
    let _ = THREADS.remove(key);
    let _ = SCRATCHES.remove(key);
    let _ = CALLERS.remove(key);
    let _ = WAITS.remove(key);
    let _ = FAULTS.remove(key);
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn process_fork(context: RawTracePointContext) -> u32 {
    let child = Task(context.arg(1));
    let Some(who) = profiled() else { return 0 };
    let pid = child.pid();
    if setting!(follow_children) == 0 || pid == who.pid {
        return 0;
    }
    let Some(exec) = start_exec(pid) else {
        count(Counter::LostProcesses);
        return 0;
    };
    // The child has its parent's interpreter at the same addresses, so it has Python stacks at once.
    if let Some(interpreter) = INTERPRETERS.value(who.exec) {
        let _ = INTERPRETERS.insert(exec, interpreter, 0);
    }
    announce(Fork { child_pid: pid, child: exec }, &who);
    debug!(&context, "process {} forked {}", who.pid, pid);
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn process_exec(context: RawTracePointContext) -> u32 {
    let Some((mut who, old)) = known() else { return 0 };
    note_running();
    // A thread that execs takes over the first thread's id.
    let old_thread = context.arg::<u64>(1) as u32;
    forget_thread(old_thread);
    let _ = RESIDENT.remove(old.exec);
    let _ = INTERPRETERS.remove(old.exec);
    let Some(exec) = start_exec(who.pid) else { return 0 };
    who.exec = exec;
    announce(Exec { old: old.exec, by_other_thread: old_thread != thread_key() }, &who);
    debug!(&context, "process {} ran exec", who.pid);
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn process_exit(context: RawTracePointContext) -> u32 {
    let Some((who, _)) = known() else { return 0 };
    note_running();
    forget_thread(thread_key());
    let task = Task::current();
    let signal: u64 = task.field(setting!(offsets.task_signal));
    // The first thread may exit long before the rest. Two last threads may both see none left.
    if kernel::<u32>(signal, setting!(offsets.signal_live)) != 0 || PROCESSES.remove(who.pid).is_err() {
        return 0;
    }
    let _ = INTERPRETERS.remove(who.exec);
    let _ = RESIDENT.remove(who.exec);
    let wait_status = match kernel::<u32>(signal, setting!(offsets.signal_exit_code)) {
        0 => task.field(setting!(offsets.task_exit_code)),
        status => status,
    };
    let is_oom_victim = kernel::<u64>(signal, setting!(offsets.signal_oom_mm)) != 0;
    let resident = |counter| pages(task.memory(), counter).max(0) as u64;
    let status = ExitStatus { wait_status, is_oom_victim };
    announce(
        Exit { status, file_pages: resident(0), anonymous_pages: resident(1), shared_pages: resident(3) },
        &who,
    );
    debug!(&context, "process {} exited", who.pid);
    0
}
