//! What the two ends of one connection agreed on.

use rxm_wire::cm::{Accept, Connect, Features, FlowControl, Offer};
use rxm_wire::{Envelope, HEADER_LEN, Message, Record};

use crate::budget::Budget;
use crate::credits::Credits;
use crate::{Label, Tag, TransportKind};

/// What one side says about itself while connecting.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) index: u32,
    pub(crate) flow_control: FlowControl,
    pub(crate) rx_size: u32,
    pub(crate) offer: Option<Offer>,
}

impl From<Connect> for Terms {
    fn from(connect: Connect) -> Self {
        Self {
            index: connect.conn_id.index,
            flow_control: connect.flow_control,
            rx_size: connect.rx_size,
            offer: connect.offer,
        }
    }
}

impl From<Accept> for Terms {
    fn from(accept: Accept) -> Self {
        Self {
            index: accept.conn_id.index,
            flow_control: accept.flow_control,
            rx_size: accept.rx_size,
            offer: accept.offer,
        }
    }
}

/// Lasts as long as one connection.
#[derive(Debug)]
pub(crate) struct Session {
    /// The index that the peer issued, for our packets.
    pub(crate) conn_id: u32,
    pub(crate) features: Features,
    /// Whether records may share a packet. Credits count packets, which would then be unknown.
    pub(crate) packs: bool,
    pub(crate) takes_segments: bool,
    pub(crate) credits: Credits,
    pub(crate) budget: Budget,
    /// Probes and atomics that the peer has yet to answer.
    pub(crate) unanswered: usize,
    pub(crate) heard_goodbye: bool,
    pub(crate) said_goodbye: bool,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            conn_id: 0,
            features: Features::empty(),
            packs: false,
            takes_segments: false,
            credits: Credits::new(None),
            budget: Budget::unlimited(),
            unanswered: 0,
            heard_goodbye: false,
            said_goodbye: false,
        }
    }
}

impl Session {
    pub(crate) fn agree(kind: TransportKind, ours: Terms, theirs: Terms) -> Self {
        let offers = ours.offer.zip(theirs.offer);
        let features = offers.map_or(Features::empty(), |(a, b)| a.features & b.features);
        let paced = ours.flow_control == FlowControl::On && theirs.flow_control != FlowControl::Off;
        Self {
            conn_id: theirs.index,
            features,
            packs: features.contains(Features::RECORDS) && !paced,
            // libfabric 1.17 expects no segments over TCP.
            takes_segments: offers.is_some() || kind != TransportKind::Tcp,
            credits: Credits::new(paced.then_some(ours.rx_size)),
            budget: match offers {
                Some((ours, theirs)) if features.contains(Features::BUDGET) => {
                    Budget::new(theirs.budget, ours.budget as usize)
                }
                _ => Budget::unlimited(),
            },
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn message(&self, label: Label, len: usize) -> Message {
        Message {
            conn_id: self.conn_id,
            envelope: envelope_of(label),
            size: len as u64,
        }
    }

    #[inline]
    pub(crate) fn eager_header_len(&self, label: Label) -> usize {
        if self.features.contains(Features::RECORDS) {
            Record::header_len(envelope_of(label))
        } else {
            HEADER_LEN
        }
    }

    /// Writes the header of an eager message, and returns the place of its payload.
    #[inline(always)]
    pub(crate) fn emit_eager<'a>(
        &self,
        label: Label,
        len: usize,
        out: &'a mut [u8],
    ) -> &'a mut [u8] {
        let at = if self.features.contains(Features::RECORDS) {
            Record::emit_header(envelope_of(label), len, out)
        } else {
            self.message(label, len).emit_eager_header(out)
        };
        &mut out[at..]
    }
}

#[inline]
pub(crate) fn envelope_of(label: Label) -> Envelope {
    Envelope {
        tag: label.tag.map(|tag| tag.0),
        data: label.data,
    }
}

#[inline]
pub(crate) fn label_of(envelope: Envelope) -> Label {
    Label::new(envelope.tag.map(Tag), envelope.data)
}
