//! Which functions of a file each lens probes, and where.

use super::{
    links::Program,
    placement::{edges, place},
};
use crate::process::Module;
use gpuprof_abi::allocation::{Function, Pool};
use gpuprof_elf::{Elf, Symbol};
use gpuprof_recording::Lens;

/// Probes that share a program.
pub struct Batch {
    pub program: Program,
    /// Each probe's file offset and cookie.
    pub points: Vec<(u64, u64)>,
}

/// In the order in which they must be set.
pub struct Sites(Vec<(Lens, Batch)>);

/// An exception that met a return probe on its way out of these would end the process.
const MAY_THROW: [&str; 4] = ["_Znwm", "_Znam", "_ZnwmSt11align_val_t", "_ZnamSt11align_val_t"];

impl Sites {
    pub fn find(module: &Module, lenses: &[Lens]) -> Self {
        let mut sites = Vec::new();
        for (lens, pool) in [(Lens::Heap, Pool::Heap), (Lens::Gpu, Pool::Gpu)] {
            if lenses.contains(&lens) {
                sites.extend(allocator_batches(&module.elf, pool).map(|batch| (lens, batch)));
            }
        }
        let offsets = sites.iter().flat_map(|(_, batch)| &batch.points).map(|&(offset, _)| offset);
        let addresses = offsets.filter_map(|offset| module.elf.address_of(offset));
        let all_edges =
            addresses.flat_map(|address| edges(address, module.elf.bytes_from(address).unwrap_or_default()));
        let _ = module.probe_edges.set(all_edges.collect());
        Self(sites)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, lens: Lens) -> bool {
        self.0.iter().any(|entry| entry.0 == lens)
    }

    pub fn of(&self, lens: Lens) -> Vec<&Batch> {
        self.0.iter().filter(|entry| entry.0 == lens).map(|entry| &entry.1).collect()
    }
}

fn allocator_functions(elf: &Elf, pool: Pool) -> Vec<(Function, Symbol)> {
    let wanted = || Function::ALL.iter().copied().filter(move |function| function.pool() == pool);
    let mut found: Vec<_> =
        wanted().filter_map(|function| Some((function, elf.exported(function.symbol())?))).collect();
    // Searching the full symbol table is slow, so it is done only where an allocator is likely hidden.
    let may_hide = match pool {
        Pool::Heap => elf.is_program() && elf.loader().is_none(),
        Pool::Gpu => elf.section(".nv_fatbin").is_some() || elf.is_program(),
    };
    if found.is_empty() && may_hide {
        let known = |name| wanted().find(|function| function.symbol().as_bytes() == name);
        found.extend(elf.symbols().filter_map(|(name, symbol)| Some((known(name)?, symbol))));
    }
    // The loader has a small `malloc` of its own for start-up, whose blocks are never freed.
    let is_loader = elf.exported("_rtld_global").is_some();
    let throwing: Vec<_> =
        MAY_THROW.iter().filter_map(|name| elf.exported(name)).map(|symbol| symbol.address).collect();
    found.retain(|(_, symbol)| symbol.is_function && !is_loader && !throwing.contains(&symbol.address));
    // Of aliases, such as glibc's `memalign` and `aligned_alloc`, one stands for both.
    found.sort_by_key(|&(function, symbol)| (symbol.address, function as u32));
    found.dedup_by_key(|(_, symbol)| symbol.address);
    found
}

/// Returns come before entries, and frees before allocations. Otherwise a call made while the probes
/// go in could be seen to start and never to end, or a block to be allocated and never freed.
fn allocator_batches(elf: &Elf, pool: Pool) -> impl Iterator<Item = Batch> {
    let point = |(function, symbol): (Function, Symbol)| {
        let address = place(symbol, elf.bytes(symbol.range())?, function.arguments());
        Some((function, (elf.offset_of(address)?, function as u64)))
    };
    let mut points: Vec<_> = allocator_functions(elf, pool).into_iter().filter_map(point).collect();
    points.sort_by_key(|(function, _)| !function.releases());
    if !points.iter().any(|(function, _)| matches!(function, Function::Free | Function::CudaFree)) {
        points.clear();
    }
    let returns =
        points.iter().filter(|(function, _)| function.needs_return()).map(|entry| entry.1).collect();
    let entries = points.iter().map(|entry| entry.1).collect();
    let batches = [
        Batch { program: Program::AllocatorReturn, points: returns },
        Batch { program: Program::AllocatorEntry, points: entries },
    ];
    batches.into_iter().filter(|batch| !batch.points.is_empty())
}
