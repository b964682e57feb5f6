//! The `cpu` lens: a timer on each CPU, which samples whichever profiled thread it interrupts.

use crate::{
    output::send_event,
    settings::{count, resting},
    stack::{send_kernel_stack, send_stack},
    task::profiled,
};
use aya_ebpf::{EbpfContext, macros::perf_event, programs::PerfEventContext};
use gpuprof_abi::{arch::Registers, event::Kind, settings::Counter};

#[perf_event]
pub fn cpu_sample(context: PerfEventContext) -> u32 {
    let Some(who) = profiled().filter(|_| !resting()) else { return 0 };
    // The context starts with the interrupted registers.
    let in_kernel = !unsafe { &*context.as_ptr().cast::<Registers>() }.in_user_mode();
    let stack = send_stack(who.image);
    if in_kernel && stack != 0 {
        send_kernel_stack(context.as_ptr(), stack);
    }
    if !send_event(Kind::Sample, stack, &who, [u64::from(in_kernel), 0, 0, 0]) {
        count(Counter::LostSamples);
    }
    0
}
