//! In: a recording. Out: answers. One streaming pass makes a [`Profile`], whose size follows the
//! distinct stacks and live blocks, not the events. A [`View`] of it decides which frames show.

pub mod cuda;
pub mod dump;
mod gauges;
mod grouping;
mod labels;
pub mod leaks;
mod memory;
mod metric;
pub mod overview;
mod plumbing;
mod profile;
mod scope;
pub mod stats;
pub mod summary;
mod time;
mod view;

pub use grouping::{Group, Grouping};
pub use labels::{Category, file_name, without_templates};
pub use metric::{Measure, Metric, Unit};
pub use profile::{Cost, Profile, Quality};
pub use scope::{NoMatch, Scope};
pub use time::{Activity, State, describe as describe_wait};
pub use view::{Entry, Frames, View, ViewOptions};
