//! Which functions of a file each lens probes, and where.

use super::{
    allocators,
    links::Program,
    placement::{edges, place},
};
use crate::process::Module;
use gpuprof_abi::allocation::{Function, Pool};
use gpuprof_elf::Symbol;
use gpuprof_recording::Lens;

/// Probes that share a program.
pub struct Batch {
    pub program: Program,
    /// Each probe's file offset and cookie.
    pub points: Vec<(u64, u64)>,
}

struct Site {
    lens: Lens,
    function: Function,
    offset: u64,
}

pub struct Sites {
    sites: Vec<Site>,
    /// The eval loop's offset.
    eval_loop: Option<u64>,
    /// Whether its `malloc` is known to call no other allocator. A wrapper's does.
    malloc_is_leaf: bool,
}

impl Sites {
    pub fn find(module: &Module, lenses: &[Lens]) -> Self {
        let elf = &module.elf;
        let (mut sites, mut all_edges) = (Vec::new(), Vec::new());
        let mut offset_in = |symbol: Symbol, arguments| {
            let address = place(symbol, elf.bytes(symbol.range()).unwrap_or_default(), arguments);
            all_edges.extend(edges(address, elf.bytes_from(address).unwrap_or_default()));
            elf.offset_of(address)
        };
        for (lens, pool) in
            [(Lens::Heap, Pool::Heap), (Lens::Gpu, Pool::Gpu)].into_iter().filter(|it| lenses.contains(&it.0))
        {
            for (function, symbol) in allocators::find(module, pool) {
                sites.extend(offset_in(symbol, function.arguments()).map(|offset| Site {
                    lens,
                    function,
                    offset,
                }));
            }
        }
        let runtime = module.runtime().filter(|_| lenses.contains(&Lens::Calls));
        let eval_loop = runtime.and_then(|runtime| offset_in(runtime.eval_loop, 2));
        module
            .is_allocator
            .fetch_or(sites.iter().any(|site| site.lens == Lens::Heap), std::sync::atomic::Ordering::Relaxed);
        let _ = module.probe_edges.set(all_edges);
        sites.sort_by_key(|site| !site.function.releases());
        Self { sites, eval_loop, malloc_is_leaf: elf.exported("gnu_get_libc_version").is_some() }
    }

    pub fn is_empty(&self) -> bool {
        self.sites.is_empty() && self.eval_loop.is_none()
    }

    pub fn has(&self, lens: Lens) -> bool {
        self.sites.iter().any(|site| site.lens == lens) || (lens == Lens::Calls && self.eval_loop.is_some())
    }

    /// In the order in which they must be set: returns before entries, and frees before allocations.
    /// Otherwise a call made while the probes go in could be seen to start and never to end, or a
    /// block to be allocated and never freed.
    pub fn batches(&self, lens: Lens, with_session: bool) -> Vec<Batch> {
        let is_session = |function| with_session && self.malloc_is_leaf && function == Function::Malloc;
        let batch = |program, takes: &dyn Fn(Function) -> bool| {
            let sites = self.sites.iter().filter(|site| site.lens == lens && takes(site.function));
            Batch { program, points: sites.map(|site| (site.offset, site.function as u64)).collect() }
        };
        let batches = [
            batch(Program::ALLOCATOR_RETURN, &|function| function.needs_return() && !is_session(function)),
            batch(Program::ALLOCATOR_ENTRY, &|function| !is_session(function)),
            batch(Program::MALLOC_SESSION, &is_session),
            Batch {
                program: Program::EVAL_ENTRY,
                points: self
                    .eval_loop
                    .filter(|_| lens == Lens::Calls)
                    .map(|at| (at, 0))
                    .into_iter()
                    .collect(),
            },
        ];
        batches.into_iter().filter(|batch| !batch.points.is_empty()).collect()
    }
}
