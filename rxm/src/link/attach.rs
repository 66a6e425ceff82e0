//! Giving a link to a session, and waiting for another when it breaks.

use rxm_cmap::Status;
use rxm_transport::{Link, Transport};

use crate::endpoint::Core;
use crate::rail::Rails;
use crate::send::Copies;
use crate::session::{Ending, Greeting, Partner, Suspension, Terms, Verdict};
use crate::{Endpoint, Error, ErrorKind, TransportKind};

impl Core {
    /// `extension` is the rxm peer, and the window that it has granted.
    pub(super) fn begin_session(
        &mut self,
        slot: u32,
        kind: TransportKind,
        extension: Option<(Partner, u32)>,
    ) {
        let life = self.identity.new_life();
        self.cancel_proposal(slot);
        self.map.hold(slot);
        self.dissolve(slot);
        let session = &mut self.peers[slot].session;
        match extension {
            Some((partner, window)) => {
                session.begin(life, kind, partner, window);
                self.directory.add_session(partner.endpoint(), slot);
            }
            None => {
                self.quota.close(session);
                session.begin_plain(life, kind);
            }
        }
        self.refresh(slot);
    }

    pub(super) fn on_established(&mut self, link: Link, data: &[u8]) {
        let Some(slot) = self.map.slot_of(link) else {
            return;
        };
        let session = &self.peers[slot].session;
        if self.peers[slot].links.accepted != Some(link) {
            return self.on_accepted(slot, link, data);
        }
        if self.map.status(slot) != Status::Accepting {
            // We have dialled ourselves, and this is the accepting end.
            return self.links.insert(link, slot);
        }
        let greeting = session.is_extended().then(|| match session.is_resuming() {
            true => Greeting::Exchange,
            false => Greeting::Hear,
        });
        self.map.change().established(link, 0);
        self.attach(slot, link, greeting);
    }

    /// `link` is established. A libfabric peer has no greeting, and its session begins here.
    pub(super) fn attach(&mut self, slot: u32, link: Link, greeting: Option<Greeting>) {
        self.links.insert(link, slot);
        self.peers[slot].links.attached = Some(link);

        match greeting {
            Some(greeting) => {
                self.peers[slot].session.greet(greeting, link.kind());
                self.continue_greeting(slot);
            }
            None => {
                self.begin_session(slot, link.kind(), None);
                self.on_open(slot, true);
            }
        }
    }

    /// Opens the session if both hellos have crossed.
    pub(crate) fn continue_greeting(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        let is_first = !state.session.was_opened();
        let Some(hello) = state.session.try_open() else {
            return;
        };
        match state.plan_replay(hello, &mut self.matching, &mut self.spares) {
            Ok(()) => self.on_open(slot, is_first),
            Err(error) => self.end_session(slot, error, Ending::Fault),
        }
    }

    fn on_open(&mut self, slot: u32, is_first: bool) {
        let state = &mut self.peers[slot];

        if !state.outbox.has_replay() {
            state.links.ready = state.links.attached;
        }
        if !state.session.receipts.is_catching_up() {
            state.unpark();
        }
        let (address, transport) = (state.address(), state.session.kind());
        if let Some(partner) = state
            .session
            .partner()
            .filter(|it| is_first && it.has_many_ways())
        {
            state.rails = Some(Box::new(Rails::new(transport, partner.address())));
        }

        // Names that wait to become aliases of this session can do so now that it is open.
        self.map.request_attention();
        match is_first {
            true => {
                tracing::debug!(%address, %transport, "connected");
                self.warn_of_fallback(slot);
            }
            false => tracing::debug!(%address, %transport, "resumed"),
        }
        self.note_open(slot, is_first);
    }

