//! The private parsers, for the fuzz targets. Each function panics only if it has found a fault.

pub use crate::key::fuzz::proof;
use crate::shm::channel::{MAX_NOTE, Note};
use crate::verbs::xrc::offer::{Offer, unpack};

/// A note on the shared-memory socket, and an XRC offer.
pub fn bytes(bytes: &[u8]) {
    if let Some(note) = Note::parse(bytes) {
        assert_eq!(Note::parse(note.emit(&mut [0; MAX_NOTE])), Some(note));
    }
    assert!(unpack(bytes).is_none_or(|whole| Offer::find(&whole).is_some()));
    if let Some(offer) = Offer::find(bytes) {
        assert!(bytes.starts_with(&offer.after(&bytes[..=bytes[0].into()])));
    }
}
