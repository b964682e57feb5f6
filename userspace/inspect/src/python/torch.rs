//! What PyTorch keeps in Python objects: the names of a model's modules, and the guards that have failed.

use super::{Interpreter, reader::Reader, roots::Module, types::Kind};
use crate::memory::Memory;
use gpuprof_recording::snapshot::{SnapshotRow, figure, text};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const MAX_MODULES: usize = 1 << 16;
const MAX_RECOMPILED: usize = 256;
/// In characters.
const LONGEST_NAME: u64 = 200;
const LONGEST_PATH: usize = 1000;
const LONGEST_GUARD: u64 = 4000;

pub struct ModuleTree {
    /// The class of the outermost module.
    pub class: String,
    /// By address, each module's path as `named_modules` gives it.
    pub paths: FxHashMap<u64, String>,
}

pub fn module_tree(memory: &mut Memory, interpreter: &Interpreter, root: u64) -> Option<ModuleTree> {
    let mut reader = Reader::new(memory, interpreter)?;
    let type_id = reader.object(root)?.type_id;
    reader.submodules(root)?;
    let (mut paths, mut queue) = (FxHashMap::from_iter([(root, String::new())]), VecDeque::from([root]));
    while let Some(parent) = queue.pop_front() {
        for (name, child) in reader.submodules(parent).unwrap_or_default() {
            let path = if parent == root { name } else { format!("{}.{name}", paths[&parent]) };
            if paths.len() < MAX_MODULES && path.len() <= LONGEST_PATH && !paths.contains_key(&child) {
                paths.insert(child, path);
                queue.push_back(child);
            }
        }
    }
    Some(ModuleTree { class: reader.type_name(type_id).rsplit('.').next()?.into(), paths })
}

impl Reader<'_, '_> {
    fn submodules(&mut self, module: u64) -> Option<Vec<(String, u64)>> {
        let dict = self.attribute(module, "_modules")?;
        let entries = self.entries(dict)?;
        let named = |(key, slot)| Some((self.text(key, LONGEST_NAME)?, self.memory.word(slot)?));
        Some(entries.into_iter().filter_map(named).collect())
    }

    /// `None` in a process that has not imported Dynamo.
    pub fn recompiled(&mut self, modules: &[Module]) -> Option<Vec<SnapshotRow>> {
        let by_code = self.variable(modules, "torch._dynamo.utils", "guard_failures")?;
        let entries = self.entries(by_code)?;
        // The newest reason may be younger than what was read on the way here.
        self.memory.forget_all();
        let row = |(code, slot)| {
            self.object_of_kind(code, Kind::Code)?;
            let list = self.memory.word(slot)?;
            let (count, items) = self.list(list)?;
            let last = self.memory.field(items, 8 * count.checked_sub(1)?)?;
            let guard =
                self.start_of_text(last, LONGEST_GUARD).and_then(|reason| Some(first_guard(&reason)?.into()));
            let row = SnapshotRow::new(None, self.function_key(code)?);
            Some(row.with(figure::FAILURES, count).with_text(text::GUARD, guard))
        };
        Some(entries.into_iter().filter_map(row).take(MAX_RECOMPILED).collect())
    }
}

/// A reason begins with the number of its compilation, as in `0/1: `, and may go on with other guards and with source.
fn first_guard(reason: &str) -> Option<&str> {
    let line = reason.lines().next()?;
    let guards = line
        .split_once(": ")
        .filter(|parts| parts.0.starts_with(char::is_numeric))
        .map_or(line, |parts| parts.1);
    guards.split("  #").next().map(str::trim)
}
