//! The interpreter's public symbols.

use gpuprof_elf::{Elf, Symbol};
use std::collections::HashMap;

const TELLTALE: &str = "PyEval_EvalFrameEx";

pub enum Exports<'a> {
    Dynamic(&'a Elf),
    /// A program that has the interpreter linked in need not export it.
    Hidden(HashMap<&'a [u8], Symbol>),
}

impl<'a> Exports<'a> {
    /// `None` if the file holds no CPython.
    pub fn of(elf: &'a Elf) -> Option<Self> {
        if elf.exported(TELLTALE).is_some() {
            return Some(Self::Dynamic(elf));
        }
        let is_pythons = |(name, _): &(&[u8], Symbol)| name.starts_with(b"Py") || name.starts_with(b"_Py");
        let hidden = Self::Hidden(elf.is_program().then(|| elf.symbols().filter(is_pythons).collect())?);
        hidden.get(TELLTALE).map(|_| hidden)
    }

    pub fn get(&self, name: &str) -> Option<Symbol> {
        match self {
            Self::Dynamic(elf) => elf.exported(name),
            Self::Hidden(symbols) => symbols.get(name.as_bytes()).copied(),
        }
    }
}
