//! The `heap` lens: its records, and the upkeep of its maps.

use crate::{
    Error,
    probes::{Counters, Probes, Table},
    process::Process,
    recorder::Outbox,
    sys::bpf::Plain,
};
use aya::maps::{MapData, Queue};
use gpuprof_abi::{
    allocation::{self as abi, BlockKey, Function},
    event::{Event, Free},
    settings::Counter,
};
use gpuprof_recording::{
    Allocation, Allocator, AllocatorId, AllocatorTotals, BlockId, FailedAllocation, Moment, Place, Pool,
    Totals,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::thread::{self, JoinHandle};

type Blocks = Table<BlockKey, u64>;

pub struct Allocations {
    totals: Table<u32, abi::Totals>,
    /// By image, the calls in the totals that were last recorded.
    recorded_calls: FxHashMap<u32, u64>,
    unsent_frees: Queue<MapData, Plain<Free>>,
    unsent_frees_taken: u64,
    sweeper: Sweeper,
}

impl Allocations {
    pub fn open(probes: &Probes) -> Result<Self, Error> {
        Ok(Self {
            totals: Table::open(probes, "TOTALS")?,
            recorded_calls: FxHashMap::default(),
            unsent_frees: probes.map("UNSENT_FREES")?,
            unsent_frees_taken: 0,
            sweeper: Sweeper {
                idle: Some(Table::open(probes, "BLOCKS")?),
                running: None,
                capacity: probes.block_capacity.into(),
                ended: FxHashSet::default(),
                most_left_behind: 0,
                allocations: FxHashMap::default(),
            },
        })
    }

    /// The probes' number for a function is its id in the recording.
    pub fn declare(outbox: &mut Outbox) {
        for function in Function::ALL {
            outbox.allocator(Allocator {
                pool: Pool::Heap,
                name: function.symbol().into(),
                place: Place::Host,
            });
        }
    }

    pub fn allocation(&mut self, event: &Event, at: Moment) -> Allocation {
        let [function, size, weight, block] = event.values;
        *self.sweeper.allocations.entry(event.who.image).or_default() += 1;
        Allocation { at, allocator: AllocatorId(function as u32), size, weight, block: BlockId(block) }
    }

    pub fn failure(event: &Event, at: Moment) -> FailedAllocation {
        let [function, size, code, _] = event.values;
        FailedAllocation { at, allocator: AllocatorId(function as u32), size, code: code as u32 }
    }

    pub fn record_free(free: &Free, outbox: &mut Outbox) {
        outbox.record(gpuprof_recording::Free { time: outbox.time(free.time), block: BlockId(free.block) });
    }

    /// How many frees found the ring buffer full and have not been collected.
    pub fn unsent_frees(&self, counters: &Counters) -> u64 {
        counters.get(Counter::UnsentFrees) - self.unsent_frees_taken
    }

    /// Call this once the ring buffer has been emptied after counting them, so that each free comes
    /// after its allocation.
    pub fn collect_frees(&mut self, count: u64, outbox: &mut Outbox) {
        for Plain(free) in (0..count).map_while(|_| self.unsent_frees.pop(0).ok()) {
            self.unsent_frees_taken += 1;
            Self::record_free(&free, outbox);
        }
    }

    pub fn record_totals(&mut self, process: &Process, mapped: Option<AllocatorTotals>, outbox: &mut Outbox) {
        let totals = self.totals.get(process.image).unwrap_or_else(zerocopy::FromZeros::new_zeroed);
        let calls = totals
            .functions
            .iter()
            .map(|entry| entry.count + entry.failures)
            .chain(mapped.iter().map(|it| it.count))
            .sum();
        if self.recorded_calls.insert(process.image, calls).unwrap_or(0) == calls {
            return;
        }
        let used = totals.functions.iter().zip(0..).filter(|(entry, _)| entry.count + entry.failures > 0);
        let allocators = used.map(|(&abi::FunctionTotals { count, bytes, failures }, id)| AllocatorTotals {
            allocator: AllocatorId(id),
            count,
            bytes,
            failures,
        });
        outbox.record(Totals {
            process: process.id,
            allocators: allocators.chain(mapped).collect(),
            heap_sizes: totals.heap_sizes.into(),
        });
    }

    pub fn end(&mut self, process: &Process, mapped: Option<AllocatorTotals>, outbox: &mut Outbox) {
        self.record_totals(process, mapped, outbox);
        self.totals.remove(process.image);
        self.recorded_calls.remove(&process.image);
        self.sweeper.end(process.image);
    }
}

/// Removes the blocks of processes that have ended from the kernel's map. That takes two system
/// calls for each entry, so it waits until there may be many, and runs on a thread of its own.
struct Sweeper {
    idle: Option<Blocks>,
    running: Option<JoinHandle<Blocks>>,
    capacity: u64,
    ended: FxHashSet<u32>,
    most_left_behind: u64,
    /// By image.
    allocations: FxHashMap<u32, u64>,
}

impl Sweeper {
    fn end(&mut self, image: u32) {
        let Some(allocations) = self.allocations.remove(&image) else { return };
        self.ended.insert(image);
        self.most_left_behind += allocations;
        if let Some(finished) = self.running.take_if(|thread| thread.is_finished()) {
            self.idle = finished.join().ok();
        }
        if let Some(mut blocks) = self.idle.take_if(|_| self.most_left_behind > self.capacity / 8) {
            let (ended, limit) = (std::mem::take(&mut self.ended), 2 * self.capacity as usize);
            self.most_left_behind = 0;
            self.running = Some(thread::spawn(move || {
                let dead: Vec<_> =
                    blocks.keys().take(limit).filter(|key| ended.contains(&key.image)).collect();
                dead.into_iter().for_each(|key| _ = blocks.remove(key));
                blocks
            }));
        }
    }
}
