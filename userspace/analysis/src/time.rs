//! What each thread was doing, and for how long.

use crate::Cost;
use gpuprof_recording::{Micros, Mode, Moment, Reason, StackId, ThreadId};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    Running(Mode),
    Waiting(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub activity: Activity,
    pub holds_gil: bool,
}

const STRETCH: Micros = 100_000;

#[derive(Default)]
pub struct Times {
    spent: FxHashMap<(ThreadId, StackId, State), Micros>,
    /// Each thread's last state, with when and where it was seen.
    pub latest: FxHashMap<ThreadId, (Moment, State)>,
    pub first_seen: FxHashMap<ThreadId, Micros>,
    /// By the stretch in which they began, the sum and the longest of the waits for the GIL.
    gil_waits: FxHashMap<u64, (Micros, Micros)>,
}

impl Times {
    pub fn add(&mut self, at: Moment, state: State, time: Micros) {
        let spent = self.spent.entry((at.thread, at.stack, state)).or_default();
        *spent = spent.saturating_add(time);
        if self.latest.insert(at.thread, (at, state)).is_none() {
            self.first_seen.insert(at.thread, at.time);
        }
    }

    pub fn add_gil_wait(&mut self, start: Micros, length: Micros, amount: Micros) {
        let (sum, longest) = self.gil_waits.entry(start / STRETCH).or_default();
        (*sum, *longest) = (sum.saturating_add(amount), length.max(*longest));
    }

    /// Roughly, for how long at least one thread was waiting for the GIL.
    pub fn contended(&self) -> Micros {
        let stretches = self.gil_waits.values().map(|&(sum, longest)| sum.min(longest.max(STRETCH)));
        stretches.fold(0, u64::saturating_add)
    }

    pub fn retain(&mut self, is_kept: impl Fn(ThreadId) -> bool) {
        self.spent.retain(|key, _| is_kept(key.0));
        self.latest.retain(|&thread, _| is_kept(thread));
        self.first_seen.retain(|&thread, _| is_kept(thread));
    }

    pub fn costs(&self, counts: impl Fn(State) -> bool) -> Vec<Cost> {
        let cost = |(&(thread, stack, state), &value): (&(_, _, State), _)| {
            let waiting = if let Activity::Waiting(reason) = state.activity { Some(reason) } else { None };
            counts(state).then_some(Cost { thread, stack, waiting, value })
        };
        self.spent.iter().filter_map(cost).collect()
    }
}

/// The words that complete the sentence "the thread is …".
fn describe(reason: Reason) -> &'static str {
    match reason {
        Reason::Cpu => "waiting for a CPU",
        Reason::Io => "waiting for I/O",
        Reason::Lock => "waiting for a lock",
        Reason::Gil => "waiting for the GIL",
        Reason::Sleep => "sleeping",
        Reason::Child => "waiting for a child",
        Reason::Stopped => "stopped",
        Reason::Other => "waiting",
    }
}

/// What a wait was for. The kernel takes a wait for other ranks, or for a backward pass, for one on a lock or a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WaitFor {
    Collective,
    /// For a device, PyTorch runs the backward pass on a thread of its own.
    Backward,
    #[serde(untagged)]
    Kernel(Reason),
}

impl WaitFor {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Collective => "waiting in a collective",
            Self::Backward => "waiting for autograd",
            Self::Kernel(reason) => describe(reason),
        }
    }
}
