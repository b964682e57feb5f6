//! The user who called sudo. Commands run as them, and output files are theirs.

use crate::{Error, process::environment, sys::credentials::Credentials};
use procfs::process::Process;
use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};
use uzers::os::unix::UserExt;

/// The variables that sudo points at root.
const RESET_BY_SUDO: [&str; 7] = ["HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "USER", "USERNAME"];

pub struct Caller {
    /// `None` unless another user made gpuprof root.
    pub(crate) credentials: Option<Credentials>,
}

impl Caller {
    pub fn find() -> Self {
        let number = |name| env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
        let ids = number("SUDO_UID").filter(|&uid| uid != 0).zip(number("SUDO_GID"));
        let credentials = ids.filter(|_| rustix::process::geteuid().is_root()).map(|(uid, gid)| {
            let groups =
                uzers::get_user_by_uid(uid).and_then(|user| uzers::get_user_groups(user.name(), gid));
            // The list is padded with zeros, which would make the user a member of root's group.
            let groups =
                groups.into_iter().flatten().map(|group| group.gid()).filter(|&id| id != 0 && id != gid);
            Credentials { uid, gid, groups: [gid].into_iter().chain(groups).collect() }
        });
        Self { credentials }
    }

    /// The environment that a command would have had without sudo, which clears most of it. Without
    /// this, `sudo gpuprof run -- python` would leave the user's virtualenv.
    pub(crate) fn environment(&self) -> BTreeMap<OsString, OsString> {
        let mut variables: BTreeMap<_, _> = env::vars_os().collect();
        if let Some(user) = self.credentials.as_ref().and_then(|user| uzers::get_user_by_uid(user.uid)) {
            variables.insert("HOME".into(), user.home_dir().into());
            variables.extend(["USER", "LOGNAME"].map(|name| (name.into(), user.name().into())));
        }
        let Some(sudo) = sudo_process() else { return variables };
        let arguments = sudo.cmdline().unwrap_or_default();
        let was_given =
            |name: &str| arguments.iter().any(|word| word.split_once('=').is_some_and(|set| set.0 == name));
        for (name, value) in environment(sudo.pid as u32) {
            let was_reset = RESET_BY_SUDO.iter().any(|&reset| name == reset && !was_given(reset));
            if was_reset || !variables.contains_key(&name) {
                variables.insert(name, value);
            }
        }
        variables
    }

    /// Opens a file for writing, and leaves its content until [`OutputFile::begin`]. A file that
    /// exists is opened with the caller's rights alone.
    pub fn create(&self, path: &Path, mode: u32) -> Result<OutputFile, Error> {
        let create = || File::options().read(true).write(true).create_new(true).mode(mode).open(path);
        let existing = || self.access(|| File::options().write(true).open(path));
        let opened = match self.access(create) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                refuse_planted_link(path, self.uid()).and_then(|()| existing()).map(|file| (file, false))
            }
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && let Some(user) = &self.credentials =>
            {
                let file = create().map_err(|_| error);
                file.and_then(|file| fchown(&file, Some(user.uid), Some(user.gid)).map(|()| (file, true)))
            }
            created => created.map(|file| (file, true)),
        };
        let (file, is_new) = opened.map_err(|source| Error::Output { path: path.into(), source })?;
        Ok(OutputFile { file, path: path.into(), mode, remove_on_drop: is_new })
    }

    fn access<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.credentials {
            Some(user) => user.access(work),
            None => work(),
        }
    }

    fn uid(&self) -> u32 {
        self.credentials.as_ref().map_or(rustix::process::geteuid().as_raw(), |user| user.uid)
    }
}

fn refuse_planted_link(path: &Path, caller: u32) -> io::Result<()> {
    let entry = fs::symlink_metadata(path)?;
    if entry.is_symlink() && entry.uid() != caller && entry.uid() != 0 {
        return Err(io::Error::other("it is a symbolic link that another user made"));
    }
    Ok(())
}

/// The sudo that started gpuprof. It may have forked a copy of itself, to watch a terminal.
fn sudo_process() -> Option<Process> {
    env::var_os("SUDO_UID")?;
    let parent = Process::new(Process::myself().ok()?.stat().ok()?.ppid).ok()?;
    let status = parent.status().ok()?;
    (status.name == "sudo" && status.euid == 0).then_some(parent)
}

/// A file that is known to be writable. If it was made for this and is never begun, it is removed.
pub struct OutputFile {
    file: File,
    path: PathBuf,
    mode: u32,
    remove_on_drop: bool,
}

impl OutputFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Empties the file, and returns it.
    pub fn begin(&mut self) -> Result<File, Error> {
        self.remove_on_drop = false;
        self.emptied().map_err(|source| Error::Output { path: self.path.clone(), source })
    }

    fn emptied(&self) -> io::Result<File> {
        let status = self.file.metadata()?;
        if status.is_file() {
            self.file.set_len(0)?;
            // Some file systems, such as WSL's view of a Windows drive, have no modes.
            let _ =
                rustix::fs::fchmod(&self.file, rustix::fs::Mode::from_raw_mode(status.mode() & self.mode));
        }
        self.file.try_clone()
    }

    /// The same file for reading, whatever has become of its name; `None` if it is a pipe or a device.
    pub fn reopen(&self) -> Option<File> {
        self.file.metadata().ok().filter(|status| status.is_file())?;
        File::open(crate::process::path_of(&self.file)).ok()
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if self.remove_on_drop {
            let _ = fs::remove_file(&self.path);
        }
    }
}
