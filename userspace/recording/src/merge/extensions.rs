//! Carrying a session's contexts, measurements, spans and snapshots into the merged recording.

use super::{
    Output,
    session::{Open, Session},
};
use crate::{extension::*, *};

impl Session {
    pub(super) fn copy_extension(&mut self, mut extension: Extension, open: &mut Open, output: &mut Output) {
        let (zero, window, tag) = (open.part.start.unix_time, output.window.clone(), open.reader.tag());
        let unix = |time: Micros| zero.saturating_add(time);
        let is_name = matches!(extension, Extension::ThreadName(_));
        match extension {
            // Gaps are copied when their part ends, and definitions when they are used.
            Extension::Gap(_) | Extension::Context(_) | Extension::MetricDefinition(_) => {}
            // It is of a whole capture, as a baseline is.
            Extension::EarlierPeak(_) => {}
            Extension::Measurement(mut measurement) if window.contains(&unix(measurement.at.time)) => {
                let (tables, time) = (open.reader.tables(), unix(measurement.at.time));
                let definition = &tables[measurement.metric];
                let process = self.process(tables[measurement.at.thread].process, open, output);
                let has_lens = |start: &Start| start.has_named(&definition.lens);
                if output.processes.told_until(process, self.number, has_lens, time).is_none() {
                    (measurement.metric, measurement.at.time) =
                        (output.writer.metric(definition), time - window.start);
                    self.translate(&mut measurement.at, open, output);
                    let tag = self.translate_tag(tag, open, output);
                    output.writer.write_tagged(tag, measurement);
                }
            }
            Extension::SpanStart(start) if unix(start.at.time) < window.start => {
                open.early_spans.insert(start.span, (tag, start));
            }
            Extension::SpanStart(start) if unix(start.at.time) < window.end => {
                self.copy_span_start(tag, start, open, output)
            }
            Extension::SpanEnd(end) if unix(end.time) < window.start => {
                _ = open.early_spans.remove(&end.span)
            }
            Extension::SpanEnd(end) if unix(end.time) < window.end => {
                if let Some((tag, start)) = open.early_spans.remove(&end.span) {
                    self.copy_span_start(tag, start, open, output);
                }
                output.writer.write_item(SpanEnd::new(unix(end.time) - window.start, self.unique(end.span)));
            }
            Extension::Snapshot(mut snapshot) if window.contains(&unix(snapshot.time)) => {
                snapshot.time = unix(snapshot.time) - window.start;
                snapshot.process = self.process(snapshot.process, open, output);
                output.writer.write_item(snapshot);
            }
            Extension::CpuQuota(mut quota) if window.contains(&unix(quota.time)) => {
                quota.time = unix(quota.time) - window.start;
                quota.process = self.process(quota.process, open, output);
                output.writer.write_item(quota);
            }
            Extension::HighestRss(mut highest) if window.contains(&unix(highest.time)) => {
                highest.time = unix(highest.time) - window.start;
                highest.process = self.process(highest.process, open, output);
                output.writer.write_item(highest);
            }
            Extension::LaunchProbes(mut probes) if window.contains(&unix(probes.time)) => {
                probes.time = unix(probes.time) - window.start;
                probes.process = self.process(probes.process, open, output);
                output.writer.write_item(probes);
            }
            Extension::DeviceFigures(mut figures) if window.contains(&unix(figures.time)) => {
                figures.time = unix(figures.time) - window.start;
                // A device is defined before its figures.
                if let Some(&device) = output.devices.get(&(open.part.start.host.clone(), figures.device)) {
                    figures.device = device;
                    output.writer.write_item(figures);
                }
            }
            only_at!(ref mut at) => {
                // A thread's name holds at any time.
                let time = unix(at.time);
                if window.contains(&time) || is_name {
                    at.time = time.saturating_sub(window.start);
                    self.translate(at, open, output);
                    output.writer.write_item(Item::Extension(extension));
                }
            }
            // These are outside the window.
            Extension::Measurement(_)
            | Extension::SpanStart(_)
            | Extension::SpanEnd(_)
            | Extension::Snapshot(_)
            | Extension::DeviceFigures(_)
            | Extension::LaunchProbes(_)
            | Extension::HighestRss(_)
            | Extension::CpuQuota(_) => {}
        }
    }

    /// A span that began before the window begins with the window.
    pub(super) fn copy_span_start(
        &mut self,
        tag: Tag,
        mut start: SpanStart,
        open: &mut Open,
        output: &mut Output,
    ) {
        let tables = open.reader.tables();
        (start.category, start.name) =
            (output.writer.text(&tables[start.category]), output.writer.text(&tables[start.name]));
        start.span = self.unique(start.span);
        start.at.time =
            open.part.start.unix_time.saturating_add(start.at.time).saturating_sub(output.window.start);
        self.translate(&mut start.at, open, output);
        let tag = self.translate_tag(tag, open, output);
        output.writer.write_tagged(tag, start);
    }

    pub(super) fn translate_tag(&self, tag: Tag, open: &mut Open, output: &mut Output) -> Tag {
        if tag == Tag::default() {
            return tag;
        }
        let copy = || output.writer.copy_context(open.reader.tables(), tag.context);
        Tag::new(*open.contexts.entry(tag.context).or_insert_with(copy), self.unique(tag.correlation))
    }
}
