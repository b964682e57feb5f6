//! From what the user named to processes.

pub mod cgroup;
mod launch;
mod predict;

pub use launch::{Child, Launch};

use crate::{Caller, Error};
use procfs::process::{Process, all_processes};
use rustc_hash::FxHashMap;
use std::{ffi::OsString, path::PathBuf};

/// Running processes.
#[derive(Clone, Debug)]
pub enum Selection {
    /// A thread's id means its process.
    Pids(Vec<u32>),
    /// Every process with this name, or that runs a Python script or module of this name.
    Name(String),
    Cgroup(PathBuf),
    /// A name, an id, or the start of an id.
    Container(String),
}

pub struct Target {
    name: String,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    /// With the cgroup whose later members count too.
    Running {
        pids: Vec<u32>,
        cgroup: Option<PathBuf>,
    },
    Command(Launch),
}

impl Target {
    pub fn running(selection: &Selection) -> Result<Self, Error> {
        let cgroup = match selection {
            Selection::Cgroup(path) => Some(cgroup::find(path)?),
            Selection::Container(name) => Some(cgroup::of_container(name)?),
            Selection::Pids(_) | Selection::Name(_) => None,
        };
        let pids = match selection {
            Selection::Pids(ids) => ids.iter().map(|&id| process_of(id)).collect::<Result<_, _>>()?,
            Selection::Name(name) => named(name)?,
            Selection::Cgroup(_) | Selection::Container(_) => {
                cgroup.iter().flat_map(|path| cgroup::members(path)).collect()
            }
        };
        let name =
            pids.first().and_then(|&pid| Process::new(pid as i32).ok()?.stat().ok()).map(|stat| stat.comm);
        Ok(Self { name: name.unwrap_or_default(), kind: Kind::Running { pids, cgroup } })
    }

    pub fn command(words: &[OsString], caller: &Caller) -> Result<Self, Error> {
        let launch = Launch::new(words, caller)?;
        Ok(Self { name: launch.name(), kind: Kind::Command(launch) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

fn process_of(id: u32) -> Result<u32, Error> {
    let status = i32::try_from(id).ok().and_then(|id| Process::new(id).ok()?.status().ok());
    let pid = status.ok_or(Error::NoSuchProcess(id))?.tgid as u32;
    match pid {
        _ if pid == std::process::id() => Err(Error::Ourselves(pid)),
        _ if crate::process::live_thread(pid).is_none() => Err(Error::Zombie(pid)),
        _ => Ok(pid),
    }
}

fn named(wanted: &str) -> Result<Vec<u32>, Error> {
    let is_named = |process: &Process| {
        let words = process.cmdline().unwrap_or_default();
        let mut names = words
            .iter()
            .filter(|word| !word.starts_with('-'))
            .map(|word| word.rsplit('/').next().unwrap_or(word));
        let program = names.next();
        let script = names.next().filter(|_| program.is_some_and(|name| name.starts_with("python")));
        [program, script].contains(&Some(wanted)) || process.stat().is_ok_and(|stat| stat.comm == wanted)
    };
    let matches = all_processes().into_iter().flatten().flatten().filter(is_named);
    let pids: Vec<_> = matches.filter_map(|process| process_of(process.pid as u32).ok()).collect();
    if pids.is_empty() { Err(Error::NoSuchName(wanted.into())) } else { Ok(pids) }
}

/// Every process on the machine but gpuprof, by its parent.
pub(crate) fn children_by_parent() -> FxHashMap<u32, Vec<u32>> {
    let mut children: FxHashMap<u32, Vec<u32>> = FxHashMap::default();
    for stat in all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok()) {
        if stat.pid as u32 != std::process::id() {
            children.entry(stat.ppid as u32).or_default().push(stat.pid as u32);
        }
    }
    children
}
