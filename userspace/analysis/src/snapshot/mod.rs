//! What each process held. The JSON of `gpuprof snapshot` is these structs.

mod changes;
mod history;
mod holders;
mod tensors;

pub use changes::{Change, Changes, HolderChange, ProcessChanges, changes};
pub(crate) use history::{History, State};
pub use holders::Holder;
pub(crate) use holders::{Totals, choose};
pub use tensors::{Cache, DeviceTensors, OnDevices};

use crate::View;
use gpuprof_recording::{
    Micros, ProcessId,
    extension::Gap,
    snapshot::{SnapshotRow, figure, part, root, subject},
};
use serde::Serialize;

/// Some references always change while they are read. Past this share, the figures may be off enough to matter.
const NOTABLY_UNREAD: f64 = 0.01;
/// A report leaves out holders with fewer bytes than this, which any large library has by the dozen.
const NOTABLE_HOLDER: u64 = 8 << 20;

#[derive(Serialize)]
pub struct Snapshot {
    /// The largest first.
    pub processes: Vec<Process>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Process {
    pub label: String,
    pub pid: u32,
    #[serde(skip)]
    pub time_us: Micros,
    pub command: Vec<String>,
    pub python: Option<String>,
    pub rss: u64,
    pub swapped: u64,
    /// They add up to `rss`.
    pub parts: Vec<Part>,
    pub allocators: Vec<Allocator>,
    pub files: Vec<Part>,
    pub shared_memory: Vec<Part>,
    /// All that Python's objects hold, with their buffers. It lies within the parts.
    pub held: u64,
    /// The largest first.
    pub holders: Vec<Holder>,
    pub types: Vec<Type>,
    pub devices: Vec<Part>,
    pub tensors: Vec<DeviceTensors>,
    /// The share of the references to objects that led to none.
    pub unread_share: f64,
}

/// What a process held at its last snapshot in a capture.
#[derive(Serialize)]
pub struct Held {
    pub label: String,
    pub pid: u32,
    pub time_us: Micros,
    /// The largest first.
    pub holders: Vec<Holder>,
}

#[derive(Serialize)]
pub struct Part {
    pub name: String,
    pub bytes: u64,
}

/// `in_use` and `free` are as the allocator itself counts them, resident or not.
#[derive(Serialize)]
pub struct Allocator {
    pub name: String,
    pub in_use: u64,
    pub free: u64,
    pub in_use_resident: u64,
    pub free_resident: u64,
}

#[derive(Serialize)]
pub struct Type {
    pub name: String,
    pub count: u64,
    /// The objects' own, with their buffers, and without what they refer to.
    pub bytes: u64,
    pub device_bytes: u64,
}

fn children<'a>(rows: &'a [SnapshotRow], name: &str) -> impl Iterator<Item = &'a SnapshotRow> {
    let parent =
        rows.iter().position(|row| row.parent.is_none() && row.name == name).map(|index| index as u32);
    rows.iter().filter(move |row| parent.is_some() && row.parent == parent)
}

fn as_part(row: &SnapshotRow) -> Part {
    Part { name: row.name.clone(), bytes: holders::weight(row) }
}

pub(crate) fn sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

pub(crate) fn allocators(memory: &[SnapshotRow]) -> impl Iterator<Item = Allocator> {
    memory.iter().filter(|row| row.parent.is_none()).filter_map(|row| allocator(memory, &row.name))
}

fn allocator(memory: &[SnapshotRow], name: &str) -> Option<Allocator> {
    let [in_use, free] =
        [part::IN_USE, part::FREE].map(|it| children(memory, name).find(|row| row.name == it));
    Some(Allocator {
        name: name.into(),
        in_use: in_use?.figure(figure::SIZE),
        free: free?.figure(figure::SIZE),
        in_use_resident: in_use?.figure(figure::BYTES),
        free_resident: free?.figure(figure::BYTES),
    })
}

