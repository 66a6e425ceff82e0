//! Everything that an endpoint keeps for one peer.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use rxm_transport::Link;
use rxm_wire::atomic::Response;
use slab::Slab;

use crate::budget::{self, HEADER_COST};
use crate::bundle::Bundle;
use crate::ledger::{Injector, Leaving, Ledger, Report, Tally};
use crate::operation::{Op, Stage};
use crate::segments::Assembly;
use crate::session::Session;
use crate::{Buffer, Error, ErrorKind, Memory, Operation};

/// The most memory that answers to a peer may hold while the peer does not read them.
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// Something that the peer caused, and that may overtake what the user posted.
#[derive(Debug)]
pub(crate) enum Reply {
    /// The next step of an operation.
    Step(u32),
    ProbeAck(u64),
    Atomic(Response, Buffer),
}

impl Reply {
    /// The memory held that is not an operation's, which nothing else would bound.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Step(_) => 0,
            Self::ProbeAck(_) => size_of::<Self>(),
            Self::Atomic(_, values) => HEADER_COST + values.capacity(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) address: SocketAddr,
    /// The link to send on, while connected.
    pub(crate) link: Option<Link>,
    /// The link on which the peer announces memory, and so the only one that reaches it. It
    /// differs from `link` on a connection to ourselves.
    pub(crate) inbound: Option<Link>,
    pub(crate) session: Session,
    pub(crate) ops: Slab<Op>,
    /// The user's operations that have not started, in order.
    pub(crate) waiting: VecDeque<u32>,
    pub(crate) replies: VecDeque<Reply>,
    /// Operations that are complete as soon as the packets queued so far have left.
    pub(crate) leaving: Leaving,
    pub(crate) bundle: Bundle,
    pub(crate) assemblies: Vec<Assembly>,
    /// The receives that the peer is writing into, by its ids for their messages.
    pub(crate) targeted: HashMap<u64, u32>,
    /// The poll in which the latest send left.
    pub(crate) sent_in: u64,
    /// It is on the list of connections to serve.
    pub(crate) dirty: bool,
    pub(crate) injector: Injector,
    /// The memory in copies that `ops` hold.
    pub(crate) copied: usize,
    pub(crate) answer_bytes: usize,
    /// The unexpected-message budget that we offered.
    pub(crate) share: usize,
    /// Counts connections, so that a message is not credited to a later one.
    pub(crate) life: u32,
    pub(crate) tally: Tally,
    next_serial: u64,
}

impl Connection {
    fn new(address: SocketAddr, first_serial: u64) -> Self {
        Self {
            address,
            link: None,
            inbound: None,
            session: Session::default(),
            ops: Slab::new(),
            waiting: VecDeque::new(),
            replies: VecDeque::new(),
            leaving: Leaving::default(),
            bundle: Bundle::default(),
            assemblies: Vec::new(),
            targeted: HashMap::new(),
            sent_in: 0,
            dirty: false,
            injector: Injector::default(),
            copied: 0,
            answer_bytes: 0,
            share: 0,
            life: 0,
            tally: Tally::default(),
            next_serial: first_serial,
        }
    }

    /// Operations that have been accepted and are not complete.
    #[inline]
    pub(crate) fn pending(&self) -> usize {
        self.ops.len() + self.leaving.len()
    }

    /// Enters a message that goes in one packet in the books.
    #[inline(always)]
    pub(crate) fn charge_eager(&mut self, len: usize) {
        self.session.budget.spend(budget::cost(len));
        self.tally.sent(len);
    }

    /// Whether the peer waits for something that we could send.
    pub(crate) fn has_urgent_work(&self) -> bool {
        !self.replies.is_empty() || self.session.budget.return_due().is_some()
    }

    pub(crate) fn begin(&mut self, stage: Stage, report: Report, copy: Option<Buffer>) -> u32 {
        self.next_serial += 1;
        let serial = self.next_serial;
        let mut op = Op {
            serial,
            stage,
            report,
            copy: Memory::None,
            copied: 0,
            lent: false,
        };
        self.copied += copy.map_or(0, |copy| op.set_copy(copy));
        self.ops.insert(op) as u32
    }

    pub(crate) fn op(&mut self, index: u32) -> &mut Op {
        &mut self.ops[index as usize]
    }

    /// The operation that the peer calls `id`, and its index.
    pub(crate) fn op_named(&mut self, id: u64) -> Option<(u32, &mut Op)> {
        let index = id as u32;
        let op = self.ops.get_mut(index as usize)?;
        (op.id(index) == id).then_some((index, op))
    }

