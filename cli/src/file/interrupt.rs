//! Ending cleanly on Ctrl-C, whatever the main thread is blocked in.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use indicatif::ProgressBar;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::fault::{Fault, Result, Status};

static TEMPORARY: Mutex<Option<PathBuf>> = Mutex::new(None);

/// The file to remove on a signal. Holding the guard puts the signal off.
pub(super) fn temporary() -> MutexGuard<'static, Option<PathBuf>> {
    TEMPORARY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on a signal clears `bar` and removes the [`temporary`] before it ends the process.
pub(super) fn watch(bar: &ProgressBar) -> Result<()> {
    let failed = |cause| Fault::new(Status::Other, format_args!("cannot watch signals: {cause}"));
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ]).map_err(failed)?;
    let bar = bar.downgrade();
    let watcher = std::thread::Builder::new().spawn(move || {
        // Once it is caught, a write past `ulimit -f` fails like any other, and the peer is told.
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            let mut temporary = temporary();
            _ = temporary.take().map(std::fs::remove_file);
            bar.upgrade().inspect(|bar| bar.finish_and_clear());
            // Dying of the signal tells a shell to stop its loop too. Only a container's first
            // process survives that.
            _ = signal_hook::low_level::emulate_default_handler(signal);
            std::process::exit(128 + signal);
        }
    });
    watcher.map(drop).map_err(failed)
}
