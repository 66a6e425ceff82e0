//! Where the transport's reports come in: packets, finished transfers and news of links.

use rxm_transport::{Event, Handler, Link};
use rxm_wire::Record;

use crate::endpoint::Core;
use crate::operation::{Stage, untoken};
use crate::{Error, ErrorKind, Memory, Operation};

impl Handler for Core {
    #[inline(never)]
    fn packet(&mut self, link: Link, packet: &[u8]) {
        self.heard = true;
        let Some(slot) = self.links.get(link) else {
            return;
        };
        if let Some(rest) = self.take_short_records(slot, packet) {
            self.take_others(slot, link, rest, packet.len());
        }
    }

    fn done(&mut self, token: u64, result: Result<(), Error>, memory: Memory) {
        self.heard = true;
        let (slot, index) = untoken(token);
        let connection = &mut self.connections[slot];
        let op = connection.op(index);
        op.take_back(memory);
        match (op.stage, result) {
            (Stage::Transferring { .. }, Ok(())) => connection.finish(index, &mut self.ledger),
            (Stage::Transferring { paid }, Err(error)) => {
                connection.fail(index, &error, &mut self.ledger);
                // A write that failed on our side used no receive, so the peer will never
                // return its credit.
                if paid && error.kind() != ErrorKind::RemoteAccess {
                    connection.session.credits.add(1);
                    self.connections.mark(slot);
                }
            }
            (Stage::Abandoned, result) => {
                // A receive names no key, and keeps the error of its connection.
                let is_receive = op.report.completion.operation == Operation::Receive;
                match result {
                    // This operation is why the connection broke, and only it should say so.
                    Err(error) if error.kind() == ErrorKind::RemoteAccess && !is_receive => {
                        connection.fail(index, &error, &mut self.ledger);
                    }
                    _ => connection.finish(index, &mut self.ledger),
                }
                self.map.addresses_mut().release(slot);
            }
            (_, result) => self.on_rendezvous_step(slot, index, result),
        }
    }

    fn event(&mut self, link: Link, event: Event<'_>) {
        self.heard = true;
        match (event, self.links.get(link)) {
            (Event::Ready, Some(slot)) => self.connections.mark(slot),
            (Event::Written { data, len }, Some(slot)) => {
                self.receive_used(slot);
                if let Err(error) = self.on_written(slot, data, len) {
                    self.reject_input(slot, link, error);
                }
            }
            (Event::Ready | Event::Written { .. }, None) => {}
            (event, _) => self.on_link_event(link, event),
        }
    }
}

impl Core {
    /// `rest` is the end of a packet of `whole` bytes.
    #[inline(never)]
    fn take_others(&mut self, slot: u32, link: Link, rest: &[u8], whole: usize) {
        let rest = self.take_expected_records(slot, rest);
        if !rest.is_empty() {
            self.take_rest(slot, link, rest, rest.len() == whole);
        }
    }

    #[inline(never)]
    fn take_rest(&mut self, slot: u32, link: Link, rest: &[u8], is_whole: bool) {
        self.receive_used(slot);
        let outcome = match is_whole && !Record::starts(rest) {
            true => self.on_full_packet(slot, link, rest),
            false => self.on_records(slot, rest),
        };
        if let Err(error) = outcome {
            self.reject_input(slot, link, error);
        }
    }

    #[inline]
    fn receive_used(&mut self, slot: u32) {
        if self.connections[slot].session.credits.receive_used() {
            self.connections.mark(slot);
        }
    }

    /// Ends the connection that sent something bad, and hears no more from it.
    #[cold]
    fn reject_input(&mut self, slot: u32, link: Link, error: Error) {
        self.links.remove(link);
        self.break_connection(slot, error);
    }
}
