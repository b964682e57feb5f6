//! The user who called sudo. Commands run as them, and output files are theirs.

use crate::{process::environment, sys::credentials::Credentials};
use procfs::process::Process;
use std::{collections::BTreeMap, env, ffi::OsString};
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

    pub(crate) fn access<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.credentials {
            Some(user) => user.access(work),
            None => work(),
        }
    }

    pub(crate) fn uid(&self) -> u32 {
        self.credentials.as_ref().map_or(rustix::process::geteuid().as_raw(), |user| user.uid)
    }
}

/// The sudo that started gpuprof. It may have forked a copy of itself, to watch a terminal.
fn sudo_process() -> Option<Process> {
    env::var_os("SUDO_UID")?;
    let parent = Process::new(Process::myself().ok()?.stat().ok()?.ppid).ok()?;
    let status = parent.status().ok()?;
    (status.name == "sudo" && status.euid == 0).then_some(parent)
}
