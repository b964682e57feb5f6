//! In: an address in a file or in the kernel. Out: the function there, with the functions inlined into
//! it and their source lines where there is DWARF.

mod debug_file;
mod demangle;
mod kernel;

pub use debug_file::DebugFile;
pub use kernel::KernelSymbols;

use blazesym::{
    helper::ElfResolver,
    symbolize::{
        CodeInfo, FindSymOpts, Input, ResolvedSym, SrcLang, Symbolize, Symbolizer,
        source::{self, Source},
    },
};
use demangle::demangle;
pub use demangle::kernel_name;
use gpuprof_elf::Elf;
use std::{
    fs::File,
    os::fd::AsRawFd,
    panic::{AssertUnwindSafe, catch_unwind},
};

#[derive(Debug, PartialEq)]
pub struct Function {
    pub name: String,
    pub place: Option<Place>,
}

#[derive(Debug, PartialEq)]
pub struct Place {
    pub file: String,
    pub line: u32,
}

/// The names in one file.
pub struct Symbols {
    /// The separate debug file's, if there is one, and then the file's own.
    resolvers: Vec<(String, ElfResolver)>,
    /// For reading symbol tables alone.
    symbolizer: Symbolizer,
}

/// A corrupt file must cost only its own names, whatever the parser makes of it.
fn guarded<T>(work: impl FnOnce() -> blazesym::Result<T>) -> Option<T> {
    let result = catch_unwind(AssertUnwindSafe(work)).ok()?;
    result.inspect_err(|error| log::debug!("reading symbols: {error:#}")).ok()
}

impl Symbols {
    /// The files must stay open for as long as this is in use.
    pub fn open<'a>(files: impl IntoIterator<Item = &'a File>) -> Self {
        let open = |file: &File| {
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            guarded(|| ElfResolver::open_with_debug_dirs(&path, [""; 0])).map(|resolver| (path, resolver))
        };
        let symbolizer = Symbolizer::builder().enable_auto_reload(false).enable_code_info(false).build();
        Self { resolvers: files.into_iter().filter_map(open).collect(), symbolizer }
    }

    /// The functions at `address` in `elf`, outermost first; none if it cannot be named.
    /// `function_start` is where the unwind tables say that its function starts.
    pub fn find(&self, elf: &Elf, address: u64, function_start: Option<u64>) -> Vec<Function> {
        // A symbol without a size is only the nearest label, which may be far behind. DWARF gives a
        // function that is in several pieces neither a size nor an address.
        let is_credible = |symbol: &ResolvedSym| {
            let is_near = symbol.addr == 0 || function_start.is_none_or(|start| start <= symbol.addr);
            !symbol.name.is_empty() && (symbol.size.is_some() || is_near)
        };
        let mut found = self.resolvers.iter().filter_map(|(path, resolver)| {
            let symbol = guarded(|| resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined))?.ok()?;
            is_credible(&symbol).then_some((path, symbol))
        });
        let Some((path, symbol)) = found.next() else { return Vec::new() };
        // DWARF calls a C++ function that is local to its file by the last part of its name alone.
        let is_bare = symbol.lang == SrcLang::Cpp && !symbol.name.starts_with("_Z");
        let name = is_bare.then(|| self.linker_name(path, address)).flatten();
        let outer = Function {
            name: demangle(name.as_deref().unwrap_or_else(|| public_name(elf, &symbol))),
            place: symbol.code_info.as_deref().and_then(place),
        };
        let inlined =
            symbol.inlined.iter().filter(|function| !function.name.is_empty()).map(|function| Function {
                name: demangle(function.name.trim_start_matches(GLIBC_INTERNAL)),
                place: function.code_info.as_ref().and_then(place),
            });
        [outer].into_iter().chain(inlined).collect()
    }

    fn linker_name(&self, path: &str, address: u64) -> Option<String> {
        let source = Source::Elf(source::Elf { debug_syms: false, ..source::Elf::new(path) });
        let found = guarded(|| self.symbolizer.symbolize_single(&source, Input::VirtOffset(address)))?;
        found.into_sym().filter(|symbol| symbol.size.is_some()).map(|symbol| symbol.name.into_owned())
    }
}

fn place(info: &CodeInfo) -> Option<Place> {
    let file = info.to_path().to_string_lossy().into_owned();
    (!file.is_empty()).then(|| Place { file, line: info.line.unwrap_or(0) })
}

const GLIBC_INTERNAL: &str = "__GI_";

/// C libraries know a function by several names. This prefers `malloc` to `__GI___libc_malloc`.
fn public_name<'a>(elf: &Elf, symbol: &ResolvedSym<'a>) -> &'a str {
    let name = symbol.name.trim_start_matches(GLIBC_INTERNAL);
    let mut shorter = ["__libc_", "_IO_", "___", "__"].iter().filter_map(|prefix| name.strip_prefix(prefix));
    shorter
        .find(|short| elf.exported(short).is_some_and(|found| found.address == symbol.addr))
        .unwrap_or(name)
}
