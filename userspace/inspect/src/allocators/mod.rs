//! The allocators' own state: where their heaps are, and how much of each is in use.

mod glibc;
mod jemalloc;
mod mimalloc;
mod pool;
mod pymalloc;

pub use pool::Pool;

use crate::{
    Interpreter, PAGE, PageState, RegionKind,
    memory::Memory,
    ranges::{containing, joined, outside},
};
use std::ops::Range;

/// A block's size is worked out from its object, and may be this much too large.
pub const SLACK: u64 = 64;

/// How far a heap is taken to be able to grow during a snapshot.
const MOST_HEAP_GROWTH: u64 = 1 << 30;

/// Some of an allocator's bytes.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    /// As the allocator counts them.
    pub size: u64,
    pub resident: u64,
}

impl Amount {
    fn add(&mut self, memory: &mut Memory, addresses: Range<u64>) {
        self.size += addresses.end.saturating_sub(addresses.start);
        self.resident += memory.resident(addresses);
    }
}

#[derive(Default)]
pub struct Usage {
    pub total: Amount,
    pub free: Amount,
    /// Whether some list of free chunks could not be read to its end.
    pub is_torn: bool,
}

impl Usage {
    /// Adds a stretch of which this many bytes are in use. Those are taken to be resident before any that are free.
    fn add(&mut self, memory: &mut Memory, addresses: Range<u64>, in_use: u64) {
        let (size, resident) = (addresses.end - addresses.start, memory.resident(addresses));
        self.total.size = self.total.size.saturating_add(size);
        self.total.resident += resident;
        self.free.size = self.free.size.saturating_add(size.saturating_sub(in_use));
        self.free.resident += resident.saturating_sub(in_use);
    }
}

#[derive(Default)]
pub struct Heaps {
    pub glibc: Usage,
    /// The heaps of glibc's arenas, in order of address.
    pub arenas: Vec<Range<u64>>,
    /// The blocks that glibc mapped one by one.
    pub mapped_blocks: Vec<Range<u64>>,
    pub pymalloc: Usage,
    /// pymalloc's pools, in order of address.
    pools: Vec<Pool>,
    pub jemalloc: Usage,
    pub mimalloc: Usage,
    /// mimalloc's pages of small blocks, if Python's objects are in those.
    mimalloc_pools: Vec<Pool>,
    /// What jemalloc and mimalloc have, in order of address.
    others: Vec<Range<u64>>,
}

/// Whether the file that is mapped here has a name that begins so.
fn is_in_library(memory: &Memory, address: u64, name: &str) -> bool {
    memory
        .region(address)
        .and_then(|region| region.path.rsplit('/').next())
        .is_some_and(|file| file.starts_with(name))
}

/// The first mapping of a file that a block runs into from outside. An `mmap` object's own file may be in several regions.
fn file_reached<'a>(memory: &Memory<'a>, block: &Range<u64>) -> Option<&'a Range<u64>> {
    if memory.region(block.start).is_some_and(|it| it.kind == RegionKind::File) {
        return None;
    }
    let regions = memory.target.regions();
    let later = &regions[regions.partition_point(|it| it.addresses.start <= block.start)..];
    let mut reached = later.iter().take_while(|it| it.addresses.start < block.end);
    reached.find(|it| it.kind == RegionKind::File).map(|it| &it.addresses)
}

impl Heaps {
    pub fn find(memory: &mut Memory, interpreter: Option<&Interpreter>, gaps: &mut Vec<String>) -> Self {
        let mut heaps = Self::default();
        let has_glibc = match memory.target.glibc_variables() {
            Some(variables) => {
                glibc::read(memory, variables, &mut heaps).map_err(|gap| gaps.push(gap.into())).is_ok()
            }
            None => false,
        };
        if heaps.glibc.is_torn {
            gaps.push(
                "glibc's lists changed as they were read, so some of its free memory counts as in use".into(),
            );
        }
        let jemalloc = jemalloc::read(memory, &mut heaps.jemalloc, &mut heaps.others);
        heaps.others = joined(heaps.others);
        let pages = mimalloc::pages(memory, &heaps.taken());
        heaps.others =
            joined(heaps.others.into_iter().chain(pages.iter().map(|page| page.addresses.clone())));
        heaps.search_mappings(memory, has_glibc, interpreter.map(|it| pymalloc::pool_size(it.layout.minor)));
        heaps.count_mimalloc(memory, &pages);
        if interpreter.is_some() && heaps.pools.is_empty() {
            heaps.mimalloc_pools = pages.iter().filter_map(mimalloc::Page::as_pool).collect();
        }

        let is_mapped = |name: &str| {
            memory
                .target
                .regions()
                .iter()
                .any(|it| is_in_library(memory, it.addresses.start, &format!("lib{name}")))
        };
        let is_pythons = interpreter.is_some_and(|it| it.is_free_threaded);
        let unread = [
            ("jemalloc", jemalloc.is_none() || (is_mapped("jemalloc") && heaps.jemalloc.total.size == 0)),
            ("mimalloc", (is_mapped("mimalloc") || is_pythons) && pages.is_empty()),
            ("tcmalloc", is_mapped("tcmalloc")),
        ];
        for (name, _) in unread.into_iter().filter(|it| it.1) {
            gaps.push(format!("gpuprof cannot read the state of this {name}, so its memory is not split into in use and free"));
        }
        heaps
    }

