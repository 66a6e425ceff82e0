//! The packets that keep a link and its session going.

use rxm_transport::Transport;
use rxm_wire::{Control, Envelope, Packet, WindowRequest};

use super::{Sender, Step, reserve};

impl<T: Transport> Sender<'_, T> {
    /// Queues a packet that belongs to this link alone, if there is a credit and room for it. It
    /// may overtake coalesced messages.
    pub(crate) fn link_packet(&mut self, packet: &Packet<'_>) -> bool {
        let place = reserve(
            self.transport,
            self.link,
            &mut self.peer.terms,
            packet.len(),
            false,
        );
        place.map(|out| packet.emit(out)).is_some()
    }

    pub(super) fn control(&mut self, control: Control) -> bool {
        self.link_packet(&Packet::Control(control))
    }

    /// Goes first and may use the last credit, so that it is never stuck behind data.
    #[inline]
    pub(crate) fn send_credits(&mut self) {
        let terms = &mut self.peer.terms;
        let Some(count) = terms.credit_update_due() else {
            return;
        };
        let packet = Packet::Credit {
            conn_id: terms.conn_id(),
            count,
        };
        if let Some(out) = self.transport.reserve(self.link, packet.len(), false) {
            packet.emit(out);
            terms.credits.update_sent();
        }
    }

    /// The hello waits until earlier links have handed all memory back, since only then is it known
    /// which transfers are unfinished.
    pub(crate) fn send_hello(&mut self) {
        if let Some(hello) = self.peer.session.hello_due()
            && !self.peer.ops.any_recalled()
            && self.control(Control::Hello(hello))
        {
            self.peer.session.hello_sent();
        }
    }

    /// Sends the ack if one is due, and says whether none is left. After our goodbye it is dropped,
    /// since the peer reads no further.
    #[inline]
    pub(crate) fn send_ack(&mut self) -> bool {
        let Some(ack) = self.peer.session.ack_due() else {
            return true;
        };
        let sent = self.peer.terms.has_said_goodbye() || self.control(Control::Ack(ack));
        if sent {
            self.peer.session.receipts.ack_sent();
        }
        sent
    }

    /// Asks for window for something that costs `need`. `whole` rules rendezvous out.
    #[cold]
    pub(crate) fn ask_for_window(
        &mut self,
        need: usize,
        envelope: Option<Envelope>,
        whole: bool,
    ) -> Step {
        if let Some(request) = self.peer.session.send_window.request(need) {
            let request = WindowRequest {
                envelope,
                whole,
                ..request
            };
            // It states what has been spent, so it must follow all that was charged.
            if self.queue_coalesced() && self.control(Control::WindowRequest(request)) {
                self.peer.session.send_window.requested(need);
                self.peer.tally.stalled();
            }
        }
        Step::Blocked
    }

    /// Gives the window back if the peer wants it and nothing waits.
    #[inline]
    pub(super) fn release_window(&mut self) {
        if let Some(release) = self.peer.session.send_window.release_due()
            && !self.peer.ops.any_posted()
            && self.queue_coalesced()
            && self.control(Control::WindowRequest(release))
        {
            self.peer.session.send_window.released();
        }
    }

    /// Acknowledges all that has come, and tells an rxm peer that the session ends.
    pub(crate) fn say_goodbye(&mut self, closing: bool) {
        if !self.peer.session.is_extended() || self.peer.terms.has_said_goodbye() {
            return;
        }
        if self.peer.session.receipts.is_behind() {
            self.peer.session.receipts.demand_ack();
        }
        if self.send_ack() && self.control(Control::Goodbye { closing }) {
            self.peer.terms.goodbye_sent();
        }
    }
}
