//! Where the transport's reports come in: packets, finished transfers and news of links.

mod arrival;
mod control;
mod limit;
mod memory;
mod post;
mod reassembly;
mod records;
mod unexpected;

use rxm_buffers::View;
use rxm_transport::{Event, Handler, Link};

use self::reassembly::Assembly;
pub(crate) use self::unexpected::{Body, Stored};
use crate::endpoint::Core;
use crate::matching::Source;
use crate::operation::untoken;
use crate::session::Ending;
use crate::slice::SLICE_BIT;
use crate::{Error, Memory};

/// What is kept for the messages that come from one peer.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    /// Set while the peer's records may take the short cuts.
    source: Option<Source>,
    assemblies: Vec<Assembly>,
    /// The slot is on the quota's list of those who wait for room.
    stalled: bool,
}

impl Inbox {
    pub(crate) fn set_source(&mut self, source: Option<Source>) {
        self.source = source;
    }

    pub(crate) fn is_reassembling(&self) -> bool {
        !self.assemblies.is_empty()
    }

    pub(crate) fn forget_assemblies(&mut self) {
        self.assemblies = Vec::new();
    }

    /// The slot has gone to a new peer, and keeps its place on the quota's list.
    pub(crate) fn keep_place_of(&mut self, old: &Self) {
        self.stalled = old.stalled;
    }
}

impl Handler for Core {
    #[inline]
    fn packet(&mut self, link: Link, packet: &[u8]) {
        if !self.take_records(link, packet.into()) {
            self.take_other(link, packet, packet.into());
        }
    }

    #[inline]
    fn shared_packet(&mut self, link: Link, packet: View<'_>, space: &mut [u8]) {
        if !self.take_records(link, packet) {
            self.take_other_shared(link, packet, space);
        }
    }

    fn done(&mut self, token: u64, result: Result<(), Error>, memory: Memory) {
        self.polls.note_heard();
        let (slot, index) = untoken(token & !SLICE_BIT);
        if token & SLICE_BIT != 0 {
            self.on_slice_done(slot, index, result, memory);
        } else {
            let result = result.map_err(|error| self.weigh_error(slot, index, error));
            self.on_memory_back(slot, index, result, memory);
        }
        self.mark_if_due(slot);
    }

    fn event(&mut self, link: Link, event: Event<'_>) {
        self.polls.note_heard();
        match (event, self.links.slot_of(link)) {
            // The transport has packets that only a flush starts, which no state of ours shows.
            (Event::Ready, Some(slot)) => self.peers.mark(slot),
            (Event::Written { data, len }, Some(slot)) => {
                self.peers[slot].terms.credits.receive_used();
                let outcome = self.on_written(slot, data, len);
                self.end_input(slot, outcome);
            }
            (Event::Denied, Some(slot)) => self.peers[slot].session.receipts.count_denied(),
            (Event::Unacknowledged, Some(slot)) => self.peers[slot].terms.hear_unacknowledged(),
            (Event::Finished, Some(slot)) => self.peers[slot].terms.hear_finished(),
            (Event::Ready | Event::Written { .. } | Event::Denied, None) => {}
            (event, _) => {
                if let Some(slot) = self.on_link_event(link, event) {
                    self.mark_if_due(slot);
                }
            }
        }
    }

    fn has_enough(&self, link: Link) -> bool {
        let has_window = |slot| self.peers[slot].session.is_extended();
        !self.links.slot_of(link).is_none_or(has_window) && self.quota.is_exhausted(&self.matching)
    }

    fn postpones(&mut self, link: Link, packets: &mut dyn Iterator<Item = &[u8]>) -> bool {
        let slot = self.links.slot_of(link);
        slot.is_some_and(|slot| self.peers[slot].take_acks_early(packets, &mut self.spares))
    }
}

impl Core {
    /// Follows every packet that has not taken a short cut. A bad one ends its session.
    fn end_input(&mut self, slot: u32, outcome: Result<(), Error>) {
        if let Err(error) = outcome {
            self.end_session(slot, error, Ending::Fault);
        }
        self.mark_if_due(slot);
    }
}
