//! The books of one pool: what each site allocated, and what it held at the peak, at the end and over time.

use crate::{Cost, Measure};
use gpuprof_recording::{Allocation, AllocatorId, BlockId, Micros, Place, ProcessId, StackId, ThreadId};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const SHORT_LIFE: Micros = 1000;
/// When there are this many, every other is dropped, and they are taken half as often.
const MAX_SNAPSHOTS: usize = 64;
const FIRST_SPACING: Micros = 100_000;
const MAX_RECENT: usize = 4096;

pub struct Site {
    pub thread: ThreadId,
    pub stack: StackId,
    pub allocator: AllocatorId,
    pub process: ProcessId,
    /// Its index in [`Books::levels`].
    level: usize,
    pub allocated: u64,
    pub count: f64,
    /// Counts, by the number of bits in the size.
    pub sizes: Vec<(u8, f64)>,
    /// The count and the bytes.
    pub short_lived: (f64, u64),
    pub held: u64,
    /// The sum of each held block's bytes times its time of birth.
    births: f64,
    /// What it held when its process exited.
    left: u64,
    /// What it held at peak number `peak_seen`. If there has been another since, `held` is the answer:
    /// this is brought up to date before every change. So a new peak costs nothing.
    at_peak: u64,
    peak_seen: u64,
}

impl Site {
    pub fn live(&self) -> u64 {
        self.held.saturating_add(self.left)
    }

    pub fn cost(&self, value: u64) -> Cost {
        Cost { thread: self.thread, stack: self.stack, waiting: None, value }
    }
}

struct Block {
    site: u32,
    count: f32,
    bytes: u64,
    birth: Micros,
}

/// What one process holds in one place.
pub struct Level {
    pub process: ProcessId,
    pub place: Place,
    pub held: u64,
    pub peak: u64,
    /// On a device, its last changes.
    recent: VecDeque<(Micros, u64)>,
}

impl Level {
    /// For a moment a little while ago.
    pub fn held_at(&self, time: Micros) -> Option<u64> {
        let change = self.recent.iter().rev().find(|change| change.0 <= time);
        change.map(|change| change.1).or((self.recent.len() < MAX_RECENT).then_some(0))
    }
}

/// A site at one moment.
pub struct Holding {
    pub site: usize,
    pub bytes: u64,
    pub allocated: u64,
    pub mean_birth: f64,
}

#[derive(Default)]
pub struct Books {
    pub sites: Vec<Site>,
    pub levels: Vec<Level>,
    level_index: FxHashMap<(ProcessId, Place), usize>,
    site_index: FxHashMap<(ThreadId, StackId, AllocatorId), usize>,
    by_process: FxHashMap<ProcessId, Vec<usize>>,
    blocks: FxHashMap<BlockId, Block>,
    held: u64,
    peak: u64,
    peaks: u64,
    pub peak_time: Micros,
    /// The block whose allocation made the peak.
    pub peak_block: Option<BlockId>,
    pub snapshots: Vec<(Micros, Vec<Holding>)>,
    thinnings: u32,
    /// Bytes in blocks whose frees could not be seen.
    pub untracked: u64,
}

impl Books {
    pub fn allocate(&mut self, allocation: &Allocation, process: ProcessId, place: Place) {
        let Allocation { at, allocator, size, block, .. } = *allocation;
        let index = *self.site_index.entry((at.thread, at.stack, allocator)).or_insert_with(|| {
            self.by_process.entry(process).or_default().push(self.sites.len());
            let level = *self.level_index.entry((process, place)).or_insert_with(|| {
                self.levels.push(Level { process, place, held: 0, peak: 0, recent: VecDeque::new() });
                self.levels.len() - 1
            });
            self.sites.push(Site {
                thread: at.thread,
                stack: at.stack,
                allocator,
                process,
                level,
                allocated: 0,
                count: 0.0,
                sizes: Vec::new(),
                short_lived: (0.0, 0),
                held: 0,
                births: 0.0,
                left: 0,
                at_peak: 0,
                peak_seen: 0,
            });
            self.sites.len() - 1
        });
        let (bytes, count) = allocation.stands_for();
        let (site, class) = (&mut self.sites[index], (64 - size.leading_zeros()) as u8);
        (site.allocated, site.count) = (site.allocated.saturating_add(bytes), site.count + count);
        match site.sizes.iter_mut().find(|entry| entry.0 == class) {
            Some(entry) => entry.1 += count,
            None => site.sizes.push((class, count)),
        }
        if block == BlockId::UNTRACKED {
            self.untracked = self.untracked.saturating_add(bytes);
        } else if self
            .blocks
            .insert(block, Block { site: index as u32, count: count as f32, bytes, birth: at.time })
            .is_none()
        {
            site.births += bytes as f64 * at.time as f64;
            self.set_held(index, self.sites[index].held.saturating_add(bytes), at.time);
            if self.held > self.peak {
                (self.peak, self.peaks, self.peak_time) = (self.held, self.peaks + 1, at.time);
                self.peak_block = Some(block);
            }
        }
    }

