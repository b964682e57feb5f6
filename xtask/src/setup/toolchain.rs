//! What stable Rust needs in order to build for BPF.

use super::{conda, once};
use anyhow::{Context, Result};
use std::{os::unix::fs::symlink, path::PathBuf};
use xshell::{Shell, cmd};

const BPF_LINKER: &str = "0.13.0";

/// One line of `rustc -vV`.
fn rustc_field(shell: &Shell, name: &str) -> Result<String> {
    let text = cmd!(shell, "rustc -vV").quiet().read()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("rustc does not report its {name}"))?.to_owned())
}

fn sysroot(shell: &Shell) -> Result<PathBuf> {
    Ok(cmd!(shell, "rustc --print sysroot").quiet().read()?.into())
}

/// The directory that holds the source of `core`, which has no prebuilt copy for BPF.
pub fn rust_source(shell: &Shell) -> Result<PathBuf> {
    let library = "lib/rustlib/src/rust/library";
    let own = sysroot(shell)?.join(library);
    if own.exists() {
        return Ok(own);
    }
    let spec = format!("rust-src =={}", rustc_field(shell, "release")?);
    let fetched = conda(shell, "rust-src", &[&spec]).context("try `rustup component add rust-src`")?;
    Ok(fetched.join(library))
}

/// Builds the linker against the toolchain's own LLVM, whose bitcode it must read.
pub fn bpf_linker(shell: &Shell) -> Result<PathBuf> {
    let llvm = rustc_field(shell, "LLVM version")?;
    let libraries = sysroot(shell)?.join("lib");
    let recipe = format!("{BPF_LINKER} {llvm} {}", libraries.display());
    let root = once(shell, "bpf-linker", &recipe, |root| {
        let name = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let library =
            shell.read_dir(&libraries)?.into_iter().find(|path| name(path).starts_with("libLLVM.so."));
        let library = library.context("this toolchain has no shared LLVM; use one from rustup")?;
        let links = shell.create_dir(root.join("llvm/lib"))?;
        symlink(&library, links.join("libLLVM.so"))?;
        symlink(&library, links.join(name(&library)))?;
        let feature = format!("llvm-{}", llvm.split('.').next().unwrap_or_default());
        let options = ["--version", BPF_LINKER, "--no-default-features", "--features", &feature];
        let install = cmd!(shell, "cargo install --quiet bpf-linker {options...} --root {root}");
        Ok(install.env("LLVM_PREFIX", root.join("llvm")).run()?)
    })?;
    Ok(root.join("bin/bpf-linker"))
}
