//! A session: the ordered, exactly-once conversation between two endpoint lives. It outlives its
//! links. Nothing here does I/O or reads a clock; `docs/protocol.md` is the specification.
//!
//! A libfabric peer's session is the simple case. It has no [`Partner`], is open from the start,
//! and ends with its one link.
//!
//! A session counts bytes, and numbers no packet. A link is ordered and loses only a tail, so the
//! receiver's count says where to go on. A message carries nothing for that, and costs each side one
//! addition.

mod credits;
mod partner;
mod quota;
mod receipts;
mod resend;
mod suspension;
mod terms;
mod window;

use std::net::SocketAddr;
use std::time::Duration;

use rxm_wire::{Ack, Hello, WriteTerms};

pub(crate) use self::partner::Partner;
pub(crate) use self::quota::Quota;
pub(crate) use self::receipts::ACK_DELAY;
use self::receipts::Receipts;
use self::resend::Resend;
pub(crate) use self::resend::{Notice, Spares};
pub(crate) use self::suspension::{Suspension, Verdict};
pub(crate) use self::terms::Terms;
pub(crate) use self::window::{HEADER_COST, ReceiveWindow, SHORT_LEN, SendWindow, cost};
use crate::error::violation;
use crate::{Error, Life, TransportKind};

/// So many links in a row may break without moving anything before the session is given up.
const MAX_FRUITLESS_LINKS: u8 = 100;

/// The most delivery ack requests and atomics in flight to one peer. It bounds what the peer must
/// keep for us.
const MAX_UNANSWERED: usize = 1024;

#[derive(Clone, Copy, Debug)]
enum State {
    /// There is no session.
    Absent,
    /// It has no link that is established.
    Suspended,
    /// It has a link, on which a hello is still to be sent or heard.
    Greeting {
        to_send: bool,
        heard: Option<Hello>,
    },
    Open,
}

/// What the two sides have yet to do on a link that has been established.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Greeting {
    /// It is the first link, and we dialled it: we speak first, and need no answer.
    Say,
    /// It is the first link, and we accepted it. The dialler may yet drop it for another.
    Hear,
    /// Both say where they stand.
    Exchange,
    /// It is the first link to ourselves.
    None,
}

#[derive(Debug)]
pub(crate) struct Session {
    state: State,
    life: Option<Life>,
    partner: Option<Partner>,
    kind: TransportKind,
    /// Whether it has ever been open. Until then the user knows nothing of it.
    opened: bool,
    /// The highest number that either side has given to a link.
    link_number: u32,
    suspension: Option<Box<Suspension>>,
    /// How far it had come when its latest link broke, and how many links have not changed that.
    progress: (u64, u8),
    /// The peer has said goodbye, and whether it is closing.
    goodbye: Option<bool>,
    pub(crate) resend: Resend,
    pub(crate) receipts: Receipts,
    pub(crate) send_window: SendWindow,
    /// It is promised in our request, before there is a session.
    pub(crate) receive_window: ReceiveWindow,
    /// Delivery ack requests and atomics that the peer has yet to answer.
    unanswered: usize,
    write_terms_sent: WriteTerms,
    write_terms_received: WriteTerms,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            state: State::Absent,
            life: None,
            partner: None,
            kind: TransportKind::Tcp,
            opened: false,
            link_number: 0,
            suspension: None,
            progress: (0, 0),
            goodbye: None,
            resend: Resend::new(false),
            receipts: Receipts::new(false),
            send_window: SendWindow::unlimited(),
            receive_window: ReceiveWindow::unlimited(),
            unanswered: 0,
            write_terms_sent: WriteTerms::default(),
            write_terms_received: WriteTerms::default(),
        }
    }
}

/// Why a session ends, as far as that changes what follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The user asked for it, and so needs no gap report.
    Ours,
    /// A libfabric peer closed in order, with everything in its host's hands.
    Clean,
    /// Something went wrong that a new session would not cure.
    Fault,
    /// The peer's life, or its side of the session, is over.
    Gone,
}

