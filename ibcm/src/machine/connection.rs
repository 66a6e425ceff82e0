//! One id: its state, its timer, and how it ends.

use std::time::{Duration, Instant};

use super::Transmit;
use super::alternate::Exchange;
use super::context::{Context, Key};
use super::terms::Terms;
use crate::mad::{Datagram, Ids, Message};
use crate::{
    Attributes, Call, CommId, Error, EventKind, Handle, Path, RejectReason, Report, Result,
    SendStatus, ServiceId, SidrRep, SidrStatus, State,
};

/// Failures of the link, such as an unanswered ARP, after which the peer counts as unreachable.
const MAX_UNSENT: u8 = 3;
/// Nothing is on its way after such a failure, so the full wait would be wasted.
const UNSENT_PAUSE: Duration = Duration::from_millis(100);

/// A datagram that is repeated until it is answered.
#[derive(Debug)]
struct Retry {
    datagram: Datagram,
    wait: Duration,
    left: u8,
    unsent: u8,
}

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) handle: Handle,
    pub(super) state: State,
    /// As they go in our messages: `sender` is ours.
    pub(super) ids: Ids,
    pub(super) service: ServiceId,
    pub(super) mask: u64,
    /// Where CM datagrams go.
    pub(super) route: Path,
    /// The transaction that our next answer echoes.
    pub(super) transaction: u64,
    pub(super) terms: Terms,
    pub(super) lap: Exchange,
    /// The MRA that answers a duplicate while we work on the original.
    pub(super) saved_mra: Option<Message>,
    /// The RTU or DREP to repeat if the peer shows that it missed it.
    pub(super) saved_confirmation: Option<Message>,
    /// The listener whose half-open requests this id counts among.
    pub(super) half_open_at: Option<Handle>,
    /// The application let go; the id only sits out its time-wait.
    pub(super) destroyed: bool,
    /// The end of the wait for an answer, or of time-wait.
    pub(super) deadline: Option<Instant>,
    retry: Option<Retry>,
    peer_names: Vec<Key>,
}

impl Connection {
    pub(super) fn new(handle: Handle, cx: &mut Context) -> Self {
        Self {
            handle,
            state: State::Idle,
            ids: Ids {
                sender: cx.issue_comm_id(handle),
                receiver: CommId(0),
            },
            service: ServiceId(0),
            mask: 0,
            route: Path::default(),
            transaction: 0,
            terms: Terms::default(),
            lap: Exchange::default(),
            saved_mra: None,
            saved_confirmation: None,
            half_open_at: None,
            destroyed: false,
            deadline: None,
            retry: None,
            peer_names: Vec::new(),
        }
    }

    /// Starts a request. An id that is used again takes a new communication id, so that nothing
    /// from its earlier life, here or at the peer, is mistaken for the new one.
    pub(super) fn begin(
        &mut self,
        cx: &mut Context,
        state: State,
        service: ServiceId,
        route: Path,
    ) {
        let was_used = self.mask != 0;
        if was_used {
            cx.names.remove(&Key::Local(self.ids.sender));
            *self = Self {
                half_open_at: self.half_open_at,
                ..Self::new(self.handle, cx)
            };
        }
        (self.state, self.service, self.mask, self.route) = (state, service, u64::MAX, route);
    }

    pub(super) fn attributes(&self) -> Attributes {
        Attributes {
            service: self.service,
            service_mask: self.mask,
            local_id: self.ids.sender,
            remote_id: self.ids.receiver,
        }
    }

    pub(super) fn require(&self, call: &'static str, states: &[State]) -> Result<()> {
        if states.contains(&self.state.base()) {
            Ok(())
        } else {
            Err(Error::wrong_state(call, self.state))
        }
    }

    /// Answers to `key` until the id is idle again.
    pub(super) fn claim(&mut self, cx: &mut Context, key: Key) {
        cx.names.insert(key, self.handle);
        self.peer_names.push(key);
    }

    pub(super) fn report(
        &self,
        cx: &mut Context,
        kind: EventKind,
        private_data: &[u8],
        info: &[u8],
    ) {
        if !self.destroyed {
            let listener = match kind {
                EventKind::ReqReceived { .. } | EventKind::SidrReqReceived { .. } => {
                    self.half_open_at
                }
                _ => None,
            };
            let report = Report::new(self.handle, kind, private_data);
            cx.reports.push_back(Report {
                listener,
                info: info.into(),
                ..report
            });
        }
    }

    pub(super) fn send(&self, cx: &mut Context, message: Message) {
        cx.send(&self.route, self.transaction, message);
    }