    pub(super) fn on_closed(&mut self, link: Link, error: Error) {
        self.links.requests.remove(link);
        let Some(slot) = self.map.slot_of(link) else {
            return;
        };
        let state = &mut self.peers[slot];
        if state.links.attached.is_some() {
            return self.break_link(slot, error);
        }
        let is_at_address = state.session.partner().is_some_and(Partner::is_at_address);
        // A proxy with nothing behind it takes the connection, and then drops it.
        let is_dropped = error.kind() == ErrorKind::Disconnected && !state.has_choice_of_routes();
        let is_refusal = is_dropped || error.kind() == ErrorKind::Refused;
        if let Some(suspension) = state.session.suspension()
            && is_at_address
            && is_refusal
        {
            if suspension.refused(self.now) == Verdict::GiveUp {
                return self.give_up(slot);
            }
            self.schedule_tick(slot);
        }
        let is_ours = matches!(self.map.status(slot), Status::Dialling | Status::Reached);
        if is_ours {
            self.peers[slot].try_next_route();
        }
        if !(is_ours && self.on_dial_error(slot, link.kind(), &error)) {
            self.map.change().closed(link, error, self.now);
        }
    }

    /// The session's link is of no more use.
    pub(crate) fn break_link(&mut self, slot: u32, error: Error) {
        let state = &self.peers[slot];
        let (session, finished) = (&state.session, state.terms.is_finished());
        let (error, ending) = match session.goodbye() {
            Some(true) => (disconnected("the peer closed its endpoint"), Ending::Gone),
            Some(false) => (disconnected("the peer ended the session"), Ending::Gone),
            // A peer that breaks the framing, or a device that is gone, would break the next link too.
            None if matches!(error.kind(), ErrorKind::Protocol | ErrorKind::LimitExceeded)
                || (error.kind() == ErrorKind::Unavailable && !state.may_fail_over()) =>
            {
                (error, Ending::Fault)
            }
            None if session.can_resume() => {
                if self.suspend(slot, error) {
                    self.map.change().connect(slot, self.now);
                }
                return;
            }
            None if session.is_extended() => (error, Ending::Gone),
            // With itself, the end that hears first need not be the one that sent.
            None if state.terms.is_unacknowledged() || state.links.is_with_itself() => {
                (error, Ending::Gone)
            }
            // On RDMA a disconnect is clean: with messages unacknowledged, the device would have
            // reported the peer unreachable.
            None if finished
                || (session.kind().is_rdma() && error.kind() == ErrorKind::Disconnected) =>
            {
                (error, Ending::Clean)
            }
            None => (error, Ending::Gone),
        };
        self.end_session(slot, error, ending);
    }

    /// Leaves the session's link, and says whether the session goes on.
    pub(super) fn suspend(&mut self, slot: u32, cause: Error) -> bool {
        let is_idle = self.is_idle(slot);
        let state = &mut self.peers[slot];
        let (finished, kind) = (state.terms.is_finished(), state.session.kind());
        let has_work = !(state.ops.is_empty() && state.session.resend.is_confirmed());
        if state.session.is_open() && state.session.is_stuck(state.ops.finished(), has_work) {
            let text = format_args!("one link after another broke and moved nothing: {cause}");
            self.end_session(slot, Error::new(cause.kind(), text), Ending::Fault);
            return false;
        }
        tracing::debug!(address = %state.address(), %cause, "suspended");
        let parked = state.ops.interrupt();
        state.rendezvous.park(parked);
        state.outbox.forget_replay();
        let direct = state.session.partner().is_some_and(|it| it.is_direct());
        let is_at_fault = cause.kind() != ErrorKind::Disconnected;
        self.end_rails(slot, is_at_fault);
        let mut fresh = Suspension::new(cause, kind, self.settings.liveness, self.now);
        fresh.set_idle(is_idle);
        if finished || self.links.sentinels.has_just_finished(slot, self.now) {
            fresh.link_was_closed(direct, self.now);
        }
        self.peers[slot].session.suspend(fresh);
        self.drop_links(slot);
        self.map.change().forget(slot);
        self.refresh(slot);
        self.schedule_tick(slot);
        true
    }

