//! Loading the kernel programs. Every program and link is held by a descriptor alone, so however
//! gpuprof ends, the kernel removes them.

mod allocation;
mod iterator;
mod maps;
mod multi;
mod offsets;

pub use aya::programs::raw_trace_point::RawTracePointLink as TracepointLink;
pub use iterator::TaskIterator;
pub use maps::{Counters, Table};

use crate::{
    Error, Options,
    kernel::{self, Kernel},
    sys::{bpf::Plain, perf::Timer},
};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Map, MapData},
    programs::{
        PerfEvent, Program, ProgramError, RawTracePoint,
        perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent},
    },
};
use aya_log::EbpfLogger;
use gpuprof_abi::{
    cuda::MAX_CALLERS,
    settings::{MAX_PROCESSES, MAX_THREADS, Settings},
    stack_cache::MAX_PLACES,
};
use gpuprof_recording::{Lens, extension::category};
use std::{os::fd::AsFd, panic::resume_unwind, thread};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../../ebpf/probes-x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../../ebpf/probes-aarch64.o");

/// How many nodes of autograd graphs may wait for their backward passes.
const MAX_NODES: u32 = 1 << 16;

pub fn cpus() -> Result<Vec<u32>, Error> {
    aya::util::online_cpus().map_err(|(_, source)| Error::System { doing: "list the CPUs", source })
}

pub type Logger = EbpfLogger<&'static dyn log::Log>;

pub struct Probes {
    ebpf: Ebpf,
    pub block_capacity: u32,
}

