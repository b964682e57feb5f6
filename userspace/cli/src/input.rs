//! A recording to read: a file, or a pipe that is kept so that it can be read twice.

use crate::console;
use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
    sync::OnceLock,
    time::{Duration, Instant},
};

/// Work that is over sooner gets no progress bar.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Input {
    pub path: PathBuf,
    piped: OnceLock<Vec<u8>>,
    named: Instant,
}

impl From<OsString> for Input {
    fn from(path: OsString) -> Self {
        Self { path: path.into(), piped: OnceLock::new(), named: Instant::now() }
    }
}

impl Input {
    pub fn is_file(&self) -> bool {
        self.path != Path::new("-") && self.path.is_file()
    }

    /// For one pass, as the bytes arrive.
    pub fn stream(&self) -> Result<Box<dyn Read>> {
        if self.path == Path::new("-") {
            return Ok(Box::new(io::stdin()));
        }
        let file = File::open(&self.path).map_err(|error| {
            let is_private = error.kind() == io::ErrorKind::PermissionDenied;
            let fix = if is_private { "a recording is private to whoever made it" } else { "check the path" };
            anyhow!("cannot open {}: {error}; {fix}", self.path.display())
        })?;
        Ok(Box::new(BufReader::new(file)))
    }

    /// From its start, as often as is wanted.
    pub fn open(&self) -> Result<Box<dyn Read + '_>> {
        if self.is_file() {
            return Ok(Box::new(with_progress(self.stream()?, self.path.metadata()?.len(), self.named)));
        }
        if self.piped.get().is_none() {
            let mut bytes = Vec::new();
            self.stream()?.read_to_end(&mut bytes).map_err(|error| self.failure(error))?;
            self.piped.get_or_init(|| bytes);
        }
        let bytes = self.piped.get().expect("it has been read");
        Ok(Box::new(with_progress(&bytes[..], bytes.len() as u64, Instant::now())))
    }

    pub fn failure(&self, error: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("cannot read {}: {error}", self.path.display())
    }
}

/// Shows a bar on a terminal, once the work that began at `since` has taken a while.
pub fn with_progress(input: impl Read, size: u64, since: Instant) -> impl Read {
    Watched {
        input,
        size,
        done: 0,
        since: console::is_interactive(&io::stderr()).then_some(since),
        bar: None,
    }
}

struct Watched<R> {
    input: R,
    size: u64,
    done: u64,
    since: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.done += length as u64;
        if self.since.is_some_and(|since| since.elapsed() > PATIENCE) {
            let style =
                || ProgressStyle::with_template("reading {wide_bar} {percent}%").expect("a valid template");
            let new =
                || ProgressBar::new(self.size).with_style(style()).with_finish(ProgressFinish::AndClear);
            self.bar.get_or_insert_with(new).set_position(self.done);
        }
        Ok(length)
    }
}
