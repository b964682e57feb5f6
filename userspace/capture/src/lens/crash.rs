//! The stack that a process died under.

use crate::{Error, probes::Probes, recorder::Outbox, stack::StackKey};
use gpuprof_abi::event::Event;
use gpuprof_recording::{Crash, Micros, Moment};
use rustc_hash::FxHashMap;

/// A handler that raises its signal again within this long was only reporting it.
const HANDLING: Micros = 2_000_000;

pub fn start(probes: &mut Probes) -> Result<(), Error> {
    probes.attach_tracepoints("signal_deliver", &["signal_deliver"])
}

#[derive(Default)]
pub struct Crashes {
    /// By image, the last signal that a handler took.
    handled: FxHashMap<u32, (Crash, StackKey)>,
}

impl Crashes {
    pub fn on_signal(&mut self, event: &Event, at: Moment, stack: StackKey, outbox: &mut Outbox) {
        let [signal, code, address, is_fatal] = event.values;
        // Codes up to zero are of signals that were sent, and `SI_KERNEL` comes without an address.
        let crash = Crash {
            at,
            signal: signal as u8,
            address: (1..0x80).contains(&(code as i32)).then_some(address),
        };
        if is_fatal == 0 {
            self.handled.insert(event.who.image, (crash, stack));
            return;
        }
        let is_cause = |(first, _): &(Crash, _)| {
            (first.signal, first.at.thread) == (crash.signal, at.thread)
                && at.time.saturating_sub(first.at.time) < HANDLING
        };
        // A fault that comes again by itself has its own stack.
        let cause =
            self.handled.remove(&event.who.image).filter(is_cause).filter(|_| crash.address.is_none());
        let (crash, stack) = cause.unwrap_or((crash, stack));
        outbox.event(stack, crash);
    }

    pub fn end(&mut self, image: u32) {
        self.handled.remove(&image);
    }

    pub fn stacks_in_use(&self) -> impl Iterator<Item = StackKey> {
        self.handled.values().map(|entry| entry.1)
    }
}
