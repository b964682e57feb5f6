//! What a process's snapshots say of its growth: which holder grows, and whether its allocators' growth is in use or free.
//!
//! A snapshot is of one moment in a step, with that moment's temporaries. So nothing counts that does not rise from
//! each snapshot to the next.

use super::{
    store_line::{Owner, Step},
    trend::{agreement, median, slopes},
};
use crate::snapshot::{Holder, State, Totals, allocators, choose};
use gpuprof_recording::{
    Micros, Usage,
    snapshot::{SnapshotRow, allocators_bytes, figure, part, root, subject, text},
};
use serde::Serialize;
use std::ops::RangeInclusive;

/// A holder may lose this share of its growth between two snapshots, since a few objects are always missed.
const WOBBLE: f64 = 0.05;
/// It grows steadily if it keeps this share of its rate over each of at least this many intervals.
const STEADY_SHARE: f64 = 1.0 / 3.0;
const FEWEST_STEADY_INTERVALS: usize = 2;
const MOST_HOLDERS: usize = 3;
/// A snapshot counts all the memory of these types.
const SEEN_THROUGH: [&str; 4] = ["numpy.ndarray", "numpy.float32", "numpy.float64", "torch.Tensor"];
/// A library's holder gives way to a named part of it that has this share of its growth.
const MOST: f64 = 0.75;
/// The fastest holder does not explain the growth of all objects if it has less than this share of it.
const UNEXPLAINED: f64 = 0.25;
/// A function's frames pile up if it has this many more of them.
const FEWEST_NEW_FRAMES: u64 = 3;
/// A part of the memory rises if the [`agreement`] of its slopes is this high.
const RISING: f64 = 0.6;
/// An allocator retains memory if it has this many bytes free, and this share of the anonymous memory, in each of this
/// many last snapshots, and those amounts are within this share of one another. Otherwise each step may be using it.
const LEAST_RETAINED: u64 = 64 << 20;
const RETAINED_SHARE: f64 = 1.0 / 3.0;
const RETAINING_SNAPSHOTS: usize = 4;
const RETAINED_SPREAD: f64 = 0.1;

#[derive(Clone, Serialize)]
pub struct GrowingHolder {
    /// As it was at the last snapshot.
    #[serde(flatten)]
    pub holder: Holder,
    pub bytes_per_second: u64,
    pub objects_per_second: u64,
    /// What it gained over the snapshots that were compared.
    pub growth: u64,
    /// Whether it gained at much the same rate between each two of them.
    pub is_steady: bool,
    /// The last name in its path and the one before, if the user's own code has the last.
    #[serde(skip)]
    pub(super) steps: Vec<Step>,
    /// The library's functions that use that name.
    #[serde(skip)]
    pub(super) used_by: Vec<String>,
    /// If it is a variable of a function that has more and more frames, how many that has.
    pub frames: Option<u64>,
    /// If it is a container, the type of its first item.
    pub item_type: Option<String>,
}

impl GrowingHolder {
    /// If its objects are garbage, the type of one in each cycle.
    pub fn cycle_type(&self) -> Option<&str> {
        self.holder.path.strip_prefix(root::CYCLES).map(str::trim)
    }

    /// Whether its items are of a class that may have native memory which a snapshot cannot see, as an image has.
    pub(super) fn may_own_native(&self) -> bool {
        self.is_steady
            && self.item_type.as_ref().is_some_and(|it| it.contains('.') && !SEEN_THROUGH.contains(&&**it))
    }

    /// If no Python object refers to its objects, their type.
    pub fn orphan_type(&self) -> Option<&str> {
        self.holder.path.strip_prefix(root::UNKNOWN).map(str::trim)
    }
}

#[derive(Clone, Serialize)]
pub struct Retention {
    pub allocator: String,
    /// Resident bytes that the program has freed.
    pub free: u64,
    pub since_us: Micros,
    /// Their share of the anonymous memory.
    #[serde(skip)]
    pub(super) share: f64,
}

#[derive(Default)]
pub(super) struct Evidence {
    /// The fastest growing, and the next few.
    pub holder: Option<GrowingHolder>,
    pub other_holders: Vec<GrowingHolder>,
    /// The verdict sets this, to a holder that is too small to explain a leak but may own native memory that does.
    pub suspect: Option<GrowingHolder>,
    /// In bytes a second; `None` with too few snapshots, or if it does not rise.
    pub free_rate: Option<f64>,
    /// As `free_rate`, for growth that pauses: see [`lasting_rate`].
    pub lasting_free_rate: Option<f64>,
    /// In bytes a second; `None` with too few snapshots.
    pub in_use_rate: Option<f64>,
    /// As `in_use_rate`, but it takes more than one snapshot that meets a step's temporaries: see [`lasting_rate`].
    pub lasting_in_use_rate: Option<f64>,
    /// What the allocators gained from the first snapshot to the last, in use or free. A step's temporaries do not move that sum.
    pub allocators_growth: f64,
    /// The rate of all that Python's objects hold; `None` unless two snapshots have them.
    pub held_rate: Option<f64>,
    /// The most bytes of garbage in any snapshot.
    pub most_garbage: u64,
    pub retention: Option<Retention>,
}

