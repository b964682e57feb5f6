//! The one line of the user's that adds to a holder, of all that add to something of that name.

use super::{
    GrowingHolder,
    stores::{self, Binding, Store, Way},
};
use crate::{Group, View};
use gpuprof_recording::{FrameKind, TextId};
use std::ops::RangeInclusive;

/// What has the last name in a path.
#[derive(Clone, Debug)]
pub(super) enum Owner {
    Module,
    /// A running function, by its plain name.
    Function(String),
    /// An object, with its type if that is known.
    Object(Option<String>),
}

/// One name in a holder's path.
#[derive(Clone, Debug)]
pub(super) struct Step {
    pub name: String,
    pub owner: Owner,
}

/// The types whose parts are a function's variables.
const WITH_VARIABLES: [&str; 5] = ["function", "generator", "coroutine", "async_generator", "frame"];

fn plain(qualified: &str) -> &str {
    qualified.rsplit('.').next().unwrap_or(qualified)
}

impl Owner {
    /// Whether a store is into this owner's variable, and not into another of the same name. `all` has every store.
    fn has(&self, store: &Store, all: &[(TextId, Store)]) -> bool {
        match (self, &store.binding) {
            (_, Binding::Decorated) | (Self::Module, Binding::Outer) => true,
            (Self::Function(name), Binding::Local) => plain(&store.function) == name,
            (Self::Function(name), Binding::Outer) => store.function.split('.').any(|outer| outer == name),
            (Self::Module | Self::Object(_), Binding::Attribute)
            | (Self::Object(None), Binding::OfClass(_)) => true,
            // Another class may be a base, unless the owner's own class sets the attribute too.
            (Self::Object(Some(own)), Binding::OfClass(class)) => {
                let own = Binding::OfClass(plain(own).into());
                own == Binding::OfClass(class.clone()) || !all.iter().any(|(_, other)| other.binding == own)
            }
            (Self::Object(Some(own)), Binding::Local | Binding::Outer) => WITH_VARIABLES.contains(&&**own),
            _ => false,
        }
    }
}

impl View<'_> {
    /// If no line adds to the holder itself, one may add to its owner, as `jobs.put(…)` does for `jobs.queue`.
    pub(super) fn store_line(&self, holder: &GrowingHolder) -> Option<Group> {
        let type_name = holder.holder.type_name.as_deref().unwrap_or_default();
        let is_builtin = !type_name.contains('.') || type_name.starts_with("collections.");
        // Frames pile up in threads, or in a traceback once they have returned.
        let is_in_frames = holder.frames.is_some()
            || matches!(&holder.steps.first()?.owner, Owner::Object(Some(owner)) if owner == "frame");
        let counts = |store: &Store| match store.way {
            Way::Adds => true,
            // Each of those frames has its own value.
            Way::Assigns => is_in_frames && store.binding == Binding::Local,
            Way::CallsMethod => !is_builtin,
        };
        let mut steps = holder.steps.iter();
        let mut lines = self.likeliest_stores(steps.next()?, counts);
        if lines.is_empty() {
            lines = self.likeliest_stores(steps.next()?, |store| store.way == Way::Adds && store.is_direct);
        }
        lines.pop().filter(|_| lines.is_empty())
    }

    /// Those that surely add go first, and then those that were seen to run.
    fn likeliest_stores(&self, step: &Step, counts: impl Fn(&Store) -> bool) -> Vec<Group> {
        let tables = &self.profile.tables;
        let seen: Vec<_> = tables
            .frames
            .iter()
            .filter(|it| it.kind == FrameKind::Python)
            .map(|it| (it.file, it.line))
            .collect();
        let files = tables.sources.iter().filter(|(file, _)| seen.iter().any(|it| it.0 == **file));
        let all: Vec<_> = files
            .flat_map(|(&file, text)| stores::find(text, &step.name).into_iter().map(move |it| (file, it)))
            .collect();
        let rank = |(file, Store { line, scope, function, way, .. }): &(_, Store)| {
            let ran =
                |lines: &RangeInclusive<u32>| seen.iter().any(|it| it.0 == *file && lines.contains(&it.1));
            let (has_run, is_sure) = (ran(scope.as_ref()?), *way != Way::CallsMethod);
            // A short function may never be sampled, while a module's loop that runs always is.
            (has_run || (is_sure && function != "<module>"))
                .then(|| (is_sure, has_run, is_sure && ran(&(*line..=*line))))
        };
        let candidates = || all.iter().filter(|(_, store)| counts(store) && step.owner.has(store, &all));
        let best = candidates().filter_map(rank).max();
        let group = |(file, store): &(TextId, Store)| Group {
            name: store.function.clone(),
            file: tables[*file].into(),
            line: Some(store.line),
            library: String::new(),
        };
        let mut lines: Vec<_> =
            candidates().filter(|it| best.is_some() && rank(it) == best).map(group).collect();
        lines.dedup();
        lines
    }
}
