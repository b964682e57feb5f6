//! Names in the running kernel.

use blazesym::{
    MaybeDefault,
    symbolize::{
        Input, Symbolizer,
        source::{Kernel, Source},
    },
};

pub struct KernelSymbols {
    symbolizer: Symbolizer,
    source: Source<'static>,
}

impl Default for KernelSymbols {
    fn default() -> Self {
        let kernel = Kernel { vmlinux: MaybeDefault::None, debug_syms: false, ..Kernel::default() };
        Self {
            symbolizer: Symbolizer::builder().enable_auto_reload(false).build(),
            source: Source::Kernel(kernel),
        }
    }
}

impl KernelSymbols {
    /// `None` where the kernel hides its addresses.
    pub fn find(&self, address: u64) -> Option<String> {
        let found = self.symbolizer.symbolize_single(&self.source, Input::AbsAddr(address)).ok()?;
        found.into_sym().filter(|symbol| symbol.addr != 0).map(|symbol| crate::demangle(&symbol.name))
    }
}