impl View<'_> {
    fn snapshot_rows(&self, process: ProcessId, subject: &str) -> &[SnapshotRow] {
        self.profile.snapshots[&process].latest().rows(subject)
    }

    /// The largest holders in a process's last snapshot that are worth a word beside other figures, with its time.
    pub(crate) fn notable_holders(&self, process: ProcessId, most: usize) -> Option<Held> {
        let state = self.profile.snapshots.get(&process)?.latest();
        let is_notable = |it: &Holder| {
            ![root::SMALL, root::CODE, root::COMMON, root::CHANGED].contains(&&*it.path)
                && it.bytes.saturating_add(it.device_bytes) >= NOTABLE_HOLDER
        };
        let holders: Vec<_> =
            holders::largest(state.rows(subject::HOLDERS)).filter(is_notable).take(most).collect();
        let (label, pid) = (self.process_label(process), self.profile.tables[process].start.pid);
        (!holders.is_empty()).then_some(Held { label, pid, time_us: state.time, holders })
    }

    /// Each list of holders, types or files has at most this many rows.
    pub fn snapshot(&self, rows: usize) -> Snapshot {
        let mut processes: Vec<_> =
            self.profile.snapshots.keys().map(|&id| self.process_snapshot(id, rows)).collect();
        processes.sort_by_key(|process| std::cmp::Reverse(process.rss));
        Snapshot { processes, warnings: self.snapshot_warnings() }
    }

    fn unread_share(&self, process: ProcessId) -> f64 {
        self.profile.snapshots[&process].latest().unread_share()
    }

    fn snapshot_warnings(&self) -> Vec<String> {
        let profile = self.profile;
        let mut warnings = profile.notices.clone();
        warnings.extend(profile.damage.map(|damage| damage.to_string()));
        let unused = "--focus and --ignore choose among stacks, and change nothing in these tables";
        warnings.extend(self.is_filtered().then(|| unused.into()));
        for &process in profile.snapshots.keys() {
            let gaps = profile.tables.gaps().iter().filter(|gap| gap.process == Some(process));
            let gaps = gaps.filter(|gap| gap.lens.as_deref() != Some(Gap::HEAP_WINDOWS));
            let unread = Some(self.unread_share(process)).filter(|&share| share > NOTABLY_UNREAD).map(|share| {
                format!("{:.0}% of its objects changed as they were read, or are swapped out, and are missing", 100.0 * share)
            });
            let texts = gaps.map(|gap| gap.text.clone()).chain(unread);
            warnings.extend(texts.map(|text| format!("{}: {text}", self.process_label(process))));
        }
        warnings
    }

    fn process_snapshot(&self, id: ProcessId, most: usize) -> Process {
        let [memory, holders, types, devices] =
            [subject::MEMORY, subject::HOLDERS, subject::TYPES, subject::DEVICES]
                .map(|it| self.snapshot_rows(id, it));
        let (swapped, mut parts): (Vec<_>, Vec<_>) = memory
            .iter()
            .filter(|row| row.parent.is_none())
            .map(as_part)
            .partition(|it| it.name == part::SWAPPED);
        parts.sort_by_key(|part| std::cmp::Reverse(part.bytes));

        let mut types: Vec<_> = types.iter().collect();
        types.sort_by_key(|row| std::cmp::Reverse(holders::weight(row)));
        let as_type = |row: &SnapshotRow| Type {
            name: row.name.clone(),
            count: row.figure(figure::OBJECTS),
            bytes: row.figure(figure::BYTES),
            device_bytes: row.figure(figure::DEVICE_BYTES),
        };
        let info = &self.profile.tables[id];
        Process {
            label: self.process_label(id),
            pid: info.start.pid,
            time_us: self.profile.snapshots[&id].latest().time,
            command: info.identity.command.clone(),
            python: info.identity.python.clone(),
            rss: sum(parts.iter().map(|part| part.bytes)),
            swapped: sum(swapped.iter().map(|part| part.bytes)),
            allocators: parts.iter().filter_map(|part| allocator(memory, &part.name)).collect(),
            parts,
            files: children(memory, part::FILES).take(most).map(as_part).collect(),
            shared_memory: children(memory, part::SHARED).take(most).map(as_part).collect(),
            held: sum(holders.iter().filter(|row| row.parent.is_none()).map(|row| row.figure(figure::BYTES))),
            holders: holders::largest(holders).take(most).collect(),
            types: types.into_iter().take(most).map(as_type).collect(),
            devices: devices.iter().map(as_part).collect(),
            tensors: tensors::by_device(self.profile.snapshots[&id].latest()),
            unread_share: self.unread_share(id),
        }
    }
}
