//! Which recordings there are, and when each began. Files are taken as long as they were when they were
//! listed, so that a spool reads the same twice.

use crate::{Error, Micros, Reader, Record, Segment, Start};
use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Take},
    ops::Range,
    path::{Path, PathBuf},
};

/// How far below a directory recordings are looked for.
const MAX_DEPTH: u32 = 8;

#[derive(Clone)]
pub struct Part {
    pub path: PathBuf,
    pub size: u64,
    pub start: Start,
    pub segment: Option<Segment>,
}

impl Part {
    pub fn examine(path: &Path) -> Result<Self, Error> {
        let mut part =
            Self { path: path.into(), size: path.metadata()?.len(), start: Start::default(), segment: None };
        let mut reader = part.open()?;
        let Some(Record::Start(start)) = reader.next_record()? else {
            return Err(io::Error::other("it is empty, or damaged at its start").into());
        };
        (part.start, part.segment) =
            (start, if let Some(Record::Segment(it)) = reader.next_record()? { Some(it) } else { None });
        Ok(part)
    }

    pub fn open(&self) -> Result<Reader<Take<BufReader<File>>>, Error> {
        Reader::new(BufReader::new(File::open(&self.path)?).take(self.size))
    }

    /// In Unix time.
    pub fn began(&self) -> Micros {
        self.start.unix_time.saturating_add(self.segment.map_or(0, |segment| segment.from))
    }
}

#[derive(Clone, Default)]
pub struct Catalogue {
    pub parts: Vec<Part>,
    /// One for each file in a directory that could not be read.
    pub warnings: Vec<String>,
}

impl Catalogue {
    /// A file, or every `.gpuprof` file in a directory and below it.
    pub fn add(&mut self, path: &Path) -> Result<(), Error> {
        if path.is_dir() {
            Ok(self.add_directory(path, MAX_DEPTH)?)
        } else {
            Part::examine(path).map(|part| self.parts.push(part))
        }
    }

    fn add_directory(&mut self, directory: &Path, depth: u32) -> io::Result<()> {
        for entry in directory.read_dir()?.flatten() {
            let path = entry.path();
            let added = match entry.file_type() {
                Ok(kind) if kind.is_dir() && depth > 0 => {
                    self.add_directory(&path, depth - 1).map_err(Error::from)
                }
                _ if path.extension().is_some_and(|it| it == "gpuprof") && path.is_file() => self.add(&path),
                _ => Ok(()),
            };
            self.warnings.extend(added.err().map(|error| format!("{} is left out: {error}", path.display())));
        }
        Ok(())
    }

    /// The parts that may reach into the window, by session and in order. A second copy of one is left out.
    pub fn sessions(&self, window: &Range<Micros>) -> Vec<Vec<Part>> {
        let mut sessions: BTreeMap<_, BTreeMap<Micros, &Part>> = BTreeMap::new();
        for part in self.parts.iter().filter(|part| part.began() < window.end) {
            sessions
                .entry((part.start.unix_time, &part.start.host, part.segment.map(|it| it.session)))
                .or_default()
                .insert(part.began(), part);
        }
        let within = |parts: BTreeMap<Micros, &Part>| {
            let first = parts.range(..=window.start).next_back().map_or(0, |entry| *entry.0);
            parts.range(first..).map(|(_, &part)| part.clone()).collect()
        };
        sessions.into_values().map(within).collect()
    }
}
