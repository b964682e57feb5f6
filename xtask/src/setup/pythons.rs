//! The CPython builds that layouts are generated from and that the tests run on.

use super::{cache, conda};
use anyhow::Result;
use std::path::PathBuf;
use xshell::Shell;

/// A conda-forge build, named by its version, with a `t` if it is free-threaded.
#[derive(Clone, Copy)]
pub struct Build {
    pub name: &'static str,
}

pub const BUILDS: [Build; 11] = [
    Build::named("3.6"),
    Build::named("3.7"),
    Build::named("3.8"),
    Build::named("3.9"),
    Build::named("3.10"),
    Build::named("3.11"),
    Build::named("3.12"),
    Build::named("3.13"),
    Build::named("3.13t"),
    Build::named("3.14"),
    Build::named("3.14t"),
];

/// Versions that gpuprof has no layout for.
pub const UNKNOWN: [Build; 2] = [Build::named("2.7"), Build::named("3.15")];

impl Build {
    pub const fn named(name: &'static str) -> Self {
        Self { name }
    }

    pub fn version(self) -> &'static str {
        self.name.trim_end_matches('t')
    }

    pub fn minor(self) -> u32 {
        self.version()[2..].parse().expect("a version number")
    }

    fn directory(self) -> String {
        format!("python-{}", self.name)
    }

    pub fn prefix(self) -> PathBuf {
        cache().join(self.directory())
    }

    pub fn executable(self) -> PathBuf {
        self.prefix().join("bin/python")
    }

    /// Returns the interpreter's path.
    pub fn install(self, shell: &Shell) -> Result<PathBuf> {
        let flavour = if self.minor() >= 13 {
            format!("*_cp{}", self.name.replace('.', ""))
        } else {
            "*_cpython".into()
        };
        conda(shell, &self.directory(), &[&format!("python {}.* {flavour}", self.version())])?;
        Ok(self.executable())
    }
}
