//! What the two ends of one link agreed on, and what else lasts only as long as the link.

use rxm_wire::cm::{Accept, FlowControl};
use rxm_wire::{HEADER_LEN, Message, Record};

use super::credits::Credits;
use crate::label::envelope_of;
use crate::{Label, TransportKind};

#[derive(Debug)]
pub(crate) struct Terms {
    /// The index that the peer issued, for our packets.
    pub(crate) conn_id: u32,
    /// Whether eager messages travel as records.
    records: bool,
    /// Whether records may share a packet. Credits count packets, which would then be unknown.
    pub(crate) packs: bool,
    pub(crate) takes_segments: bool,
    pub(crate) credits: Credits,
    pub(crate) said_goodbye: bool,
    /// The peer's host has closed the link in order.
    pub(crate) finished: bool,
    /// The device says that the link has ended before all that we sent was acknowledged.
    pub(crate) unacknowledged: bool,
    /// Something has been sent only to see whether the link works.
    pub(crate) sent_keepalive: bool,
    /// How a libfabric peer is being held back, if it is.
    pub(crate) back_pressure: Option<BackPressure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BackPressure {
    /// The transport reads nothing from the link.
    Paused,
    /// The peer gets no credits.
    Credits,
    /// Nothing stops it, so it is disconnected if it goes too far.
    Missing,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            conn_id: 0,
            records: false,
            packs: false,
            takes_segments: false,
            credits: Credits::new(None),
            said_goodbye: false,
            finished: false,
            unacknowledged: false,
            sent_keepalive: false,
            back_pressure: None,
        }
    }
}

impl Terms {
    pub(crate) fn agree(kind: TransportKind, ours: &Accept, theirs: &Accept) -> Self {
        let is_extended = theirs.offer.is_some();
        let paced = match (ours.flow_control, theirs.flow_control) {
            (FlowControl::Off, _) | (_, FlowControl::Off) => false,
            (FlowControl::Legacy, FlowControl::Legacy) => !is_extended,
            _ => true,
        };
        Self {
            conn_id: theirs.conn_id.index,
            records: is_extended,
            packs: is_extended && !paced,
            // libfabric 1.17 expects no segments over TCP.
            takes_segments: is_extended || !kind.is_ip_stream(),
            credits: Credits::new(paced.then_some(ours.rx_size)),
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
        if self.records {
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
        let at = if self.records {
            Record::emit_header(envelope_of(label), len, out)
        } else {
            self.message(label, len).emit_eager_header(out)
        };
        &mut out[at..]
    }
}
