//! The signals that ask gpuprof to stop.

use crate::{Error, sys};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithOrigin};
use tokio::sync::mpsc;

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: i32,
    /// A terminal signals its whole foreground group, so a launched command has it already.
    pub from_terminal: bool,
}

pub fn listen() -> Result<mpsc::UnboundedReceiver<Signal>, Error> {
    let numbers = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ];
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
