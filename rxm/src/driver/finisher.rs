//! What a dropped endpoint has accepted is delivered by a thread, which the process waits for as it
//! exits. The peer may be polled by the very thread that drops, so the drop itself cannot wait.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rxm_base::process::at_exit;
use rxm_base::wait::sleep_on;
use rxm_transport::Transport;

use super::Closing;
use crate::operation::{Awaiting, Lent, Stage};
use crate::rendezvous::GRANTED;
use crate::{Completion, Endpoint, Error, ErrorKind, Operation};

/// How long a drop waits for a device to confirm what it has sent, which spares most a thread.
const DEVICE_WAIT: Duration = Duration::from_millis(100);
/// An exit that has waited this long says why.
const QUIET_EXIT: Duration = Duration::from_secs(5);

/// The endpoints that are being finished, and the process whose threads do that.
static FINISHING: Mutex<(u32, Vec<SocketAddr>)> = Mutex::new((0, Vec::new()));
static FINISHED: Condvar = Condvar::new();

/// Something that has an endpoint, and sees to its completions.
pub(super) trait Owner: Send + Sync + 'static {
    fn with_endpoint<R>(&self, act: impl FnOnce(&mut Endpoint) -> R) -> R;

    /// The first failure that the user will never hear of, if there has been one.
    fn take_failure(&self) -> Option<Error>;
}

struct Detached(Mutex<(Endpoint, Option<Error>)>);

impl Owner for Detached {
    fn with_endpoint<R>(&self, act: impl FnOnce(&mut Endpoint) -> R) -> R {
        let (endpoint, failure) = &mut *lock(&self.0);
        let result = act(endpoint);
        *failure = failure.take().or(endpoint.first_failure());
        result
    }

