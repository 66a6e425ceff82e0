//! The memory that one link's transfers use: ours while the peer answers, and what it may reach.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::RangeInclusive;

use rxm_buffers::{Memory, Position};
use slab::Slab;

use super::pipe::Span;
use crate::domain::{WINDOW_KEYS, is_window_key};
use crate::{Access, Domain, RemoteKey, RendezvousWindow};

/// Names some bytes. They are looked up again for each step, since a grant may end at any time.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// Part of the memory of our own read or write with this number.
    Transfer {
        number: u64,
        offset: usize,
        len: usize,
    },
    /// A range that the peer named.
    Named(RemoteKey),
}

impl Place {
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Transfer { len, .. } => *len as u64,
            Self::Named(range) => range.len,
        }
    }

    pub(super) fn advance(&mut self, by: usize) {
        match self {
            Self::Transfer { offset, len, .. } => (*offset, *len) = (*offset + by, *len - by),
            Self::Named(range) => {
                range.address = range.address.wrapping_add(by as u64);
                range.len -= by as u64;
            }
        }
    }

    /// The `len` of its bytes that start `at` bytes in.
    pub(super) fn part(mut self, at: usize, len: usize) -> Self {
        self.advance(at);
        match &mut self {
            Self::Transfer { len: whole, .. } => *whole = len,
            Self::Named(range) => range.len = len as u64,
        }
        self
    }

    /// Its range, if that is to be looked for among the domain's grants.
    fn granted(self) -> Option<RemoteKey> {
        match self {
            Self::Named(range) if !is_window_key(range.key) => Some(range),
            _ => None,
        }
    }

    pub(super) fn has_key(&self, key: u64) -> bool {
        matches!(self, Self::Named(range) if range.key == key)
    }
}

/// A read or write of ours that the peer has yet to answer.
pub(super) struct Awaited {
    pub(super) token: u64,
    pub(super) memory: Memory,
    pub(super) len: usize,
    /// What it does to the peer's memory.
    pub(super) access: Access,
    /// Whether one of its answers so far was a refusal.
    pub(super) is_denied: bool,
    /// How many of its payloads the pipe has yet to take.
    unsent: usize,
    /// How many of its frames have yet to be answered.
    unanswered: usize,
    /// The pipe's position after the last of its payloads that may have gone by reference.
    referenced_up_to: Option<u64>,
    position: Cell<Position>,
}

impl Awaited {
    /// A transfer of `len` bytes in one frame.
    pub(super) fn new(token: u64, memory: Memory, len: usize, access: Access) -> Self {
        Self {
            token,
            memory,
            len,
            access,
            is_denied: false,
            unsent: usize::from(access == Access::Write),
            unanswered: 1,
            referenced_up_to: None,
            position: Cell::default(),
        }
    }

    /// A write of so many parts of `memory`, in so many frames.
    pub(super) fn scattered(token: u64, memory: Memory, parts: usize, frames: usize) -> Self {
        let len = memory.len();
        Self {
            unsent: parts,
            unanswered: frames,
            ..Self::new(token, memory, len, Access::Write)
        }
    }

    /// The last answer hands the memory back, so the pipe must have finished with it.
    pub(super) fn may_be_answered(&self) -> bool {
        self.unsent == 0 || self.unanswered > 1
    }

    /// What the pipe has to [release](super::Pipe::release) before the next answer counts.
    pub(super) fn to_release(&self) -> Option<u64> {
        self.referenced_up_to.filter(|_| self.unanswered == 1)
    }

    #[inline]
    pub(super) fn expects_more_than(&self, len: usize) -> bool {
        self.access == Access::Read && self.len > len
    }
}

pub(super) struct OpenWindow {
    pub(super) token: u64,
    pub(super) memory: Memory,
    pub(super) range: RemoteKey,
    access: Access,
    position: Cell<Position>,
}

pub(super) struct LinkMemory {
    domain: Domain,
    /// Answers come in the order of the requests.
    awaited: VecDeque<Awaited>,
    /// The number of the first of `awaited`.
    answered: u64,
    unanswered: usize,
    windows: Slab<OpenWindow>,
    /// Keeps an invalidated key from opening the next rendezvous window with its id.
    windows_made: u32,
}

impl LinkMemory {
    pub(super) fn new(domain: Domain) -> Self {
        Self {
            domain,
            awaited: VecDeque::new(),
            answered: 0,
            unanswered: 0,
            windows: Slab::new(),
            windows_made: 0,
        }
    }

    /// How many frames await an answer.
    pub(super) fn unanswered(&self) -> usize {
        self.unanswered
    }

    /// The numbers of the unanswered transfers up to that of `place`, if it is of one.
    pub(super) fn unanswered_up_to(&self, place: Place) -> Option<RangeInclusive<u64>> {
        match place {
            Place::Transfer { number, .. } => Some(self.answered..=number),
            Place::Named(_) => None,
        }
    }

    /// Keeps a transfer until it is answered, and names its memory.
    pub(super) fn await_answer(&mut self, transfer: Awaited) -> Place {
        let place = Place::Transfer {
            number: self.answered + self.awaited.len() as u64,
            offset: 0,
            len: transfer.len,
        };
        self.unanswered += transfer.unanswered;
        self.awaited.push_back(transfer);
        place
    }

