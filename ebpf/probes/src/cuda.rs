//! The `gpu` and `tensor` lenses: every call is sent, with the arguments that its cookie asks for.

use crate::{
    allocation::totals::{count_gpu_call, count_tensor},
    kernel_name::name_kernel,
    maps::Lookup,
    memory::{User, arguments, later_arguments, opaque},
    output::{now, send, write_thread_name},
    settings::{count, stopped},
    stack::{send_memory_stack, send_stack},
    stack_cache::{Scratch, look_up_stack},
    steps::describe_step,
    task::{Task, profiled, thread_key},
};
use aya_ebpf::{
    EbpfContext,
    bindings::BPF_NOEXIST,
    helpers::generated::{
        bpf_get_attach_cookie, bpf_get_func_ip, bpf_probe_read_user, bpf_probe_read_user_str,
    },
    macros::{map, uprobe, uretprobe},
    maps::{Array, HashMap},
    programs::{ProbeContext, RetProbeContext},
};
use core::{ffi::c_void, mem::offset_of};
use gpuprof_abi::{
    arch::{RETURN_SLOT, Registers},
    cuda::{self, ARGUMENTS, Call, DETAIL, Detail, NOT_READY, Request},
    event::{ExecId, Kind, Who},
    python::Memory,
    settings::Counter,
    stack_cache::{CacheLookup, mix},
};

/// By the kernel's thread id. Userspace sets the size.
#[map]
pub static CALLERS: HashMap<u32, Caller> = HashMap::with_max_entries(1, 0);
/// A zeroed value to start an entry from.
#[map]
static NO_CALLER: Array<Caller> = Array::with_max_entries(1, 0);

/// The processes whose launches are passed over, since the governor is taking their probes out. Userspace sets the size.
#[map]
static LAUNCHES_PAUSED: HashMap<ExecId, u32> = HashMap::with_max_entries(1, 0);

/// The driver's calls lie at most this far down the stack from the runtime's call around them.
const NESTING_REACH: u64 = 256 << 10;

/// Userspace reads its first fields, as a [`cuda::Caller`].
#[repr(C)]
pub struct Caller {
    who: Who,
    stack_pointer: u64,
    request: u64,
    start: u64,
    /// The thread's at the start.
    run_delay: u64,
    kernel: u64,
    arguments: [u64; ARGUMENTS],
    scratch: Scratch,
}

const _: () = assert!(size_of::<Caller>() == size_of::<cuda::Caller>());
const _: () = assert!(offset_of!(Caller, start) == offset_of!(cuda::Caller, start));

impl Caller {
    #[inline(always)]
    fn existing() -> Option<&'static mut Self> {
        CALLERS.value_mut(thread_key())
    }

    #[inline(always)]
    fn current() -> Option<&'static mut Self> {
        Self::existing().or_else(|| {
            let who = profiled()?;
            if CALLERS.insert(thread_key(), NO_CALLER.get(0)?, BPF_NOEXIST.into()).is_err() {
                count(Counter::LostGpuCalls);
            }
            let caller = Self::existing()?;
            caller.who = who;
            Some(caller)
        })
    }

    #[inline(always)]
    fn pointer(&self, slot: u64) -> Option<(u64, u64)> {
        let (argument, number) = Request(self.request).pointer(slot)?;
        Some((*self.arguments.get(opaque(argument as u64))?, number))
    }

    #[inline(always)]
    fn read(&self, slot: u64) -> u64 {
        self.pointer(slot).and_then(|(address, word)| User.word(address.wrapping_add(8 * word))).unwrap_or(0)
    }
}

#[uprobe]
pub fn cuda_entry(context: ProbeContext) -> u32 {
    enter(context.as_ptr());
    0
}

#[uretprobe]
pub fn cuda_return(context: RetProbeContext) -> u32 {
    leave(context.as_ptr());
    0
}

/// As `malloc_session`: here it saves the return probe of the driver's call inside the runtime's.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
pub extern "C" fn cuda_session(context: *mut c_void) -> u32 {
    // SAFETY: a uprobe's context is the thread's registers, and the helper takes that context.
    if unsafe { (*context.cast::<Registers>()).ip != bpf_get_func_ip(context) } {
        leave(context);
        return 0;
    }
    u32::from(!enter(context))
}

