//! Completions in the short form in which they wait.
//!
//! Both ends of the queue are inlined, so a [`Completion`] lives only in registers, and the fields
//! that a program does not look at are never loaded.

use rxm_buffers::{Buffer, Memory};
use rxm_cmap::Peer;

use crate::fifo::Fifo;
use crate::{Completion, Error, Life, Operation, Tag};

#[derive(Debug, Default)]
pub(crate) struct Entries {
    entries: Fifo<Entry>,
    /// The error and the memory of each [`Entry::Unusual`].
    aside: Fifo<(Option<Error>, Memory)>,
    /// How many of those have been taken.
    unusual_taken: u64,
}

#[derive(Debug)]
enum Entry {
    /// A success that moved all the bytes of one buffer.
    Buffered(Kind, Option<Life>, Words, Buffer),
    /// A success without memory, and its length.
    Bare(Kind, Option<Life>, Words, usize),
    Unusual(Kind, Option<Life>, Words, usize),
}

const _: () = assert!(size_of::<Option<Entry>>() <= 72);

/// It is apart from the [`Words`] so that it can share a word with the discriminant.
#[derive(Clone, Copy, Debug)]
struct Kind {
    operation: Operation,
    tagging: Tagging,
    has_data: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tagging {
    Untagged,
    Tagged,
    /// A receive for tagged messages that ended without one.
    Wanted,
}

#[derive(Clone, Copy, Debug)]
struct Words {
    context: u64,
    peer: Option<Peer>,
    tag: Tag,
    data: u64,
}

impl Entries {
    pub(crate) fn shrink(&mut self) {
        self.entries.shrink();
        self.aside.shrink();
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the next push needs no call.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.entries.has_room()
    }

    pub(crate) fn make_room(&mut self) {
        if !self.has_room() {
            self.entries.make_room();
        }
    }

    /// With `ROOM`, the caller has seen that there is room.
    #[inline(always)]
    pub(crate) fn push<const ROOM: bool>(&mut self, completion: Completion) {
        let kind = Kind {
            operation: completion.operation,
            tagging: match (completion.tag, completion.wanted_tag) {
                (Some(_), _) => Tagging::Tagged,
                (None, true) => Tagging::Wanted,
                (None, false) => Tagging::Untagged,
            },
            has_data: completion.data.is_some(),
        };
        let words = Words {
            context: completion.context,
            peer: completion.peer,
            tag: completion.tag.unwrap_or_default(),
            data: completion.data.unwrap_or_default(),
        };
        let (life, len) = (completion.life, completion.len);
        let entry = match (completion.error, completion.memory) {
            // Dropping what is empty would be a call, and would keep the entry out of registers.
            (no_error @ None, Memory::Buffer(buffer)) if buffer.len() == len => {
                std::mem::forget(no_error);
                Entry::Buffered(kind, life, words, buffer)
            }
            nothing @ (None, Memory::None) => {
                std::mem::forget(nothing);
                Entry::Bare(kind, life, words, len)
            }
            unusual => {
                self.aside.push(unusual);
                Entry::Unusual(kind, life, words, len)
            }
        };
        match ROOM {
            true => self.entries.push_within(entry),
            false => self.entries.push(entry),
        }
    }

    /// How many failures and other unusual completions have been taken, and how many wait.
    pub(crate) fn unusual(&self) -> (u64, u64) {
        (self.unusual_taken, self.aside.len() as u64)
    }

