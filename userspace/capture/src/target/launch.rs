//! Starting a command, held just before its exec until the probes are in place.

use crate::{
    Caller, Error,
    sys::{child, credentials::Credentials},
};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    io::{self, PipeWriter, Read},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{self, Command, ExitStatus},
    thread::{self, JoinHandle},
};

pub struct Launch {
    pub(super) program: PathBuf,
    words: Vec<OsString>,
    environment: BTreeMap<OsString, OsString>,
    user: Option<Credentials>,
    /// From before gpuprof raised its own.
    file_limit: Rlimit,
}

impl Launch {
    pub(super) fn new(words: &[OsString], caller: &Caller) -> Result<Self, Error> {
        let mut launch = Self {
            program: PathBuf::new(),
            words: words.to_vec(),
            environment: caller.environment(),
            user: caller.credentials.clone(),
            file_limit: rustix::process::getrlimit(Resource::Nofile),
        };
        launch.program =
            launch.find(&words[0]).ok_or_else(|| Error::NoSuchCommand(words[0].display().to_string()))?;
        Ok(launch)
    }

    /// Looks a command up as the caller's shell would.
    pub(super) fn find(&self, command: &OsStr) -> Option<PathBuf> {
        if command.as_encoded_bytes().contains(&b'/') {
            return Some(PathBuf::from(command)).filter(|path| path.exists());
        }
        let is_program = |path: &PathBuf| {
            let status = match &self.user {
                Some(user) => user.access(|| path.metadata()),
                None => path.metadata(),
            };
            status.is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let path = self.environment.get(OsStr::new("PATH")).map_or(OsStr::new("/usr/bin:/bin"), |path| path);
        // With a dot in front, an empty entry means the current directory, and no second search follows.
        env::split_paths(path).map(|directory| Path::new(".").join(directory).join(command)).find(is_program)
    }

    pub(super) fn name(&self) -> String {
        self.program.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// A command with the caller's identity and environment.
    pub(super) fn as_caller(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.environment);
        child::limit_files(&mut command, self.file_limit);
        if let Some(user) = &self.user {
            child::become_user(&mut command, user.clone());
        }
        command
    }

    pub fn hold(&self) -> Result<Held, Error> {
        let mut command = self.as_caller(&self.program);
        command.arg0(&self.words[0]).args(&self.words[1..]);
        let (mut pid_reader, gate) =
            child::hold_before_exec(&mut command).map_err(Error::system("make a pipe"))?;
        // `spawn` returns only once the child has run exec.
        let spawning = thread::spawn(move || command.spawn());
        let mut pid = [0; 4];
        let arrived = pid_reader.read_exact(&mut pid);
        let command = self.words[0].display().to_string();
        let held = Held { pid: u32::from_ne_bytes(pid), gate: Some(gate), spawning: Some(spawning), command };
        match arrived {
            Ok(()) => Ok(held),
            Err(source) => {
                Err(held.release().err().unwrap_or(Error::System { doing: "start the command", source }))
            }
        }
    }
}

/// A child that has not run its command yet. Dropped, it never does.
pub struct Held {
    pub pid: u32,
    gate: Option<PipeWriter>,
    spawning: Option<JoinHandle<io::Result<process::Child>>>,
    command: String,
}

impl Held {
    pub fn release(mut self) -> Result<Child, Error> {
        self.gate = None;
        let spawned =
            self.spawning.take().and_then(|thread| thread.join().ok()).expect("spawning does not panic");
        spawned.map(Child).map_err(|source| Error::CannotRun { command: self.command.clone(), source })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(pid) = Pid::from_raw(self.pid as i32).filter(|_| self.gate.is_some()) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

pub struct Child(process::Child);

impl Child {
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }

    /// Passes on a signal that was meant for the command, since gpuprof stands in its place.
    pub fn forward(&mut self, signal: crate::signals::Signal) {
        if let Some(number) = Signal::from_named_raw(signal.number).filter(|_| !signal.from_terminal)
            && self.status().is_none()
        {
            let _ = rustix::process::kill_process(Pid::from_child(&self.0), number);
        }
    }
}
