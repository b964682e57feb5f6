//! In: a view of a profile. Out: text for a terminal, SVG, and files for other tools. One file for
//! each format. Names from a target pass through [`text::printable`] on their way into any of them.

pub mod cuda;
pub mod dump;
pub mod flamegraph;
pub mod folded;
pub mod leaks;
pub mod overview;
pub mod stats;
pub mod summary;
mod terminal;
pub mod text;
pub mod units;

pub use terminal::Terminal;
