//! A queue of values that are written once, in place.

use std::mem::ManuallyDrop;

/// A queue for the steady-state path: a vector that is read from the front, and starts over
/// whenever it is empty.
///
/// `VecDeque` wraps every index, and builds a large value on the stack and then copies it, because
/// it must be able to drop the value should growing panic. This one would leak it, and so can keep
/// it in registers.
#[derive(Debug)]
pub(crate) struct Fifo<T> {
    /// Those before `head` are `None`, and the others are not.
    entries: Vec<ManuallyDrop<Option<T>>>,
    head: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            head: 0,
        }
    }
}

impl<T> Fifo<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.entries.len() - self.head
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the next push needs no call.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.entries.len() != self.entries.capacity()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, value: T) {
        let value = ManuallyDrop::new(Some(value));
        // As a loop, it shows the compiler that the vector need not check again.
        while !self.has_room() {
            self.make_room();
        }
        self.entries.push(value);
    }

    /// It moves the other values only if none has been popped since they last were.
    pub(crate) fn push_front(&mut self, value: T) {
        let value = ManuallyDrop::new(Some(value));
        match self.head.checked_sub(1) {
            Some(head) => (self.head, self.entries[head]) = (head, value),
            None => self.entries.insert(0, value),
        }
    }

    /// A push that makes no call.
    ///
    /// # Panics
    /// If there is no room.
    #[inline(always)]
    pub(crate) fn push_within(&mut self, value: T) {
        let value = ManuallyDrop::new(Some(value));
        assert!(self.has_room(), "the queue is full");
        self.entries.push(value);
    }

    /// Empties `later` into this queue.
    pub(crate) fn append(&mut self, later: &mut Self) {
        while self.entries.capacity() - self.entries.len() < later.len() {
            self.make_room();
        }
        later.compact();
        self.entries.append(&mut later.entries);
    }

    /// Moving values only when that frees half of the vector keeps a push at constant cost.
    #[cold]
    #[inline(never)]
    pub(crate) fn make_room(&mut self) {
        if self.head > self.entries.capacity() / 2 {
            self.compact();
        } else {
            self.entries.reserve(self.entries.capacity() + 1);
        }
    }

    /// Frees the room that is not in use.
    pub(crate) fn shrink(&mut self) {
        self.compact();
        self.entries.shrink_to_fit();
    }

    fn compact(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.head));
    }

    #[inline]
    pub(crate) fn front(&mut self) -> Option<&mut T> {
        self.get_mut(0)
    }

    pub(crate) fn position(&self, mut wanted: impl FnMut(&T) -> bool) -> Option<usize> {
        let mut values = self.entries[self.head..].iter();
        values.position(|entry| entry.as_ref().is_some_and(&mut wanted))
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, position: usize) -> Option<&mut T> {
        self.entries.get_mut(self.head + position)?.as_mut()
    }

    /// It moves the values ahead of that one.
    #[inline]
    pub(crate) fn move_to_front(&mut self, position: usize) {
        if position > 0 {
            self.entries[self.head..][..=position].rotate_right(1);
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, position: usize) -> Option<T> {
        self.move_to_front(position);
        self.pop()
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }

    #[inline(always)]
    pub(crate) fn pop_if(&mut self, wanted: impl FnOnce(&mut T) -> bool) -> Option<T> {
        let (next, end) = (self.head + 1, self.entries.len());
        let entry = self.entries.get_mut(self.head)?;
        if !wanted(entry.as_mut()?) {
            return None;
        }
        let value = entry.take();
        self.head = next;
        if next == end {
            self.head = 0;
            self.entries.clear();
        }
        value
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::rc::Rc;

    use super::*;

    #[test]
    fn it_keeps_order_while_it_moves_and_grows() {
        let (mut fifo, mut model) = (Fifo::default(), VecDeque::new());
        let mut later = Fifo::default();
        for (number, pops) in (0..500).zip([0, 0, 1, 0, 9, 0, 0, 2].into_iter().cycle()) {
            fifo.push(number);
            model.push_back(number);
            (0..=number % 3).for_each(|value| later.push(value));
            later.pop();
            fifo.append(&mut later);
            model.extend(1..=number % 3);
            if number % 7 < 2 {
                fifo.push_front(!number);
                model.push_front(!number);
            }
            assert_eq!(fifo.pop_if(|_| false), None);
            (0..pops).for_each(|_| assert_eq!(fifo.pop(), model.pop_front()));
            assert_eq!((fifo.len(), fifo.front()), (model.len(), model.front_mut()));
            assert_eq!(fifo.is_empty(), model.is_empty());
        }
        assert!(std::iter::from_fn(|| fifo.pop()).eq(model));
    }

    #[test]
    fn a_queue_that_is_never_empty_stops_growing() {
        let (mut fifo, mut later) = (Fifo::default(), Fifo::default());
        (0..100).for_each(|value| fifo.push(value));
        for value in 0..10_000 {
            if value < 5000 {
                fifo.push(value);
            } else {
                later.push(value);
                fifo.append(&mut later);
            }
            fifo.pop();
        }
        assert!(fifo.entries.capacity() < 5 * fifo.len());
    }

    #[test]
    fn what_is_left_is_dropped() {
        let (mut fifo, value) = (Fifo::default(), Rc::new(()));
        (0..9).for_each(|_| fifo.push(value.clone()));
        fifo.pop();
        drop(fifo);
        assert_eq!(Rc::strong_count(&value), 1);
    }
}