    /// All that the allocators have, in order of address.
    pub fn taken(&self) -> Vec<Range<u64>> {
        let pools = self.pools.iter().map(|pool| pool.addresses.clone());
        joined([&self.arenas, &self.mapped_blocks, &self.others].into_iter().flatten().cloned().chain(pools))
    }

    /// The pools that Python's small objects are in.
    pub fn object_pools(&self) -> &[Pool] {
        if self.pools.is_empty() { &self.mimalloc_pools } else { &self.pools }
    }

    /// mimalloc keeps the slices of pages that it has freed, and no record that is easy to find says which. But it takes
    /// large mappings without reserving swap for them, which few others do. So what is resident in such a mapping, and is
    /// in no page and no other allocator's, is free, though mimalloc's own count leaves it out.
    fn count_mimalloc(&mut self, memory: &mut Memory, pages: &[mimalloc::Page]) {
        let mut unused = 0;
        for page in pages {
            self.mimalloc.add(memory, page.addresses.clone(), page.in_use());
            unused += (page.addresses.end - page.addresses.start).saturating_sub(page.committed());
        }
        let regions =
            pages.iter().filter_map(|page| memory.region(page.addresses.start)).filter(|it| it.is_unreserved);
        let rest = outside(&joined(regions.map(|region| region.addresses.clone())), &self.taken());
        let resident: u64 = rest.iter().map(|range| memory.resident(range.clone())).sum();
        for amount in [&mut self.mimalloc.total, &mut self.mimalloc.free] {
            *amount =
                Amount { size: amount.size.saturating_sub(unused), resident: amount.resident + resident };
        }
        self.others = joined(self.others.iter().cloned().chain(rest));
    }

    /// No list leads to glibc's mapped blocks, and the list of pymalloc's arenas has no symbol. Both begin a page with
    /// a header that can be recognised, so the rest of the anonymous memory is searched for those.
    fn search_mappings(&mut self, memory: &mut Memory, has_glibc: bool, pool_size: Option<u64>) {
        let (regions, mut at) = (memory.target.regions(), 0);
        let candidates = regions.iter().filter(|it| it.kind == RegionKind::Anonymous && it.is_writable);
        for region in candidates.filter(|region| region.anonymous > 0) {
            at = region.addresses.start.max(at);
            while at < region.addresses.end {
                let mut header = [0; pymalloc::HEADER];
                if let Some(known) = containing(&self.arenas, at).or(containing(&self.others, at)) {
                    at = known.end.next_multiple_of(PAGE);
                } else if memory.page_state(at) != PageState::Private || !memory.target.read(at, &mut header)
                {
                    at += PAGE;
                } else if let Some(pool) = pool_size.and_then(|size| pymalloc::parse(at, size, &header)) {
                    self.pymalloc.add(memory, pool.addresses.clone(), pool.blocks_in_use * pool.block_size);
                    at = self.pools.push_mut(pool).addresses.end;
                } else if has_glibc && let Some(block) = glibc::mapped_block(memory, at, &header) {
                    self.glibc.total.add(memory, block.clone());
                    at = self.mapped_blocks.push_mut(block).end;
                } else {
                    at += PAGE;
                }
            }
        }
    }

    /// Whether an allocator may have given out these addresses as one block, which is too large for a pool. An object
    /// that was freed or reused as it was read can seem to have any size.
    pub fn may_be_block(&self, memory: &mut Memory, block: &Range<u64>) -> bool {
        let next_pool = self.pools.get(self.pools.partition_point(|pool| pool.addresses.end <= block.start));
        let next_arena = self.arenas.get(self.arenas.partition_point(|heap| heap.start <= block.start));
        let neighbours = [next_pool.map(|it| &it.addresses), next_arena, file_reached(memory, block)];
        if block.start == 0 || neighbours.into_iter().flatten().any(|next| next.start + SLACK < block.end) {
            return false;
        }
        // Python's debug allocator has a header of its own before each block.
        let fits = |memory: &mut Memory| {
            let size =
                [0, 16].into_iter().filter_map(|header| self.block_size(memory, block.start - header)).max();
            size.is_some_and(|size| size + SLACK >= block.end - block.start)
        };
        containing(&self.arenas, block.start).is_none() || fits(memory) || {
            memory.forget(block.start - 8);
            fits(memory)
        }
    }

    /// The usable size of the block that glibc's `malloc` returned at this address; `None` if it is no such block.
    pub fn block_size(&self, memory: &mut Memory, address: u64) -> Option<u64> {
        let below = self.arenas[..self.arenas.partition_point(|heap| heap.start <= address)].last()?;
        // A heap may have grown since it was measured, into addresses that were not mapped or not writable then.
        let is_new =
            || memory.region(address).is_none_or(|it| !it.is_writable || it.kind == RegionKind::Heap);
        let end = if address >= below.end && is_new() { below.end + MOST_HEAP_GROWTH } else { below.end };
        glibc::usable_size(memory, address, &(below.start..end))
    }
}
