//! The messages of dropped receives, which wait for the next receive that accepts them.

use std::collections::BTreeMap;

use rxm_queues::Envelope;

use super::table::Key;
use crate::matching::Receive;
use crate::{Completion, ErrorKind, Label, Memory, Operation, Options, Peer, Select, Tag};

/// What a receive asked for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wanted {
    pub(super) source: Option<Peer>,
    pub(super) select: Select,
    /// The most that it may allocate, if it brings no memory.
    pub(super) most: Option<usize>,
}

impl Wanted {
    #[inline]
    pub(super) fn new(source: impl Into<Option<Peer>>, select: impl Into<Select>) -> Self {
        Self {
            source: source.into(),
            select: select.into(),
            most: None,
        }
    }

    pub(super) fn up_to(self, most: usize) -> Self {
        let most = Some(most);
        Self { most, ..self }
    }

    fn accepts(self, origin: Origin) -> bool {
        let envelope = Envelope {
            source: origin.peer.slot(),
            tag: origin.tag,
        };
        self.source.is_none_or(|source| source == origin.peer)
            && self.select.pattern(None).matches(envelope)
    }
}

/// What a receive has matched.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub(super) peer: Peer,
    pub(super) tag: Option<Tag>,
    pub(super) data: Option<u64>,
    pub(super) len: u64,
}

impl Origin {
    /// Nothing unless the completion is, or will be, that of a message.
    pub(super) fn of(completion: &Completion) -> Option<Self> {
        let error = completion.error.as_ref();
        let arrives = error.is_none_or(|error| error.kind() == ErrorKind::Truncated);
        let is_message = arrives && completion.operation == Operation::Receive;
        Some(Self {
            peer: completion.peer.filter(|_| is_message)?,
            tag: completion.tag,
            data: completion.data,
            len: (error.and_then(|it| it.message_len())).unwrap_or(completion.len as u64),
        })
    }
}

/// They are ordered by the serial numbers of their receives.
#[derive(Debug, Default)]
pub(super) struct DroppedReceives {
    by_age: BTreeMap<u64, (Key, Origin)>,
    by_tag: BTreeMap<(Option<Tag>, u64), (Key, Origin)>,
    /// How many there have been.
    pub(super) count: u64,
}

impl DroppedReceives {
    pub(super) fn insert(&mut self, serial: u64, key: Key, origin: Origin) {
        self.by_age.insert(serial, (key, origin));
        self.by_tag.insert((origin.tag, serial), (key, origin));
        self.count += 1;
    }

    pub(super) fn remove(&mut self, serial: u64) {
        if let Some((_, origin)) = self.by_age.remove(&serial) {
            self.by_tag.remove(&(origin.tag, serial));
        }
    }

    /// The oldest that such a receive accepts.
    #[inline]
    pub(super) fn find(&self, wanted: Wanted) -> Option<(Key, Origin)> {
        let accepted = |(_, origin): &(Key, Origin)| wanted.accepts(*origin);
        match wanted.select.exact() {
            _ if self.by_age.is_empty() => None,
            Some(tag) => (self.by_tag.range((tag, 0)..=(tag, u64::MAX)))
                .map(|(_, &it)| it)
                .find(accepted),
            None => self.by_age.values().copied().find(accepted),
        }
    }
}

/// Completes a receive with the message that another one got. It either has `memory`, or allocates
/// at most `most` bytes.
pub(super) fn complete_from(
    received: Completion,
    memory: Memory,
    most: Option<usize>,
) -> Completion {
    let memory = match (most, &received.memory) {
        (None, _) => memory,
        (Some(most), Memory::Buffer(it)) if it.capacity() <= most.min(received.len) => {
            return received;
        }
        (Some(most), _) => vec![0; received.len.min(most)].into(),
    };
    let receive = Receive::new(None, memory, Options::new(received.context));
    let label = Label::new(received.tag, received.data);
    let mut pending = receive.matched(received.peer, label, received.len as u64);
    pending.completion.life = received.life;
    let parts = match &received.memory {
        Memory::Buffer(buffer) => std::slice::from_ref(buffer),
        Memory::List(parts) => parts,
        _ => &[],
    };
    let mut offset = 0;
    for part in parts {
        pending.fill(offset, part);
        offset += part.len();
    }
    pending.completion.error = received.error.or(pending.completion.error);
    pending.completion
}
