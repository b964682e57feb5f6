//! The links that aya lacks: multi-uprobe links, perf links that another thread can make, and an
//! iterator that can be read more than once.

use super::descriptor;
use aya_obj::{
    Function,
    generated::{
        bpf_attach_type::{BPF_PERF_EVENT, BPF_TRACE_ITER, BPF_TRACE_UPROBE_MULTI},
        bpf_attr, bpf_cmd, bpf_prog_type,
    },
};
use std::{
    ffi::CStr,
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
};
use zerocopy::{FromBytes, IntoBytes};

/// Lets aya's maps hold the types of `gpuprof_abi`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: these bounds say that `T` has no padding, and that any bytes are a valid `T`.
unsafe impl<T: FromBytes + IntoBytes + Copy + 'static> aya::Pod for Plain<T> {}

/// # Safety
/// The command must return a descriptor, and what `fill` points at must outlive the call.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the kernel wants unused fields to be zero; the rest is the caller's promise.
    unsafe {
        let mut attributes: bpf_attr = mem::zeroed();
        fill(&mut attributes);
        descriptor(libc::syscall(libc::SYS_bpf, command as u32, &raw mut attributes, size_of::<bpf_attr>()))
    }
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: `btf` is borrowed throughout.
    unsafe {
        bpf(bpf_cmd::BPF_BTF_LOAD, |attributes| {
            attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
            attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
        })
    }
}

/// When a uprobe's program runs.
#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Entry,
    Return,
    /// At the entry, and then at the return unless it declines.
    Session,
}

impl When {
    fn attach_type(self) -> u32 {
        const BPF_TRACE_UPROBE_SESSION: u32 = 57;
        if self == Self::Session { BPF_TRACE_UPROBE_SESSION } else { BPF_TRACE_UPROBE_MULTI as u32 }
    }
}

pub fn load_multi_uprobe(
    function: &Function,
    when: When,
    license: &CStr,
    btf: BorrowedFd,
) -> io::Result<OwnedFd> {
    let signatures = function.func_info.func_info_bytes();
    // SAFETY: every buffer is borrowed throughout.
    unsafe {
        bpf(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            let load = &mut attributes.__bindgen_anon_3;
            load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
            load.expected_attach_type = when.attach_type();
            load.insns = function.instructions.as_ptr() as u64;
            load.insn_cnt = function.instructions.len() as u32;
            load.license = license.as_ptr() as u64;
            load.prog_btf_fd = btf.as_raw_fd() as u32;
            load.func_info = signatures.as_ptr() as u64;
            load.func_info_cnt = function.func_info.len() as u32;
            load.func_info_rec_size = function.func_info_rec_size as u32;
            // The last byte stays zero.
            load.prog_name[..15]
                .iter_mut()
                .zip(function.name.bytes())
                .for_each(|(slot, byte)| *slot = byte as _);
        })
    }
}

pub struct MultiUprobe<'a> {
    pub path: &'a CStr,
    /// Each probe's file offset and cookie. They are set in this order.
    pub points: &'a [(u64, u64)],
    pub pid: std::num::NonZeroU32,
    pub when: When,
}

pub fn link_multi_uprobe(program: BorrowedFd, probe: &MultiUprobe) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probe.points.iter().copied().unzip();
    // SAFETY: every buffer is borrowed throughout.
    unsafe {
        bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            let link = &mut attributes.link_create;
            link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            link.attach_type = probe.when.attach_type();
            let multi = &mut link.__bindgen_anon_3.uprobe_multi;
            multi.path = probe.path.as_ptr() as u64;
            multi.offsets = offsets.as_ptr() as u64;
            multi.cookies = cookies.as_ptr() as u64;
            multi.cnt = offsets.len() as u32;
            multi.flags = (probe.when == When::Return).into();
            multi.pid = probe.pid.get();
        })
    }
}

/// The link keeps the event alive.
pub fn link_perf_event(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    // SAFETY: nothing is pointed at.
    unsafe {
        bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            let link = &mut attributes.link_create;
            link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            link.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
            link.attach_type = BPF_PERF_EVENT as u32;
            link.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
        })
    }
}

pub fn link_iterator(program: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: nothing is pointed at.
    unsafe {
        bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            attributes.link_create.attach_type = BPF_TRACE_ITER as u32;
        })
    }
}

pub fn open_iterator(link: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: nothing is pointed at.
    unsafe {
        bpf(bpf_cmd::BPF_ITER_CREATE, |attributes| attributes.iter_create.link_fd = link.as_raw_fd() as u32)
    }
}
