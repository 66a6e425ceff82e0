//! A ring of values that are written once, in place.

use std::mem::ManuallyDrop;

/// A queue for the steady-state path. `VecDeque` builds a large value on the stack and then
/// copies it, because it must be able to drop the value should growing panic; this one would
/// leak it, and so can keep it in registers.
#[derive(Debug)]
pub(crate) struct Fifo<T> {
    /// None, or a power of two.
    slots: Vec<Option<T>>,
    head: usize,
    len: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            head: 0,
            len: 0,
        }
    }
}

impl<T> Fifo<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, value: T) {
        let value = ManuallyDrop::new(value);
        if self.len == self.slots.len() {
            self.grow();
        }
        let tail = (self.head + self.len) & (self.slots.len() - 1);
        let slot = &mut self.slots[tail];
        std::mem::forget(slot.replace(ManuallyDrop::into_inner(value)));
        self.len += 1;
    }

    /// Empties `later` into this queue. If that is the longer one, the two trade rings and only
    /// our values move. Ours never shrinks by that, so no ring grows beyond its owner's need.
    pub(crate) fn append(&mut self, later: &mut Self) {
        let room = later.slots.len();
        if self.len < later.len && self.len + later.len <= room && self.slots.len() <= room {
            later.head = later.head.wrapping_sub(self.len) & (room - 1);
            later.len += self.len;
            for at in later.head..later.head + self.len {
                later.slots[at & (room - 1)] = self.pop();
            }
            return std::mem::swap(self, later);
        }
        while let Some(value) = later.pop() {
            self.push(value);
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        self.slots.rotate_left(std::mem::take(&mut self.head));
        self.slots
            .resize_with((2 * self.slots.len()).max(4), || None);
    }

    #[inline(always)]
    pub(crate) fn front(&mut self) -> Option<&mut T> {
        self.slots.get_mut(self.head)?.as_mut()
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }

    #[inline(always)]
    pub(crate) fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let mask = self.slots.len().wrapping_sub(1);
        let slot = self.slots.get_mut(self.head)?;
        if !wanted(slot.as_ref()?) {
            return None;
        }
        self.len -= 1;
        // Starting over keeps a queue that was once long from walking through cold memory.
        self.head = if self.len == 0 {
            0
        } else {
            (self.head + 1) & mask
        };
        slot.take()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn it_keeps_order_while_it_wraps_and_grows() {
        let (mut fifo, mut model) = (Fifo::default(), VecDeque::new());
        let mut later = Fifo::default();
        for (number, pops) in (0..500).zip([0, 0, 1, 0, 3, 0, 0, 2].into_iter().cycle()) {
            fifo.push(number);
            model.push_back(number);
            (0..number % 3 * pops).for_each(|value| later.push(value));
            fifo.append(&mut later);
            model.extend(0..number % 3 * pops);
            assert_eq!(fifo.pop_if(|_| false), None);
            (0..pops).for_each(|_| assert_eq!(fifo.pop(), model.pop_front()));
            assert_eq!((fifo.len(), fifo.front()), (model.len(), model.front_mut()));
        }
        assert!(std::iter::from_fn(|| fifo.pop()).eq(model));
    }
}