/// Returns whether the call's return is awaited.
#[inline(always)]
fn enter(context: *mut c_void) -> bool {
    // SAFETY: a uprobe's context is the thread's registers.
    let registers = unsafe { &*context.cast::<Registers>() };
    let Some(caller) = Caller::current() else { return false };
    // SAFETY: the helper is given the program's own context.
    let request = Request(unsafe { bpf_get_attach_cookie(context) });
    let is_nested = caller.stack_pointer.wrapping_sub(registers.sp) < NESTING_REACH;
    // The driver's launch inside the runtime's has the handle, whatever the runtime was given.
    if request.handle_layout().is_some() {
        let [first, second, _] = arguments(registers);
        let handle = if request.has(Request::HANDLE_IS_SECOND) { second } else { first };
        caller.kernel = name_kernel(request.0, handle);
    } else if !is_nested {
        caller.kernel = 0;
    }
    if is_nested {
        return false;
    }
    let [a, b, c, d, e, f, rest @ ..] = &mut caller.arguments;
    ([*a, *b, *c], [*d, *e, *f]) = (arguments(registers), later_arguments(registers));
    if request.has(Request::MANY_ARGUMENTS) {
        let slots = registers.last_argument_slots();
        let (in_registers, on_stack) = rest.split_at_mut(slots.len());
        for (argument, slot) in in_registers.iter_mut().zip(slots) {
            // SAFETY: the pointers come from references.
            *argument = unsafe { core::ptr::read_volatile(slot) };
        }
        let above_return_address = registers.sp.wrapping_add(RETURN_SLOT) as *const c_void;
        // SAFETY: the helper writes at most the destination's size, and fails on a bad source instead of faulting.
        unsafe {
            bpf_probe_read_user(
                on_stack.as_mut_ptr().cast(),
                size_of_val(on_stack) as u32,
                above_return_address,
            )
        };
    }
    (caller.request, caller.start) = (request.0, now());
    if request.has(Request::ENTRY_ONLY) {
        send_call(caller, 0, registers.ip, registers.sp);
        return false;
    }
    (caller.stack_pointer, caller.run_delay) = (registers.sp, Task::current().run_delay());
    // This comes after the call is marked as open, so that userspace cannot miss one whose return is awaited.
    let is_launch = request.has(Request::LAUNCH);
    if is_launch && LAUNCHES_PAUSED.value(caller.who.exec).is_some() {
        caller.stack_pointer = 0;
        return false;
    }
    count_gpu_call(caller.who.exec, is_launch.into());
    true
}

#[inline(always)]
fn leave(context: *mut c_void) {
    // SAFETY: a uprobe's context is the thread's registers.
    let registers = unsafe { &*context.cast::<Registers>() };
    if let Some(caller) = Caller::existing()
        .filter(|caller| caller.stack_pointer != 0 && registers.has_left(caller.stack_pointer))
    {
        caller.stack_pointer = 0;
        send_call(caller, registers.result() as u32, registers.ip, registers.sp);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_call(caller: *mut Caller, result: u32, address: u64, stack_pointer: u64) -> u32 {
    // SAFETY: the verifier lets a global function be given only null or a valid pointer.
    let Some(caller) = (unsafe { caller.as_mut() }).filter(|_| result != NOT_READY && !stopped()) else {
        return 0;
    };
    let (request, exec, end) = (Request(caller.request), caller.who.exec, now());
    let is_timed = !request.has(Request::ENTRY_ONLY);
    let queued = if is_timed { Task::current().run_delay().wrapping_sub(caller.run_delay) } else { 0 };
    let is_positive = request.has(Request::STACK_IF_POSITIVE) && caller.arguments[1] as i64 > 0;
    let mut stack = 0;
    caller.scratch.lookup = CacheLookup { place: 0, hash: 0, stack: 0 };
    if request.has(Request::STACK) || is_positive || result != 0 {
        if request.has(Request::TENSOR) {
            count_tensor(exec, (caller.who.tid == caller.who.pid).into());
        }
        look_up_stack(&raw mut caller.scratch, exec, mix(mix(0, address), stack_pointer), stack_pointer);
        if caller.scratch.lookup.hash == 0 {
            stack = if result == 0 { send_memory_stack(exec) } else { send_stack(exec) };
        }
    }
    let sent = (result != 0 || send_detail(caller) != 0)
        && send(Kind::CudaCall, stack, |call: &mut Call| {
            (call.who, call.request, call.start, call.end) = (caller.who, request.0, caller.start, end);
            (call.result, call.caller, call.lookup) = (result.into(), address, caller.scratch.lookup);
            (call.queued, call.kernel) = (queued, caller.kernel);
            (call.arguments, call.read) = (caller.arguments, [caller.read(0), caller.read(1)]);
            describe_step(Task::current().0, &raw mut call.step);
            write_thread_name(&mut call.name);
            true
        });
    if !sent {
        count(Counter::LostGpuCalls);
    }
    0
}

/// Returns 0 if one was asked for and could not be sent.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_detail(caller: *const Caller) -> u32 {
    // SAFETY: the verifier lets a global function be given only null or a valid pointer.
    let Some(caller) = (unsafe { caller.as_ref() }) else { return 0 };
    let Some((address, words)) = caller.pointer(2) else { return 1 };
    let is_counted = Request(caller.request).has(Request::COUNTED);
    let words = if is_counted { caller.arguments[3].min(DETAIL as u64 / 8) } else { words };
    u32::from(send(Kind::CudaDetail, 0, |detail: &mut Detail| {
        (detail.tid, detail.kernel) = (caller.who.tid.into(), 0);
        let (to, from) = (detail.bytes.as_mut_ptr().cast(), address as *const c_void);
        match opaque(8 * words) {
            // SAFETY: the helper writes at most the destination's size, and fails on a bad source instead of faulting.
            size @ 1..=DETAIL => unsafe { bpf_probe_read_user(to, size as u32, from) == 0 },
            _ => {
                // A name that cannot be read leaves its kernel unnamed, and loses nothing else.
                // SAFETY: the helper writes at most the destination's size, and fails on a bad source instead of faulting.
                unsafe { bpf_probe_read_user_str(to, DETAIL as u32, from) };
                true
            }
        }
    }))
}
