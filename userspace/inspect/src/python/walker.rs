//! Following references, and giving each object's bytes to a node of the [`Graph`].
//!
//! The order decides which path names an object that has several. Variables and attributes go first, the nearest to a
//! root before the rest. The items of large containers follow, and last comes what can only be guessed or found by a search.

use super::{
    reader::{Object, Reader},
    tensor_roles::TensorRoles,
    types::{Kind, TypeId},
    visited::Visited,
};
use crate::{
    allocators::Heaps,
    contents::{Contents, Items, Reference, Role, SMALLEST_BUFFER},
    graph::{Graph, Label, NodeId, PathId, Totals},
    memory::is_pointer,
    native,
};
use gpuprof_recording::snapshot::root;
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

/// The walk stops once it has read this many times the objects that it was to read, or at least this many.
const STOPPING_FACTOR: u64 = 2;
const EARLIEST_STOP: u64 = 50_000_000;
/// A sample of a container's items has from this many to twice as many.
const SAMPLE: u64 = 1 << 16;
/// Past this many, objects with several referrers no longer have named parts.
const MAX_NAMED: usize = 1 << 20;
/// How often a container is read again if its items moved under the walk.
const ATTEMPTS: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Near a root. An object with several referrers waits its turn, in case a shorter path leads to it.
    Named,
    /// Among the items of a large container.
    Bulk,
    /// Inside such an item that has several referrers. There may be millions, so their parts get no nodes.
    Folded,
    /// Inside a code object. Those are most of a large library's objects, and hold nothing that a user could free.
    Code,
    /// Found by a search: see [`Role::Searched`].
    Searched,
}

/// Where a reference comes from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub node: NodeId,
    pub mode: Mode,
    /// The Python object whose type a C++ object's bytes count for.
    pub type_id: TypeId,
    /// How many objects it stands for, under a container whose items are sampled.
    weight: u64,
}

impl Origin {
    pub fn new(node: NodeId, mode: Mode, type_id: TypeId) -> Self {
        Self { node, mode, type_id, weight: 1 }
    }
}

/// Whether an item is in a sample of one in so many. The choice goes by its address, so that every container and every
/// snapshot makes the same one.
fn is_chosen(item: u64, odds: u64) -> bool {
    (item.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32)
        .is_multiple_of(odds)
}

/// What is known of an object that may be reached again.
#[derive(Clone, Copy)]
enum Seen {
    /// It refers to nothing, so it needs no node of its own, and shares this one.
    Leaf(NodeId),
    Waiting(NodeId),
    Read(NodeId),
}

/// The first object that had a path, by which the path is checked afterwards.
#[derive(Clone, Copy)]
pub struct Witness {
    pub slot: u64,
    pub object: Object,
}

pub struct Claim {
    pub addresses: Range<u64>,
    pub node: NodeId,
    pub type_id: TypeId,
    pub weight: u64,
}

struct Container {
    object: Object,
    items: Items,
    origin: Origin,
    attempts: u8,
}

pub struct Walker<'a, 'b> {
    pub reader: Reader<'a, 'b>,
    pub heaps: &'a Heaps,
    pub graph: Graph,
    pub visited: Visited,
    seen: FxHashMap<u64, Seen>,
    common: NodeId,
    code: NodeId,
    stack: Vec<(Reference, Origin)>,
    waiting: VecDeque<(Object, Role, NodeId)>,
    containers: VecDeque<Container>,
    doubtful: VecDeque<(Reference, Origin)>,
    searched: Vec<(u64, Origin)>,
    /// Kept for its capacity.
    contents: Contents,
    pub claims: Vec<Claim>,
    pub witnesses: FxHashMap<PathId, Witness>,
    /// How many frames each running function has.
    pub frame_counts: FxHashMap<PathId, u64>,
    /// The words on the running frames' stacks, each with its frame's node.
    pub on_stacks: FxHashMap<u64, NodeId>,
    /// Indexed by [`TypeId`].
    pub by_type: Vec<Totals>,
    pub by_device: BTreeMap<native::Device, u64>,
    pub roles: TensorRoles,
    pub objects: u64,
    /// The references that led to no object, and the objects that could be read only in part.
    pub unread: u64,
    pub read_tensors: u64,
    pub unread_tensors: u64,
    most_objects: u64,
    pub is_sampled: bool,
    pub is_stopped: bool,
}

