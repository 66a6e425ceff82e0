//! What the two ends of one link agreed on, and what else lasts only as long as the link.

use rxm_wire::cm::{Accept, FlowControl};
use rxm_wire::{HEADER_LEN, Message, Record};

use super::credits::Credits;
use crate::label::envelope_of;
use crate::{Label, TransportKind};

#[derive(Debug)]
pub(crate) struct Terms {
    /// The index that the peer issued, for our packets.
    conn_id: u32,
    /// Whether eager messages travel as records.
    records: bool,
    /// Whether records may share a packet. Credits count packets, which would then be unknown.
    packs: bool,
    takes_segments: bool,
    pub(crate) credits: Credits,
    said_goodbye: bool,
    /// The peer's host has closed the link in order.
    finished: bool,
    /// The device says that the link has ended before all that we sent was acknowledged.
    unacknowledged: bool,
    /// Something has been sent only to see whether the link works.
    sent_keepalive: bool,
    /// How a libfabric peer is being held back, if it is.
    back_pressure: Option<BackPressure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BackPressure {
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
    pub(crate) fn conn_id(&self) -> u32 {
        self.conn_id
    }

    #[inline]
    pub(crate) fn packs(&self) -> bool {
        self.packs
    }

    #[inline]
    pub(crate) fn takes_segments(&self) -> bool {
        self.takes_segments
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

/// Holding a libfabric peer back.
impl Terms {
    pub(crate) fn hold_back(&mut self, is_paused: bool) {
        self.back_pressure = Some(match is_paused {
            true => BackPressure::Paused,
            false if self.credits.in_use() => BackPressure::Credits,
            false => BackPressure::Missing,
        });
    }

    pub(crate) fn let_go(&mut self) {
        self.back_pressure = None;
    }

    #[inline]
    pub(crate) fn is_held_back(&self) -> bool {
        self.back_pressure.is_some()
    }

    /// Whether the peer is to be held back, and nothing can do that.
    pub(crate) fn lacks_back_pressure(&self) -> bool {
        self.back_pressure == Some(BackPressure::Missing)
    }

    /// The credit update to send, unless it is withheld.
    #[inline]
    pub(crate) fn credit_update_due(&self) -> Option<u64> {
        let due = self.credits.update_due();
        due.filter(|_| self.back_pressure != Some(BackPressure::Credits))
    }
}

/// The end of the link.
impl Terms {
    pub(crate) fn goodbye_sent(&mut self) {
        self.said_goodbye = true;
    }

    #[inline]
    pub(crate) fn has_said_goodbye(&self) -> bool {
        self.said_goodbye
    }

    pub(crate) fn hear_finished(&mut self) {
        self.finished = true;
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished
    }

    pub(crate) fn hear_unacknowledged(&mut self) {
        self.unacknowledged = true;
    }

    pub(crate) fn is_unacknowledged(&self) -> bool {
        self.unacknowledged
    }

    /// Says whether to send a keepalive. A link gets only one.
    pub(crate) fn begin_keepalive(&mut self) -> bool {
        !std::mem::replace(&mut self.sent_keepalive, true)
    }
}
