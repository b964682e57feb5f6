//! Files and processes that do not answer.
//!
//! A FUSE daemon or an NFS server may stop answering, and so may `/proc` for a process that is stuck on one. Whoever
//! asks them then waits without end, and on FUSE not even SIGKILL ends that. So a question that may hang is first put by
//! a stand-in that can be left behind: a thread for `/proc`, and a process, the *scout*, for files. Only if the stand-in
//! gets an answer does the capture ask for itself.

mod files;
mod processes;
mod scout;

pub use files::{Opened, Remote, locate, open_regular, quiet_status, try_ahead};
pub use processes::{process_answers, require_answer};
pub use scout::{serve_if_scout, start_scout};

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

/// How often a stand-in that has not answered is looked at.
const LOOK: Duration = Duration::from_millis(50);
/// It is left behind once it has slept through this many looks in a row.
const PATIENT_LOOKS: u32 = 30;
/// Or through this many, if a question to the same file system is unanswered already.
const IMPATIENT_LOOKS: u32 = 2;
/// With this many questions to it unanswered, a file system is not asked again until one is.
const MOST_UNANSWERED: usize = 4;

/// What a question is about.
#[derive(Clone, PartialEq)]
enum Subject {
    Process(u32),
    /// A device number, and an inode.
    File(u64, u64),
    /// A path that is looked up. Which file system is slow cannot be told.
    Path(std::path::PathBuf),
}

impl Subject {
    fn is_neighbour_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(device, _), Self::File(other, _)) => device == other,
            (Self::Path(_), Self::Path(_)) => true,
            _ => false,
        }
    }
}

/// A stand-in that was left behind, and how to tell that it has been answered since.
struct Unanswered {
    subject: Subject,
    is_answered: Box<dyn FnMut() -> bool + Send>,
}

#[derive(Default)]
pub struct News {
    pub notices: Vec<String>,
    /// Whether something answers again, so that what was passed over is worth reading now.
    pub has_recovered: bool,
}

struct State {
    unanswered: Vec<Unanswered>,
    news: News,
}

/// With the questions that have been answered since taken out.
fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State {
        unanswered: Vec::new(),
        news: News { notices: Vec::new(), has_recovered: false },
    });
    let mut state = STATE.lock().expect("no holder panics");
    let answered = state.unanswered.extract_if(.., |it| (it.is_answered)()).count();
    state.news.has_recovered |= answered > 0;
    state
}

/// What has happened since the last call.
pub fn news() -> News {
    std::mem::take(&mut state().news)
}

/// How many looks a new question gets; `None` if it is not worth asking.
fn patience_for(subject: &Subject) -> Option<u32> {
    let state = state();
    match state.unanswered.iter().filter(|it| it.subject.is_neighbour_of(subject)).count() {
        _ if state.unanswered.iter().any(|it| it.subject == *subject) => None,
        0 => Some(PATIENT_LOOKS),
        1..MOST_UNANSWERED => Some(IMPATIENT_LOOKS),
        _ => None,
    }
}

fn leave_behind(subject: Subject, notice: String, is_answered: impl FnMut() -> bool + Send + 'static) {
    let mut state = state();
    state.unanswered.push(Unanswered { subject, is_answered: Box::new(is_answered) });
    state.news.notices.push(notice);
}

/// Waits for the stand-in with this thread id. `answer` waits for one [`LOOK`].
///
/// Only unbroken sleep counts against it: on a crowded machine it may well wait for a CPU, and a slow server wakes it
/// now and then.
fn await_answer<T>(tid: u32, looks: u32, mut answer: impl FnMut() -> Option<T>) -> Option<T> {
    let (mut slept, mut last_switches) = (0, None);
    while slept < looks {
        if let Some(answer) = answer() {
            return Some(answer);
        }
        let stat = procfs::process::Process::new(tid as i32).and_then(|it| it.stat()).ok()?;
        let switches = crate::process::status_numbers(tid, "voluntary_ctxt_switches:");
        let has_woken = std::mem::replace(&mut last_switches, switches) != last_switches;
        slept = if has_woken || stat.state == 'R' { 0 } else { slept + 1 };
    }
    None
}
