//! Older kernels to boot in QEMU. Each verifier accepts a little less than the next.

use super::{apt, cache, once};
use anyhow::Result;
use std::path::PathBuf;
use xshell::{Shell, cmd};

/// Debian 12 has both. Elsewhere the tests of a missing one are skipped.
pub const SERIES: [&str; 2] = ["6.1", "6.12"];

pub fn image(series: &str) -> PathBuf {
    cache().join(format!("linux-{series}/vmlinuz"))
}

pub fn install(shell: &Shell) -> Result<()> {
    apt(shell, &["busybox-static", "cpio", "qemu-system-x86"])?;
    for series in SERIES.into_iter().filter(|series| !image(series).exists()) {
        let pattern = format!("^linux-image-{}\\..*-cloud-amd64-unsigned$", series.replace('.', "\\."));
        let found = cmd!(shell, "apt-cache search --names-only {pattern}").quiet().read()?;
        let Some(package) = found.lines().filter_map(|line| line.split(' ').next()).max() else { continue };
        once(shell, &format!("linux-{series}"), package, |directory| {
            let _inside = shell.push_dir(shell.create_dir(directory)?);
            cmd!(shell, "apt-get download -qq {package}").run()?;
            let unpack = "dpkg-deb --fsys-tarfile *.deb | tar -xO --wildcards './boot/vmlinuz*' >part && mv part vmlinuz && rm *.deb";
            Ok(cmd!(shell, "sh -c {unpack}").run()?)
        })?;
    }
    Ok(())
}
