//! A binary to hand out: for either processor, and linked against an old glibc.

use crate::{deb::glibc_minor, setup, target_directory};
use anyhow::{Result, ensure};
use std::path::PathBuf;
use xshell::{Shell, cmd};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Processor {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Processor {
    /// Rust's name for it, conda-forge's, and its oldest glibc, as 17 for 2.17.
    fn facts(self) -> (&'static str, &'static str, u32) {
        match self {
            Self::X86_64 => ("x86_64", "64", 17),
            Self::Aarch64 => ("aarch64", "aarch64", 28),
        }
    }

    pub fn tool(self, tool: &str) -> PathBuf {
        let name = self.facts().0;
        setup::cache().join(format!("gcc-{name}/bin/{name}-conda-linux-gnu-{tool}"))
    }
}

/// Returns the binary's path.
pub fn build(shell: &Shell, processor: Processor) -> Result<PathBuf> {
    let (name, platform, glibc) = processor.facts();
    let specs = [
        format!("gxx_impl_linux-{platform} 14.*"),
        format!("sysroot_linux-{platform} 2.{glibc}.*"),
        "patchelf".into(),
    ];
    let tools = setup::conda(shell, &format!("gcc-{name}"), &specs.each_ref().map(String::as_str))?;
    let (target, variable) = (format!("{name}-unknown-linux-gnu"), format!("{name}_unknown_linux_gnu"));
    // Building the standard library would otherwise have every ordinary build start over.
    let directory = target_directory().join(format!("for-{name}"));
    let mut cargo = cmd!(
        shell,
        "cargo build --release --locked --package gpuprof --target {target} --target-dir {directory}"
    )
    .env(format!("CARGO_TARGET_{}_LINKER", variable.to_uppercase()), processor.tool("cc"))
    .env(format!("CC_{variable}"), processor.tool("cc"))
    .env(format!("AR_{variable}"), processor.tool("ar"))
    // This machine's own liblzma would bring its glibc along.
    .env("LZMA_API_STATIC", "1");
    if !shell.path_exists(cmd!(shell, "rustc --print target-libdir --target {target}").quiet().read()?) {
        let source = setup::rust_source(shell)?;
        cargo = cargo
            .arg("-Zbuild-std=std,panic_unwind")
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
    }
    cargo.run()?;
    let binary = target_directory().join(format!("gpuprof-{name}"));
    shell.copy_file(directory.join(format!("{target}/release/gpuprof")), &binary)?;
    // That compiler has programs look for libraries in its own directory.
    cmd!(shell, "{tools}/bin/patchelf --remove-rpath {binary}").run()?;
    ensure!(glibc_minor(shell, &binary)? <= glibc, "{} needs a glibc after 2.{glibc}", binary.display());
    Ok(binary)
}
