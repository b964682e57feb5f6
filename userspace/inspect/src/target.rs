//! What the caller must supply of a process.

use std::ops::Range;

pub const PAGE: u64 = 4096;

pub trait Target {
    /// Its mappings, in order of address.
    fn regions(&self) -> &[Region];

    /// Gives the state of each page from `start` on. It must not touch them.
    fn page_states(&self, start: u64, states: &mut [PageState]);

    /// Returns whether all the bytes were read. This is called only for [`PageState::Private`] pages, so that reading
    /// brings none into memory.
    fn read(&self, address: u64, bytes: &mut [u8]) -> bool;

    /// What the program or library that is mapped at this address has there in its file, up to the end of that segment.
    fn file_bytes(&self, address: u64) -> Option<&[u8]>;

    /// Where the program and each library have their variables, in order of address.
    fn variables(&self) -> Vec<Range<u64>>;

    /// Where glibc has its variables; `None` if the process has another C library.
    fn glibc_variables(&self) -> Option<Range<u64>>;

    /// Where a library's exported variable may be, since a program that uses one has the copy that counts. `library` is
    /// the start of its file's name.
    fn exported(&self, library: &str, name: &str) -> Vec<u64>;

    /// Whether the Python file of this name is the user's own.
    fn is_own_code(&self, file: &str) -> bool;

    /// Whether it was forked after its parent started CUDA. What it has on a device is then only its parent's addresses.
    fn came_after_cuda(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PageState {
    #[default]
    Absent,
    Swapped,
    /// It is resident, and belongs to a file or to shared memory.
    Mapped,
    /// It is resident and anonymous.
    Private,
}

impl PageState {
    /// From the entries of `/proc/PID/pagemap`.
    pub fn decode(entries: &[u8], states: &mut [Self]) {
        const PRESENT: u64 = 1 << 63;
        const SWAPPED: u64 = 1 << 62;
        const FILE_OR_SHARED: u64 = 1 << 61;
        for (state, entry) in states.iter_mut().zip(entries.as_chunks().0) {
            *state = match u64::from_ne_bytes(*entry) {
                entry if entry & SWAPPED != 0 => Self::Swapped,
                entry if entry & PRESENT == 0 => Self::Absent,
                entry if entry & FILE_OR_SHARED != 0 => Self::Mapped,
                _ => Self::Private,
            };
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RegionKind {
    Anonymous,
    /// The one that `brk` grows.
    Heap,
    /// The first thread's stack.
    Stack,
    File,
    /// Shared memory, whether or not it has a name.
    Shared,
    /// A device's memory or the kernel's, which must not be read.
    Special,
}

#[derive(Clone, Debug)]
pub struct Region {
    pub addresses: Range<u64>,
    pub kind: RegionKind,
    pub path: String,
    pub is_readable: bool,
    pub is_writable: bool,
    /// Whether it was mapped with `MAP_NORESERVE`.
    pub is_unreserved: bool,
    /// The kernel's counts, in bytes. `resident` includes `anonymous`.
    pub resident: u64,
    pub anonymous: u64,
    pub swapped: u64,
}
