//! Following processes through fork, exec and exit.

use crate::{
    allocation::THREADS,
    cuda::CALLERS,
    memory::kernel,
    output::send_event,
    python::INTERPRETERS,
    resident::{FAULTS, RESIDENT, pages},
    settings::{count, setting},
    task::{PROCESSES, Task, known, profiled, thread_key},
    wait::WAITS,
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use aya_log_ebpf::debug;
use gpuprof_abi::{
    event::{Kind, Who},
    settings::{Counter, FIRST_ADOPTED_IMAGE, Tracked},
};

#[inline(always)]
fn start_image(pid: u32) -> Option<u32> {
    let image = count(Counter::NextImage) as u32 % FIRST_ADOPTED_IMAGE;
    PROCESSES.insert(pid, Tracked { image, dormant: 0 }, 0).ok().map(|()| image)
}

#[inline(always)]
fn announce(kind: Kind, who: &Who, values: [u64; 4]) {
    if !send_event(kind, 0, who, values) {
        count(Counter::LostProcesses);
    }
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn process_fork(context: RawTracePointContext) -> u32 {
    let child = Task(context.arg(1));
    let Some(who) = profiled() else { return 0 };
    let pid = child.pid();
    if setting!(follow_children) == 0 || pid == who.pid {
        return 0;
    }
    let Some(image) = start_image(pid) else {
        count(Counter::LostProcesses);
        return 0;
    };
    // The child has its parent's interpreter at the same addresses, so it has Python stacks at once.
    if let Some(interpreter) = unsafe { INTERPRETERS.get(who.image) } {
        let _ = INTERPRETERS.insert(image, interpreter, 0);
    }
    announce(Kind::Fork, &who, [pid.into(), image.into(), 0, 0]);
    debug!(&context, "process {} forked {}", who.pid, pid);
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn process_exec(context: RawTracePointContext) -> u32 {
    let Some((mut who, old)) = known() else { return 0 };
    // A thread that execs takes over the first thread's id.
    let old_thread = context.arg::<u64>(1) as u32;
    let _ = THREADS.remove(old_thread);
    let _ = CALLERS.remove(old_thread);
    let _ = WAITS.remove(old_thread);
    let _ = FAULTS.remove(old_thread);
    let _ = RESIDENT.remove(old.image);
    let _ = INTERPRETERS.remove(old.image);
    let Some(image) = start_image(who.pid) else { return 0 };
    who.image = image;
    announce(Kind::Exec, &who, [old.image.into(), u64::from(old_thread != thread_key()), 0, 0]);
    debug!(&context, "process {} ran exec", who.pid);
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn process_exit(context: RawTracePointContext) -> u32 {
    let Some((who, _)) = known() else { return 0 };
    let _ = THREADS.remove(thread_key());
    let _ = CALLERS.remove(thread_key());
    let _ = WAITS.remove(thread_key());
    let _ = FAULTS.remove(thread_key());
    let task = Task::current();
    let signal: u64 = task.field(setting!(offsets.task_signal));
    // The first thread may exit long before the rest. Two last threads may both see none left.
    if kernel::<u32>(signal, setting!(offsets.signal_live)) != 0 || PROCESSES.remove(who.pid).is_err() {
        return 0;
    }
    let _ = INTERPRETERS.remove(who.image);
    let _ = RESIDENT.remove(who.image);
    let status = match kernel::<u32>(signal, setting!(offsets.signal_exit_code)) {
        0 => task.field(setting!(offsets.task_exit_code)),
        status => status,
    };
    let was_oom_victim = kernel::<u64>(signal, setting!(offsets.signal_oom_mm)) != 0;
    let resident = |counter| pages(task.memory(), counter).max(0) as u64;
    announce(
        Kind::Exit,
        &who,
        [u64::from(status) | u64::from(was_oom_victim) << 32, resident(0), resident(1), resident(3)],
    );
    debug!(&context, "process {} exited", who.pid);
    0
}