    /// Empties `later` into this queue.
    pub(crate) fn append(&mut self, later: &mut Self) {
        self.entries.append(&mut later.entries);
        if !later.aside.is_empty() {
            self.aside.append(&mut later.aside);
        }
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<Completion> {
        // On a path of its own, a program's checks of the usual completion fold away.
        let usual = self.entries.pop_if(|it| matches!(it, Entry::Buffered(..)));
        if let Some(Entry::Buffered(kind, life, words, buffer)) = usual {
            return Some(expand(
                kind,
                life,
                words,
                buffer.len(),
                None,
                Memory::Buffer(buffer),
            ));
        }
        let (kind, life, words, len, (error, memory)) = match self.entries.pop()? {
            Entry::Bare(kind, life, words, len) => (kind, life, words, len, (None, Memory::None)),
            Entry::Unusual(kind, life, words, len) => {
                self.unusual_taken += 1;
                (kind, life, words, len, self.aside.pop()?)
            }
            Entry::Buffered(..) => unreachable!("it was taken above"),
        };
        Some(expand(kind, life, words, len, error, memory))
    }
}

/// The oldest completions, as far as it is driven.
pub(crate) struct Drain<'a> {
    queue: &'a mut Entries,
    left: usize,
}

impl<'a> Drain<'a> {
    #[inline]
    pub(crate) fn new(queue: &'a mut Entries, most: usize) -> Self {
        let left = most.min(queue.len());
        Self { queue, left }
    }
}

impl Iterator for Drain<'_> {
    type Item = Completion;

    #[inline(always)]
    fn next(&mut self) -> Option<Completion> {
        self.left = self.left.checked_sub(1)?;
        self.queue.pop()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

#[inline(always)]
fn expand(
    kind: Kind,
    life: Option<Life>,
    words: Words,
    len: usize,
    error: Option<Error>,
    memory: Memory,
) -> Completion {
    Completion {
        operation: kind.operation,
        context: words.context,
        peer: words.peer,
        life,
        tag: (kind.tagging == Tagging::Tagged).then_some(words.tag),
        data: kind.has_data.then_some(words.data),
        len,
        error,
        memory,
        wanted_tag: kind.tagging == Tagging::Wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    /// Each bit of `number` decides one field.
    fn completion(number: u64) -> Completion {
        let has = |bit: u32| number >> bit & 1 == 1;
        let memory = match (has(0), has(1)) {
            (false, false) => Memory::None,
            (false, true) => Memory::List(vec![vec![1; 3].into()]),
            (true, _) => vec![2; 3].into(),
        };
        let operation = [Operation::Send, Operation::Receive][usize::from(has(2))];
        Completion {
            peer: Peer::from_bits(7 << 32 | number).filter(|_| has(3)),
            tag: has(4).then_some(Tag(number / 256)),
            data: has(5).then_some(number / 512),
            len: if has(6) { 3 } else { 2 },
            error: has(7).then(|| ErrorKind::Truncated.into()),
            wanted_tag: has(8) && !has(4),
            life: has(9).then(|| Life::after(None)),
            ..Completion::new(operation, number, memory)
        }
    }

    #[test]
    fn every_kind_of_completion_comes_out_as_it_went_in() {
        let (mut queue, mut later) = (Entries::default(), Entries::default());
        (0..300).for_each(|number| queue.push::<false>(completion(number)));
        (300..1024).for_each(|number| later.push::<false>(completion(number)));
        queue.append(&mut later);
        for number in 0..1024 {
            assert_eq!(queue.len() as u64, 1024 - number);
            let (got, expected) = (queue.pop().unwrap(), completion(number));
            assert_eq!(format!("{got:?}"), format!("{expected:?}"));
        }
        assert!(queue.is_empty() && queue.pop().is_none());
    }

    #[test]
    fn a_drain_takes_as_many_as_it_was_asked_for() {
        let mut queue = Entries::default();
        (0..512).for_each(|number| queue.push::<false>(completion(number)));
        let check = |number: u64, got: Completion| {
            assert_eq!(format!("{got:?}"), format!("{:?}", completion(number)));
            number + 1
        };
        assert_eq!(
            Drain::new(&mut queue, 9).next().map(|it| it.context),
            Some(0)
        );
        assert_eq!(Drain::new(&mut queue, 299).fold(1, check), 300);
        assert_eq!(Drain::new(&mut queue, 999).fold(300, check), 512);
        assert!(Drain::new(&mut queue, 1).next().is_none());
    }
}
