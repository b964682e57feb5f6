//! A container's mounts vanish with its last process, while its source files may still have to be read.
//! An open namespace keeps them, so it is held only until the recorder has come to the process's end.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    sync::Arc,
};

#[derive(Clone)]
pub struct Mounts {
    inode: u64,
    _namespace: Arc<File>,
}

impl Mounts {
    /// `None` for gpuprof's own. Processes that have the same share one descriptor.
    pub fn of<'a>(tid: u32, mut held: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let namespace = File::open(format!("/proc/{tid}/ns/mnt")).ok()?;
        let inode = namespace.metadata().ok()?.ino();
        fs::metadata("/proc/self/ns/mnt").ok().filter(|own| own.ino() != inode)?;
        let same = held.find(|other| other.inode == inode);
        Some(same.cloned().unwrap_or_else(|| Self { inode, _namespace: Arc::new(namespace) }))
    }
}
