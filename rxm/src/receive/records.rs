//! The receive loop, over the records of one packet.
//!
//! A record is an eager message between rxm endpoints. A *plain* receive is one buffer with room for
//! the message.

use std::ops::RangeInclusive;

use rxm_buffers::View;
use rxm_transport::Link;
use rxm_wire::{Record, RecordLayout};

use crate::endpoint::Core;
use crate::error::violation;
use crate::label::is_call;
use crate::matching::MatchState;
use crate::peer_state::PeerState;
use crate::session::{SHORT_LEN, cost};
use crate::{Error, Label, Tag};

/// The payloads that all cost the same, and are copied without a call.
const SHORT: RangeInclusive<usize> = 8..=SHORT_LEN;

impl Core {
    /// Takes a packet of records from a session that needs no care for each packet: one that is
    /// open, has caught up and counts no credits. Returns `false` for any other packet.
    #[inline(never)]
    pub(super) fn take_records(&mut self, link: Link, packet: View<'_>) -> bool {
        self.polls.note_heard();
        let Some(slot) = self.links.slot_of(link) else {
            return true;
        };
        // A lone record is taken here, where no loop has to be set up.
        let state = &mut self.peers[slot];
        if take_short::<true>(state, &mut self.matching, packet).is_some() {
            let session = &mut state.session;
            if session.receipts.count(packet.len()) || session.receive_window.is_due() {
                self.finish_records(slot, Ok(()));
            }
            return true;
        }
        self.take_all_records(slot, packet)
    }

    #[inline(never)]
    fn take_all_records(&mut self, slot: u32, packet: View<'_>) -> bool {
        let (state, first) = (&mut self.peers[slot], { packet }.take_u32());
        if state.inbox.source.is_none()
            || !first.is_some_and(|it| Record::starts(&it.to_ne_bytes()))
        {
            return false;
        }
        state.session.receipts.count(packet.len());
        let mut rest = packet;
        while let Some(after) = take_short::<false>(state, &mut self.matching, rest) {
            rest = after;
        }
        let rest = take_plain(state, &mut self.matching, rest);
        let session = &mut state.session;
        if !rest.is_empty() || session.receipts.count(0) || session.receive_window.is_due() {
            let outcome = self.on_records(slot, rest);
            self.finish_records(slot, outcome);
        }
        true
    }

    /// Takes records whatever their receives are, and also if they have none.
    #[inline(never)]
    pub(super) fn on_records(&mut self, slot: u32, mut rest: View<'_>) -> Result<(), Error> {
        while !rest.is_empty() {
            let record = take_record(&mut rest);
            let (label, payload) =
                record.ok_or_else(|| violation("a record is malformed or cut short"))?;
            self.on_eager(slot, label, payload)?;
        }
        Ok(())
    }

    /// Plans the ack and the window update that records have made due.
    #[inline(never)]
    fn finish_records(&mut self, slot: u32, outcome: Result<(), Error>) {
        self.count_received(slot, 0);
        self.end_input(slot, outcome);
    }
}

/// A short cut for a short record with a tag and no data, whose receive is next in line. With `ALONE`,
/// none may follow it. Returns the rest. It makes no call, and so saves 6% of a message's instructions.
#[inline(always)]
fn take_short<'a, const ALONE: bool>(
    state: &mut PeerState,
    matching: &mut MatchState,
    mut bytes: View<'a>,
) -> Option<View<'a>> {
    let len = RecordLayout::parse_tagged(bytes.take_u32()?.to_ne_bytes())?.payload_len;
    let (label, payload) = (Tag(bytes.take_u64()?).into(), bytes.take(len)?);
    let is_short = SHORT.contains(&len) && (!ALONE || bytes.is_empty());
    (is_short && deliver::<false>(state, matching, label, payload)).then_some(bytes)
}

/// A short cut for the records at the start of a packet that have plain receives, which takes a third
/// of the instructions for each. Returns the others: unexpected messages come in runs, and each
/// further miss would search the receives twice.
#[inline]
fn take_plain<'a>(
    state: &mut PeerState,
    matching: &mut MatchState,
    mut bytes: View<'a>,
) -> View<'a> {
    let mut rest = bytes;
    while let Some((label, payload)) = take_record(&mut rest)
        && deliver::<true>(state, matching, label, payload)
    {
        bytes = rest;
    }
    bytes
}

/// Completes a record's receive if that is a plain one, and says whether it did. Without `SEARCH`,
/// only the receive that is next in line is considered.
#[inline(always)]
fn deliver<const SEARCH: bool>(
    state: &mut PeerState,
    matching: &mut MatchState,
    label: Label,
    payload: View<'_>,
) -> bool {
    let Some(source) = state.inbox.source.as_ref().filter(|_| !is_call(label)) else {
        return false;
    };
    let delivered = matching.deliver_expected::<SEARCH>(source, label, payload);
    if delivered {
        state.tally.received(payload.len() as u64);
        state.session.receive_window.count(cost(payload.len()));
    }
    delivered
}

/// Splits the first record off `bytes`, unless that is something else or is cut short.
#[inline(always)]
fn take_record<'a>(bytes: &mut View<'a>) -> Option<(Label, View<'a>)> {
    let layout = RecordLayout::parse(bytes.take_u32()?.to_ne_bytes()).ok()?;
    let mut optional = |is_there: bool| match is_there {
        true => bytes.take_u64().map(Some),
        false => Some(None),
    };
    let label = Label::new(
        optional(layout.has_tag)?.map(Tag),
        optional(layout.has_data)?,
    );
    Some((label, bytes.take(layout.payload_len)?))
}
