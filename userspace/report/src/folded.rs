//! Folded stacks: one stack a line, root first, frames joined by `;`, then a space and an integer.

use crate::text::printable;
use gpuprof_analysis::{Entry, Metric, View};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// The distinct stacks of a metric, in order, as numbers into a list of distinct labels.
pub(crate) struct Folded {
    /// Each with one entry that has it.
    pub labels: Vec<(String, Entry)>,
    stacks: Vec<(Vec<u32>, u64)>,
}

impl Folded {
    pub fn new(view: &View, metric: Metric, label: impl Fn(Entry) -> String) -> Self {
        let mut labels = Vec::new();
        let mut by_text: FxHashMap<String, u32> = FxHashMap::default();
        let mut by_entry: FxHashMap<Entry, u32> = FxHashMap::default();
        let mut number = |entry| {
            *by_entry.entry(entry).or_insert_with(|| {
                // A `;` would split the frame, and a line that starts with `#` is a comment to some readers.
                let text =
                    printable(&label(entry)).replace(';', ",").trim_start_matches(['#', ' ']).to_owned();
                *by_text.entry(text.clone()).or_insert_with(|| {
                    labels.push((text, entry));
                    labels.len() as u32 - 1
                })
            })
        };
        let mut sums: FxHashMap<Vec<u32>, u64> = FxHashMap::default();
        for cost in view.costs(metric) {
            let sum = sums.entry(view.entries(&cost).into_iter().map(&mut number).collect()).or_default();
            *sum = sum.saturating_add(cost.value);
        }
        let mut stacks: Vec<_> = sums.into_iter().collect();
        let text = |number: &u32| &labels[*number as usize].0;
        stacks.sort_unstable_by(|(a, _), (b, _)| {
            let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
            a.get(shared).map(text).cmp(&b.get(shared).map(text))
        });
        Self { labels, stacks }
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.stacks.iter().map(|(stack, value)| {
            let frames: Vec<_> =
                stack.iter().map(|&number| self.labels[number as usize].0.as_str()).collect();
            format!("{} {value}", frames.join(";"))
        })
    }

    pub fn reverse(&mut self) {
        self.stacks.iter_mut().for_each(|(stack, _)| stack.reverse());
    }
}

pub fn write(view: &View, metric: Metric, output: &mut dyn Write) -> io::Result<()> {
    Folded::new(view, metric, |entry| view.label(entry))
        .lines()
        .try_for_each(|line| writeln!(output, "{line}"))
}
