//! The probes' maps, in the types of `gpuprof_abi`.

use super::Probes;
use crate::{Error, sys::bpf::Plain};
use aya::maps::{Array, HashMap, MapData};
use gpuprof_abi::settings::Counter;
use gpuprof_recording::Losses;
use zerocopy::{FromBytes, IntoBytes};

const ANY: u64 = 0;
const IF_ABSENT: u64 = 1;
const IF_PRESENT: u64 = 2;

pub trait Value: FromBytes + IntoBytes + Copy + 'static {}
impl<T: FromBytes + IntoBytes + Copy + 'static> Value for T {}

/// A hash map. The methods that change it return whether they did.
pub struct Table<K: Value, V: Value>(HashMap<MapData, Plain<K>, Plain<V>>);

impl<K: Value, V: Value> Table<K, V> {
    pub fn open(probes: &Probes, name: &str) -> Result<Self, Error> {
        probes.map(name).map(Self)
    }

    pub fn get(&self, key: K) -> Option<V> {
        self.0.get(&Plain(key), 0).ok().map(|value| value.0)
    }

    pub fn set(&mut self, key: K, value: V) -> bool {
        self.0.insert(Plain(key), Plain(value), ANY).is_ok()
    }

    pub fn add(&mut self, key: K, value: V) -> bool {
        self.0.insert(Plain(key), Plain(value), IF_ABSENT).is_ok()
    }

    pub fn replace(&mut self, key: K, value: V) -> bool {
        self.0.insert(Plain(key), Plain(value), IF_PRESENT).is_ok()
    }

    pub fn remove(&mut self, key: K) -> bool {
        self.0.remove(&Plain(key)).is_ok()
    }

    pub fn clear(&mut self) {
        self.keys().collect::<Vec<_>>().into_iter().for_each(|key| _ = self.remove(key));
    }

    /// The kernel starts over when the last key that it gave has been removed, so a key may repeat.
    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.0.keys().map_while(Result::ok).map(|key| key.0)
    }
}

pub struct Counters(Array<MapData, u64>);

impl Counters {
    pub fn open(probes: &Probes) -> Result<Self, Error> {
        probes.map("COUNTERS").map(Self)
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.0.get(&(counter as u32), 0).unwrap_or(0)
    }

    /// Ends the capture at one instant for every lens.
    pub fn stop(&mut self) {
        self.0.set(Counter::Stopped as u32, 1, 0).expect("the slot exists");
    }

    pub fn rest(&mut self, rests: bool) {
        self.0.set(Counter::Resting as u32, u64::from(rests), 0).expect("the slot exists");
    }

    pub fn doze(&mut self, dozes: bool) {
        self.0.set(Counter::Dozing as u32, u64::from(dozes), 0).expect("the slot exists");
    }

    pub fn start_window(&mut self) {
        self.0.set(Counter::Window as u32, self.get(Counter::Window) + 1, 0).expect("the slot exists");
    }

    pub fn losses(&self) -> Losses {
        Losses {
            samples: self.get(Counter::LostSamples),
            allocations: self.get(Counter::LostAllocations),
            frees: self.get(Counter::LostFrees),
            untracked_blocks: self.get(Counter::UntrackedBlocks),
            uncounted_calls: self.get(Counter::UncountedCalls),
            process_events: self.get(Counter::LostProcesses),
            waits: self.get(Counter::LostWaits),
            calls: self.get(Counter::LostCalls),
            pages: self.get(Counter::LostPages),
            unmaps: self.get(Counter::LostUnmaps),
            gpu_calls: self.get(Counter::LostGpuCalls),
        }
    }
}
