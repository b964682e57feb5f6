//! The walk over one interpreter's objects.

mod containers;
mod dicts;
mod distributed;
mod frames;
mod landmarks;
mod layout;
mod locks;
mod lookup;
mod names;
mod notebook;
mod numpy;
mod objects;
mod reader;
mod roots;
mod rows;
pub mod survey;
mod tasks;
mod tensor_roles;
mod threads;
mod torch;
mod types;
mod unreached;
mod values;
mod visited;
mod walker;

use crate::{
    allocators::{Heaps, SLACK},
    contents::{Contents, Role},
    graph::{Label, NodeId, Totals},
    memory::Memory,
};
use gpuprof_abi::python::Layout;
use gpuprof_recording::snapshot::{SnapshotRow, subject};
pub use landmarks::{Landmarks, ThreadState};
pub use notebook::{Cell, cell};
use reader::{Object, Reader};
use roots::Module;
use rustc_hash::FxHashMap;
use std::{
    ops::Range,
    time::{Duration, Instant},
};
use tensor_roles::TensorRoles;
pub use torch::{ModuleTree, module_tree};
use walker::{Claim, Mode, Origin, Walker};

/// Of two paths of one length, the one from `__main__` names an object.
const MAIN_DEPTH: u8 = 0;
const OTHER_DEPTH: u8 = 1;
/// A frame's variables are believed for this long after they were read. A thread is read again at most this often.
const FRAME_LIFE: Duration = Duration::from_millis(2);
const MOST_FRAME_READINGS: usize = 64;

#[derive(Clone)]
pub struct Interpreter {
    pub layout: Layout,
    pub is_free_threaded: bool,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
    /// The variables that point at the interpreter's state: the start of `_PyRuntime`, or before 3.7 all of them.
    pub runtime: Range<u64>,
}

/// A running frame's variables.
struct Frame {
    address: u64,
    contents: Contents,
    origin: Origin,
    is_own: bool,
}

