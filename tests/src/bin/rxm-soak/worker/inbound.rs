//! The promise, as a receiver sees it: whole, once and in order, or reported broken.

use std::collections::BTreeMap;

use rxm::{Completion, ErrorKind, RemoteKey, Tag};
use rxm_tests::pattern;

use super::message::{Name, Sizes, Stream};

/// What one peer has sent us.
#[derive(Default)]
pub(super) struct Inbound {
    /// How many messages of each recent stream have matched a receive.
    counts: BTreeMap<Stream, u32>,
}

/// What a receive brought.
pub(super) enum Arrival {
    Nothing,
    Message,
    Marker { round: u64, key: RemoteKey },
}

impl Inbound {
    /// Checks a receive of worker `own`. Receives must come in the order in which they were posted.
    pub(super) fn check(&mut self, receive: &Completion, own: usize, sizes: Sizes) -> Arrival {
        let Some(name) = receive.tag.map(Name::of) else {
            assert!(receive.error.is_some(), "a message has no tag: {receive:?}");
            return Arrival::Nothing;
        };
        // One that matched and then failed is accounted for: its receiver was told.
        self.count(name);
        if let Some(error) = &receive.error {
            assert_ne!(error.kind(), ErrorKind::Truncated, "{name:?}: {error}");
            return Arrival::Nothing;
        }
        if let Some(confirmed) = receive.data {
            self.check_confirmed(Name::of(Tag(confirmed)));
        }
        let bytes = receive.memory.as_slice().expect("one buffer");
        if name.is_marker {
            let (round, key) = bytes.split_first_chunk().expect("a marker's round");
            let key = RemoteKey::from_bytes(key).expect("a marker's key");
            return Arrival::Marker {
                round: u64::from_le_bytes(*round),
                key,
            };
        }
        let seed = name.seed(own);
        let len = sizes.length(seed);
        let expected = (len, pattern::expected(seed, len));
        assert_eq!(
            (bytes.len(), pattern::digest(bytes)),
            expected,
            "damaged: {name:?}"
        );
        Arrival::Message
    }

    fn count(&mut self, name: Name) {
        if let Some((&newest, _)) = self.counts.last_key_value() {
            assert!(
                name.stream >= newest,
                "stale: {name:?} came after {newest:?}"
            );
        }
        let count = self.counts.entry(name.stream).or_default();
        assert!(
            name.number == *count,
            "lost, repeated or reordered: {name:?} came in place of {count}"
        );
        *count += 1;
    }

    /// The sender was told that this message had been delivered. If its stream led to this life of
    /// ours, then we have had it, even though the connection may have broken since.
    fn check_confirmed(&mut self, name: Name) {
        if let Some(&count) = self.counts.get(&name.stream) {
            assert!(name.number < count, "lost after it was confirmed: {name:?}");
        }
        self.counts.retain(|&stream, _| stream >= name.stream);
    }
}
