//! Telling an object from other bytes, and reading the text of names.

use super::{
    Interpreter,
    layout::ObjectLayout,
    names::Names,
    types::{Kind, Type, TypeId},
};
use crate::{
    graph::NameId,
    memory::{Memory, is_pointer},
};
use gpuprof_abi::python::Layout;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The reference count of an object that is immortal, or whose references are not all counted.
pub const UNCOUNTED: u64 = 1 << 31;
/// In characters.
const LONGEST_NAME: u64 = 100;

#[derive(Clone, Copy)]
pub struct Object {
    pub address: u64,
    pub type_id: TypeId,
    pub references: u64,
}

pub struct Reader<'a, 'b> {
    pub memory: &'a mut Memory<'b>,
    /// The offsets that stacks are read by.
    pub stack_layout: Layout,
    pub layout: ObjectLayout,
    pub minor: u32,
    pub is_free_threaded: bool,
    /// The address of `type`.
    pub type_of_types: u64,
    pub types: Vec<Rc<Type>>,
    pub type_ids: FxHashMap<u64, TypeId>,
    pub names: Names,
    /// Whether each file is the user's own, by the address of its name.
    pub own_files: FxHashMap<u64, bool>,
}

impl<'a, 'b> Reader<'a, 'b> {
    pub fn new(memory: &'a mut Memory<'b>, interpreter: &Interpreter) -> Option<Self> {
        let &Interpreter { layout, is_free_threaded, code_type, .. } = interpreter;
        Some(Self {
            type_of_types: memory.field(code_type, layout.object_type)?,
            memory,
            stack_layout: layout,
            layout: ObjectLayout::of(layout.minor, is_free_threaded)?,
            minor: layout.minor,
            is_free_threaded,
            types: Vec::new(),
            type_ids: FxHashMap::default(),
            names: Names::default(),
            own_files: FxHashMap::default(),
        })
    }

    /// `None` for a count that no live object has. A freed block has zero there, or a link in a free list.
    #[inline]
    fn reference_count(&mut self, address: u64) -> Option<u64> {
        let count = if self.is_free_threaded {
            // The owning thread has a count of its own. The low bits of the others' are flags.
            let (local, shared) =
                (self.memory.field(address, 8u64)? >> 32, self.memory.field(address, 16u64)?);
            u64::try_from(local as i64 + (shared as i64 >> 2)).ok()?
        } else {
            // From 3.14 the top 16 bits are flags.
            let word = self.memory.word(address)? & if self.minor >= 14 { u64::MAX >> 16 } else { u64::MAX };
            u32::try_from(word).ok()?.into()
        };
        (count > 0).then_some(count.min(UNCOUNTED))
    }

    #[inline]
    pub fn object(&mut self, address: u64) -> Option<Object> {
        let references = self.reference_count(address)?;
        let type_address = self.memory.field(address, self.stack_layout.object_type)?;
        Some(Object { address, type_id: self.type_at(type_address)?, references })
    }

    /// As [`Self::object`], for an address that should have one. The cache may be older than the object.
    pub fn expected_object(&mut self, address: u64) -> Option<Object> {
        self.object(address).or_else(|| {
            self.memory.forget(address);
            self.object(address)
        })
    }

    /// As [`Self::object`], for a word that may point at anything. Two pointers, the second to a type, look like an object's
    /// header where a program that is not position-independent has its heap, below 4 GiB. Many modules' states begin so.
    pub fn guessed_object(&mut self, address: u64) -> Option<Object> {
        self.object(address).filter(|it| {
            it.references == UNCOUNTED
                || !is_pointer(it.references)
                || self.memory.region(it.references).is_none()
        })
    }

    pub fn type_of(&self, object: Object) -> &Rc<Type> {
        &self.types[object.type_id.0 as usize]
    }

    pub fn object_of_kind(&mut self, address: u64, kind: Kind) -> Option<Object> {
        self.object(address).filter(|&object| self.type_of(object).kind == kind)
    }

    /// The `ob_size` of a list, a tuple or the like.
    pub fn length(&mut self, address: u64) -> Option<u64> {
        self.memory.field(address, self.layout.header_size).filter(|&length| length < 1 << 40)
    }

    /// The items of a short tuple.
    pub fn tuple(&mut self, address: u64) -> Option<Vec<u64>> {
        let first =
            address + self.object_of_kind(address, Kind::Tuple).map(|it| self.type_of(it).basic_size)?;
        (0..self.length(address).filter(|&length| length < 1 << 16)?)
            .map(|at| self.memory.field(first, 8 * at))
            .collect()
    }

    /// A string's length, the bytes of each character, and where those are if they follow its header.
    pub fn string_shape(&mut self, address: u64) -> Option<(u64, u64, Option<u64>)> {
        let layout = &self.stack_layout;
        // The bit fields are `kind:3`, `compact:1` and `ascii:1`.
        let state = self.memory.field(address, layout.str_state)? >> layout.str_kind_shift;
        let length = self.memory.field(address, layout.str_length).filter(|&length| length < 1 << 40)?;
        let start = if state & 16 != 0 { layout.str_ascii_data } else { layout.str_compact_data };
        Some((length, (state & 7).min(4), (state & 8 != 0).then_some(start.into())))
    }

    /// `None` unless it is a string of at most this many characters.
    pub fn text(&mut self, address: u64, most: u64) -> Option<String> {
        self.string_shape(address).filter(|shape| shape.0 <= most)?;
        self.start_of_text(address, most)
    }

    /// As [`Self::text`], but a longer string is cut, and ends in `…`.
    pub fn start_of_text(&mut self, address: u64, most: u64) -> Option<String> {
        self.object_of_kind(address, Kind::Str)?;
        let (length, width, start) = self.string_shape(address).filter(|shape| shape.1 > 0)?;
        let character = |index| {
            let point = self.memory.narrow(address, start? + index * width)? & u64::MAX >> (64 - 8 * width);
            Some(char::from_u32(point as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
        };
        (0..length.min(most)).map(character).chain((length > most).then_some(Some('…'))).collect()
    }

    /// `None` unless it is a string that is an identifier.
    pub fn name(&mut self, address: u64) -> Option<NameId> {
        if let Some(&known) = self.names.by_address.get(&address) {
            return known;
        } else if self.names.is_full() {
            return None;
        }
        let is_identifier = |text: &String| {
            text.starts_with(|first: char| !first.is_numeric())
                && text.chars().all(|it| it.is_alphanumeric() || it == '_')
        };
        let id = self.text(address, LONGEST_NAME).filter(is_identifier).map(|text| self.names.intern(&text));
        *self.names.by_address.entry(address).or_insert(id)
    }
}
