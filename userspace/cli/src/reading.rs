//! What every command that reads a recording shares.

use crate::{console, input::Input, values};
use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use gpuprof_analysis::{Frames, Metric, Profile, Scope, View, ViewOptions};
use gpuprof_capture::Caller;
use gpuprof_report::Terminal;
use regex::Regex;
use std::{
    io::{self, BufWriter, IsTerminal, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

#[derive(Args)]
pub struct Reading {
    /// A recording from `attach` or `run`; - for stdin
    pub recording: Input,
    #[command(flatten)]
    pub choosing: Choosing,
}

#[derive(Args)]
pub struct Choosing {
    /// cpu (the default, where one is needed), wall, gil, gil-held, calls, gpu-wait, gpu-launches, gpu-copied, probes, or POOL-allocated, POOL-count, POOL-peak or POOL-live, where POOL is rss, heap, gpu or tensor
    #[arg(short, long)]
    pub metric: Option<Metric>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Args)]
pub struct Tabling {
    /// How many rows each table has
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Tabling {
    pub fn print(&self, value: &impl serde::Serialize, as_text: impl FnOnce(&mut Terminal)) -> Result<()> {
        if self.json {
            return console::print_json(value);
        }
        let mut terminal = console::terminal(&io::stdout());
        as_text(&mut terminal);
        Ok(io::stdout().write_all(terminal.into_text().as_bytes())?)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
struct Filters {
    /// Only these processes
    #[arg(long, value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only the threads with this id or name; may be repeated
    #[arg(long)]
    thread: Vec<String>,
    /// Only from this long after the capture began
    #[arg(long, value_parser = values::duration, value_name = "DURATION")]
    from: Option<Duration>,
    /// Only until this long after the capture began
    #[arg(long, value_parser = values::duration, value_name = "DURATION")]
    to: Option<Duration>,
    /// Only the stacks with a frame that matches
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,
    /// Leave out the stacks with a frame that matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,
    /// Which frames of each stack to show
    #[arg(long, value_enum, default_value = "mixed")]
    frames: FrameChoice,
    /// Count exactly the code under this path as your own; may be repeated
    #[arg(long, value_name = "PATH")]
    own: Vec<PathBuf>,
    /// Show the Python interpreter's own plumbing too
    #[arg(long)]
    interpreter_frames: bool,
    /// Label native frames by file and line where they are known, instead of by library
    #[arg(long)]
    native_lines: bool,
    /// Put every stack under its thread's name
    #[arg(long)]
    threads: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FrameChoice {
    Mixed,
    Python,
    Native,
    Own,
}

impl From<FrameChoice> for Frames {
    fn from(choice: FrameChoice) -> Self {
        match choice {
            FrameChoice::Mixed => Self::Mixed,
            FrameChoice::Python => Self::Python,
            FrameChoice::Native => Self::Native,
            FrameChoice::Own => Self::Own,
        }
    }
}

impl Choosing {
    pub fn scope(&self) -> Result<Scope> {
        let Filters { pid, thread, from, to, .. } = &self.filters;
        if from.zip(*to).is_some_and(|(from, to)| from >= to) {
            return Err(values::usage_error("--from must be before --to"));
        }
        Ok(Scope {
            pids: pid.clone(),
            threads: thread.clone(),
            from: from.map_or(0, values::micros),
            to: to.map(values::micros),
        })
    }

    pub fn profile(&self, input: &Input) -> Result<Profile> {
        let scope = self.scope()?;
        let profile = Profile::read(input.open()?, scope).map_err(|error| input.failure(error))?;
        profile.scope.check(&profile.tables)?;
        let length = gpuprof_report::units::time(profile.duration);
        ensure!(
            self.filters.from.is_none() || profile.scope.from < profile.duration,
            "--from is past the end: the recording is {length} long"
        );
        Ok(profile)
    }

    pub fn options(&self, input: &Input) -> ViewOptions {
        let filters = &self.filters;
        // The recording may have a path as it was typed, or with its links resolved. A `.` in it is another
        // machine's build directory.
        let spellings = |path: &PathBuf| {
            [
                std::path::absolute(path).ok(),
                path.canonicalize().ok(),
                Some(path.clone()).filter(|path| !path.starts_with(".") && !path.starts_with("..")),
            ]
        };
        ViewOptions {
            frames: filters.frames.into(),
            focus: filters.focus.clone(),
            ignore: filters.ignore.clone(),
            own: filters.own.iter().flat_map(spellings).flatten().collect(),
            interpreter_frames: filters.interpreter_frames,
            native_lines: filters.native_lines,
            threads: filters.threads,
            recording: quoted(&input.path),
        }
    }

    /// The metric that was asked for, which the recording must have.
    pub fn checked_metric(&self, profile: &Profile) -> Result<Metric> {
        let metric = self.metric.unwrap_or(profile.default_metric());
        let lens = metric.lens();
        ensure!(
            profile.start.has(lens) || profile.start.lenses.is_empty(),
            "this recording has no {metric}: it was made without the {lens} lens, so capture again with `--lenses {lens}`"
        );
        profile.unavailable(metric).map_or(Ok(metric), |why| Err(anyhow!(why)))
    }
}

impl Reading {
    pub fn profile(&self) -> Result<Profile> {
        self.choosing.profile(&self.recording)
    }

    pub fn view<'a>(&self, profile: &'a Profile) -> View<'a> {
        View::new(profile, self.choosing.options(&self.recording))
    }

    /// As [`Choosing::checked_metric`], for output that has no room of its own for warnings.
    pub fn metric_with_warnings(&self, view: &View) -> Result<Metric> {
        let profile = view.profile;
        let metric = self.choosing.checked_metric(profile)?;
        profile
            .damage
            .iter()
            .map(ToString::to_string)
            .chain(profile.caveats(metric))
            .for_each(|text| console::warn(&text));
        if view.total(metric) == 0 {
            let why = if profile.costs(metric).is_empty() {
                "nothing was recorded for"
            } else {
                "the filters leave nothing of"
            };
            console::warn(&format!("{why} {metric}"));
        }
        Ok(metric)
    }

    pub fn write(
        &self,
        path: Option<&Path>,
        render: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        write(path, &[&self.recording], render)
    }
}

/// Writes to the file, or to stdout for none or `-`.
pub fn write(
    path: Option<&Path>,
    inputs: &[&Input],
    render: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let Some(path) = path.filter(|&path| path != Path::new("-")) else {
        return Ok(buffered(io::stdout().lock(), render)?);
    };
    ensure!(
        !inputs.iter().any(|input| is_same_file(path, &input.path)),
        "{} is the recording itself: choose another output",
        path.display()
    );
    let file = Caller::find().create(path, 0o666)?.begin()?;
    buffered(file, render).map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
}

/// For output that is not text for people.
pub fn refuse_terminal(path: Option<&Path>, example: &str) -> Result<()> {
    match path.is_none() && io::stdout().is_terminal() {
        true => Err(values::usage_error(&format!("this is of no use on a terminal: add `-o {example}`"))),
        false => Ok(()),
    }
}

/// As a shell would take it.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or(text.to_string(), String::from)
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity =
        |path: &Path| path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

pub fn buffered(output: impl Write, render: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(1 << 16, output);
    render(&mut output)?;
    output.flush()
}