pub struct Objects {
    /// Each with one of [`subject`].
    pub tables: Vec<(&'static str, Vec<SnapshotRow>)>,
    /// The host memory of arrays and tensors, in order of address.
    pub buffers: Vec<Range<u64>>,
    pub unread_ppm: u32,
}

pub fn is_importing(memory: &mut Memory, interpreter: &Interpreter) -> Option<bool> {
    let mut reader = Reader::new(memory, interpreter)?;
    let (_, first_thread) = reader.find_interpreter(interpreter.runtime.clone())?;
    Some(reader.threads(first_thread).into_iter().any(|thread| reader.is_importing(thread) == Some(true)))
}

pub fn walk(
    memory: &mut Memory,
    interpreter: &Interpreter,
    heaps: &Heaps,
    most_objects: u64,
    gaps: &mut Vec<String>,
) -> Option<Objects> {
    let found = Reader::new(memory, interpreter).and_then(|mut reader| {
        let roots = reader.find_interpreter(interpreter.runtime.clone())?;
        Some((Walker::new(reader, heaps, most_objects), roots))
    });
    let Some((mut walker, (modules, first_thread))) = found else {
        gaps.push(
            "Python's objects were not read: its interpreter is starting or ending, or is swapped out".into(),
        );
        return None;
    };
    let recompiled = walker.reader.recompiled(&modules);
    walker.roles = TensorRoles::new(&mut walker.reader, &modules);
    let restless_threads = walker.add_roots(modules, first_thread);
    let claims_from_roots = walker.claims.len();
    walker.add_unreached();
    let buffers = walker.settle_claims(claims_from_roots);

    let mut gap = |applies: bool, text: String| gaps.extend(applies.then_some(text));
    gap(
        walker.is_stopped,
        format!("only the first {} objects were read, so every figure may be too low", walker.objects),
    );
    gap(
        walker.is_sampled,
        format!(
            "it has over {most_objects} objects, so its largest containers are estimated from a sample of their items, \
             and unreachable objects were not looked for"
        ),
    );
    gap(
        restless_threads > 0,
        format!("the frames of {restless_threads} of its threads changed too fast to be read"),
    );
    gap(
        heaps.object_pools().is_empty(),
        "this Python uses neither pymalloc nor mimalloc, so unreachable objects were not looked for".into(),
    );
    // Some are always freed between the reading of a tensor and that of its storage. In a DataLoader's worker, all may be.
    gap(
        walker.unread_tensors > walker.read_tensors,
        format!(
            "{} tensors count for no holder: they were freed as they were read, or are of a PyTorch release that gpuprof cannot read",
            walker.unread_tensors
        ),
    );
    let mut tables = vec![
        (subject::HOLDERS, walker.holder_rows()),
        (subject::TYPES, walker.type_rows()),
        (subject::DEVICES, walker.device_rows()),
    ];
    let tensors = std::mem::take(&mut walker.roles).rows();
    tables.extend((!tensors.is_empty()).then_some((subject::TENSORS, tensors)));
    tables.extend(recompiled.map(|rows| (subject::RECOMPILED, rows)));
    let unread_ppm =
        (1e6 * walker.unread as f64 / walker.unread.saturating_add(walker.objects).max(1) as f64) as u32;
    Some(Objects { tables, buffers, unread_ppm })
}

impl Walker<'_, '_> {
    /// Returns how many threads' frames could not be read.
    fn add_roots(&mut self, mut modules: Vec<Module>, first_thread: u64) -> usize {
        // A root is marked before any is read, so that no path leads through one module into another.
        modules.sort_by_key(|module| module.name != "__main__");
        let (mut main, mut others, mut module_names) = (Vec::new(), Vec::new(), FxHashMap::default());
        for Module { name, address } in &modules {
            let Some(module) = self.reader.object(*address).filter(|_| !self.visited.contains(*address))
            else {
                continue;
            };
            let (roots, depth) =
                if name == "__main__" { (&mut main, MAIN_DEPTH) } else { (&mut others, OTHER_DEPTH) };
            let node = self.graph.root(self.reader.names.intern(name), depth);
            let dict = self.reader.memory.field(*address, self.reader.layout.header_size);
            let dict = dict.filter(|&it| !self.visited.contains(it)).and_then(|it| self.reader.object(it));
            for object in dict.into_iter().chain([module]) {
                self.visited.insert(object.address);
                module_names.insert(object.address, name.as_str());
                roots.push((object, node));
            }
        }
        // Frames change fastest, so they are read at once.
        let threads = self.reader.threads(first_thread);
        let stacks: Vec<_> = threads.iter().map(|&thread| self.read_frames(thread, &module_names)).collect();
        let restless = stacks.iter().filter(|frames| frames.is_none()).count();
        // Once a method has returned, its `self` has one reference again, and would seem to be that frame's alone.
        self.read_variables(main);
        // The first thread is the last in the list.
        for Frame { address, contents, origin, is_own } in stacks.into_iter().rev().flatten().flatten() {
            *self.frame_counts.entry(self.graph.path(origin.node)).or_default() += 1;
            let words = self.reader.stack_words(address).into_iter().flatten();
            self.on_stacks.extend(words.map(|word| (word, origin.node)));
            if is_own {
                self.add(contents, 0, origin);
                self.drain_stack();
            }
        }
        self.read_variables(others);
        self.finish_named();
        threads.into_iter().rev().for_each(|thread| self.add_library_frames(thread, &module_names));
        self.finish();
        restless
    }

    /// Of modules and their dictionaries.
    fn read_variables(&mut self, roots: Vec<(Object, NodeId)>) {
        for (object, node) in roots {
            self.read_object(object, Role::Variables, Origin::new(node, Mode::Named, object.type_id));
            self.drain_stack();
        }
    }

