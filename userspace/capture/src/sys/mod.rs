//! The system calls that no safe wrapper offers. All of userspace's `unsafe` is in here.
#![allow(unsafe_code)]

pub mod bpf;
pub mod child;
pub mod credentials;
pub mod mapped;
pub mod perf;

use std::{
    io,
    os::fd::{FromRawFd, OwnedFd},
};
use tokio::io::{Interest, unix::AsyncFd};

/// Takes the result of a system call that makes a descriptor.
///
/// # Safety
/// Nothing else may own the descriptor.
unsafe fn descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}

/// Registers a descriptor with the event loop.
pub fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

/// Whether this process was started with the signal ignored, as `nohup` does it.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Has every thread share one arena, and large blocks go straight back to the kernel.
pub fn keep_the_heap_small() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 512 << 10)] {
        // SAFETY: it takes and returns integers.
        unsafe { libc::mallopt(setting, value) };
    }
}
