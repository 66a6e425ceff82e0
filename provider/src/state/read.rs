//! Reading a completion queue.

use super::{Entry, Outlet, Reader, State};
use crate::status::{AGAIN, ERROR_WAITS};

impl State {
    /// `fi_cq_read`, with its result as C gets it. A lone endpoint's completions take a short cut
    /// past the backlog, which saves a third of a small message's instructions.
    #[inline(always)]
    pub(crate) fn read(&mut self, queue: usize, mut reader: Reader) -> isize {
        let (backlog, wanted) = (&self.queues[queue], reader.room());
        if let [port] = backlog.feed.ports[..]
            && backlog.is_empty()
            && wanted > 0
        {
            let took_all = self.ports[port].collect(queue, &mut reader, &mut self.queues);
            match wanted - reader.room() {
                0 if took_all => return AGAIN.negated(),
                0 => {}
                len => return len as isize,
            }
        }
        self.read_backlog(queue, reader.rebuilt())
    }

    #[inline(never)]
    fn read_backlog(&mut self, queue: usize, mut reader: Reader) -> isize {
        self.advance(Outlet::Queue(queue));
        let (backlog, wanted) = (&mut self.queues[queue], reader.room());
        backlog.move_into(&mut reader);
        match backlog.front() {
            _ if reader.room() < wanted => (wanted - reader.room()) as isize,
            Some(Entry { fault: Some(_), .. }) => ERROR_WAITS.negated(),
            Some(_) => 0,
            None => AGAIN.negated(),
        }
    }
}
