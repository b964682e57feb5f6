//! A TOML file whose mistakes are told by file and line.

use anyhow::{Result, anyhow};
use std::path::Path;

pub struct File<'a> {
    path: &'a Path,
    pub text: String,
}

impl<'a> File<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| anyhow!("cannot read {}: {error}; give a TOML file in UTF-8", path.display()))?;
        Ok(Self { path, text: text.trim_start_matches('\u{FEFF}').into() })
    }

    pub fn place(&self, offset: usize) -> String {
        format!(
            "{}:{}",
            self.path.display(),
            1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
        )
    }

    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            anyhow!("{}: {}", self.place(error.span().map_or(0, |span| span.start)), error.message())
        })
    }
}