impl<'a, 'b> Walker<'a, 'b> {
    pub fn new(mut reader: Reader<'a, 'b>, heaps: &'a Heaps, most_objects: u64) -> Self {
        let mut graph = Graph::default();
        Self {
            common: graph.root(reader.names.intern(root::COMMON), 0),
            code: graph.root(reader.names.intern(root::CODE), 0),
            reader,
            heaps,
            graph,
            visited: Visited::default(),
            seen: FxHashMap::default(),
            stack: Vec::new(),
            waiting: VecDeque::new(),
            containers: VecDeque::new(),
            doubtful: VecDeque::new(),
            searched: Vec::new(),
            contents: Contents::default(),
            claims: Vec::new(),
            witnesses: FxHashMap::default(),
            frame_counts: FxHashMap::default(),
            on_stacks: FxHashMap::default(),
            by_type: Vec::new(),
            by_device: BTreeMap::new(),
            roles: TensorRoles::default(),
            objects: 0,
            unread: 0,
            read_tensors: 0,
            unread_tensors: 0,
            most_objects,
            is_sampled: false,
            is_stopped: false,
        }
    }

    /// Follows the variables and attributes that have been found so far, and the items of small containers.
    pub fn finish_named(&mut self) {
        self.drain_stack();
        while let Some((object, role, node)) = self.waiting.pop_front().filter(|_| !self.is_stopped) {
            self.seen.insert(object.address, Seen::Read(node));
            self.read_object(object, role, Origin::new(node, Mode::Named, object.type_id));
            self.drain_stack();
        }
    }

    /// Follows every reference that has been found so far.
    pub fn finish(&mut self) {
        while !self.is_stopped {
            self.finish_named();
            if let Some(container) = self.containers.pop_front() {
                self.read_container(container);
            } else if let Some((reference, origin)) = self.doubtful.pop_front() {
                self.visit(reference, origin);
            } else if let Some((address, origin)) = self.searched.pop() {
                self.visit_native(address, Origin { mode: Mode::Searched, ..origin });
            } else {
                break;
            }
        }
    }

    pub fn drain_stack(&mut self) {
        while let Some((reference, origin)) = self.stack.pop().filter(|_| !self.is_stopped) {
            self.visit(reference, origin);
        }
    }

    pub fn visit(&mut self, reference: Reference, origin: Origin) {
        let Reference { target, role, .. } = reference;
        let mut label =
            if matches!(origin.mode, Mode::Folded | Mode::Code) { Label::Part } else { reference.label };
        match role {
            Role::Doubtful if self.reader.object(target).is_none() => return,
            Role::Doubtful => {
                return self.doubtful.push_back((Reference { role: Role::Guess, ..reference }, origin));
            }
            _ if !is_pointer(target) => return self.unread += u64::from(role != Role::Guess),
            Role::Searched => return self.searched.push((target, origin)),
            Role::Torch => return self.visit_native(target, origin),
            _ if self.visited.contains(target) => return self.visit_again(reference, label, origin),
            _ => {}
        }
        let found = if role == Role::Guess {
            self.reader.guessed_object(target)
        } else {
            self.reader.expected_object(target)
        };
        let Some(object) = found else { return self.unread += u64::from(role != Role::Guess) };
        self.visited.insert(target);
        let of = self.reader.type_of(object);
        let (mut is_leaf, kind) = (of.is_leaf(), of.kind);
        let is_constant = origin.mode == Mode::Code
            && (kind == Kind::Tuple || (is_leaf && self.leaf_size(object) < SMALLEST_BUFFER));
        if kind == Kind::Code || is_constant {
            return self.read_object(object, role, Origin::new(self.code, Mode::Code, object.type_id));
        } else if origin.mode == Mode::Named
            && is_leaf
            && label != Label::Item
            && self.leaf_size(object) < SMALLEST_BUFFER
        {
            // It is too small for a row, so it needs no path.
            label = Label::Part;
        }
        if is_leaf && object.references > 1 {
            match self.leaf_size(object) {
                // A large one is counted later, as a buffer, and by then must have a node of its own.
                SMALLEST_BUFFER.. => is_leaf = false,
                // If the pointers to it take several times its own size, who holds it hardly matters.
                size if size < 2 * object.references => {
                    return self.read_object(
                        object,
                        role,
                        Origin::new(self.common, Mode::Folded, object.type_id),
                    );
                }
                _ => {}
            }
        }
        let has_own_node = object.references > 1 && !is_leaf;
        let node = if has_own_node {
            self.graph.shared(origin.node, label)
        } else {
            self.graph.child(origin.node, label)
        };
        if kind != Kind::Cell && (label != Label::Part || (origin.mode == Mode::Named && !is_leaf)) {
            self.witnesses.entry(self.graph.path(node)).or_insert(Witness { slot: reference.slot, object });
        }
        if has_own_node && origin.mode == Mode::Named && self.seen.len() < MAX_NAMED {
            self.seen.insert(target, Seen::Waiting(node));
            return self.waiting.push_back((object, role, node));
        } else if object.references > 1 {
            self.seen.insert(target, if is_leaf { Seen::Leaf(node) } else { Seen::Read(node) });
        }
        // An item stands for those that were passed over. What it shares with them would have been found through any.
        let weight = if object.references > 1 && reference.slot != 0 { 1 } else { origin.weight };
        let mode = if has_own_node { Mode::Folded } else { origin.mode };
        self.read_object(object, role, Origin { node, mode, type_id: object.type_id, weight });
    }