    /// A library's inner frames come and go, and a path through one would not be found in the next snapshot. So they name
    /// only what nothing else leads to, the outermost first, and are read again whenever they may have changed.
    fn add_library_frames(&mut self, thread: u64, module_names: &FxHashMap<u64, &str>) {
        let mut done = 0;
        for _ in 0..MOST_FRAME_READINGS {
            self.reader.memory.forget_all();
            let (frames, read_at) =
                (self.read_frames(thread, module_names).unwrap_or_default(), Instant::now());
            let count = frames.len();
            for frame in frames.into_iter().skip(done).take_while(|_| read_at.elapsed() < FRAME_LIFE) {
                done += 1;
                if !frame.is_own {
                    self.add(frame.contents, 0, frame.origin);
                    self.finish_named();
                }
            }
            if done >= count {
                return;
            }
        }
    }

    /// The outermost first.
    fn read_frames(&mut self, thread: u64, module_names: &FxHashMap<u64, &str>) -> Option<Vec<Frame>> {
        let mut read = Vec::new();
        for frame in self.reader.frames(thread)? {
            let globals = self.reader.memory.field(frame, self.reader.layout.frame_globals).unwrap_or(0);
            let Some(name) = self.reader.frame_name(frame, module_names.get(&globals).copied()) else {
                continue;
            };
            let Some(code) = self.reader.code_of(frame).and_then(|code| self.reader.object(code)) else {
                continue;
            };
            let mut contents = Contents::default();
            self.reader.read_frame(frame, false, &mut contents);
            // Code that `exec` or `runpy` runs has globals of no module.
            contents.refer(0, globals, Label::Part, Role::Variables);
            contents.refer(0, code.address, Label::Part, Role::Object);
            if self.reader.minor <= 10 {
                self.visited.insert(frame);
            }
            let node = self.graph.root(self.reader.names.intern(&name), OTHER_DEPTH);
            let is_own = self.reader.is_own_code(code.address) == Some(true);
            read.push(Frame {
                address: frame,
                contents,
                origin: Origin::new(node, Mode::Named, code.type_id),
                is_own,
            });
        }
        Some(read)
    }

    /// Counts each buffer's resident bytes once, however many objects own or view parts of it. Returns the buffers.
    ///
    /// The first `from_roots` claims are of objects that a root leads to. A later one on the same buffer is of what those
    /// keep alive through native code, such as a mapped file under a model's weights, so it is no second holder.
    fn settle_claims(&mut self, from_roots: usize) -> Vec<Range<u64>> {
        let mut claims: Vec<_> = std::mem::take(&mut self.claims).into_iter().enumerate().collect();
        claims.sort_by_key(|(_, claim)| claim.addresses.start);
        let (mut buffers, mut claims, mut overlapping) =
            (Vec::new(), claims.into_iter().peekable(), Vec::new());
        while let Some(first) = claims.next() {
            let mut addresses = overlapping.push_mut(first).1.addresses.clone();
            while let Some(next) = claims.next_if(|(_, next)| next.addresses.start + SLACK < addresses.end) {
                addresses.end = addresses.end.max(overlapping.push_mut(next).1.addresses.end);
            }
            overlapping.sort_by_key(|(order, _)| *order);
            let Claim { mut node, type_id, weight, .. } = overlapping[0].1;
            let is_alone = overlapping.len() == 1;
            for (_, other) in overlapping.drain(..).skip(1).filter(|(order, _)| *order < from_roots) {
                node = self.graph.joint(node, other.node);
            }
            // A buffer that several sampled objects view would have been found through any of them.
            let bytes = self.reader.memory.resident(addresses.clone()).saturating_mul(if is_alone {
                weight
            } else {
                1
            });
            self.charge(node, type_id, Totals { bytes, ..Totals::default() });
            let start = buffers.last().map_or(0, |last: &Range<u64>| last.end).max(addresses.start);
            buffers.push(start..addresses.end.max(start));
        }
        buffers
    }
}
