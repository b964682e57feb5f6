//! The books of one pool: what each site allocated, held at the peak, and held at the end.

use crate::{Cost, Measure};
use gpuprof_recording::{Allocation, BlockId, Micros, ProcessId, StackId, ThreadId};
use rustc_hash::FxHashMap;

struct Site {
    thread: ThreadId,
    stack: StackId,
    process: ProcessId,
    allocated: u64,
    count: f64,
    held: u64,
    /// What it held when its process exited.
    left: u64,
    /// What it held at peak number `peak_seen`. If there has been another since, `held` is the answer:
    /// this is brought up to date before every change. So a new peak costs nothing.
    at_peak: u64,
    peak_seen: u64,
}

#[derive(Default)]
pub struct Books {
    sites: Vec<Site>,
    site_index: FxHashMap<(ThreadId, StackId), usize>,
    by_process: FxHashMap<ProcessId, Vec<usize>>,
    /// Each live block's site and bytes.
    blocks: FxHashMap<BlockId, (usize, u64)>,
    held: u64,
    peak: u64,
    peaks: u64,
    pub peak_time: Micros,
}

impl Books {
    pub fn allocate(&mut self, allocation: &Allocation, process: ProcessId) {
        let (thread, stack) = (allocation.at.thread, allocation.at.stack);
        let index = *self.site_index.entry((thread, stack)).or_insert_with(|| {
            self.by_process.entry(process).or_default().push(self.sites.len());
            let site = Site {
                thread,
                stack,
                process,
                allocated: 0,
                count: 0.0,
                held: 0,
                left: 0,
                at_peak: 0,
                peak_seen: 0,
            };
            self.sites.push(site);
            self.sites.len() - 1
        });
        let bytes = if allocation.size == 0 { 0 } else { allocation.weight };
        let site = &mut self.sites[index];
        site.allocated = site.allocated.saturating_add(bytes);
        site.count += allocation.weight as f64 / allocation.size.max(1) as f64;
        if allocation.block != BlockId::UNTRACKED
            && self.blocks.insert(allocation.block, (index, bytes)).is_none()
        {
            self.set_held(index, self.sites[index].held.saturating_add(bytes));
            if self.held > self.peak {
                (self.peak, self.peaks, self.peak_time) = (self.held, self.peaks + 1, allocation.at.time);
            }
        }
    }

    /// Returns whether the block was this pool's.
    pub fn free(&mut self, block: BlockId) -> bool {
        let Some((index, bytes)) = self.blocks.remove(&block) else { return false };
        self.set_held(index, self.sites[index].held.saturating_sub(bytes));
        true
    }

    /// Takes a process's blocks out of the pool. They stay `live` if it exited holding them.
    pub fn end_process(&mut self, process: ProcessId, stays_live: bool) {
        for index in self.by_process.remove(&process).unwrap_or_default() {
            self.sites[index].left += if stays_live { self.sites[index].held } else { 0 };
            self.set_held(index, 0);
        }
        // Only when the map is about to grow, so that many short processes do not make this quadratic.
        if self.blocks.len() > self.blocks.capacity() / 8 * 7 {
            self.blocks.retain(|_, &mut (index, _)| self.by_process.contains_key(&self.sites[index].process));
            self.blocks.reserve(self.blocks.len());
        }
    }

    fn set_held(&mut self, index: usize, bytes: u64) {
        let site = &mut self.sites[index];
        if site.peak_seen != self.peaks {
            (site.at_peak, site.peak_seen) = (site.held, self.peaks);
        }
        self.held = self.held.saturating_sub(site.held).saturating_add(bytes);
        site.held = bytes;
    }

    pub fn costs(&self, measure: Measure) -> impl Iterator<Item = Cost> {
        self.sites.iter().map(move |site| {
            let value = match measure {
                Measure::Allocated => site.allocated,
                Measure::Count => site.count.round() as u64,
                Measure::Peak if site.peak_seen == self.peaks => site.at_peak,
                Measure::Peak => site.held,
                Measure::Live => site.held.saturating_add(site.left),
            };
            Cost { thread: site.thread, stack: site.stack, waiting: None, value }
        })
    }
}
