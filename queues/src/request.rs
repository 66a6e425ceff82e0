//! The small values with which a program describes an operation.

use std::num::NonZeroU32;

use crate::{Pattern, Tag};

/// One session with one life of a peer. A peer that restarts at its address keeps its name, and
/// gets another `Life`; see [`Options::only_to`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Life(NonZeroU32);

impl Life {
    /// The life that an endpoint hands out after `previous`.
    #[doc(hidden)]
    pub fn after(previous: Option<Self>) -> Self {
        let next = previous.and_then(|life| life.0.checked_add(1));
        Self(next.unwrap_or(NonZeroU32::MIN))
    }
}

/// Stands where a [`Tag`] would, to send or receive an untagged message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Untagged;

/// What is sent along with a message's bytes. A [`Tag`] or [`Untagged`] converts to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Label {
    /// The tag, if the message has one.
    pub tag: Option<Tag>,
    /// Remote data, which appears in the receiver's completion.
    pub data: Option<u64>,
}

impl Label {
    /// A label from its parts.
    #[inline]
    pub const fn new(tag: Option<Tag>, data: Option<u64>) -> Self {
        Self { tag, data }
    }
}

impl From<Tag> for Label {
    #[inline]
    fn from(tag: Tag) -> Self {
        Self::new(Some(tag), None)
    }
}

impl From<Untagged> for Label {
    #[inline]
    fn from(_: Untagged) -> Self {
        Self::new(None, None)
    }
}

/// The tags that a receive accepts. A [`Tag`] or [`Untagged`] converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Select {
    tag: Option<Tag>,
    ignore: u64,
}

impl Select {
    /// Every tagged message.
    pub const ANY_TAG: Self = Tag(0).ignoring(u64::MAX);

    /// The one tag that it accepts, or `Some(None)` for untagged messages, unless it has a mask.
    #[doc(hidden)]
    pub fn exact(self) -> Option<Option<Tag>> {
        (self.ignore == 0).then_some(self.tag)
    }

    /// The pattern for these tags from `source`, or from anyone.
    #[inline]
    pub fn pattern(self, source: Option<u32>) -> Pattern {
        match self.tag {
            Some(tag) => Pattern::tagged(source, tag, self.ignore),
            None => Pattern::untagged(source),
        }
    }
}

impl From<Tag> for Select {
    #[inline]
    fn from(tag: Tag) -> Self {
        tag.ignoring(0)
    }
}

impl From<Untagged> for Select {
    #[inline]
    fn from(_: Untagged) -> Self {
        Self {
            tag: None,
            ignore: 0,
        }
    }
}

impl Tag {
    /// Selects the tags that equal this one outside the bits of `mask`.
    #[inline]
    pub const fn ignoring(self, mask: u64) -> Select {
        Select {
            tag: Some(self),
            ignore: mask,
        }
    }

    /// Sends 64 bits of remote data with this tag.
    #[inline]
    pub const fn with_data(self, data: u64) -> Label {
        Label::new(Some(self), Some(data))
    }
}

impl Untagged {
    /// Sends 64 bits of remote data with an untagged message.
    #[inline]
    pub const fn with_data(self, data: u64) -> Label {
        Label::new(None, Some(data))
    }
}

/// How an operation completes. A plain `u64` converts to it, as the context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Options {
    /// Any number. It comes back in the completion.
    pub context: u64,
    /// See [`silent`](Self::silent()).
    pub silent: bool,
    /// See [`delivered`](Self::delivered()).
    pub delivered: bool,
    /// See [`more`](Self::more()).
    pub more: bool,
    /// See [`fenced`](Self::fenced()).
    pub fenced: bool,
    /// See [`only_to`](Self::only_to).
    pub life: Option<Life>,
}

impl Options {
    /// An ordinary completion that carries `context`.
    #[inline]
    pub const fn new(context: u64) -> Self {
        Self {
            context,
            silent: false,
            delivered: false,
            more: false,
            fenced: false,
            life: None,
        }
    }

    /// Reports only a failure. A success is still counted, and its memory is dropped.
    #[inline]
    pub const fn silent(mut self) -> Self {
        self.silent = true;
        self
    }

    /// Completes a send only once the peer's endpoint has the message. Otherwise it completes
    /// once the message has left and the memory is free. Writes and atomics always complete
    /// after they have taken effect.
    #[inline]
    pub const fn delivered(mut self) -> Self {
        self.delivered = true;
        self
    }

    /// Promises another post or a poll soon, so that this one may wait to leave with it.
    #[inline]
    pub const fn more(mut self) -> Self {
        self.more = true;
        self
    }

    /// Holds a send, read, write or atomic back, and with it all later ones, until the earlier
    /// ones on its peer have completed. The ring-based endpoint ignores it.
    #[inline]
    pub const fn fenced(mut self) -> Self {
        self.fenced = true;
        self
    }

    /// Ties a send, read, write or atomic to the [life](crate::Completion::life) that a message
    /// came from. If that session has ended, the post is refused with `UnknownPeer`, so a reply
    /// never reaches a peer that has restarted since it asked.
    #[inline]
    pub fn only_to(mut self, life: impl Into<Option<Life>>) -> Self {
        self.life = life.into();
        self
    }
}

impl From<u64> for Options {
    #[inline]
    fn from(context: u64) -> Self {
        Self::new(context)
    }
}