fn bytes(row: &SnapshotRow) -> u64 {
    row.figure(figure::BYTES)
}

/// As with the kernel's figures, the later half tells. It is stretched to three snapshots, if there are so many.
fn later_half<'a>(states: &'a [&'a State], period: &RangeInclusive<Micros>) -> &'a [&'a State] {
    let middle = period.start().midpoint(*period.end());
    let first = states.partition_point(|state| state.time <= middle).saturating_sub(1);
    &states[first.min(states.len().saturating_sub(FEWEST_STEADY_INTERVALS + 1))..]
}

pub(super) fn evidence(states: &[State], period: &RangeInclusive<Micros>) -> Evidence {
    let states: Vec<_> = states.iter().filter(|state| period.contains(&state.time)).collect();
    let is_torn =
        |state: &&State| state.rows(subject::MEMORY).iter().any(|row| row.figure(figure::IS_TORN) == 1);
    let untorn: Vec<_> = states.iter().copied().filter(|state| !is_torn(state)).collect();
    let (later, later_untorn) = (later_half(&states, period), later_half(&untorn, period));
    let slopes_of = |part| Some(slopes(&points(later_untorn, part))).filter(|slopes| !slopes.is_empty());
    let [in_use, free] = [part::IN_USE, part::FREE].map(|part| points(&untorn, part));
    let net_growth = |points: &[(f64, f64)]| match points {
        [first, .., last] => last.1 - first.1,
        _ => 0.0,
    };
    let held =
        later.iter().map(|state| (state.time, state.rows(subject::HOLDERS))).filter(|it| !it.1.is_empty());
    let total = |rows: &[SnapshotRow]| {
        rows.iter().filter(|row| row.parent.is_none()).map(|row| bytes(row) as f64).sum()
    };
    let held: Vec<_> = held.map(|(time, rows)| (time as f64 / 1e6, total(rows))).collect();
    let held_rate = (held.len() > 1).then(|| median(slopes(&held)));
    let explains = |holders: &Vec<GrowingHolder>, share: f64| {
        holders
            .first()
            .zip(held_rate)
            .is_some_and(|(it, all)| all > 0.0 && it.bytes_per_second as f64 > share * all)
    };
    let mut holders = growing_holders(later, bytes);
    if !explains(&holders, UNEXPLAINED) {
        holders = without_an_odd_one(&states).find(|it| explains(it, MOST)).unwrap_or(holders);
    }
    let mut holders = holders.into_iter();
    Evidence {
        held_rate,
        holder: holders.next(),
        other_holders: holders.collect(),
        suspect: None,
        free_rate: slopes_of(part::FREE).filter(|slopes| agreement(slopes) >= RISING).map(median),
        lasting_free_rate: lasting_rate(&free, later_untorn.len()),
        in_use_rate: slopes_of(part::IN_USE).map(median),
        lasting_in_use_rate: lasting_rate(&in_use, later_untorn.len()),
        allocators_growth: net_growth(&in_use) + net_growth(&free),
        most_garbage: (states.iter().flat_map(|state| state.rows(subject::HOLDERS)))
            .filter(|row| row.name == root::CYCLES)
            .map(bytes)
            .max()
            .unwrap_or(0),
        retention: retention(&untorn),
    }
}

/// The resident bytes of one part of the allocators, at each snapshot's second.
fn points(states: &[&State], part: &str) -> Vec<(f64, f64)> {
    let point = |it: &&State| (it.time as f64 / 1e6, allocators_bytes(it.rows(subject::MEMORY), part) as f64);
    states.iter().map(point).collect()
}

/// The least of three rates: across the `later` points, and from the very first to each of the last two. In a pause, one
/// snapshot that meets a step's temporaries has less free than the one before, and the slopes then disagree.
fn lasting_rate(points: &[(f64, f64)], later: usize) -> Option<f64> {
    let &[first, _, .., before_last, last] = points else { return None };
    let pairs = [(*points.get(points.len() - later)?, last), (first, before_last), (first, last)];
    pairs.into_iter().map(|(from, to)| (to.1 - from.1) / (to.0 - from.0)).reduce(f64::min)
}

/// One snapshot may reach a holder only through a queue that it is passing through, and so have no row for it. This gives the
/// growing holders of the last few snapshots without each one in turn. None counts as steady, since that was not seen.
fn without_an_odd_one(states: &[&State]) -> impl Iterator<Item = Vec<GrowingHolder>> {
    let last = states.last_chunk::<{ FEWEST_STEADY_INTERVALS + 2 }>().map_or(&[][..], |last| last);
    (0..last.len()).map(move |odd| {
        let holders = growing_holders(&[&last[..odd], &last[odd + 1..]].concat(), bytes);
        holders.into_iter().map(|holder| GrowingHolder { is_steady: false, ..holder }).collect()
    })
}

/// The fastest first. `bytes` chooses which of a holder's bytes count.
pub(super) fn growing_holders(states: &[&State], bytes: fn(&SnapshotRow) -> u64) -> Vec<GrowingHolder> {
    // One that was taken while the interpreter started or ended has no holders.
    let states: Vec<_> = states.iter().filter(|state| !state.rows(subject::HOLDERS).is_empty()).collect();
    let [first, .., last] = states[..] else { return Vec::new() };
    let (rows, seconds) = (last.rows(subject::HOLDERS), (last.time - first.time) as f64 / 1e6);
    let totals: Vec<_> =
        states.iter().map(|state| Totals::new(state.rows(subject::HOLDERS), bytes, rows)).collect();
    let gain = |row| totals[totals.len() - 1].of(row).0.saturating_sub(totals[0].of(row).0);
    let gains: Vec<_> = rows.iter().map(gain).collect();
    // What a holder gained in each interval, and how long that was.
    let steps = |index: usize| {
        let (row, times) =
            (&rows[index], states.windows(2).map(|pair| (pair[1].time - pair[0].time) as f64 / 1e6));
        totals.windows(2).map(move |pair| pair[1].of(row).0 as f64 - pair[0].of(row).0 as f64).zip(times)
    };
    let is_named = |&index: &usize| {
        ![root::SMALL, root::COMMON, root::CODE, root::CHANGED].contains(&&*rows[index].name)
    };
    // A variable that is new in the last snapshot is most likely a temporary.
    let keeps_rising = |&index: &usize| {
        steps(index).all(|(step, _)| step > -WOBBLE * gains[index] as f64)
            && totals[totals.len() - 2].of(&rows[index]).0 > 0
    };
    let chosen = choose(rows, &gains).into_iter().filter(is_named).filter(keeps_rising).take(MOST_HOLDERS);
    let mut chosen: Vec<_> = chosen.map(|index| narrow(rows, &gains, index)).collect();
    chosen.dedup();
    let describe = |index: usize| {
        let (row, rate) = (&rows[index], gains[index] as f64 / seconds);
        let objects = totals[totals.len() - 1].of(row).1.saturating_sub(totals[0].of(row).1);
        let frames = |state: &State| {
            let roots = state
                .rows(subject::HOLDERS)
                .iter()
                .filter(|it| it.parent.is_none() && row.name.starts_with(&it.name));
            roots.map(|root| root.figure(figure::FRAMES)).max().unwrap_or(0)
        };
        GrowingHolder {
            holder: Holder::of(row),
            bytes_per_second: rate as u64,
            objects_per_second: (objects as f64 / seconds).round() as u64,
            growth: gains[index],
            item_type: rows
                .iter()
                .find(|it| it.name.strip_suffix("[*]") == Some(&row.name))
                .and_then(|it| it.text(text::TYPE))
                .map(String::from),
            steps: if row.figure(figure::IS_OWN) == 1 { steps_of(&row.name, rows) } else { Vec::new() },
            used_by: row
                .text(text::USED_BY)
                .unwrap_or_default()
                .split_whitespace()
                .map(String::from)
                .collect(),
            frames: Some(frames(last)).filter(|&now| now >= frames(first).saturating_add(FEWEST_NEW_FRAMES)),
            is_steady: states.len() > FEWEST_STEADY_INTERVALS
                && steps(index).all(|(step, length)| step > STEADY_SHARE * rate * length),
        }
    };
    chosen.into_iter().map(describe).collect()
}

/// A process may be killed before its second snapshot. A holder that has far more than the whole process had at `start` has grown
/// by at least the difference.
pub(super) fn holder_of_only_snapshot(states: &[State], start: &Usage) -> Option<GrowingHolder> {
    let [only] = states else { return None };
    let rows = only.rows(subject::HOLDERS);
    let sizes: Vec<_> = rows.iter().map(bytes).collect();
    let row = &rows[choose(rows, &sizes).into_iter().find(|&index| !rows[index].name.starts_with('['))?];
    let growth = bytes(row).checked_sub(start.anonymous).filter(|&growth| growth > start.anonymous)?;
    let seconds = only.time.checked_sub(start.time).filter(|&time| time > 0)? as f64 / 1e6;
    Some(GrowingHolder {
        holder: Holder::of(row),
        bytes_per_second: (growth as f64 / seconds) as u64,
        objects_per_second: (row.figure(figure::OBJECTS) as f64 / seconds).round() as u64,
        growth,
        is_steady: false,
        steps: if row.figure(figure::IS_OWN) == 1 { steps_of(&row.name, rows) } else { Vec::new() },
        used_by: Vec::new(),
        frames: None,
        item_type: None,
    })
}

/// The last two names of a path, the last first, as far as they follow one another.
fn steps_of(mut path: &str, rows: &[SnapshotRow]) -> Vec<Step> {
    let mut steps = Vec::new();
    while let Some((prefix, name)) =
        path.rsplit_once('.').filter(|_| steps.len() < 2 && !path.starts_with('['))
    {
        let row = rows.iter().find(|row| row.name == prefix);
        let type_name = row.and_then(|row| row.text(text::TYPE));
        let owner = match prefix.strip_suffix("()") {
            Some(function) => Owner::Function(function.rsplit('.').next().unwrap_or(function).into()),
            None if type_name.is_none()
                && (!prefix.contains('.') || row.is_some_and(|it| it.figure(figure::IS_NAMESPACE) == 1)) =>
            {
                Owner::Module
            }
            None => Owner::Object(type_name.map(String::from)),
        };
        let is_last = !matches!(owner, Owner::Object(_)) || prefix.ends_with([']', '*']);
        steps.push(Step { name: name.into(), owner });
        path = if is_last { "" } else { prefix };
    }
    steps
}

/// A variable of the user's is the answer, whatever is inside it. In a library, the container that grows is. What no variable
/// leads to goes by its type alone.
fn narrow(rows: &[SnapshotRow], gains: &[u64], mut index: usize) -> usize {
    let parent =
        |index: usize| rows[index].parent.map(|parent| parent as usize).filter(|&parent| parent < index);
    while let Some(above) = parent(index).filter(|&it| rows[it].name.starts_with('[') && parent(it).is_some())
    {
        index = above;
    }
    while rows[index].figure(figure::IS_OWN) == 0 && !rows[index].name.starts_with('[') {
        let is_main_part = |&part: &usize| {
            rows[part].parent == Some(index as u32)
                && !rows[part].name.ends_with([']', '*'])
                && gains[part] as f64 > MOST * gains[index] as f64
        };
        let Some(part) = (index + 1..rows.len()).find(is_main_part) else { break };
        index = part;
    }
    index
}

fn retention(states: &[&State]) -> Option<Retention> {
    let last = &states[states.len().checked_sub(RETAINING_SNAPSHOTS)?..];
    let memory = last[last.len() - 1].rows(subject::MEMORY);
    let most = allocators(memory).max_by_key(|allocator| allocator.free_resident)?;
    let is_anonymous =
        |row: &&SnapshotRow| row.parent.is_none() && ![part::FILES, part::SHARED].contains(&&*row.name);
    let anonymous: f64 = memory.iter().filter(is_anonymous).map(|row| bytes(row) as f64).sum();
    let is_alike = |state: &&State| {
        allocators(state.rows(subject::MEMORY)).any(|it| {
            it.name == most.name
                && (it.free_resident.abs_diff(most.free_resident) as f64)
                    < RETAINED_SPREAD * most.free_resident as f64
        })
    };
    let is_much =
        most.free_resident >= LEAST_RETAINED && most.free_resident as f64 > RETAINED_SHARE * anonymous;
    (is_much && last.iter().all(is_alike)).then(|| Retention {
        free: most.free_resident,
        since_us: last[0].time,
        share: most.free_resident as f64 / anonymous,
        allocator: most.name.clone(),
    })
}

#[cfg(test)]
mod tests {
    fn rate(free: [f64; 5]) -> f64 {
        let points: Vec<_> = [0.0, 2.0, 4.0, 8.0, 12.0].into_iter().zip(free).collect();
        super::lasting_rate(&points, 3).unwrap()
    }

    #[test]
    fn free_memory_rises_through_a_pause_but_not_by_one_swing_or_a_warm_up() {
        assert_eq!(rate([60.0, 160.0, 300.0, 290.0, 460.0]), 20.0);
        assert_eq!(rate([60.0, 60.0, 60.0, 60.0, 460.0]), 0.0);
        assert_eq!(rate([60.0, 460.0, 460.0, 460.0, 460.0]), 0.0);
    }
}
