//! speedscope's file format: one profile for each thread, with its stacks in the order of time.

use super::thread_label;
use crate::{series, tree::Tree};
use gpuprof_analysis::{Metric, Unit, View};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::io::{self, Read, Write};

/// Each sample repeats its whole stack, so past this many in a file, equal stacks are merged whatever their times.
const MOST_SAMPLES: usize = 100_000;

#[derive(Serialize)]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    exporter: &'static str,
    name: String,
    shared: Value,
    profiles: Vec<Profile<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Profile<'a> {
    r#type: &'static str,
    name: String,
    unit: &'static str,
    start_value: u64,
    end_value: u64,
    #[serde(serialize_with = "stacks")]
    samples: (&'a Tree<'a>, Vec<u32>),
    weights: Vec<u64>,
}

fn stacks<S: Serializer>((tree, nodes): &(&Tree, Vec<u32>), serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(nodes.iter().map(|&node| tree.stack(node)))
}

pub fn write(view: &View, input: impl Read, metric: Metric, output: &mut dyn Write) -> io::Result<()> {
    let mut tree = Tree::new(view, |entry| view.short_label(entry));
    let mut points = series::finest(view, input, metric, &mut tree)?;
    if points.len() > MOST_SAMPLES {
        points.sort_unstable_by_key(|point| (point.thread, point.node));
    }
    let profile = |points: &[series::Point]| {
        let runs = points.chunk_by(|a, b| a.node == b.node);
        let (nodes, weights): (Vec<_>, Vec<_>) = runs
            .map(|run| (run[0].node, run.iter().fold(0u64, |sum, it| sum.saturating_add(it.value))))
            .unzip();
        Profile {
            r#type: "sampled",
            name: thread_label(view, points[0].thread),
            unit: match metric.unit() {
                Unit::Microseconds => "microseconds",
                Unit::Bytes => "bytes",
                Unit::Count => "none",
            },
            start_value: 0,
            end_value: weights.iter().fold(0, |sum: u64, &weight| sum.saturating_add(weight)),
            samples: (&tree, nodes),
            weights,
        }
    };
    let mut profiles: Vec<_> = points.chunk_by(|a, b| a.thread == b.thread).map(profile).collect();
    profiles.sort_by_key(|profile| std::cmp::Reverse(profile.end_value));
    let frames: Vec<_> = tree.labels.iter().map(|(label, _)| json!({ "name": label })).collect();
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: "gpuprof",
        name: metric.to_string(),
        shared: json!({ "frames": frames }),
        profiles,
    };
    Ok(serde_json::to_writer(output, &file)?)
}
