//! Resident memory.

numbered! {
    /// The first, second and fourth are the kernel's own numbers for its counters.
    pub enum PageKind {
        File,
        Anonymous,
        /// A forked child's own copy of a page that it shared with its parent.
        CopyOnWrite,
        Shared,
    }
}

pub const HUGE_PAGE: u64 = 2 << 20;
