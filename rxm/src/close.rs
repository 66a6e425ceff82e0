//! Closing an endpoint without losing what it has sent.

use std::net::SocketAddr;
use std::time::Duration;

use rxm_cmap::Status;
use rxm_transport::Transport;
use rxm_wire::Packet;
use rxm_wire::cm::Features;

use crate::connection::Connection;
use crate::ledger::Audience;
use crate::{Closed, Endpoint, ErrorKind};

#[derive(Debug)]
pub(crate) struct Closing {
    /// The slots whose connections are not closed yet.
    open: Vec<u32>,
    /// Nobody will read completions, so operations that have one are not waited for.
    dropping: bool,
}

impl Connection {
    fn is_finished(&self, dropping: bool) -> bool {
        if dropping {
            let unheard = |audience| audience != Audience::User;
            return self.replies.is_empty()
                && !self.ops.iter().any(|(_, op)| unheard(op.report.audience));
        }
        // libfabric can crash if it is disconnected while it sends segments.
        self.pending() == 0 && self.replies.is_empty() && self.assemblies.is_empty()
    }
}

impl<T: Transport> Endpoint<T> {
    /// Cancels the receives that have not matched, and waits until all other operations are
    /// complete and every peer's host has what was sent to it. What is unfinished after `timeout`
    /// fails with `Closed`.
    pub fn close(mut self, timeout: Duration) -> Closed {
        self.begin_close();
        _ = self.wait_for(timeout, |endpoint| endpoint.is_closed().then_some(()));
        self.end_close()
    }

    pub(crate) fn end_close(&mut self) -> Closed {
        let unconfirmed = self.abort();
        self.core.ledger.end_close(unconfirmed)
    }

    /// Starts what [`close`](Self::close) does, for a caller that must not block. Posts are
    /// refused from now on; poll until [`is_closed`](Self::is_closed), or give up with
    /// `close(Duration::ZERO)`.
    pub fn begin_close(&mut self) {
        if self.core.closing.is_some() {
            return;
        }
        let open = self
            .core
            .map
            .addresses()
            .iter()
            .map(|peer| peer.slot())
            .collect();
        self.core.closing = Some(Closing {
            open,
            dropping: false,
        });
        self.core.ledger.begin_close();
        self.serve_marked();
        self.close_finished_connections();
    }

    /// Whether closing has begun and no connection is left.
    pub fn is_closed(&self) -> bool {
        self.core
            .closing
            .as_ref()
            .is_some_and(|closing| closing.open.is_empty())
    }

    pub(crate) fn close_finished_connections(&mut self) {
        let Some(mut closing) = self.core.closing.take() else {
            return;
        };
        closing
            .open
            .retain(|&slot| !self.try_close(slot, closing.dropping));
        self.core.closing = Some(closing);
        // No event says that a link has drained, so every poll has to look.
        self.core.housekept = None;
    }

    fn try_close(&mut self, slot: u32, dropping: bool) -> bool {
        if !self.core.connections[slot].is_finished(dropping) {
            return false;
        }
        if self.core.map.status(slot) == Status::Idle {
            return true;
        }
        if let Some(mut sender) = self.sender(slot) {
            let session = &sender.connection.session;
            if session.features.contains(Features::GOODBYE) && !session.said_goodbye {
                let goodbye = Packet::Goodbye {
                    conn_id: sender.conn_id(),
                };
                // It only improves the peer's error message, so it is not worth waiting for room.
                sender.packet(&goodbye);
                sender.connection.session.said_goodbye = true;
            }
            if !(sender.try_flush() && sender.transport.drain(sender.link)) {
                return false;
            }
        }
        self.core.break_connection(slot, ErrorKind::Closed.into());
        self.obey_map();
        true
    }

    /// Ends all connections and takes all memory back. Returns the peers that were not finished.
    pub(crate) fn abort(&mut self) -> Vec<SocketAddr> {
        let open = self
            .core
            .closing
            .as_mut()
            .map(|closing| std::mem::take(&mut closing.open));
        let address = |slot| self.core.connections[slot].address;
        let unconfirmed = open.into_iter().flatten().map(address).collect();
        self.core.map.shutdown();
        self.obey_map();
        self.progress();
        unconfirmed
    }

    /// Gives messages that nobody will hear of again some time to reach their peers' hosts.
    pub(crate) fn linger(&mut self) {
        // A forked child shares the connections, but must not speak on them.
        let ours = self.core.identity.process == std::process::id();
        if !ours || self.is_closed() || self.core.settings.linger.is_zero() {
            return;
        }
        self.begin_close();
        if let Some(closing) = &mut self.core.closing {
            closing.dropping = true;
        }
        _ = self.wait_for(self.core.settings.linger, |endpoint| {
            endpoint.is_closed().then_some(())
        });
    }
}

impl<T: Transport> Drop for Endpoint<T> {
    /// Waits at most the [linger](crate::Builder::linger) time.
    fn drop(&mut self) {
        self.linger();
    }
}