impl Session {
    /// Begins a session with a libfabric peer.
    pub(crate) fn begin_plain(&mut self, life: Life, kind: TransportKind) {
        (self.state, self.opened) = (State::Open, true);
        (self.life, self.kind) = (Some(life), kind);
    }

    /// Begins a session with an rxm peer, which lets us send `window` at first.
    pub(crate) fn begin(&mut self, life: Life, kind: TransportKind, partner: Partner, window: u32) {
        self.state = State::Suspended;
        (self.life, self.kind, self.partner) = (Some(life), kind, Some(partner));
        self.resend = Resend::new(self.can_resume());
        self.receipts = Receipts::new(true);
        self.send_window = SendWindow::new(window);
    }

    #[inline]
    pub(crate) fn exists(&self) -> bool {
        self.life.is_some()
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    pub(crate) fn was_opened(&self) -> bool {
        self.opened
    }

    #[inline]
    pub(crate) fn life(&self) -> Option<Life> {
        self.life
    }

    pub(crate) fn kind(&self) -> TransportKind {
        self.kind
    }

    #[inline]
    pub(crate) fn partner(&self) -> Option<&Partner> {
        self.partner.as_ref()
    }

    /// Whether the peer is an rxm endpoint.
    #[inline]
    pub(crate) fn is_extended(&self) -> bool {
        self.partner.is_some()
    }

    /// Whether the peer may have other addresses.
    pub(crate) fn is_wildcard(&self) -> bool {
        self.partner.is_some_and(|it| it.is_wildcard())
    }

    /// Shared memory cannot break while both processes live, so its loss is the peer's end.
    pub(crate) fn can_resume(&self) -> bool {
        self.is_extended() && self.kind.can_break() && self.goodbye.is_none()
    }

    /// `address` has been seen to lead to the peer.
    pub(crate) fn reached_at(&mut self, address: SocketAddr) {
        if let Some(partner) = &mut self.partner {
            partner.reached_at(address);
        }
    }

    /// The number for a link that we dial.
    pub(crate) fn next_link_number(&mut self) -> u32 {
        self.link_number = self.link_number.saturating_add(1);
        self.link_number
    }

    /// Whether a link with this number was dialled after the one in use.
    pub(crate) fn is_newer(&self, link_number: u32) -> bool {
        link_number > self.link_number
    }

    /// Returns the highest number so far.
    pub(crate) fn note_link_number(&mut self, link_number: u32) -> u32 {
        self.link_number = self.link_number.max(link_number);
        self.link_number
    }

    /// A link has been established.
    pub(crate) fn greet(&mut self, greeting: Greeting, kind: TransportKind) {
        self.kind = kind;
        self.state = State::Greeting {
            to_send: matches!(greeting, Greeting::Say | Greeting::Exchange),
            heard: matches!(greeting, Greeting::Say | Greeting::None).then(Hello::default),
        };
    }

    /// Whether a link is established, and so can carry the session's own packets.
    pub(crate) fn has_link(&self) -> bool {
        matches!(self.state, State::Greeting { .. } | State::Open)
    }

    pub(crate) fn hello_due(&self) -> Option<Hello> {
        let due = matches!(self.state, State::Greeting { to_send: true, .. });
        due.then(|| self.receipts.hello(self.resend.sent()))
    }

    pub(crate) fn hello_sent(&mut self) {
        if let State::Greeting { to_send, .. } = &mut self.state {
            *to_send = false;
        }
    }

    pub(crate) fn hear_hello(&mut self, hello: Hello) -> Result<(), Error> {
        match &mut self.state {
            State::Greeting {
                heard: heard @ None,
                ..
            } => *heard = Some(hello),
            _ => return Err(violation("it said hello out of turn")),
        }
        Ok(())
    }

    /// Opens the session if the greeting is over, and returns where the peer stands.
    pub(crate) fn try_open(&mut self) -> Option<Hello> {
        let State::Greeting {
            to_send: false,
            heard: Some(hello),
        } = self.state
        else {
            return None;
        };
        if self.is_resuming() {
            // The latest ack, window request and reclaim may have been lost with the link.
            self.receipts.demand_ack();
            self.send_window.forget_request();
            self.receive_window.forget_reclaim();
        }
        (self.state, self.opened, self.suspension) = (State::Open, true, None);
        self.receipts.open_link(hello.sent);
        Some(hello)
    }

    /// The link is gone. `fresh` describes the wait for another, unless that has begun already.
    pub(crate) fn suspend(&mut self, fresh: Suspension) {
        self.state = State::Suspended;
        self.suspension.get_or_insert_with(|| Box::new(fresh));
    }

    /// Whether a link has broken, and no other has opened since.
    pub(crate) fn is_resuming(&self) -> bool {
        self.suspension.is_some()
    }

    pub(crate) fn suspension(&mut self) -> Option<&mut Suspension> {
        self.suspension.as_deref_mut()
    }

    /// Counts a link that broke, and says whether too many have in a row while work waited and
    /// none was done. `finished` grows whenever an operation ends.
    pub(crate) fn is_stuck(&mut self, finished: u64, has_work: bool) -> bool {
        let done =
            (self.resend.acked().wrapping_add(self.receipts.received())).wrapping_add(finished);
        let fruitless = has_work && done == self.progress.0;
        self.progress = (done, if fruitless { self.progress.1 + 1 } else { 0 });
        self.progress.1 >= MAX_FRUITLESS_LINKS
    }

    pub(crate) fn hear_goodbye(&mut self, closing: bool) {
        self.goodbye = Some(closing);
        self.receipts.demand_ack();
    }

    /// Whether the peer has said goodbye, and then whether it is closing.
    pub(crate) fn goodbye(&self) -> Option<bool> {
        self.goodbye
    }

    /// Whether an acknowledgement, a refill or the release of a window is due.
    #[inline]
    pub(crate) fn has_packet_due(&self) -> bool {
        self.receipts.is_ack_due()
            || self.receive_window.is_due()
            || self.send_window.release_due().is_some()
    }

    /// The acknowledgement to send, if one is due.
    #[inline]
    pub(crate) fn ack_due(&self) -> Option<Ack> {
        let due = self.receipts.is_ack_due();
        due.then(|| self.receive_window.stamp(self.receipts.ack()))
    }

    pub(crate) fn hear_ack(&mut self, ack: Ack, spares: &mut Spares) -> Result<(), Error> {
        self.resend.acknowledge(ack.received, spares)?;
        self.resend.acknowledge_notices(ack.written);
        // A peer that grants and never acknowledges must not make us keep copies without bound.
        if !self.resend.is_full() {
            self.send_window.update(&ack);
        }
        Ok(())
    }

    /// Whether another delivery ack request or atomic may leave.
    #[inline]
    pub(crate) fn may_ask(&self) -> bool {
        self.unanswered < MAX_UNANSWERED
    }

    #[inline]
    pub(crate) fn asked(&mut self) {
        self.unanswered += 1;
    }

    #[inline]
    pub(crate) fn answered(&mut self) {
        self.unanswered -= 1;
    }

    /// Whether these are the terms that the peer applies to our writes with remote data.
    #[inline]
    pub(crate) fn has_told(&self, terms: WriteTerms) -> bool {
        terms == self.write_terms_sent
    }

    pub(crate) fn write_terms_sent(&mut self, terms: WriteTerms) {
        self.write_terms_sent = terms;
    }

    pub(crate) fn hear_write_terms(&mut self, terms: WriteTerms) {
        self.write_terms_received = terms;
    }

    /// The terms of the peer's writes with remote data.
    #[inline]
    pub(crate) fn write_terms(&self) -> WriteTerms {
        self.write_terms_received
    }

    /// When the wait for a link next needs attention.
    pub(crate) fn next_tick(&self) -> Option<Duration> {
        self.suspension.as_ref().map(|it| it.next_tick())
    }
}
