//! The statistics of PyTorch's CUDA caching allocator, which are those of `torch.cuda.memory_stats()`.
//!
//! The allocator has a vector with an object for each device, and each of those begins with a recursive mutex and its
//! `DeviceStats`. Releases add fields before and among these, so they are searched for. A place is believed only if it
//! is the one place at which all the figures agree with each other.

use super::{CUDA, classes::class_name, device_name};
use crate::memory::{Memory, is_pointer};
use gpuprof_recording::snapshot::{SnapshotRow, figure};
use std::ops::RangeInclusive;

const LIBRARY: &str = "libc10_cuda";
const VARIABLE: &str = "_ZN3c104cuda20CUDACachingAllocator9allocatorE";
const NATIVE_CLASS: &str = "N3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocatorE";
/// The vector of devices follows the allocator's tables of blocks, within this many words.
const ALLOCATOR_WORDS: usize = 8192;
const MAX_DEVICES: u64 = 128;
/// Where a `pthread_mutex_t` has its kind, in words, and the value for a recursive one.
const MUTEX_KIND: usize = 2;
const RECURSIVE: u32 = 1;
/// The words at which `DeviceStats` may begin, and how many may come between its sixth array and its seventh.
const STARTS: RangeInclusive<usize> = 5..=16;
const INSERTED: RangeInclusive<usize> = 0..=8;
/// A `StatArray` is three `Stat`s of four words: for all blocks, for the small pool and for the large pool.
const ARRAY: usize = 12;
const DEVICE_WORDS: usize = 160;
/// The figures disagree for a moment during each allocation.
const ATTEMPTS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Stat {
    current: u64,
    peak: u64,
    allocated: u64,
}

