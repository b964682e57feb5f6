//! The struct offsets of each version. `cargo xtask layouts` generates the data.

use crate::{Version, exports::Exports};
use gpuprof_abi::python::Layout;
use gpuprof_elf::Elf;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::HashMap;

#[derive(Deserialize)]
struct Entry {
    layout: Map<String, Value>,
    /// Where in `_Py_DebugOffsets` the interpreter gives its own value of a field.
    published: HashMap<String, u64>,
}

pub fn layout(version: Version, elf: &Elf, exports: &Exports) -> Option<Layout> {
    let mut entries: HashMap<String, Entry> =
        serde_json::from_str(include_str!("layouts.json")).expect("generated");
    let key = format!("{}.{}{}", version.major, version.minor, if version.free_threaded { "t" } else { "" });
    let mut entry = entries.remove(&key)?;
    // The offsets open `_PyRuntime`, and are filled in at compile time, so the file has them.
    let runtime = exports.get("_PyRuntime").map(|symbol| symbol.address);
    if let Some(offsets) =
        runtime.filter(|&address| elf.word(address) == Some(u64::from_le_bytes(*b"xdebugpy")))
    {
        for (field, at) in entry.published {
            entry.layout.insert(field, elf.word(offsets.checked_add(at)?)?.into());
        }
    }
    serde_json::from_value(entry.layout.into()).ok()
}
