//! The scout: gpuprof's own binary, started again to try a file that may never answer.
//!
//! It must be a process. A thread that waits on FUSE cannot be killed, and would keep gpuprof from exiting.

use super::{LOOK, Subject, await_answer, leave_behind, patience_for};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{AtFlags, Mode, OFlags, StatxFlags},
    process::Signal,
};
use std::{
    cell::RefCell,
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, Read, Write},
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::Path,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

/// Its `argv[0]`, by which it knows what it is.
const NAME: &str = "gpuprof-scout";
const FUSE: u64 = 0x6573_5546;
/// The file systems whose files the scout also reads: FUSE, overlay and NFS. On one such as sysfs, a read may do something.
const READ_ON: [u64; 3] = [FUSE, 0x794c_7630, 0x6969];

/// Whether this binary calls [`serve_if_scout`]. Any other, such as a test, would run its own `main` again.
static CAN_START: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub(super) enum Errand<'a> {
    /// Look up this path within the directory.
    Locate(&'a Path),
    /// Ask the file system itself for the file's status.
    Status,
    /// Do that, and then open, read and close it.
    Read,
}

pub(super) struct Answer {
    pub is_on_fuse: bool,
}

/// If this process is a scout, it runs errands until gpuprof ends, and never returns. Call it first in `main`.
pub fn serve_if_scout() {
    if std::env::args_os().next().is_none_or(|name| name != NAME) {
        return CAN_START.store(true, Ordering::Relaxed);
    }
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    for request in io::stdin().lock().split(0).map_while(Result::ok) {
        let is_on_fuse = run(&request).unwrap_or(false);
        if rustix::io::write(io::stdout(), &[is_on_fuse.into()]).is_err() {
            break;
        }
    }
    std::process::exit(0);
}

/// A request is a letter, a link to one of gpuprof's descriptors, a space, and a path. A failure is an answer too.
fn run(request: &[u8]) -> Option<bool> {
    let (&letter, rest) = request.split_first()?;
    let (link, path) = rest.split_at(rest.iter().position(|&byte| byte == b' ')?);
    let (link, path) = (OsStr::from_bytes(link), Path::new(OsStr::from_bytes(&path[1..])));
    let file = rustix::fs::open(link, OFlags::PATH, Mode::empty()).ok()?;
    if letter == b'L' {
        return super::files::look_up(&file, path, false).ok().map(|_| false);
    }
    rustix::fs::statx(&file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS)
        .ok()?;
    let kind = (letter == b'R').then(|| rustix::fs::fstatfs(&file))?.ok()?.f_type as u64;
    if READ_ON.contains(&kind) {
        let _ = File::open(crate::process::path_of(&file)).and_then(|mut file| file.read(&mut [0]));
    }
    Some(kind == FUSE)
}

struct Scout(Child);

impl Scout {
    fn start() -> io::Result<Self> {
        if !CAN_START.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut command = Command::new("/proc/self/exe");
        // It has a group of its own, so that no signal for the job reaches it.
        command.arg0(NAME).process_group(0).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// `None` if it has yet to answer. One that has died gives an error.
    fn answer(&mut self, wait: Duration) -> Option<io::Result<Answer>> {
        let (pipe, mut byte) = (self.0.stdout.as_mut()?, [0]);
        let timeout = Timespec::try_from(wait).ok()?;
        poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&timeout)).ok().filter(|&ready| ready > 0)?;
        Some(pipe.read_exact(&mut byte).map(|()| Answer { is_on_fuse: byte[0] != 0 }))
    }
}

impl Drop for Scout {
    /// One that is stuck is never dropped, so this cannot wait for long.
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

thread_local! {
    static SCOUT: RefCell<Option<Scout>> = const { RefCell::new(None) };
}

/// Starts this thread's scout ahead of need, which must be before any probe is removed.
///
/// Until its exec, a new process has a copy of every descriptor. If a probe's link is closed just then, the copy is the last,
/// and the scout waits out a grace period for each such link before it answers.
pub fn start_scout() {
    SCOUT.with_borrow_mut(|scout| *scout = scout.take().or_else(|| Scout::start().ok()));
}

/// Has a scout run an errand on `file`, which the user knows as `name`. `None` if it got no answer.
pub(super) fn send(subject: Subject, file: BorrowedFd, errand: Errand, name: &Path) -> Option<Answer> {
    // With no scout to be had, the capture must take its chance.
    const UNTRIED: Answer = Answer { is_on_fuse: false };
    let looks = patience_for(&subject)?;
    let Ok(mut scout) = SCOUT.take().map_or_else(Scout::start, Ok) else { return Some(UNTRIED) };
    let (letter, path) = match errand {
        Errand::Locate(path) => ('L', path),
        Errand::Status => ('S', Path::new("")),
        Errand::Read => ('R', Path::new("")),
    };
    let head = format!("{letter}/proc/{}/fd/{} ", std::process::id(), file.as_raw_fd());
    let _ =
        scout.0.stdin.as_mut()?.write_all(&[head.as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat());
    match await_answer(scout.0.id(), looks, || scout.answer(LOOK)) {
        Some(Ok(answer)) => {
            SCOUT.set(Some(scout));
            Some(answer)
        }
        Some(Err(_)) => Some(UNTRIED),
        None => {
            let notice = format!(
                "{} does not answer, so names or source may be missing until it does",
                name.display()
            );
            leave_behind(subject, notice, move || scout.answer(Duration::ZERO).is_some());
            None
        }
    }
}