    fn take_failure(&self) -> Option<Error> {
        lock(&self.0).1.take()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T: Transport> Drop for Endpoint<T> {
    /// Frees the address, and leaves what has not been delivered to a thread; see
    /// [`linger`](crate::Builder::linger).
    fn drop(&mut self) {
        if self.core.identity.is_this_process() {
            self.linger();
            #[cfg(feature = "metrics")]
            self.publish_end();
        }
    }
}

impl<T: Transport> Endpoint<T> {
    fn linger(&mut self) {
        if self.is_closed() {
            return;
        }
        // The user has had the chance to read these.
        self.first_failure();
        if !self.begin_linger()
            && let Some(transport) = self.transport.hand_over()
        {
            let empty = self.core.emptied(&transport);
            let endpoint =
                Endpoint::from_parts(transport, std::mem::replace(&mut self.core, empty));
            return finish(Detached(Mutex::new((endpoint, None))));
        }
        let unconfirmed = self.abort();
        report(self.first_failure(), &unconfirmed);
    }

    /// Closes as far as it can without a peer's help, and says whether there is no more to do.
    /// It is public for the simulator, whose polls take the place of the thread.
    #[doc(hidden)]
    pub fn begin_linger(&mut self) -> bool {
        if !self.core.identity.is_this_process() {
            return true;
        }
        let may_have_broken_links = self.stop_borrowing();
        self.begin_close();
        self.free_address(may_have_broken_links);
        self.core.closing.iter_mut().for_each(Closing::set_dropped);
        let linger = self.core.settings.linger;
        _ = self.wait_for(DEVICE_WAIT.min(linger), |endpoint| {
            let awaits_device = endpoint
                .core
                .closing
                .as_ref()
                .is_some_and(Closing::awaits_device);
            (endpoint.is_closed() || !awaits_device).then_some(())
        });
        self.is_closed() || linger.is_zero()
    }

    /// The owner of memory from a `from_raw` may free it as soon as the drop returns. Says whether
    /// the transport had any.
    fn stop_borrowing(&mut self) -> bool {
        let mut any_lent = false;
        while self
            .core
            .peers
            .slots()
            .filter(|&it| self.recall_borrowed(it))
            .count()
            > 0
        {
            self.service_links();
            self.transport.poll(self.core.now, true, &mut self.core);
            self.core
                .peers
                .slots()
                .for_each(|slot| self.collect_bulk(slot));
            any_lent = true;
        }
        any_lent
    }

    /// Says whether the transport still has borrowed memory. A rendezvous window on a stream is
    /// invalidated, so that the peer's read is denied and it asks for a write. Anything else takes
    /// a new link.
    fn recall_borrowed(&mut self, slot: u32) -> bool {
        let state = &mut self.core.peers[slot];
        let stream = state
            .links
            .ready()
            .filter(|it| !it.kind().is_rdma() && state.session.is_extended());
        let (mut any_lent, mut needs_link) = (false, false);
        for index in state.ops.in_order(|_| true) {
            let op = &mut state.ops[index];
            op.stop_borrowing();
            any_lent |= op.has_lent_borrowed();
            match (*op.stage(), stream) {
                _ if !op.has_lent_borrowed() || op.is_recalled() => {}
                (Stage::Awaiting(Awaiting::Match { window: Some(id) }), Some(link))
                    if id != GRANTED =>
                {
                    self.transport.invalidate(link, id);
                    op.enter(Stage::Awaiting(Awaiting::Match { window: None }));
                    state.ops.recall(index);
                }
                (Stage::Abandoned | Stage::Lent(Lent::Invalidation(_)), _) => {}
                _ => needs_link = true,
            }
        }
        if needs_link {
            let text = "the endpoint was dropped while a transfer used borrowed memory";
            self.core
                .break_link(slot, Error::new(ErrorKind::Closed, text));
        }
        any_lent
    }

    /// Drops all completions, and returns the first error of something that was to reach a peer.
    fn first_failure(&mut self) -> Option<Error> {
        let completions = std::iter::from_fn(|| self.next_completion());
        completions.fold(None, |first, it| first.or(outbound_error(it)))
    }
}

pub(super) fn outbound_error(completion: Completion) -> Option<Error> {
    let is_outbound = matches!(
        completion.operation,
        Operation::Send | Operation::Write | Operation::Atomic
    );
    completion
        .error
        .filter(|it| is_outbound && it.kind() != ErrorKind::Cancelled)
}

/// Closes an endpoint that has begun to linger, in a thread if one can be had.
pub(super) fn finish(owner: impl Owner) {
    let address = owner.with_endpoint(|endpoint| endpoint.local_addr());
    enlist(address);
    let owner = Arc::new(owner);
    let for_thread = owner.clone();
    let work = move |owner: Arc<_>| {
        let _listed = Listed(address);
        run(owner);
    };
    let thread = std::thread::Builder::new().name("rxm-finisher".into());
    if thread.spawn(move || work(for_thread)).is_err() {
        work(owner);
    }
}

fn run(owner: Arc<impl Owner>) {
    let (linger, start) = (
        owner.with_endpoint(|it| it.core.settings.linger),
        Instant::now(),
    );
    let descriptor = owner.with_endpoint(Endpoint::owned_descriptor).ok();
    while let Some(left) = linger.checked_sub(start.elapsed()) {
        let (is_closed, may_sleep) = owner.with_endpoint(|endpoint| {
            endpoint.progress();
            (endpoint.is_closed(), endpoint.arm_for_work())
        });
        match &descriptor {
            _ if is_closed => break,
            Some(_) if !may_sleep => {}
            Some(work) => sleep_on(std::iter::once(std::os::fd::AsFd::as_fd(work)), left),
            // Out of descriptors, it can still poll.
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    let unconfirmed = owner.with_endpoint(Endpoint::abort);
    report(owner.take_failure(), &unconfirmed);
}

/// Says what a dropped endpoint has given up. Nobody is left to return an error to.
pub(super) fn report(failure: Option<Error>, unconfirmed: &[SocketAddr]) {
    match (unconfirmed, failure) {
        ([], None) => {}
        ([], Some(error)) => warn(format_args!(
            "a dropped endpoint could not deliver: {error}"
        )),
        _ => warn(format_args!(
            "a dropped endpoint gave up on {}, which had not taken everything within the linger time",
            some_of(unconfirmed)
        )),
    }
}

/// The first few, since there may be thousands.
fn some_of(addresses: &[SocketAddr]) -> String {
    let (first, rest) = addresses.split_at(addresses.len().min(4));
    match rest.len() {
        0 => format!("{first:?}"),
        more => format!("{first:?} and {more} more"),
    }
}

fn warn(text: std::fmt::Arguments<'_>) {
    if tracing::enabled!(tracing::Level::WARN) {
        tracing::warn!("{text}");
    } else {
        say(text);
    }
}

/// In one write, so that the lines of several threads or processes do not mix.
fn say(text: std::fmt::Arguments<'_>) {
    _ = std::io::stderr().write_all(format!("rxm: {text}\n").as_bytes());
}

fn enlist(address: SocketAddr) {
    let (process, addresses) = &mut *lock(&FINISHING);
    if *process == 0 {
        at_exit(wait_at_exit);
    }
    // A forked child has its parent's list, but not the threads.
    if std::mem::replace(process, std::process::id()) != *process {
        addresses.clear();
    }
    addresses.push(address);
}

/// Takes an endpoint off the list, also if its thread panics.
struct Listed(SocketAddr);

impl Drop for Listed {
    fn drop(&mut self) {
        let (_, addresses) = &mut *lock(&FINISHING);
        if let Some(at) = addresses.iter().position(|&it| it == self.0) {
            addresses.swap_remove(at);
        }
        FINISHED.notify_all();
    }
}

extern "C" fn wait_at_exit() {
    let is_busy = |(process, addresses): &mut (u32, Vec<SocketAddr>)| {
        *process == std::process::id() && !addresses.is_empty()
    };
    let waited = FINISHED.wait_timeout_while(lock(&FINISHING), QUIET_EXIT, is_busy);
    let (list, wait) = waited.unwrap_or_else(PoisonError::into_inner);
    if wait.timed_out() {
        // A subscriber may have lost its thread-local state by now.
        let text = "waiting for peers to take what was sent from";
        say(format_args!("{text} {}", some_of(&list.1)));
        drop(FINISHED.wait_while(list, is_busy));
    }
}