    fn leaf_size(&mut self, object: Object) -> u64 {
        let of = self.reader.type_of(object).clone();
        self.reader.body_size(object.address, &of).map_or(0, |size| self.reader.allocated(size))
    }

    fn visit_again(&mut self, reference: Reference, label: Label, origin: Origin) {
        match self.seen.get(&reference.target).copied() {
            None => {}
            Some(Seen::Leaf(first)) => {
                let is_unnamed = origin.mode == Mode::Named && label != Label::Item;
                let second = if is_unnamed { origin.node } else { self.graph.child(origin.node, label) };
                let joint = self.graph.joint(first, second);
                if joint != first
                    && let Some(object) = self.reader.object(reference.target)
                {
                    let size = self.leaf_size(object);
                    self.graph.transfer(first, joint, size, origin.weight);
                    self.seen.insert(reference.target, Seen::Leaf(joint));
                }
            }
            Some(Seen::Waiting(node)) => {
                let (names, last) = (&self.reader.names, self.graph.paths.last_label(self.graph.path(node)));
                let is_public_alias =
                    names.is_private(last) && matches!(label, Label::Variable(_)) && !names.is_private(label);
                self.graph.offer_name(origin.node, label, node, is_public_alias);
                self.graph.link(origin.node, node);
                if let Some(object) = self.reader.object(reference.target) {
                    self.witnesses
                        .entry(self.graph.path(node))
                        .or_insert(Witness { slot: reference.slot, object });
                }
            }
            Some(Seen::Read(node)) => self.graph.link(origin.node, node),
        }
    }

    fn visit_native(&mut self, address: u64, mut origin: Origin) {
        if self.visited.contains(address) {
            if let Some(Seen::Read(node)) = self.seen.get(&address).filter(|_| origin.mode != Mode::Searched)
            {
                self.graph.link(origin.node, *node);
            }
            return;
        }
        if origin.mode != Mode::Searched {
            let memory = &mut *self.reader.memory;
            let references = native::torch_references(memory, address).or_else(|| {
                memory.forget(address);
                native::torch_references(memory, address)
            });
            match references {
                None => return self.unread_tensors += 1,
                Some(1) => {}
                Some(_) => {
                    (origin.node, origin.weight) = (self.graph.shared(origin.node, Label::Part), 1);
                    self.seen.insert(address, Seen::Read(origin.node));
                }
            }
        }
        self.visited.insert(address);
        let mut contents = std::mem::take(&mut self.contents);
        let is_whole = native::read(self.reader.memory, self.heaps, address, &mut contents).is_some();
        contents
            .storage
            .take_if(|it| !native::is_on_host(it.0) && self.reader.memory.target.came_after_cuda());
        self.unread_tensors += u64::from(!is_whole && origin.mode != Mode::Searched);
        self.read_tensors += u64::from(is_whole && contents.references.is_empty());
        self.roles.on_native(self.reader.memory, address, &contents, origin.weight);
        self.add(contents, 0, origin);
    }