    /// Has an operation take its next step when the connection is served.
    pub(crate) fn advance(&mut self, index: u32, stage: Stage) {
        self.op(index).stage = stage;
        self.replies.push_back(Reply::Step(index));
    }

    pub(crate) fn answer(&mut self, reply: Reply) -> Result<(), Error> {
        self.answer_bytes += reply.weight();
        self.replies.push_back(reply);
        if self.answer_bytes > MAX_ANSWER_BYTES {
            let text = "the peer left 64 MiB of answers to its atomics and probes unread";
            return Err(Error::new(ErrorKind::LimitExceeded, text));
        }
        Ok(())
    }

    /// Removes an operation, and returns its report.
    pub(crate) fn end(&mut self, index: u32, ledger: &mut Ledger) -> Report {
        let Op {
            mut report,
            copy,
            copied,
            ..
        } = self.ops.remove(index as usize);
        self.copied -= copied;
        if let Memory::Buffer(copy) = copy {
            if report.completion.operation == Operation::Receive {
                report.fill(0, &copy);
            }
            ledger.pool.give(copy);
        }
        report
    }

    pub(crate) fn finish(&mut self, index: u32, ledger: &mut Ledger) {
        let report = self.end(index, ledger);
        ledger.deliver(report);
    }

    pub(crate) fn fail(&mut self, index: u32, error: &Error, ledger: &mut Ledger) {
        let error = error.about(self.address);
        self.op(index).report.fail(error);
        self.finish(index, ledger);
    }
}

/// The connections by their peers' slots, and which of them have work.
#[derive(Debug)]
pub(crate) struct Connections {
    by_slot: Vec<Connection>,
    dirty: Vec<u32>,
    first_serial: u64,
    /// The traffic of peers whose slots have gone to others.
    departed: Tally,
}

impl Connections {
    pub(crate) fn new(first_serial: u64) -> Self {
        Self {
            by_slot: Vec::new(),
            dirty: Vec::new(),
            first_serial,
            departed: Tally::default(),
        }
    }

    /// Makes `slot` the place of `address`, unless it is already.
    pub(crate) fn assign(&mut self, slot: u32, address: SocketAddr) {
        let fresh = || Connection::new(address, self.first_serial);
        // By an eighth: this is most of what a peer costs, and doubling would waste up to half.
        if self.by_slot.capacity() <= slot as usize {
            self.by_slot.reserve_exact(self.by_slot.len() / 8 + 1);
        }
        if self.by_slot.len() <= slot as usize {
            self.by_slot.resize_with(slot as usize + 1, fresh);
        }
        let connection = &mut self.by_slot[slot as usize];
        if connection.address != address {
            self.departed.absorb(&connection.tally);
            *connection = fresh();
        }
    }

    /// Has the connection served before the current poll ends, or by the next one.
    #[inline]
    pub(crate) fn mark(&mut self, slot: u32) {
        if !std::mem::replace(&mut self[slot].dirty, true) {
            self.dirty.push(slot);
        }
    }

    #[inline]
    pub(crate) fn any_marked(&self) -> bool {
        !self.dirty.is_empty()
    }

    #[inline]
    pub(crate) fn take_marked(&mut self) -> Option<u32> {
        let slot = self.dirty.pop()?;
        self[slot].dirty = false;
        Some(slot)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.by_slot.iter()
    }

    pub(crate) fn departed(&self) -> Tally {
        self.departed
    }
}

impl Index<u32> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, slot: u32) -> &Connection {
        &self.by_slot[slot as usize]
    }
}

impl IndexMut<u32> for Connections {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Connection {
        &mut self.by_slot[slot as usize]
    }
}

/// The slot of each link whose packets are wanted.
#[derive(Debug, Default)]
pub(crate) struct LinkSlots(Vec<Option<(Link, u32)>>);

impl LinkSlots {
    #[inline]
    pub(crate) fn get(&self, link: Link) -> Option<u32> {
        let (known, slot) = (*self.0.get(link.ordinal())?)?;
        (known == link).then_some(slot)
    }

    pub(crate) fn insert(&mut self, link: Link, slot: u32) {
        if self.0.len() <= link.ordinal() {
            self.0.resize(link.ordinal() + 1, None);
        }
        self.0[link.ordinal()] = Some((link, slot));
    }

    pub(crate) fn remove(&mut self, link: Link) {
        if self.get(link).is_some() {
            self.0[link.ordinal()] = None;
        }
    }
}