    /// Returns whether the block was this pool's.
    pub fn free(&mut self, block: BlockId, time: Micros) -> bool {
        let Some(Block { site: index, count, bytes, birth }) = self.blocks.remove(&block) else {
            return false;
        };
        let site = &mut self.sites[index as usize];
        site.births -= bytes as f64 * birth as f64;
        if time.saturating_sub(birth) < SHORT_LIFE {
            site.short_lived =
                (site.short_lived.0 + f64::from(count), site.short_lived.1.saturating_add(bytes));
        }
        let held = site.held.saturating_sub(bytes);
        self.set_held(index as usize, held, time);
        true
    }

    /// Takes a process's blocks out of the pool. They stay `live` if it exited holding them.
    pub fn end_process(&mut self, process: ProcessId, stays_live: bool) {
        for index in self.by_process.remove(&process).unwrap_or_default() {
            self.sites[index].left += if stays_live { self.sites[index].held } else { 0 };
            self.set_held(index, 0, Micros::MAX);
        }
        // Only when the map is about to grow, so that many short processes do not make this quadratic.
        if self.blocks.len() > self.blocks.capacity() / 8 * 7 {
            self.blocks
                .retain(|_, block| self.by_process.contains_key(&self.sites[block.site as usize].process));
            self.blocks.reserve(self.blocks.len());
        }
    }

    fn set_held(&mut self, index: usize, bytes: u64, time: Micros) {
        let site = &mut self.sites[index];
        if site.peak_seen != self.peaks {
            (site.at_peak, site.peak_seen) = (site.held, self.peaks);
        }
        self.held = self.held.saturating_sub(site.held).saturating_add(bytes);
        let level = &mut self.levels[site.level];
        level.held = level.held.saturating_sub(site.held).saturating_add(bytes);
        level.peak = level.peak.max(level.held);
        if level.place.is_on_device() {
            if level.recent.len() == MAX_RECENT {
                level.recent.pop_front();
            }
            level.recent.push_back((time, level.held));
        }
        site.held = bytes;
    }

    pub(crate) fn held_by(&self, process: ProcessId, place: Place) -> u64 {
        self.level_index.get(&(process, place)).map_or(0, |&index| self.levels[index].held)
    }

    /// Notes what each site holds, if it is long enough since the last time.
    pub fn observe(&mut self, time: Micros) {
        let spacing = FIRST_SPACING << self.thinnings.min(40);
        if self.snapshots.last().is_some_and(|last| time.saturating_sub(last.0) < spacing - spacing / 4) {
            return;
        }
        if self.snapshots.len() == MAX_SNAPSHOTS {
            self.snapshots = std::mem::take(&mut self.snapshots).into_iter().skip(1).step_by(2).collect();
            self.thinnings += 1;
            return;
        }
        let holding = |(index, site): (usize, &Site)| {
            let mean_birth = site.births / site.held as f64;
            (site.held > 0).then_some(Holding {
                site: index,
                bytes: site.held,
                allocated: site.allocated,
                mean_birth,
            })
        };
        self.snapshots.push((time, self.sites.iter().enumerate().filter_map(holding).collect()));
    }

    pub fn value(&self, site: &Site, measure: Measure) -> u64 {
        match measure {
            Measure::Allocated => site.allocated,
            Measure::Count => site.count.round() as u64,
            Measure::Peak if site.peak_seen == self.peaks => site.at_peak,
            Measure::Peak => site.held,
            Measure::Live => site.live(),
        }
    }

    pub fn costs(&self, measure: Measure) -> impl Iterator<Item = Cost> {
        self.sites.iter().map(move |site| site.cost(self.value(site, measure)))
    }
}
