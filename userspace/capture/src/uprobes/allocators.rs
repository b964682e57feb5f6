//! Finding a file's allocator functions.

use gpuprof_abi::allocation::{Function, Pool};
use gpuprof_elf::{Elf, Symbol};

/// An exception that met a return probe on its way out of these would end the process.
const MAY_THROW: [&str; 4] = ["_Znwm", "_Znam", "_ZnwmSt11align_val_t", "_ZnamSt11align_val_t"];

pub fn find(elf: &Elf, pool: Pool) -> Vec<(Function, Symbol)> {
    let wanted = || Function::ALL.iter().copied().filter(move |function| function.pool() == pool);
    let mut found: Vec<_> =
        wanted().filter_map(|function| Some((function, elf.exported(function.symbol())?))).collect();
    // Searching the full symbol table is slow, so it is done only where an allocator is likely hidden.
    let may_hide = match pool {
        Pool::Heap => elf.is_program() && elf.is_static(),
        Pool::Gpu => {
            (elf.section(".nv_fatbin").is_some() || elf.is_program())
                && !elf.imports("__cudaRegisterFatBinary")
        }
    };
    if found.is_empty() && may_hide {
        let known = |name| wanted().find(|function| function.symbol().as_bytes() == name);
        found.extend(elf.symbols().filter_map(|(name, symbol)| Some((known(name)?, symbol))));
    }
    let throwing: Vec<_> =
        MAY_THROW.iter().filter_map(|name| elf.exported(name)).map(|symbol| symbol.address).collect();
    found.retain(|(_, symbol)| symbol.is_function && !throwing.contains(&symbol.address));
    // Of aliases, such as glibc's `memalign` and `aligned_alloc`, one stands for both.
    found.sort_by_key(|&(function, symbol)| (symbol.address, function as u32));
    found.dedup_by_key(|(_, symbol)| symbol.address);
    // Blocks whose frees go unseen would all look like leaks. So would those of the loader's own `malloc`.
    let sees_frees =
        found.iter().any(|(function, _)| matches!(function, Function::Free | Function::CudaFree));
    if sees_frees && elf.exported("_rtld_global").is_none() { found } else { Vec::new() }
}
