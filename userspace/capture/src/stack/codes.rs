//! The Python code objects that the source has described.

use crate::process::ProcessRoot;
use gpuprof_inspect::Cell;
use gpuprof_python::Code;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::{hash::BuildHasher, sync::Arc};

/// A program that compiles code without end must not make gpuprof grow without end.
const GENERATION: usize = 1 << 16;
/// A recording keeps each name for good, so it names at most this many functions that were compiled from strings.
pub const MAX_GENERATED: usize = 1 << 15;

pub struct KnownCode {
    pub id: u64,
    pub address: u64,
    pub code: Code,
    /// The notebook's cell that it was typed in.
    pub cell: Option<Arc<Cell>>,
    /// Where its file is to be looked for.
    pub root: Arc<ProcessRoot>,
}

#[derive(Default)]
pub struct Codes {
    /// By id. `None` is for one that was described, and is past the limit.
    current: FxHashMap<u64, Option<Arc<KnownCode>>>,
    /// These are kept for stacks that are already on their way.
    previous: FxHashMap<u64, Option<Arc<KnownCode>>>,
    /// Hashes of the names of the generated functions that this file may name.
    generated: FxHashSet<u64>,
}

impl Codes {
    pub fn get(&self, id: u64) -> Option<&Arc<KnownCode>> {
        self.current.get(&id).or_else(|| self.previous.get(&id))?.as_ref()
    }

    /// Returns whether its frames will be named.
    pub fn add(&mut self, known: KnownCode) -> bool {
        let Code { name, file, .. } = &known.code;
        let is_generated = file.starts_with('<') && !file.starts_with("<frozen ") && known.cell.is_none();
        let is_named = !is_generated || {
            let hash = FxBuildHasher.hash_one((name, file));
            self.generated.extend((self.generated.len() < MAX_GENERATED).then_some(hash));
            self.generated.contains(&hash)
        };
        self.current.insert(known.id, is_named.then(|| Arc::new(known)));
        is_named
    }

    /// For a new file, which has named nothing.
    pub fn forget_generated(&mut self) {
        self.generated.clear();
    }

    pub fn is_full(&self) -> bool {
        self.current.len() >= GENERATION
    }

    /// Forgets those that have not been described since the last call. Returns the others, which the source must describe
    /// again if they are to be kept.
    pub fn age(&mut self) -> Vec<u64> {
        self.previous = std::mem::take(&mut self.current);
        self.previous.keys().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_generated_functions_go_unnamed_past_the_limit() {
        let (mut codes, root, mut id) = (Codes::default(), Arc::new(ProcessRoot::own()), 0);
        let mut is_named = |name: &str, file: &str| {
            let mut code = Code::default();
            (code.name, code.file, id) = (name.into(), file.into(), id + 1);
            let said = codes.add(KnownCode { id, address: id, code, cell: None, root: root.clone() });
            assert_eq!(said, codes.get(id).is_some());
            said
        };
        assert!((0..MAX_GENERATED).all(|number| is_named(&format!("f{number}"), "<string>")));
        assert!(!is_named("late", "<string>") && !is_named("f0", "<template>"));
        assert!(is_named("f0", "<string>") && is_named("late", "/job.py") && is_named("late", "<frozen os>"));
    }
}
