//! Completions on their way to a reader: straight into its array if they can, else by a backlog.

use std::collections::VecDeque;

use rxm::Error;

use crate::abi::*;
use crate::state::{Feed, Outlet, State};
use crate::status::{AGAIN, ERROR_WAITS, Errno, INVALID, Result, require};

/// Remote writes need no posted receive, so only this bounds what a peer can make us keep.
const MAX_REMOTE_ENTRIES: usize = 1 << 20;

/// A completion in libfabric's terms.
pub(crate) struct Entry {
    pub(crate) fields: CqEntry,
    pub(crate) source: u64,
    pub(crate) fault: Option<Fault>,
}

pub(crate) struct Fault {
    pub(crate) number: Errno,
    /// The bytes of a truncated message that were dropped.
    pub(crate) overflow: usize,
    pub(crate) cause: Option<Error>,
}

impl From<Errno> for Fault {
    fn from(number: Errno) -> Self {
        Self {
            number,
            overflow: 0,
            cause: None,
        }
    }
}

/// The entries that wait in one completion queue.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(crate) feed: Feed,
    entries: VecDeque<Entry>,
    faults: usize,
}

impl Backlog {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn push(&mut self, mut entry: Entry) {
        if entry.fields.flags & FI_REMOTE_WRITE != 0 && self.entries.len() >= MAX_REMOTE_ENTRIES {
            let overrun = Errno(FI_EOVERRUN);
            let last = self.entries.back().and_then(|last| last.fault.as_ref());
            if last.is_some_and(|fault| fault.number == overrun) {
                return;
            }
            entry.fault = Some(overrun.into());
        }
        self.faults += usize::from(entry.fault.is_some());
        self.entries.push_back(entry);
    }

    /// Takes the oldest error, even from behind successes: a counter may have told of it.
    pub(crate) fn take_fault(&mut self) -> Option<Entry> {
        self.faults = self.faults.checked_sub(1)?;
        let place = self
            .entries
            .iter()
            .position(|entry| entry.fault.is_some())?;
        self.entries.remove(place)
    }

    #[inline(never)]
    fn move_into(&mut self, reader: &mut Reader) {
        while reader.has_room()
            && let Some(entry @ Entry { fault: None, .. }) = self.entries.front()
        {
            reader.push(entry.fields, || entry.source);
            self.entries.pop_front();
        }
        if !self.is_empty() {
            reader.stop();
        }
    }
}

/// The arrays that a program reads into.
pub(crate) struct Reader {
    entries: *mut u8,
    /// May be null.
    sources: *mut u64,
    /// Each format is the start of the next, so its size says it all.
    entry_size: usize,
    len: usize,
    room: usize,
}

impl Reader {
    /// # Safety
    /// `entries` has room for `count` of `entry_size` bytes, and `sources` for `count` addresses,
    /// unless they are null.
    #[inline(always)]
    pub(crate) unsafe fn new(
        entries: *mut u8,
        sources: *mut u64,
        count: usize,
        entry_size: usize,
    ) -> Result<Self> {
        require(count == 0 || !entries.is_null(), INVALID)?;
        Ok(Self {
            entries,
            sources,
            entry_size,
            len: 0,
            room: count,
        })
    }

    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        self.len < self.room
    }

    /// Takes no more, because an older entry has to wait.
    #[inline(always)]
    pub(crate) fn stop(&mut self) {
        self.room = self.len;
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, fields: CqEntry, source: impl FnOnce() -> u64) {
        assert!(self.has_room());
        // SAFETY: there is room for this entry, and only the fields within its size are written.
        unsafe {
            let entry = self
                .entries
                .add(self.len * self.entry_size)
                .cast::<CqEntry>();
            (&raw mut (*entry).op_context).write_unaligned(fields.op_context);
            if self.entry_size > std::mem::offset_of!(CqEntry, flags) {
                (&raw mut (*entry).flags).write_unaligned(fields.flags);
                (&raw mut (*entry).len).write_unaligned(fields.len);
            }
            if self.entry_size > std::mem::offset_of!(CqEntry, buf) {
                (&raw mut (*entry).buf).write_unaligned(fields.buf);
                (&raw mut (*entry).data).write_unaligned(fields.data);
            }
            if self.entry_size > std::mem::offset_of!(CqEntry, tag) {
                (&raw mut (*entry).tag).write_unaligned(fields.tag);
            }
            if !self.sources.is_null() {
                self.sources.add(self.len).write(source());
            }
        }
        self.len += 1;
    }
}

impl State {
    /// `fi_cq_read`.
    #[inline(always)]
    pub(crate) fn read(&mut self, queue: usize, mut reader: Reader) -> Result<usize> {
        let wanted = reader.room;
        if !self.queues[queue].is_empty() {
            self.queues[queue].move_into(&mut reader);
        }
        let (mut index, mut deferred) = (0, false);
        while let Some(&port) = self.queues[queue].feed.ports.get(index) {
            deferred |= self.ports[port].collect(queue, &mut reader, &mut self.queues);
            index += 1;
        }
        match reader.len {
            0 if deferred || !self.queues[queue].is_empty() => self.read_again(
                queue,
                Reader {
                    room: wanted,
                    ..reader
                },
                deferred,
            ),
            0 => Err(AGAIN),
            len => Ok(len),
        }
    }

    /// An endpoint that has a completion at hand does not look at the network. If that one was
    /// not for this reader, it has to be made to.
    #[cold]
    fn read_again(&mut self, queue: usize, mut reader: Reader, advance: bool) -> Result<usize> {
        if advance {
            self.advance(Outlet::Queue(queue));
        }
        let backlog = &mut self.queues[queue];
        backlog.move_into(&mut reader);
        match backlog.entries.front() {
            _ if reader.len > 0 => Ok(reader.len),
            Some(Entry { fault: Some(_), .. }) => Err(ERROR_WAITS),
            Some(_) => Ok(0),
            None => Err(AGAIN),
        }
    }
}
