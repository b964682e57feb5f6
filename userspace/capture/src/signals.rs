//! The signals that ask gpuprof to stop.

use crate::{Error, sys};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithOrigin};
use tokio::sync::mpsc;

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: i32,
    /// A terminal signals its whole foreground group, so a launched command has it already.
    pub from_terminal: bool,
}

impl Signal {
    /// The others are only passed on: a scheduler may use one to ask a job for a checkpoint.
    pub fn asks_to_stop(self) -> bool {
        !matches!(self.number, SIGUSR1 | SIGUSR2)
    }
}

pub fn listen() -> Result<mpsc::UnboundedReceiver<Signal>, Error> {
    let numbers = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXFSZ];
    let wanted = numbers.into_iter().filter(|&number| number != SIGHUP || !sys::is_ignored(SIGHUP));
    let mut signals = SignalsInfo::<WithOrigin>::new(wanted).map_err(Error::system("catch signals"))?;
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        // SIGXFSZ is caught only so that a file size limit makes the write fail, as a full disk does.
        for origin in signals.forever().filter(|origin| origin.signal != SIGXFSZ) {
            let _ = sender.send(Signal { number: origin.signal, from_terminal: origin.process.is_none() });
        }
    });
    Ok(receiver)
}