impl Probes {
    pub fn load(kernel: &Kernel, options: &Options) -> Result<Self, Error> {
        let exact = options.sample_bytes == 0 && options.probes(Lens::Heap);
        let usual = match () {
            () if exact => 128 << 20,
            () if options.system_wide && !options.probes(Lens::Heap) => {
                (cpus()?.len() as u32).clamp(16, 128) << 18
            }
            // Each busy CPU sends about 2 MB of stacks a second, and the event loop may be held up for a moment.
            () => (cpus()?.len() as u32).clamp(32, 256) << 19,
        };
        let ring = options.buffer_bytes.unwrap_or(usual).next_power_of_two();
        let block_capacity = match () {
            () if exact => 1 << 21,
            () if options.probes(Lens::Heap) => 1 << 18,
            () => 1,
        };
        let has_calls = options.probes(Lens::Gpu) || options.probes(Lens::Tensor);
        // A spool's next file knows none of the cached stacks, so the allocations on their way would lose theirs.
        let caches_allocations = options.probes(Lens::Heap) && !exact && !options.is_endless;
        let has_cache = has_calls || caches_allocations;
        let (object, places) = match kernel.allocates_in_probes() {
            true => (allocation::without_preallocation(OBJECT), MAX_PLACES),
            false => (OBJECT.to_vec(), MAX_PLACES / 2),
        };
        let for_steps = |size| if options.probes_named(category::LENS) { size } else { 1 };
        // This thread and aya's loader each parse the kernel's types, which takes a tenth of the time to the first sample.
        let reading = thread::spawn(offsets::offsets);
        let mut loader = EbpfLoader::new();
        let offsets = reading.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        let has_per_cpu_counters = offsets.mm_counter_stride > 8;
        let settings = Plain(Settings {
            sample_bytes: options.sample_bytes,
            stack_limit: u64::from(ring) / 4 * 3,
            allocation_limit: u64::from(ring) / 16 * 15,
            page_scale: if options.system_wide { 16 } else { 1 },
            page_size: kernel::page_size(),
            pid_namespace: kernel::pid_namespace()?,
            follow_children: options.follow_children.into(),
            watches_mappings: options.probes(Lens::Heap).into(),
            counter_batch: if has_per_cpu_counters { (2 * cpus()?.len() as u32).max(32) } else { 0 },
            caches_allocations: caches_allocations.into(),
            offsets,
        });
        let log_level = if log::log_enabled!(log::Level::Debug) { u8::MAX } else { 0 };
        let ebpf = loader
            .btf(None)
            .override_global("SETTINGS", &settings, true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("EVENTS", ring)
            .map_max_entries("BLOCKS", block_capacity)
            .map_max_entries("UNSENT_FREES", block_capacity)
            .map_max_entries("THREADS", if block_capacity > 1 { MAX_THREADS } else { 1 })
            .map_max_entries("TOTALS", if block_capacity > 1 || has_calls { MAX_PROCESSES } else { 1 })
            .map_max_entries("CALLERS", if has_calls { MAX_CALLERS } else { 1 })
            .map_max_entries("LAUNCHES_PAUSED", if has_calls { MAX_CALLERS } else { 1 })
            .map_max_entries("SENT_NAMES", if has_calls { MAX_PLACES / 4 } else { 1 })
            .map_max_entries("SCRATCHES", if caches_allocations { MAX_CALLERS } else { 1 })
            .map_max_entries("SHAPES", if has_cache { places } else { 1 })
            .map_max_entries("KNOWN_STACKS", if has_cache { 2 * MAX_PLACES } else { 1 })
            .map_max_entries("SPELLS", for_steps(3 * MAX_PROCESSES))
            .map_max_entries("SENT_PLACES", for_steps(MAX_PLACES))
            .map_max_entries("NODES", for_steps(MAX_NODES))
            .map_max_entries("STEPPERS", for_steps(MAX_CALLERS))
            .map_max_entries("WAITS", if options.has(Lens::Wall) { MAX_THREADS } else { 1 })
            .map_max_entries("CALLS", if options.probes(Lens::Calls) { 1 << 18 } else { 1 })
            .map_max_entries("FAULTS", if options.has(Lens::Rss) { MAX_THREADS } else { 1 })
            .map_max_entries("RESIDENT", if options.has(Lens::Rss) { MAX_PROCESSES } else { 1 })
            .load(&object)
            .map_err(Error::from_kernel("eBPF"))?;
        Ok(Self { ebpf, block_capacity })
    }

    pub fn program<'a, P>(&'a mut self, name: &str) -> &'a mut P
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        self.ebpf
            .program_mut(name)
            .and_then(|program| program.try_into().ok())
            .expect("a program of the probes")
    }

    pub fn load_for_tracepoints(&mut self, program: &str) -> Result<(), Error> {
        let program: &mut RawTracePoint = self.program(program);
        program.load().map_err(Error::from_kernel("a tracepoint"))
    }

    pub fn load_for_perf_events(&mut self, program: &str) -> Result<(), Error> {
        let program: &mut PerfEvent = self.program(program);
        program.load().map_err(Error::from_kernel("a perf event program"))
    }

    pub fn attach_tracepoints(&mut self, program: &str, tracepoints: &[&str]) -> Result<(), Error> {
        let program: &mut RawTracePoint = self.program(program);
        let attached = tracepoints.iter().try_for_each(|name| program.attach(name).map(drop));
        attached.map_err(Error::from_kernel("a tracepoint"))
    }

    /// For a program that is named after its tracepoint, and must outlast the others.
    pub fn attach_lasting_tracepoint(&mut self, name: &str) -> Result<TracepointLink, Error> {
        let program: &mut RawTracePoint = self.program(name);
        let link = program.load().and_then(|()| program.attach(name)).and_then(|id| program.take_link(id));
        link.map_err(Error::from_kernel("a tracepoint"))
    }

    /// Runs a program each time that the kernel has counted so many of an event on one of these CPUs.
    pub fn attach_counter(
        &mut self,
        program: &str,
        event: SoftwareEvent,
        every: u64,
        cpus: &[u32],
    ) -> Result<(), Error> {
        let program: &mut PerfEvent = self.program(program);
        cpus.iter().try_for_each(|&cpu| {
            let scope = PerfEventScope::AllProcessesOneCpu { cpu };
            let link =
                program.attach(PerfEventConfig::Software(event), scope, SamplePolicy::Period(every), false);
            link.map(drop).map_err(Error::from_kernel("perf events"))
        })
    }

    /// Runs a program every so many nanoseconds on each of these CPUs, for as long as the timers are kept.
    pub fn attach_timers(&mut self, program: &str, period: u64, cpus: &[u32]) -> Result<Vec<Timer>, Error> {
        let program: &mut PerfEvent = self.program(program);
        let start = |&cpu| Timer::start(program.fd().expect("it is loaded").as_fd(), cpu, period);
        cpus.iter().map(start).collect::<Result<_, _>>().map_err(Error::from_kernel("perf events"))
    }

    /// A handle of its own on a map, which any thread may use.
    pub fn map<M: TryFrom<Map>>(&self, name: &str) -> Result<M, Error> {
        let data = self.ebpf.map(name).map(map_data).expect("a map of the probes");
        let descriptor = data.fd().as_fd().try_clone_to_owned().map_err(Error::system("share a map"))?;
        let map =
            MapData::from_fd(descriptor).and_then(Map::from_map_data).map_err(Error::from_kernel("a map"))?;
        Ok(map.try_into().ok().expect("the map's own type"))
    }

    /// The probes' own log lines. Take this after the last program is loaded.
    pub fn logger(&mut self) -> Option<Logger> {
        EbpfLogger::init(&mut self.ebpf).ok()
    }
}

fn map_data(map: &Map) -> &MapData {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuArray(data)
        | Map::Queue(data)
        | Map::RingBuf(data) => data,
        _ => unreachable!("the probes have no other kind of map"),
    }
}
