//! What a child does between fork and exec. Only system calls are safe there.

use super::credentials::Credentials;
use rustix::process::{Resource, Rlimit};
use std::{
    io::{self, PipeReader, PipeWriter},
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
};

pub fn become_user(command: &mut Command, user: Credentials) {
    // SAFETY: the closure allocates nothing and takes no lock.
    unsafe {
        command.pre_exec(move || {
            let failed = libc::setgroups(user.groups.len(), user.groups.as_ptr()) != 0
                || libc::setgid(user.gid) != 0
                || libc::setuid(user.uid) != 0;
            if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        })
    };
}

pub fn limit_files(command: &mut Command, limit: Rlimit) {
    // SAFETY: the closure allocates nothing and takes no lock.
    unsafe { command.pre_exec(move || Ok(rustix::process::setrlimit(Resource::Nofile, limit)?)) };
}

/// Makes the child write its pid to the returned reader, and wait until the returned writer closes.
/// If gpuprof dies, that happens by itself, and the command runs unprofiled.
pub fn hold_before_exec(command: &mut Command) -> io::Result<(PipeReader, PipeWriter)> {
    let (pid_reader, pid_writer) = io::pipe()?;
    let (gate_reader, gate_writer) = io::pipe()?;
    let parents_end = gate_writer.as_raw_fd();
    // SAFETY: the closure allocates nothing and takes no lock. The child's copy of `gate_writer` is
    // never dropped, so it is closed only here.
    unsafe {
        command.pre_exec(move || {
            libc::close(parents_end);
            rustix::io::write(&pid_writer, &libc::getpid().to_ne_bytes())?;
            rustix::io::retry_on_intr(|| rustix::io::read(&gate_reader, &mut [0u8]))?;
            Ok(())
        })
    };
    Ok((pid_reader, gate_writer))
}