    /// The transfer that the next answer is for, and its memory's name.
    #[inline]
    pub(super) fn oldest(&self) -> Option<(&Awaited, Place)> {
        let oldest = self.awaited.front()?;
        Some((
            oldest,
            Place::Transfer {
                number: self.answered,
                offset: 0,
                len: oldest.len,
            },
        ))
    }

    /// Notes an answer, and takes its transfer if that needs no more.
    pub(super) fn answer_oldest(&mut self, is_denied: bool) -> Option<Awaited> {
        let oldest = self.awaited.pop_front_if(|it| {
            (it.unanswered, it.is_denied) = (it.unanswered - 1, it.is_denied || is_denied);
            self.unanswered -= 1;
            it.unanswered == 0
        })?;
        self.answered += 1;
        Some(oldest)
    }

    /// The pipe has taken the last of `place`. If that may have gone by reference, it ends at `referenced_up_to`.
    pub(super) fn sent(&mut self, place: Place, referenced_up_to: Option<u64>) {
        if let Place::Transfer { number, .. } = place {
            let awaited = &mut self.awaited[(number - self.answered) as usize];
            awaited.unsent -= 1;
            awaited.referenced_up_to = awaited.referenced_up_to.max(referenced_up_to);
        }
    }

    /// However many parts the memory has, the peer sees one range that starts at zero.
    pub(super) fn open_window(
        &mut self,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> RendezvousWindow {
        self.windows_made = self.windows_made.wrapping_add(1);
        let id = self.windows.vacant_key() as u32;
        let key = WINDOW_KEYS | u64::from(self.windows_made & 0xff_ffff) << 32 | u64::from(id);
        let range = RemoteKey {
            address: 0,
            len: len as u64,
            key,
        };
        self.windows.insert(OpenWindow {
            token,
            memory,
            range,
            access,
            position: Cell::default(),
        });
        RendezvousWindow {
            id,
            ranges: range.into(),
        }
    }

    pub(super) fn window_key(&self, id: u32) -> Option<u64> {
        Some(self.windows.get(id as usize)?.range.key)
    }

    pub(super) fn invalidate(&mut self, id: u32) -> Option<OpenWindow> {
        self.windows.try_remove(id as usize)
    }

    /// Whether the peer may use all of `range`. As on verbs, an empty range needs no key.
    pub(super) fn allows(&self, range: RemoteKey, access: Access) -> bool {
        range.len == 0 || self.with(Place::Named(range), access, |_| ()).is_some()
    }

    /// Calls `touch` with the bytes of `place`, which is not empty, if they are
    /// still there and allow `access`. They stay valid for that access during the call.
    pub(super) fn with<R>(
        &self,
        place: Place,
        access: Access,
        touch: impl FnOnce(Span<'_>) -> R,
    ) -> Option<R> {
        match place.granted() {
            Some(range) => self.domain.with_granted(range, access, |start| {
                touch(Span::bare(start, range.len as usize))
            }),
            None => self.find(place, access).map(touch),
        }
    }

    /// Like [`with`](Self::with), for any number of places. `touch` gets the way to find them, which
    /// knows no grant but that of the `first`.
    pub(super) fn with_many<'a, R>(
        &'a self,
        first: Place,
        access: Access,
        touch: impl FnOnce(&dyn Fn(Place) -> Option<Span<'a>>) -> R,
    ) -> Option<R> {
        let Some(RemoteKey { key, .. }) = first.granted() else {
            return Some(touch(&|place| self.find(place, access)));
        };
        self.domain.with_grant(key, access, |grant| {
            touch(&|place| match place.granted() {
                Some(range) => Some(Span::bare(grant.find(range)?, range.len as usize)),
                None => self.find(place, access),
            })
        })
    }

    /// The bytes of a transfer or a rendezvous window.
    #[inline]
    fn find(&self, place: Place, access: Access) -> Option<Span<'_>> {
        let (memory, position, offset, len) = match place {
            Place::Transfer {
                number,
                offset,
                len,
            } => {
                let awaited = self.awaited.get((number - self.answered) as usize)?;
                (&awaited.memory, &awaited.position, offset, len)
            }
            Place::Named(range) => {
                let opened = self.windows.get(range.key as u32 as usize)?;
                let offset = opened
                    .range
                    .offset_of(range)
                    .filter(|_| opened.access.allows(access))?;
                (
                    &opened.memory,
                    &opened.position,
                    offset as usize,
                    range.len as usize,
                )
            }
        };
        let mut sought = position.get();
        let (parts, skipped) = memory.seek(offset, &mut sought)?;
        position.set(sought);
        let (region, following) = parts.split_first()?;
        let first_len = len.min(region.len() - skipped);
        Some(Span {
            start: region.as_ptr().wrapping_add(skipped),
            len: first_len,
            region: Some(region),
            following,
            following_len: len - first_len,
            outlasts_reading: matches!(place, Place::Transfer { .. }),
        })
    }

    pub(super) fn shrink(&mut self) {
        self.awaited.shrink_to_fit();
        self.windows.shrink_to_fit();
    }

    /// Every token and its memory.
    pub(super) fn into_parts(self) -> impl Iterator<Item = (u64, Memory)> {
        let awaited = self
            .awaited
            .into_iter()
            .map(|transfer| (transfer.token, transfer.memory));
        awaited.chain(
            self.windows
                .into_iter()
                .map(|(_, opened)| (opened.token, opened.memory)),
        )
    }
}
