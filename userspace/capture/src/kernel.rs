//! What the running kernel can do, and whether this process may ask it to.

use crate::{Error, sys::seccomp};
use btf_rs::{Btf, Type};
use std::{fs, os::unix::fs::MetadataExt, path::Path, sync::LazyLock};

pub const BTF: &str = "/sys/kernel/btf/vmlinux";
pub const UPROBE_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";
/// Of the helpers that the probes call, these came last, with Linux 5.15.
const NEWEST_HELPERS: [&str; 2] = ["BPF_FUNC_get_attach_cookie", "BPF_FUNC_task_pt_regs"];

#[derive(Clone, Debug)]
pub struct Kernel {
    pub release: String,
    version: [u32; 3],
}

impl Kernel {
    pub fn running() -> Self {
        Self::named(&rustix::system::uname().release().to_string_lossy())
    }

    fn named(release: &str) -> Self {
        let mut numbers =
            release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
        Self { release: release.into(), version: [(); 3].map(|()| numbers.next().unwrap_or(0)) }
    }

    pub fn is_wsl(&self) -> bool {
        self.release.to_lowercase().contains("microsoft")
    }

    /// Fails if it is too old for the probes. RHEL's kernels keep an old number and get new features, so those decide.
    pub fn check_age(&self) -> Result<(), Error> {
        self.check_age_by(has_helper)
    }

    fn check_age_by(&self, has_helper: fn(&str) -> bool) -> Result<(), Error> {
        match self.version {
            _ if self.release.ends_with("-Microsoft") => Err(Error::Wsl1),
            // No distribution's kernel has so bare a name.
            _ if self.release == "4.4.0" => Err(Error::Gvisor),
            version if version >= [5, 15, 0] || NEWEST_HELPERS.into_iter().all(has_helper) => Ok(()),
            _ if self.is_wsl() => Err(Error::OldWsl(self.release.clone())),
            _ => Err(Error::OldKernel(self.release.clone())),
        }
    }

    /// Whether a probe can safely add to a map that is not preallocated.
    pub fn allocates_in_probes(&self) -> bool {
        self.version >= [6, 1, 0]
    }

    /// They exist from 6.6, but until 6.10 they see only the first thread of a process.
    pub fn has_multi_uprobes(&self) -> bool {
        self.version >= [6, 10, 0] && std::env::var_os("GPUPROF_NO_MULTI_UPROBE").is_none()
    }

    pub fn has_uprobe_sessions(&self) -> bool {
        self.has_multi_uprobes()
            && self.version >= [6, 13, 0]
            && std::env::var_os("GPUPROF_NO_UPROBE_SESSION").is_none()
    }

    /// Whether a return probe makes a system call of its own, which seccomp filters see and do not expect. Distributions
    /// take both that call and its exemption into older kernels, so the kernel is tried if it can be.
    pub fn return_probes_trip_seccomp(&self) -> bool {
        static TRIED: LazyLock<Option<bool>> = LazyLock::new(|| match cfg!(target_arch = "x86_64") {
            true => seccomp::is_filtered(seccomp::URETPROBE),
            false => Some(false),
        });
        TRIED.unwrap_or_else(|| self.is_known_to_trip_seccomp())
    }

    fn is_known_to_trip_seccomp(&self) -> bool {
        ([6, 11, 0]..[6, 12, 14]).contains(&self.version) || ([6, 13, 0]..[6, 13, 3]).contains(&self.version)
    }

    pub fn return_probes_keep_shadow_stacks(&self) -> bool {
        self.version >= [6, 11, 0]
    }
}

/// Any user may ask, since the kernel's types list its helpers.
fn has_helper(name: &str) -> bool {
    let Ok(btf) = Btf::from_file(BTF) else { return false };
    btf.resolve_types_by_name("bpf_func_id").unwrap_or_default().iter().any(|kind| {
        matches!(kind, Type::Enum(all) if all.members.iter().any(|it| btf.resolve_name(it).is_ok_and(|it| it == name)))
    })
}

pub fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

pub fn check_btf() -> Result<(), Error> {
    fs::metadata(BTF).ok().filter(|file| file.len() > 0).map(drop).ok_or(Error::NoBtf)
}

pub fn check_uprobes() -> Result<(), Error> {
    Path::new(UPROBE_TYPE).exists().then_some(()).ok_or(Error::NoUprobes)
}

/// The inode number of this process's pid namespace.
pub fn pid_namespace() -> Result<u32, Error> {
    let own = std::process::id().to_string();
    if !fs::read_link("/proc/self").is_ok_and(|link| link == Path::new(&own)) {
        return Err(Error::ForeignProc);
    }
    let namespace = fs::metadata("/proc/self/ns/pid");
    Ok(namespace.map_or(gpuprof_abi::settings::ROOT_PID_NAMESPACE, |file| file.ino() as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seccomp_hazard_covers_exactly_the_affected_kernels() {
        for release in ["6.11.0-26-generic", "6.12.13-amd64", "6.13.0", "6.13.2-arch1-1"] {
            assert!(Kernel::named(release).is_known_to_trip_seccomp(), "{release}");
        }
        for release in
            ["5.15.167.4-microsoft-standard-WSL2", "6.10.14", "6.12.14", "6.12.48+deb13", "6.13.3", "7.0"]
        {
            assert!(!Kernel::named(release).is_known_to_trip_seccomp(), "{release}");
        }
    }

    #[test]
    fn old_kernels_and_wsl1_are_told_apart() {
        let without_helpers = |release| Kernel::named(release).check_age_by(|_| false);
        assert!(matches!(without_helpers("4.4.0-19041-Microsoft"), Err(Error::Wsl1)));
        assert!(matches!(without_helpers("5.10.102.1-microsoft-standard-WSL2"), Err(Error::OldWsl(_))));
        assert!(matches!(without_helpers("4.18.0-553.el8_10.x86_64"), Err(Error::OldKernel(_))));
        assert!(without_helpers("5.15.0-91-generic").is_ok());
        assert!(Kernel::named("5.14.0-503.el9_5.x86_64").check_age_by(|_| true).is_ok());
    }
}