/// Consecutive `StatArray`s, each as its figures for all blocks.
fn stats<const N: usize>(words: &[u64]) -> Option<[Stat; N]> {
    let all_blocks = |array: &[u64; ARRAY]| {
        let &[all, small, large] = array.as_chunks::<4>().0 else { return None };
        let is_possible = |[current, peak, allocated, freed]: [u64; 4]| {
            [peak, allocated, freed].iter().all(|&it| it < 1 << 62)
                && current <= peak
                && allocated <= current + freed
        };
        // The pools' peaks may have come at different times.
        let adds_up = || [0, 2, 3].into_iter().all(|field| all[field] == small[field] + large[field]);
        ([all, small, large].into_iter().all(is_possible) && adds_up()).then_some(Stat {
            current: all[0],
            peak: all[1],
            allocated: all[2],
        })
    };
    let arrays = words.get(..N * ARRAY)?.as_chunks().0;
    arrays.iter().map(all_blocks).collect::<Option<Vec<_>>>()?.try_into().ok()
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Cache {
    allocated: Stat,
    reserved: Stat,
    segments: u64,
    fragmented: u64,
    retries: u64,
    failures: u64,
}

impl Cache {
    fn at(words: &[u64], inserted: usize) -> Option<Self> {
        let [blocks, segments, active_blocks, split_blocks, allocated, reserved] = stats(words)?;
        let rest = words.get(6 * ARRAY + inserted..)?;
        let [active, split, requested] = stats(rest)?;
        let &[retries, failures] = rest[3 * ARRAY..].first_chunk()?;
        let are_both_or_neither = |(count, bytes): (Stat, Stat)| (count.current == 0) == (bytes.current == 0);
        let agree = allocated.current <= active.current
            && allocated.allocated == active.allocated
            && requested.current <= active.current
            && active.current + split.current <= reserved.current
            && [(blocks, allocated), (active_blocks, active), (split_blocks, split)]
                .into_iter()
                .all(are_both_or_neither);
        let (segments, fragmented) = (segments.current, split.current);
        agree.then_some(Self { allocated, reserved, segments, fragmented, retries, failures })
    }

    /// A device that was never used gives the default.
    fn find(words: &[u64]) -> Option<Self> {
        (words[MUTEX_KIND] as u32 == RECURSIVE).then_some(())?;
        let places = STARTS.flat_map(|start| INSERTED.map(move |inserted| (start, inserted)));
        let found = places.filter_map(|(start, inserted)| Self::at(&words[start..], inserted));
        let (used, unused): (Vec<_>, Vec<_>) = found.partition(|it| it.reserved != Stat::default());
        match used.split_first() {
            Some((first, others)) => others.iter().all(|other| other == first).then_some(*first),
            None => unused.first().map(|_| Self::default()),
        }
    }

    fn row(&self, index: i8) -> SnapshotRow {
        SnapshotRow::new(None, device_name((CUDA, index)))
            .with(figure::ALLOCATED, self.allocated.current)
            .with(figure::MOST_ALLOCATED, self.allocated.peak)
            .with(figure::RESERVED, self.reserved.current)
            .with(figure::MOST_RESERVED, self.reserved.peak)
            .with(figure::SEGMENTS, self.segments)
            .with(figure::FRAGMENTED, self.fragmented)
            .with(figure::RETRIES, self.retries)
            .with(figure::FAILURES, self.failures)
    }
}

/// The addresses of the devices' objects. There are none until the process uses CUDA.
fn devices(memory: &Memory, allocator: u64) -> Vec<u64> {
    let words = memory.fresh_words(allocator, ALLOCATOR_WORDS);
    let items = |vector: &[u64]| {
        let count = vector[1].checked_sub(vector[0])? / 8;
        let is_vector = vector.iter().all(|&it| is_pointer(it)) && vector[1] <= vector[2];
        (is_vector && (1..=MAX_DEVICES).contains(&count)).then_some(())?;
        let items = memory.fresh_words(vector[0], count as usize);
        let has_mutex =
            |&item: &u64| memory.fresh_words(item, MUTEX_KIND + 1)[MUTEX_KIND] as u32 == RECURSIVE;
        items.iter().all(has_mutex).then_some(items)
    };
    words.windows(3).find_map(items).unwrap_or_default()
}

/// A row for each device that has been used. `has_tensors` says that some were found on a CUDA device.
pub fn rows(memory: &mut Memory, has_tensors: bool, gaps: &mut Vec<String>) -> Vec<SnapshotRow> {
    let found = memory.target.exported(LIBRARY, VARIABLE).into_iter().find_map(|variable| {
        let allocator = memory.word(variable)?;
        Some((allocator, class_name(memory, allocator)?))
    });
    let Some((allocator, class)) = found.filter(|_| !memory.target.came_after_cuda()) else {
        return Vec::new();
    };
    if class != NATIVE_CLASS {
        gaps.push("PyTorch does not use its native CUDA allocator, so what it has cached is unknown".into());
        return Vec::new();
    }
    let read = |device| (0..ATTEMPTS).find_map(|_| Cache::find(&memory.fresh_words(device, DEVICE_WORDS)));
    let caches: Vec<_> = devices(memory, allocator).into_iter().map(read).collect();
    let used = caches.iter().zip(0..=i8::MAX).filter_map(|(cache, index)| {
        cache.filter(|&cache| cache != Cache::default()).map(|cache| cache.row(index))
    });
    let rows: Vec<_> = used.collect();
    if caches.contains(&None) || (has_tensors && rows.is_empty()) {
        gaps.push(
            "the CUDA allocator of this PyTorch release could not be read, so what it has cached is unknown"
                .into(),
        );
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A device's object, with only the large pool in use. Each array is its current value, peak, allocated and freed.
    fn object(start: usize, inserted: usize, arrays: [[u64; 4]; 9]) -> Vec<u64> {
        let mut words = vec![0; start];
        words[MUTEX_KIND] = RECURSIVE.into();
        for (index, stat) in arrays.into_iter().enumerate() {
            words.extend(vec![0; if index == 6 { inserted } else { 0 }]);
            words.extend([stat, [0; 4], stat].concat());
        }
        words.extend([3, 1]);
        words.resize(DEVICE_WORDS, 0);
        words
    }

    const FRAGMENTED: [[u64; 4]; 9] = [
        [2, 4, 4, 2],
        [1, 1, 1, 0],
        [2, 4, 4, 2],
        [2, 2, 6, 4],
        [8192, 16384, 16384, 8192],
        [20480, 20480, 20480, 0],
        [8192, 16384, 16384, 8192],
        [12288, 16384, 24576, 12288],
        [8000, 16000, 16000, 8000],
    ];

    #[test]
    fn the_figures_are_found_wherever_a_release_puts_them() {
        for (start, inserted) in STARTS.flat_map(|start| INSERTED.map(move |it| (start, it))) {
            let it = Cache::find(&object(start, inserted, FRAGMENTED)).unwrap();
            let found = [it.allocated.current, it.reserved.current, it.fragmented, it.retries, it.failures];
            assert_eq!(found, [8192, 20480, 12288, 3, 1]);
        }
    }

    #[test]
    fn an_unknown_layout_gives_no_figures() {
        assert_eq!(Cache::find(&object(STARTS.end() + 1, 0, FRAGMENTED)), None);
        assert_eq!(Cache::find(&object(5, INSERTED.end() + 1, FRAGMENTED)), None);
        for (first, second) in [(4, 5), (5, 6), (6, 7), (3, 4)] {
            let mut arrays = FRAGMENTED;
            arrays.swap(first, second);
            assert_eq!(Cache::find(&object(5, 0, arrays)), None, "{first} and {second}");
        }
    }

    #[test]
    fn an_emptied_cache_is_not_taken_for_a_full_one() {
        // One word further on, these read as a cache from which nothing has been freed.
        let arrays = [1, 1, 1, 0, 4096, 4096, 4096, 0, 4000].map(|it| [0, it, it, it]);
        assert!(Cache::find(&object(5, 0, arrays)).is_none_or(|it| it.reserved.current == 0));
    }
}
