//! Reading the target's source files, with its own user's rights.

use super::Sink;
use crate::process::Home;
use gpuprof_python::{Code, QualifiedNames};
use gpuprof_recording::{Notice, Source, TextId, Writer};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{path::Path, time::SystemTime};

const MAX_FILE: u64 = 2 << 20;
const MAX_EMBEDDED: usize = 64 << 20;
const MAX_PARSED_FILES: usize = 2048;

pub struct Sources {
    /// How many more bytes may go into the recording.
    allowance: usize,
    embedded: FxHashSet<TextId>,
    names: FxHashMap<String, QualifiedNames>,
}

fn read(home: &Home, path: &str) -> Option<Vec<u8>> {
    home.read_as_user(Some(Path::new(path)).filter(|path| path.is_absolute())?, MAX_FILE)
}

impl Sources {
    pub fn new(embed: bool) -> Self {
        Self {
            allowance: if embed { MAX_EMBEDDED } else { 0 },
            embedded: Default::default(),
            names: Default::default(),
        }
    }

    pub fn start_over(&mut self, embed: bool) {
        *self = Self { names: std::mem::take(&mut self.names), ..Self::new(embed) };
    }

    /// `loaded` is when the running code was made from this file, at the latest.
    pub fn embed(&mut self, home: &Home, path: &str, loaded: Option<SystemTime>, writer: &mut Writer<Sink>) {
        let file = writer.text(path);
        if self.allowance > 0
            && self.embedded.insert(file)
            && let Some(content) = read(home, path)
        {
            let changed = home.open(Path::new(path)).and_then(|file| file.metadata().ok()?.modified().ok());
            if changed.zip(loaded).is_some_and(|(changed, loaded)| changed > loaded) {
                let text = format!(
                    "{path} is newer than the code that runs, so its text is left out; line numbers are the running code's"
                );
                return writer.write(Notice { time: 0, text });
            }
            self.allowance = self.allowance.saturating_sub(content.len());
            writer.write(Source { file, content });
        }
    }

    pub fn qualified_name(&mut self, home: &Home, path: &str, code: &Code) -> Option<&str> {
        if self.names.len() > MAX_PARSED_FILES {
            self.names.clear();
        }
        let parse = || {
            read(home, path).map(|source| QualifiedNames::parse(&Source::decode(&source))).unwrap_or_default()
        };
        self.names.entry(path.into()).or_insert_with(parse).get(&code.name, code.first_line)
    }
}