    /// Counts an object that has just been marked as visited.
    pub fn read_object(&mut self, object: Object, role: Role, origin: Origin) {
        let mut contents = std::mem::take(&mut self.contents);
        self.unread += u64::from(self.reader.read(object, role, &mut contents).is_none());
        self.containers.extend(contents.items.iter().map(|&items| Container {
            object,
            items,
            origin,
            attempts: 1,
        }));
        self.roles.on_object(&mut self.reader, object);
        self.add(contents, 1, origin);
        self.objects += 1;
        self.is_stopped =
            self.objects >= EARLIEST_STOP.max(self.most_objects.saturating_mul(STOPPING_FACTOR));
    }

    pub fn add(&mut self, mut contents: Contents, objects: u64, origin: Origin) {
        let Origin { node, type_id, weight, .. } = origin;
        let on_device = contents
            .storage
            .filter(|it| !native::is_on_host(it.0))
            .map(|(device, bytes)| (device, bytes.saturating_mul(weight)));
        if let Some((device, bytes)) = on_device {
            let sum = self.by_device.entry(device).or_default();
            *sum = sum.saturating_add(bytes);
        }
        let totals = Totals {
            bytes: contents.bytes.saturating_mul(weight),
            device_bytes: on_device.map_or(0, |it| it.1),
            objects: objects * weight,
        };
        self.charge(node, type_id, totals);
        contents
            .blocks
            .iter()
            .filter(|&&block| is_pointer(block))
            .for_each(|&block| self.visited.insert(block));
        for block in contents.large_blocks.drain(..) {
            match self.heaps.may_be_block(self.reader.memory, &block) {
                true => contents.buffers.push(block),
                false => self.unread += 1,
            }
        }
        self.claims.extend(contents.buffers.drain(..).map(|addresses| Claim {
            addresses,
            node,
            type_id,
            weight,
        }));
        self.stack.extend(contents.references.iter().map(|&reference| (reference, origin)));
        contents.clear();
        self.contents = contents;
    }

    pub fn charge(&mut self, node: NodeId, type_id: TypeId, totals: Totals) {
        self.graph.add(node, totals);
        self.by_type.resize(self.reader.types.len(), Totals::default());
        self.by_type[type_id.0 as usize].add(totals);
    }

    fn read_container(&mut self, Container { object, mut items, origin, attempts }: Container) {
        let origin =
            Origin { mode: if origin.mode == Mode::Named { Mode::Bulk } else { origin.mode }, ..origin };
        let count = items.count.saturating_mul(items.width);
        while items.count > 0 && !self.is_stopped {
            // Each item may have many objects under it, so the limit can be passed at any chunk.
            let odds =
                match self.objects.saturating_add(items.count) > self.most_objects && origin.weight == 1 {
                    true => 1 << (count / SAMPLE).clamp(1, 1 << 20).ilog2(),
                    false => 1,
                };
            self.is_sampled |= odds > 1;
            let targets = self.reader.take_chunk(&mut items);
            self.reader.memory.forget(object.address);
            if self.reader.object(object.address).is_none_or(|now| now.type_id != object.type_id) {
                return;
            } else if self.reader.memory.word(items.guard.0) != Some(items.guard.1) {
                let mut contents = Contents::default();
                self.reader.read(object, Role::Object, &mut contents);
                let again = contents.items.iter().map(|&items| Container {
                    object,
                    items,
                    origin,
                    attempts: attempts + 1,
                });
                return match attempts < ATTEMPTS {
                    true => again.for_each(|container| self.containers.push_front(container)),
                    false => self.unread += items.count + targets.len() as u64,
                };
            }
            let origin = Origin { weight: origin.weight * odds, ..origin };
            for target in targets.into_iter().filter(|&target| odds == 1 || is_chosen(target, odds)) {
                self.visit(Reference { target, slot: 0, label: Label::Item, role: Role::Object }, origin);
                self.drain_stack();
            }
        }
    }
}
