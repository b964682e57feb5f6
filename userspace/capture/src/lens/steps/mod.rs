//! The `steps` lens: spans for what marks a loop's steps, and each event's ranges and forward line.

mod inference;

use super::{Lens, LensInfo, Site};
use crate::{
    event::Request,
    process::Process,
    recorder::Output,
    stack::{Context, ModulePath, PythonFrames, RawFrame, StackKey},
};
use gpuprof_abi::{
    event::{Action, ExecId},
    steps::{Hook, Mark},
};
use gpuprof_recording::{
    Micros,
    extension::{SpanEnd, category},
};
use inference::{Layers, Pass};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub const LENS: LensInfo = LensInfo {
    names: &[category::LENS],
    metrics: Vec::new,
    start: |_, _, _| {
        Box::new(Steps { places: FxHashMap::default(), processes: FxHashMap::default(), spans: 0 })
    },
};

const MAX_PLACES: usize = 1 << 16;
/// A range that is ended on another thread, or never, must not let the rest pile up on it.
const MAX_OPEN_RANGES: usize = 32;

struct Place {
    frames: PythonFrames,
    module: Option<Arc<ModulePath>>,
}

struct OpenRange {
    /// The hook that ends it.
    end: Hook,
    span: u64,
    name: Arc<str>,
}

#[derive(Default)]
struct Marked {
    spell: u64,
    last_mark: Micros,
    layers: Layers,
    /// Whether it has run a backward pass, which marks its steps better than a layer does.
    is_training: bool,
    /// By thread id, the outermost first.
    ranges: FxHashMap<u32, Vec<OpenRange>>,
}

struct Steps {
    places: FxHashMap<u64, Place>,
    processes: FxHashMap<ExecId, Marked>,
    spans: u64,
}

impl Steps {
    /// `None` if its stack was lost or forgotten, in which case that is asked for again.
    fn place(&self, place: u64, out: &mut Output) -> Option<&Place> {
        let known = self.places.get(&place);
        out.requests.extend((known.is_none() && place != 0).then_some(Request::ForgetPlace(place)));
        known
    }

    fn learn_place(&mut self, place: u64, site: &Site) -> Option<()> {
        let raw = site.raw.filter(|raw| raw.python_complete || raw.python.is_empty())?;
        let frames =
            raw.python.iter().rev().map(|frame| Some((site.codes.get(frame.code)?.clone(), frame.offset)));
        let frames = frames
            .filter(|frame| frame.as_ref().is_none_or(|it| !it.0.code.is_shim()))
            .collect::<Option<_>>()?;
        if self.places.len() == MAX_PLACES {
            self.places.clear();
        }
        self.places.insert(place, Place { frames, module: raw.module.clone() });
        Some(())
    }

    fn start_span(
        &mut self,
        place: u64,
        category: &'static str,
        name: &Arc<str>,
        site: &Site,
        out: &mut Output,
    ) -> u64 {
        let stack = self.place(place, out).map_or(StackKey::LOST, |Place { frames, .. }| {
            let frames =
                frames.iter().map(|(code, offset)| RawFrame::Python { code: code.clone(), offset: *offset });
            out.records.stack(StackKey::of_place(place), || frames.collect());
            StackKey::of_place(place)
        });
        self.spans += 1;
        out.records.start_span(stack, site.at, self.spans, category, name.clone());
        self.spans
    }

    fn instant(&mut self, place: u64, category: &'static str, site: &Site, out: &mut Output) {
        let span = self.start_span(place, category, &Arc::default(), site, out);
        out.records.record(SpanEnd::new(site.at.time, span));
    }

    fn on_layer(&mut self, mark: &Mark, site: &Site, out: &mut Output) -> Option<()> {
        // Layers of one class share a place until their modules are known.
        self.place(mark.place, out)?.module.as_ref()?;
        let process = Some(self.processes.entry(site.who.exec).or_default()).filter(|it| !it.is_training)?;
        if process.layers.on_layer(mark.spell, (site.who.tid, mark.place))? == Pass::First {
            self.instant(mark.place, category::MODEL_BREAK, site, out);
        }
        self.instant(mark.place, category::MODEL, site, out);
        Some(())
    }

    fn on_mark(&mut self, mark: &Mark, hook: Hook, site: &Site, out: &mut Output) {
        let mut process = self.processes.remove(&site.who.exec).unwrap_or_default();
        if process.spell != mark.spell && process.spell != 0 {
            let open = std::mem::take(&mut process.ranges).into_values().flatten();
            open.for_each(|range| out.records.record(SpanEnd::new(process.last_mark, range.span)));
            self.instant(mark.place, category::BREAK, site, out);
        }
        (process.spell, process.last_mark) = (mark.spell, site.at.time);
        let ranges = process.ranges.entry(site.who.tid).or_default();
        match hook {
            Hook::RangeEnter | Hook::NvtxPush => {
                let text = mark.text.split(|&byte| byte == 0).next().unwrap_or_default();
                let name = String::from_utf8_lossy(text).into();
                let span = self.start_span(mark.place, category::RANGE, &name, site, out);
                let end = if hook == Hook::RangeEnter { Hook::RangeExit } else { Hook::NvtxPop };
                ranges.push(OpenRange { end, span, name });
                ranges.drain(..ranges.len().saturating_sub(MAX_OPEN_RANGES));
            }
            // One that began before the attach is not known.
            Hook::RangeExit | Hook::NvtxPop => {
                let ended =
                    ranges.iter().rposition(|range| range.end == hook).map(|index| ranges.remove(index));
                ended
                    .into_iter()
                    .for_each(|range| out.records.record(SpanEnd::new(site.at.time, range.span)));
            }
            Hook::Backward => {
                if !std::mem::replace(&mut process.is_training, true) {
                    out.requests.push_back(Request::UnprobeLayers { pid: site.process.pid });
                }
                self.instant(mark.place, category::BACKWARD, site, out);
            }
            Hook::Layer | Hook::NodeMade | Hook::NodeRun => {}
        }
        if ranges.is_empty() {
            process.ranges.remove(&site.who.tid);
        }
        self.processes.insert(site.who.exec, process);
    }
}

impl Lens for Steps {
    fn add_context(&mut self, site: &Site, out: &mut Output) -> StackKey {
        let mut stack = site.stack;
        if let Some(step) = site.step
            && let Some(Place { frames, module }) = self.place(step.forward, out)
        {
            let (frames, module) = (frames.clone(), module.clone());
            stack = out.records.within(stack, Context::Forward { place: step.forward, frames, module });
        }
        let is_current = |process: &&Marked| site.step.is_none_or(|step| step.spell == process.spell);
        let ranges =
            self.processes.get(&site.who.exec).filter(is_current).and_then(|it| it.ranges.get(&site.who.tid));
        ranges
            .into_iter()
            .flatten()
            .fold(stack, |stack, range| out.records.within(stack, Context::Range(range.name.clone())))
    }

    fn on_action(&mut self, action: &Action, site: &Site, out: &mut Output) {
        let Action::Mark(mark) = action else { return };
        self.learn_place(mark.place, site);
        match u32::try_from(mark.hook).ok().and_then(Hook::from_number) {
            Some(Hook::NodeMade) => {}
            Some(Hook::Layer) => _ = self.on_layer(mark, site, out),
            Some(hook) => self.on_mark(mark, hook, site, out),
            None => out.other_losses += 1,
        }
    }

    fn on_exit(&mut self, process: &Process, _: &mut Output) {
        self.processes.remove(&process.exec);
    }
}