    /// Sends `message` now, and again at each time-out until [`Self::stop_timer`].
    pub(super) fn send_until_answered(&mut self, cx: &mut Context, message: Message, now: Instant) {
        if !matches!(message, Message::Rep(_)) {
            self.transaction = cx.random().into();
        }
        let datagram = Datagram {
            transaction: self.transaction,
            message,
        };
        self.retry = Some(Retry {
            datagram,
            wait: self.terms.wait,
            left: self.terms.max_retries,
            unsent: 0,
        });
        self.attempt(cx, now);
    }

    fn attempt(&mut self, cx: &mut Context, now: Instant) {
        if let Some(Retry { datagram, wait, .. }) = self.retry {
            cx.transmits.push_back(Transmit {
                path: self.route,
                datagram,
                waiter: Some(self.handle),
            });
            self.deadline = Some(now + wait);
        }
    }

    /// Makes this wait, and those after later attempts, last `wait`.
    pub(super) fn extend_wait(&mut self, wait: Duration, now: Instant) {
        if let Some(retry) = &mut self.retry {
            retry.wait = wait;
            self.deadline = Some(now + wait);
        }
    }

    pub(super) fn note_unsent(&mut self, datagram: &Datagram, now: Instant) {
        if let Some(retry) = self
            .retry
            .as_mut()
            .filter(|retry| retry.datagram == *datagram)
        {
            retry.unsent = retry.unsent.saturating_add(1);
            self.deadline = Some(now + retry.wait.min(UNSENT_PAUSE));
        }
    }

    pub(super) fn stop_timer(&mut self) {
        (self.retry, self.deadline) = (None, None);
    }

    pub(super) fn enter_established(&mut self) {
        self.stop_timer();
        (self.state, self.half_open_at) = (State::Established, None);
    }

    pub(super) fn enter_timewait(&mut self, now: Instant) {
        (self.state, self.retry) = (State::Timewait, None);
        self.deadline = Some(now + self.terms.qp_timeout.duration());
    }

    pub(super) fn enter_idle(&mut self, cx: &mut Context) {
        self.stop_timer();
        self.state = State::Idle;
        for key in self.peer_names.drain(..) {
            cx.names.remove(&key);
        }
    }

    /// The deadline has come.
    pub(super) fn expire(&mut self, cx: &mut Context, now: Instant) {
        match &mut self.retry {
            None => {
                self.enter_idle(cx);
                self.report(cx, EventKind::TimewaitExit, &[], &[]);
            }
            Some(retry) if retry.unsent >= MAX_UNSENT => {
                self.give_up(cx, SendStatus::UNREACHABLE, now)
            }
            Some(retry) if retry.left == 0 => self.give_up(cx, SendStatus::RESPONSE_TIMEOUT, now),
            Some(retry) => {
                retry.left -= 1;
                cx.counters.retransmitted += 1;
                self.attempt(cx, now);
            }
        }
    }

    fn give_up(&mut self, cx: &mut Context, status: SendStatus, now: Instant) {
        let kind = match self.state.base() {
            State::ReqSent => EventKind::ReqError(status),
            State::RepSent => EventKind::RepError(status),
            State::DreqSent => EventKind::DreqError(status),
            State::SidrReqSent => EventKind::SidrReqError(status),
            _ => EventKind::LapError(status),
        };
        match kind {
            EventKind::DreqError(_) => self.enter_timewait(now),
            EventKind::LapError(_) => self.finish_lap(false),
            _ => self.enter_idle(cx),
        }
        self.report(cx, kind, &[], &[]);
    }

    /// Says goodbye as the state demands, and leaves the id idle or in time-wait.
    pub(super) fn destroy(&mut self, cx: &mut Context, now: Instant) {
        (self.destroyed, self.half_open_at) = (true, None);
        // The peer may not have told us its id yet, so it finds ours by our GUID.
        let guid = cx.port.guid.0.to_be_bytes();
        let refusal = SidrRep::refused(SidrStatus::REJECTED);
        let goodbye = match self.state.base() {
            State::ReqSent => Some(Call::Rej(RejectReason::TIMEOUT, &guid)),
            State::ReqRcvd | State::RepSent | State::RepRcvd => {
                Some(Call::Rej(RejectReason::CONSUMER, &[]))
            }
            State::Established => Some(Call::Dreq),
            State::DreqRcvd => Some(Call::Drep),
            State::SidrReqRcvd => Some(Call::SidrRep(&refusal, &[])),
            _ => None,
        };
        let sent = goodbye.map_or(Ok(()), |call| self.call(cx, call, &[], now));
        debug_assert!(sent.is_ok(), "each goodbye suits its state");
        match self.state {
            State::Timewait => {}
            State::DreqSent => self.enter_timewait(now),
            _ => self.enter_idle(cx),
        }
    }
}