    /// Whether nothing would fail or be missed if the session ended now.
    fn is_idle(&mut self, slot: u32) -> bool {
        let state = &self.peers[slot];
        let is_awaited = self.watches(slot) && self.matching.awaits(slot);
        state.is_quiet()
            && !(state.handles.has_aliases() || state.session.resend.has_gap() || is_awaited)
    }

    /// Detaches the session's links, so that their packets are ignored.
    pub(crate) fn drop_links(&mut self, slot: u32) {
        self.end_rails(slot, false);
        let state = &mut self.peers[slot];
        (state.links.ready, state.terms) = (None, Terms::default());
        state.inbox.set_source(None);
        state.settle_deferred(Copies::All, &mut self.matching, &mut self.spares);
        state.slicer.iter_mut().for_each(|it| it.interrupt());
        state.rendezvous.interrupt_grants();

        for link in state
            .links
            .attached
            .take()
            .into_iter()
            .chain(state.links.accepted.take())
        {
            self.links.remove(link);
        }
    }

    /// Sends an ack on the session's link, which shows whether that still works.
    pub(super) fn send_keepalive(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        if state.session.is_open() && state.terms.begin_keepalive() {
            state.session.receipts.demand_ack();
            self.mark_if_due(slot);
        }
    }

    pub(super) fn schedule_tick(&mut self, slot: u32) {
        if let Some(due) = self.peers[slot].session.next_tick() {
            self.timers.add_tick(due, slot);
        }
    }

    /// A tick of the suspension or the rails in `slot` may be due.
    pub(crate) fn on_tick(&mut self, slot: u32) {
        let (status, now) = (self.map.status(slot), self.now);
        let has_choice = self.peers[slot].has_choice_of_routes();

        let session = &mut self.peers[slot].session;
        let is_due = session.next_tick().is_some_and(|due| due <= now);
        let has_link = matches!(status, Status::Accepting | Status::Connected);
        let is_unheard = status == Status::Dialling && (has_choice || session.kind().is_rdma());
        let Some(suspension) = session.suspension().filter(|_| is_due) else {
            return;
        };
        if has_link {
            suspension.peer_answered();
        }
        if suspension.tick(has_link || status == Status::Reached, now) == Verdict::GiveUp {
            return self.give_up(slot);
        }
        let is_due = suspension.should_redial(is_unheard);
        let state = &mut self.peers[slot];
        if !has_link && state.rails.as_mut().is_some_and(|it| it.follow_peer()) {
            self.map.change().forget(slot);
        } else if is_due {
            state.try_next_route();
            self.map.change().forget(slot);
        }
        self.map.change().connect(slot, now);
        self.schedule_tick(slot);
    }

    fn give_up(&mut self, slot: u32) {
        if let Some(suspension) = self.peers[slot].session.suspension() {
            let error = suspension.cause().clone();
            self.end_session(slot, error, Ending::Gone);
        }
    }
}

fn disconnected(text: &str) -> Error {
    Error::new(ErrorKind::Disconnected, text)
}

impl<T: Transport> Endpoint<T> {
    /// Brings a new link as far as it can towards carrying new operations.
    #[cold]
    pub(crate) fn catch_up(&mut self, slot: u32, link: Link) {
        let mut sender = self.sender_on(slot, link);
        sender.send_credits();
        sender.send_hello();
        self.core.continue_greeting(slot);
        let state = &self.core.peers[slot];
        if state.session.is_open() && state.links.ready().is_none() {
            let mut sender = self.sender_on(slot, link);
            sender.send_ack();
            match sender.replay() {
                Ok(is_done) => sender.peer.links.ready = is_done.then_some(link),
                Err(error) => return self.end_session_now(slot, error, Ending::Fault),
            }
        }
        self.service_rails(slot);
        if self.core.peers[slot].links.ready().is_none()
            && self.core.peers[slot].links.attached() == Some(link)
        {
            self.sender_on(slot, link).send_rail_packets();
            self.transport.flush(link);
        }
    }
}
