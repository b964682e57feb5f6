//! The files that a command will map, so that they can be probed before its first instruction.

use super::Launch;
use crate::sys::mapped;
use gpuprof_elf::Elf;
use std::{
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Stdio,
};

/// The kernel's own limit on scripts whose interpreters are scripts.
const MAX_SCRIPTS: u32 = 4;

impl Launch {
    pub fn likely_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        self.add_program(&self.program, MAX_SCRIPTS, &mut files);
        files
    }

    fn add_program(&self, program: &Path, scripts: u32, files: &mut Vec<PathBuf>) -> Option<()> {
        let content = mapped::map(&File::open(Some(program).filter(|path| path.is_file())?).ok()?).ok()?;
        if let Some(script) = content.strip_prefix(b"#!") {
            let line = script.split(|&byte| byte == b'\n').next()?;
            // Both `env` and the program that it is asked for.
            let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            for interpreter in words.take(2).filter_map(|word| self.find(OsStr::from_bytes(word))) {
                self.add_program(&interpreter, scripts.checked_sub(1)?, files);
            }
            return Some(());
        }
        let elf = Elf::parse(content).ok()?;
        files.push(program.into());
        // This resolves the libraries, with `LD_PRELOAD` and every search path, and runs none of them.
        let loader = Path::new(OsStr::from_bytes(elf.loader()?));
        let mut list = self.as_caller(loader);
        let listing =
            list.arg("--list").arg(program.canonicalize().ok()?).stdin(Stdio::null()).output().ok()?.stdout;
        let libraries = String::from_utf8_lossy(&listing).into_owned();
        let paths = libraries.lines().filter_map(|line| line.rsplit_once(" (0x")?.0.rsplit("=> ").next());
        files.extend(paths.map(|path| PathBuf::from(path.trim())).filter(|path| path.is_file()));
        Some(())
    }
}
