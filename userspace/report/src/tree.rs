//! Stacks as they are shown, merged by their labels into one tree. Every format of stacks starts here.

use crate::text::printable;
use gpuprof_analysis::{Cost, Entry, View};
use gpuprof_recording::{Reason, StackId, ThreadId};
use rustc_hash::FxHashMap;

/// Node 0 is the root, which has no label. A node comes after its parent.
pub(crate) struct Tree<'a> {
    view: &'a View<'a>,
    label: Box<dyn Fn(Entry) -> String + 'a>,
    /// Each with one entry that has it.
    pub labels: Vec<(String, Entry)>,
    /// Each one's parent and label.
    pub nodes: Vec<(u32, u32)>,
    by_text: FxHashMap<String, u32>,
    by_entry: FxHashMap<Entry, u32>,
    children: FxHashMap<(u32, u32), u32>,
    by_cost: FxHashMap<(ThreadId, StackId, Option<Reason>), u32>,
}

impl<'a> Tree<'a> {
    pub fn new(view: &'a View<'a>, label: impl Fn(Entry) -> String + 'a) -> Self {
        let (by_text, by_entry, children, by_cost) = Default::default();
        Self {
            view,
            label: Box::new(label),
            labels: Vec::new(),
            nodes: vec![(0, 0)],
            by_text,
            by_entry,
            children,
            by_cost,
        }
    }

    pub fn node(&mut self, cost: &Cost) -> u32 {
        *self.by_cost.entry((cost.thread, cost.stack, cost.waiting)).or_insert_with(|| {
            self.view.entries(cost).into_iter().fold(0, |parent, entry| {
                let label = *self.by_entry.entry(entry).or_insert_with(|| {
                    *self.by_text.entry(printable(&(self.label)(entry))).or_insert_with_key(|text| {
                        self.labels.push((text.clone(), entry));
                        self.labels.len() as u32 - 1
                    })
                });
                *self.children.entry((parent, label)).or_insert_with(|| {
                    self.nodes.push((parent, label));
                    self.nodes.len() as u32 - 1
                })
            })
        })
    }

    /// The nodes from the root's child down to this one.
    pub fn path(&self, node: u32) -> Vec<u32> {
        let mut path: Vec<_> = std::iter::successors(Some(node), |&node| Some(self.nodes[node as usize].0))
            .take_while(|&node| node != 0)
            .collect();
        path.reverse();
        path
    }

    /// The labels along that path.
    pub fn stack(&self, node: u32) -> Vec<u32> {
        self.path(node).into_iter().map(|node| self.nodes[node as usize].1).collect()
    }
}
