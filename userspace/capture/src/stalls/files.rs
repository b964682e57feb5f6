//! Looking up and opening a target's files, with a scout sent ahead wherever a file system may not answer.

use super::{
    Subject,
    scout::{self, Errand},
};
use crate::{now, process::path_of};
use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags},
    io::Errno,
};
use std::{
    fs::File,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

/// A file system whose code is being sampled is asked this often, in nanoseconds, whether it still answers.
const RECHECK: u64 = 1_000_000_000;

/// The status that the kernel has cached, for which no server is asked.
pub fn quiet_status(file: impl AsFd) -> Option<Statx> {
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID;
    rustix::fs::statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted).ok()
}

fn subject(status: &Statx) -> Subject {
    Subject::File(rustix::fs::makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino)
}

pub(super) fn look_up(root: impl AsFd, path: &Path, only_cached: bool) -> Result<OwnedFd, Errno> {
    // A target's string may hold a NUL. No file has such a name, and a scout would take it for the end of a request.
    if path.as_os_str().as_encoded_bytes().contains(&0) {
        return Err(Errno::NOENT);
    }
    let mut rules = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    rules.set(ResolveFlags::CACHED, only_cached);
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    match rustix::fs::openat2(&root, path, flags, Mode::empty(), rules) {
        // That rule came with Linux 5.12, and the call with 5.6. gVisor has neither.
        Err(Errno::INVAL | Errno::NOSYS) if only_cached => Err(Errno::AGAIN),
        Err(Errno::NOSYS) if is_own_root(&root) => {
            rustix::fs::open(Path::new("/").join(path), flags, Mode::empty())
        }
        found => found,
    }
}

/// No path leads out of gpuprof's own root.
fn is_own_root(directory: impl AsFd) -> bool {
    let place = |status: rustix::fs::Stat| (status.st_dev, status.st_ino);
    rustix::fs::fstat(directory).is_ok_and(|it| Ok(place(it)) == rustix::fs::stat("/").map(place))
}

/// `None` if a file system on the way does not answer.
fn look_up_cautiously(root: &OwnedFd, path: &Path) -> Option<Result<OwnedFd, Errno>> {
    match look_up(root, path, true) {
        Err(Errno::AGAIN) => {
            scout::send(Subject::Path(path.into()), root.as_fd(), Errand::Locate(path), path)?;
            Some(look_up(root, path, false))
        }
        found => Some(found),
    }
}

/// Finds a path without leaving `root`, and without opening it. Only a `cautious` search sends a scout.
pub fn locate(root: &OwnedFd, path: &Path, cautious: bool) -> Option<OwnedFd> {
    if cautious { look_up_cautiously(root, path)? } else { look_up(root, path, false) }.ok()
}

/// Has a scout try a file that the caller will then open without one. `None` if it does not answer.
pub fn try_ahead(root: &OwnedFd, path: &Path) -> Option<()> {
    // A refusal is an answer, and on NFS the caller may be allowed what root is not.
    let Ok(file) = look_up_cautiously(root, path)? else { return Some(()) };
    match quiet_status(&file).filter(|status| is_regular(status) && remote_device(status).is_some()) {
        Some(status) => scout::send(subject(&status), file.as_fd(), Errand::Read, path).map(drop),
        None => Some(()),
    }
}

fn is_regular(status: &Statx) -> bool {
    FileType::from_raw_mode(status.stx_mode.into()).is_file()
}

/// Every file system without a disk of its own has the major number 0.
fn remote_device(status: &Statx) -> Option<u32> {
    (status.stx_dev_major == 0).then_some(status.stx_dev_minor)
}

/// A regular file that answered a moment ago.
pub struct Opened {
    pub file: File,
    /// Its device, if that is no local disk.
    pub remote_device: Option<u32>,
    /// If so, it must not be kept open: closing it asks the daemon, which may have stopped answering by then.
    pub is_on_fuse: bool,
}

/// Merely opening a FIFO or a device can block, or do something, so only a regular file is opened.
pub fn open_regular(located: impl AsFd, name: &Path, cautious: bool) -> Option<Opened> {
    let located = located.as_fd();
    let status = quiet_status(located).filter(is_regular)?;
    let remote_device = remote_device(&status);
    let is_on_fuse = cautious
        && remote_device.is_some()
        && scout::send(subject(&status), located, Errand::Read, name)?.is_on_fuse;
    Some(Opened { file: File::open(path_of(&located)).ok()?, remote_device, is_on_fuse })
}

/// A file system that may stop answering after its files were mapped. Touching a page that is not cached would then hang.
pub struct Remote {
    checked: AtomicU64,
    answers: AtomicBool,
}

impl Remote {
    pub fn answering() -> Self {
        Self { checked: now().into(), answers: true.into() }
    }

    /// `file` is any file on it.
    pub fn answers(&self, file: &File, name: &Path) -> bool {
        if now().saturating_sub(self.checked.load(Ordering::Relaxed)) > RECHECK {
            let ask = |status| scout::send(subject(&status), file.as_fd(), Errand::Status, name);
            self.answers.store(quiet_status(file).and_then(ask).is_some(), Ordering::Relaxed);
            self.checked.store(now(), Ordering::Relaxed);
        }
        self.answers.load(Ordering::Relaxed)
    }
}
