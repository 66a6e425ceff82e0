//! Turning a connection's queues into packets, as far as credits, budget and room allow.

use rxm_transport::{Link, Transport};
use rxm_wire::cm::Features;
use rxm_wire::{Packet, Record};
use slab::Slab;

use crate::budget::{self, Verdict};
use crate::builder::Settings;
use crate::connection::{Connection, Reply};
use crate::ledger::Ledger;
use crate::operation::{Op, Stage};
use crate::session::envelope_of;
use crate::{Error, ErrorKind, Label};

/// The most probes and atomics in flight to one peer. It bounds what the peer must keep for us.
const MAX_UNANSWERED: usize = 1024;

/// What came of trying an operation's next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// It has another step to take at once.
    Again,
    /// It has left its queue.
    Done,
    /// It stays first in its queue. Whatever it lacks marks the connection when it comes.
    Blocked,
}

/// One established connection, with all that it takes to send on it.
pub(crate) struct Sender<'a, T> {
    pub(crate) transport: &'a mut T,
    pub(crate) connection: &'a mut Connection,
    pub(crate) ledger: &'a mut Ledger,
    pub(crate) settings: &'a Settings,
    pub(crate) link: Link,
    pub(crate) slot: u32,
}

impl<T: Transport> Sender<'_, T> {
    /// An error means that the connection must end.
    #[inline]
    pub(crate) fn start_all(&mut self) -> Result<(), Error> {
        self.send_grant();
        if self.return_budget() && self.send_replies()? {
            self.start_waiting();
        }
        Ok(())
    }

    /// Starts the queued packets, and says whether they have all left.
    #[inline(always)]
    pub(crate) fn try_flush(&mut self) -> bool {
        let left = self.send_bundle() && self.transport.flush(self.link);
        if left && !self.connection.leaving.is_empty() {
            self.connection.leaving.deliver(self.ledger);
        }
        left
    }

    pub(crate) fn flush(&mut self) {
        self.try_flush();
    }

    /// Whether a packet of `len` bytes would leave now.
    pub(crate) fn is_clear_for(&mut self, len: usize) -> bool {
        self.send_bundle() && self.transport.is_clear_for(self.link, len)
    }

    /// Lends the place of a packet if there is a credit and room for it.
    #[inline(always)]
    fn reserve(&mut self, len: usize, joinable: bool) -> Option<(&mut Connection, &mut [u8])> {
        if !(self.connection.session.credits.can_send() && self.queue_bundle()) {
            return None;
        }
        let out = self.transport.reserve(self.link, len, joinable)?;
        self.connection.session.credits.spend();
        Some((self.connection, out))
    }

    /// Queues a packet if there is a credit and room for it. `write` fills it.
    pub(crate) fn emit(
        &mut self,
        len: usize,
        joinable: bool,
        write: impl FnOnce(&mut Connection, &mut [u8]),
    ) -> bool {
        let place = self.reserve(len, joinable);
        place
            .map(|(connection, out)| write(connection, out))
            .is_some()
    }

    pub(crate) fn packet(&mut self, packet: &Packet<'_>) -> bool {
        self.emit(packet.len(), false, |_, out| _ = packet.emit(out))
    }

    /// Queues a whole message, whose payload `fill` writes.
    #[inline(always)]
    pub(crate) fn eager(
        &mut self,
        label: Label,
        len: usize,
        fill: impl FnOnce(&mut Slab<Op>, &mut [u8]),
    ) -> bool {
        let session = &self.connection.session;
        let (whole, joinable) = (session.eager_header_len(label) + len, session.packs);
        let Some((connection, out)) = self.reserve(whole, joinable) else {
            return false;
        };
        fill(
            &mut connection.ops,
            connection.session.emit_eager(label, len, out),
        );
        self.connection.charge_eager(len);
        true
    }

    /// Sends a whole message by the transport's short cut, and says whether it has left.
    #[inline(always)]
    pub(crate) fn eager_now(&mut self, label: Label, payload: &[u8]) -> bool {
        // A connection that packs has records and needs no credits. With nothing leaving, it has no
        // bundle either.
        if !self.connection.session.packs || !self.connection.leaving.is_empty() {
            return false;
        }
        let mut head = [0; Record::MAX_HEADER_LEN];
        let head_len = Record::emit_header(envelope_of(label), payload.len(), &mut head);
        let left = (self.transport).send_now(self.link, &head[..head_len], payload);
        if left {
            self.connection.charge_eager(payload.len());
        }
        left
    }

    pub(crate) fn conn_id(&self) -> u32 {
        self.connection.session.conn_id
    }

    /// Goes first and may use the last credit, so that it is never stuck behind data.
    #[inline]
    fn send_grant(&mut self) {
        let Some(count) = self.connection.session.credits.grant_due() else {
            return;
        };
        let packet = Packet::Credit {
            conn_id: self.conn_id(),
            count,
        };
        if let Some(out) = self.transport.reserve(self.link, packet.len(), false) {
            packet.emit(out);
            self.connection.session.credits.grant_sent();
        }
    }

    /// Must not be overtaken by a probe's answer, which tells the peer that no more is coming.
    #[inline]
    fn return_budget(&mut self) -> bool {
        let Some(bytes) = self.connection.session.budget.return_due() else {
            return true;
        };
        let sent = self.packet(&Packet::Budget {
            conn_id: self.conn_id(),
            bytes,
        });
        if sent {
            self.connection.session.budget.returned();
        }
        sent
    }

    pub(crate) fn ask_for_budget(&mut self) -> bool {
        let id = self.connection.session.budget.next_question();
        let sent = self.packet(&Packet::Probe {
            conn_id: self.conn_id(),
            id,
        });
        if sent {
            self.connection.session.budget.asked();
        }
        sent
    }

    #[inline]
    fn send_replies(&mut self) -> Result<bool, Error> {
        while let Some(reply) = self.connection.replies.pop_front() {
            let step = self.send_reply(&reply)?;
            if step != Step::Done {
                self.connection.replies.push_front(reply);
                if step == Step::Blocked {
                    return Ok(false);
                }
                continue;
            }
            self.connection.answer_bytes -= reply.weight();
            if let Reply::Atomic(_, values) = reply {
                self.ledger.pool.give(values);
            }
        }
        Ok(true)
    }

    #[inline(never)]
    fn send_reply(&mut self, reply: &Reply) -> Result<Step, Error> {
        let packet = match reply {
            Reply::Step(index) => return self.continue_rendezvous(*index),
            Reply::ProbeAck(id) => Packet::ProbeAck {
                conn_id: self.conn_id(),
                id: *id,
            },
            Reply::Atomic(response, values) => Packet::AtomicResponse(*response, values),
        };
        Ok(if self.packet(&packet) {
            Step::Done
        } else {
            Step::Blocked
        })
    }

    #[inline]
    fn start_waiting(&mut self) {
        while let Some(&index) = self.connection.waiting.front()
            && self.queue_bundle()
        {
            match self.start(index) {
                Step::Again => {}
                Step::Done => _ = self.connection.waiting.pop_front(),
                Step::Blocked => return,
            }
        }
    }

    #[inline(never)]
    fn start(&mut self, index: u32) -> Step {
        match self.connection.op(index).stage {
            Stage::Message { delivered } => self.start_message(index, delivered),
            Stage::Segments { sent, delivered } => self.send_segment(index, sent, delivered),
            Stage::Probe => self.send_probe(index),
            Stage::Announce(exposure) => self.announce(index, exposure),
            Stage::Read(remote) => self.start_read(index, remote),
            Stage::Write(remote, data) => self.start_write(index, remote, data),
            Stage::Atomic(action, targets) => self.send_atomic(index, action, targets),
            stage => unreachable!("{stage:?} does not wait its turn"),
        }
    }

    fn start_message(&mut self, index: u32, delivered: bool) -> Step {
        let len = self.connection.op(index).len();
        let acknowledges = self
            .connection
            .session
            .features
            .contains(Features::DELIVERY_ACK);
        // Without acknowledgements, only the end of a rendezvous shows that a message arrived.
        let needs_rendezvous = delivered && !acknowledges;
        if len == 0 && needs_rendezvous {
            let text = "a libfabric peer cannot confirm the delivery of an empty message";
            return self.refuse(index, &Error::new(ErrorKind::Unsupported, text));
        }
        if len == 0 {
            return self.send_whole(index, delivered);
        }
        if needs_rendezvous || !self.can_copy(index) {
            return self.expose_source(index);
        }
        match self.connection.session.budget.judge(budget::cost(len)) {
            Verdict::SendPayload if len <= self.settings.eager_limit => {
                self.send_whole(index, delivered)
            }
            Verdict::SendPayload => self.start_segments(index, delivered),
            Verdict::SendHeader => self.expose_source(index),
            Verdict::Ask if self.ask_for_budget() => Step::Again,
            Verdict::Ask | Verdict::Wait => Step::Blocked,
        }
    }

    /// Whether a message may travel inside packets.
    fn can_copy(&mut self, index: u32) -> bool {
        let mut limit = self.settings.eager_limit;
        if self.connection.session.takes_segments {
            limit = limit.max(self.settings.segment_limit);
        }
        let op = self.connection.op(index);
        op.len() <= limit && !op.memory().is_device()
    }

    fn send_whole(&mut self, index: u32, delivered: bool) -> Step {
        let op = self.connection.op(index);
        let (label, len) = (op.report.label(), op.len());
        let fill = |ops: &mut Slab<Op>, payload: &mut [u8]| {
            if len > 0 {
                ops[index as usize].memory().copy_out(0, payload);
            }
        };
        if self.eager(label, len, fill) {
            self.message_queued(index, delivered)
        } else {
            Step::Blocked
        }
    }

    /// The last packet of a message is with the transport.
    pub(crate) fn message_queued(&mut self, index: u32, delivered: bool) -> Step {
        if delivered {
            self.connection.op(index).stage = Stage::Probe;
            return Step::Again;
        }
        self.finish_on_leaving(index)
    }

    fn send_probe(&mut self, index: u32) -> Step {
        let id = self.connection.op(index).id(index);
        if !self.may_ask()
            || !self.packet(&Packet::Probe {
                conn_id: self.conn_id(),
                id,
            })
        {
            return Step::Blocked;
        }
        self.await_answer(index, Stage::Probed)
    }

    pub(crate) fn may_ask(&self) -> bool {
        self.connection.session.unanswered < MAX_UNANSWERED
    }

    pub(crate) fn await_answer(&mut self, index: u32, stage: Stage) -> Step {
        self.connection.session.unanswered += 1;
        self.wait_in(index, stage)
    }

    /// Takes an operation out of its queue, to wait for the peer or the transport.
    pub(crate) fn wait_in(&mut self, index: u32, stage: Stage) -> Step {
        self.connection.op(index).stage = stage;
        Step::Done
    }

    pub(crate) fn finish_on_leaving(&mut self, index: u32) -> Step {
        let report = self.connection.end(index, self.ledger);
        self.connection.leaving.push(report);
        Step::Done
    }

    /// Fails one operation of which nothing has left.
    pub(crate) fn refuse(&mut self, index: u32, error: &Error) -> Step {
        self.connection.fail(index, error, self.ledger);
        Step::Done
    }
}
