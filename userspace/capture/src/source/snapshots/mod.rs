//! Taking snapshots during a capture, one at a time, on a thread of their own.

mod schedule;

use super::procfs::{Subject, thread_cpu_time};
use crate::{
    event::{Event, Reading},
    lens::gpu::api::{Action, FUNCTIONS, Memory},
    now,
    process::Modules,
    snapshot::{Guard, MAX_UNUSED_FILES, Opened, is_gone},
};
use gpuprof_abi::{
    cuda::{Call, Request},
    event::ExecId,
};
use gpuprof_inspect::Inventory;
use gpuprof_recording::snapshot::{allocators_bytes, part, subject};
use schedule::{Order, Outcome, Schedule};
use std::{
    io,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

/// How long the end of a capture waits for its last snapshots.
const LAST_PATIENCE: Duration = Duration::from_millis(2500);
/// Past this many objects a snapshot samples, which keeps it to a few seconds.
const MOST_OBJECTS: u64 = 5_000_000;
/// A file that is held open keeps its file system busy, so the libraries are closed after this long without a snapshot.
const KEEP_FILES: Duration = Duration::from_secs(1);

struct Answer {
    exec: ExecId,
    /// When the reading began and ended.
    times: Range<u64>,
    cost: u64,
    /// `None` if the process was importing a library.
    result: io::Result<Option<Inventory>>,
}

pub struct Snapshots {
    schedule: Schedule,
    orders: Sender<(u32, Order)>,
    answers: Receiver<Answer>,
    is_busy: bool,
    is_cancelled: Arc<AtomicBool>,
}

fn take(pid: u32, order: Order, modules: &mut Modules, guard: &Guard) -> Answer {
    let (time, before) = (now(), thread_cpu_time());
    let result =
        Opened::new(pid, modules, guard).and_then(|opened| match order.may_wait && opened.is_importing() {
            true => Ok(None),
            false => opened.read(MOST_OBJECTS).map(|(_, inventory)| Some(inventory)),
        });
    modules.close_unused(MAX_UNUSED_FILES);
    let cost = thread_cpu_time() - before;
    log::info!("a look at the memory of process {pid} took {} ms", cost / 1_000_000);
    Answer { exec: order.exec, times: time..now(), cost, result }
}

fn serve(orders: &Receiver<(u32, Order)>, answers: &Sender<Answer>, is_cancelled: &AtomicBool) {
    let mut modules = None;
    loop {
        match orders.recv_timeout(if modules.is_some() { KEEP_FILES } else { Duration::MAX }) {
            Ok((pid, order)) => {
                let _ = answers.send(take(
                    pid,
                    order,
                    modules.get_or_insert_default(),
                    &Guard::new(is_cancelled),
                ));
            }
            Err(RecvTimeoutError::Timeout) => modules = None,
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Snapshots {
    /// `is_endless` says that the capture is an agent's, or of a whole machine.
    pub fn start(is_endless: bool) -> io::Result<Self> {
        let ((orders, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let flag = is_cancelled.clone();
        thread::Builder::new().name("snapshots".into()).spawn(move || serve(&inbox, &outbox, &flag))?;
        Ok(Self { schedule: Schedule::new(is_endless, now()), orders, answers, is_busy: false, is_cancelled })
    }

    /// Takes note of the kernel's figures.
    pub fn on_readings(&mut self, readings: &[Reading], find: impl Fn(ExecId) -> Option<Subject>) {
        // A limit is taken to go with the usage that was read just after it.
        for reading in readings {
            if let &Reading::Usage { time, exec, usage } = reading
                && let Some(process) = find(exec)
            {
                self.schedule.on_usage(exec, process.forked.is_some(), time, usage.anonymous + usage.swap);
            }
        }
        for reading in readings {
            if let &Reading::Limit { exec, bytes, used, .. } = reading {
                self.schedule.on_limit(exec, bytes, used);
            }
        }
    }

    /// Takes note of memory that a process has taken on a device, or failed to get there.
    pub fn on_cuda_call(&mut self, call: &Call) {
        match FUNCTIONS.get(Request(call.request).number()) {
            Some((_, Action::DeviceShortage)) => self.schedule.on_shortage(call.who.exec),
            Some((_, Action::Allocate(Memory::Device) | Action::Create)) if call.result == 0 => {
                self.schedule.on_device_allocation(call.who.exec, call.arguments[1])
            }
            _ => {}
        }
    }

    pub fn forget(&mut self, exec: ExecId) {
        self.schedule.forget(exec);
    }

    /// Starts the next snapshot if one is due, and returns what came of the last. `find` gives a process that still runs.
    pub fn poll(&mut self, find: impl Fn(ExecId) -> Option<Subject>) -> Option<Event> {
        let event = self.collect(Duration::ZERO, &find);
        if !self.is_busy
            && let Some(order) = self.schedule.next(now())
        {
            self.order(order, &find);
        }
        event
    }

    /// Takes as many of a capture's last snapshots as there is time for.
    pub fn finish(mut self, find: impl Fn(ExecId) -> Option<Subject>) -> Vec<Event> {
        let deadline = Instant::now() + LAST_PATIENCE;
        let left = || deadline.saturating_duration_since(Instant::now());
        let mut events = Vec::from_iter(self.collect(left(), &find));
        for order in self.schedule.last_orders(now(), left().as_nanos() as u64) {
            if !self.is_busy {
                self.order(order, &find);
                events.extend(self.collect(left(), &find));
            }
        }
        self.is_cancelled.store(true, Ordering::Relaxed);
        events
    }

    fn order(&mut self, order: Order, find: impl Fn(ExecId) -> Option<Subject>) {
        self.schedule.on_order(order.exec);
        self.is_busy = find(order.exec).is_some_and(|process| self.orders.send((process.pid, order)).is_ok());
    }

    fn collect(&mut self, patience: Duration, find: impl Fn(ExecId) -> Option<Subject>) -> Option<Event> {
        let Answer { exec, times, cost, result } =
            self.is_busy.then(|| self.answers.recv_timeout(patience).ok())??;
        let outcome = match &result {
            Ok(Some(it)) => Outcome::Taken {
                free: allocators_bytes(it.rows(subject::MEMORY), part::FREE),
                has_device_tensors: !it.rows(subject::DEVICES).is_empty(),
            },
            Ok(None) => Outcome::Importing,
            Err(_) => Outcome::Failed,
        };
        self.is_busy = false;
        self.schedule.on_outcome(exec, times.start, cost, outcome);
        // After an exec, what was read may be the next program's.
        let pid = find(exec)?.pid;
        match result {
            Ok(inventory) => Some(Event::Snapshot { time: times.end, exec, inventory: inventory? }),
            Err(error) if is_gone(&error) => None,
            Err(error) => {
                Some(Event::Notice(format!("no snapshot of process {pid} could be taken: {error}")))
            }
        }
    }
}
