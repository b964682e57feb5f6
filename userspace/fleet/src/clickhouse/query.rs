//! Summing one metric in the server, and making a recording of the answer.

use super::{KINDS, Server, parameter};
use crate::{batch, http::Failure};
use gpuprof_analysis::{Measure, Metric};
use gpuprof_recording::*;
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, ops::Range};

pub struct Query {
    pub metric: Metric,
    /// In Unix time. A batch counts if it began within it.
    pub window: Range<Micros>,
    pub labels: Vec<(String, String)>,
    /// The label to keep apart.
    pub by: String,
}

type Parameters = Vec<(String, String)>;

fn column(key: &str, parameters: &mut Parameters) -> String {
    if matches!(key, "host" | "service") {
        return key.into();
    }
    parameters.push(parameter(&format!("p{}", parameters.len()), key));
    format!("labels[{{p{}:String}}]", parameters.len() - 1)
}

impl Query {
    fn condition(&self, parameters: &mut Parameters) -> String {
        let [since, until] = [self.window.start / 1_000_000, self.window.end.div_ceil(1_000_000)]
            .map(|time| time.min(u32::MAX.into()));
        parameters.extend([
            parameter("metric", &self.metric.to_string()),
            parameter("since", &since.to_string()),
            parameter("until", &until.to_string()),
        ]);
        let mut choices: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (key, value) in &self.labels {
            choices.entry(key).or_default().push(format!("{{p{}:String}}", parameters.len()));
            parameters.push(parameter(&format!("p{}", parameters.len()), value));
        }
        let labels: String = choices
            .into_iter()
            .map(|(key, values)| format!(" AND {} IN ({})", column(key, parameters), values.join(", ")))
            .collect();
        "metric = {metric:String} AND time >= toDateTime({since:UInt32}) AND time < toDateTime({until:UInt32})".to_owned() + &labels
    }
}

impl Server {
    pub fn recording(&self, query: &Query) -> Result<Vec<u8>, Failure> {
        if !batch::metrics().any(|metric| metric == query.metric) {
            return Err(Failure::Refused(
                "it keeps cpu, gpu-wait, POOL-allocated and POOL-live: for other metrics, read a spool"
                    .into(),
            ));
        }
        let mut parameters = Parameters::new();
        let (condition, by) = (query.condition(&mut parameters), column(&query.by, &mut parameters));
        let samples = format!("FROM gpuprof_samples WHERE {condition}");
        let sums: Vec<(String, u64, u64)> = self.select(&format!("SELECT {by} AS part, stack, sum(value) AS total {samples} GROUP BY part, stack HAVING total > 0 ORDER BY part, stack"), &parameters)?;
        let stacks = format!("FROM gpuprof_stacks WHERE hash GLOBAL IN (SELECT stack {samples})");
        let frames = format!(
            "SELECT hash, kind, name, file, line, library, own FROM gpuprof_frames WHERE hash GLOBAL IN (SELECT arrayJoin(frames) {stacks}) LIMIT 1 BY hash"
        );
        let frames: Vec<(u64, String, String, String, u32, String, bool)> =
            self.select(&frames, &parameters)?;
        let stacks: Vec<(u64, Vec<u64>)> =
            self.select(&format!("SELECT hash, frames {stacks} LIMIT 1 BY hash"), &parameters)?;

        let mut writer = Writer::new(header());
        let lenses = vec![query.metric.lens().to_string()];
        writer.write(Start {
            unix_time: query.window.start,
            host: "the fleet".into(),
            lenses,
            sample_bytes: 2,
            frequency: 1000,
            ..Start::default()
        });
        writer.write(Merged { from_spools: true, summed: true });
        let mut define = |kind, texts: [&str; 3], line, own| {
            let [name, file, library] = texts.map(|text| writer.text(text));
            writer.frame(Frame { kind, name, file, line, library, inlined: false, own, searched: false })
        };
        let lost = define(FrameKind::Marker, [marker::LOST, "", ""], 0, false);
        let kind_of =
            |name: &str| KINDS.iter().find(|kind| kind.1 == name).map_or(FrameKind::Native, |kind| kind.0);
        let frames: FxHashMap<_, _> = frames
            .iter()
            .map(|(hash, kind, name, file, line, library, own)| {
                (*hash, define(kind_of(kind), [name, file, library], *line, *own))
            })
            .collect();
        let stacks: FxHashMap<_, _> = stacks
            .into_iter()
            .map(|(hash, all)| {
                (hash, writer.stack(all.iter().map(|frame| *frames.get(frame).unwrap_or(&lost))))
            })
            .collect();
        let (lost, mut blocks) = (writer.stack([lost]), 1..);
        if let Metric::Memory(pool, _) = query.metric {
            writer.write(Allocator { pool, name: pool.name().into(), place: Place::Host });
        }
        for (rows, number) in sums.chunk_by(|a, b| a.0 == b.0).zip(0..) {
            let (process, name) = (ProcessId(number), rows[0].0.clone());
            writer.write(Process { time: 0, pid: number, origin: Origin::Found });
            writer.write(Identity { process, name: name.clone(), ..Identity::default() });
            writer.write(Labels {
                process,
                labels: Some((query.by.clone(), name))
                    .filter(|label| !label.1.is_empty())
                    .into_iter()
                    .collect(),
            });
            writer.write(Thread { process, tid: number, name: String::new() });
            for (&(_, stack, total), block) in rows.iter().zip(&mut blocks) {
                let at =
                    Moment { time: 0, thread: ThreadId(number), stack: *stacks.get(&stack).unwrap_or(&lost) };
                writer.write(match query.metric {
                    Metric::Cpu => {
                        Record::from(Sample { at, weight: total, mode: Mode::User, holds_gil: false })
                    }
                    Metric::Memory(_, measure) => {
                        let block =
                            if measure == Measure::Live { BlockId(block) } else { BlockId::UNTRACKED };
                        Allocation { at, allocator: AllocatorId(0), size: total, weight: total, block }.into()
                    }
                    _ => GpuWait { at, length: total }.into(),
                });
            }
        }
        let is_bounded = query.window.start > 0;
        writer.write(End {
            time: if is_bounded {
                query.window.end.min(crate::unix_time()).saturating_sub(query.window.start)
            } else {
                0
            },
        });
        Ok(writer.finish().expect("it goes to memory"))
    }
}
