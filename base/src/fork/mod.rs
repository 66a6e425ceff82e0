//! What a forked child must not inherit.
//!
//! A child that kept a socket or a device would keep a dead parent's connections open and its
//! address taken, and one that kept a ring could take its parent's messages. So in the child, before
//! `fork` returns, each such descriptor and mapping is replaced with one that leads nowhere. Their
//! owners can then be used and dropped as ever, and nobody else notices.
//!
//! That is done for whatever is opened through [`Withheld`].

mod child;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// Entries change together with what they name, under a lock that `fork` takes too.
static WITHHELD: Mutex<List> = Mutex::new(List::EMPTY);

thread_local! {
    /// The lock, while this thread forks.
    static FORKING: Cell<Option<MutexGuard<'static, List>>> = const { Cell::new(None) };
}

struct List {
    descriptors: BTreeSet<RawFd>,
    /// Lengths by address.
    mappings: BTreeMap<usize, usize>,
    /// Those of the descriptors whose mappings a driver makes.
    devices: BTreeSet<RawFd>,
}

impl List {
    const EMPTY: Self = Self {
        descriptors: BTreeSet::new(),
        mappings: BTreeMap::new(),
        devices: BTreeSet::new(),
    };
}

/// What a [`Withheld`] value owns.
#[derive(Clone, Copy, Debug)]
pub enum Entry {
    /// An open descriptor.
    Descriptor(RawFd),
    /// Mapped pages.
    Mapping {
        /// Where they start.
        address: usize,
        /// Their length in bytes.
        len: usize,
    },
    /// An open RDMA device, whose objects live for as long as any process maps one of its queues.
    Device {
        /// The descriptor through which the driver maps its queues.
        commands: RawFd,
        /// The descriptor for async events.
        events: RawFd,
    },
}

/// A descriptor that forked children do not get.
pub type Descriptor = Withheld<OwnedFd>;

/// The owner of a descriptor or a mapping that forked children do not get.
///
/// No thread can fork while the value is made or dropped. So neither may block, nor make or drop
/// another of these, which any verbs object may hold.
#[derive(Debug)]
pub struct Withheld<T> {
    value: ManuallyDrop<T>,
    entry: Entry,
}

impl<T: AsFd> Withheld<T> {
    /// Calls `open`, whose result owns its descriptor. In a child that is never ready, and fails
    /// every write and every call that is meant for a socket or a device.
    pub fn open<E>(open: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        // SAFETY: the value keeps the descriptor that it lends open.
        unsafe { Self::new(open, |value| Entry::Descriptor(value.as_fd().as_raw_fd())) }
    }
}

impl<T> Withheld<T> {
    /// Calls `map`, whose result owns a mapping. A child finds zeros there.
    ///
    /// # Safety
    /// `pages` gives that mapping, which stays in place until the value is dropped. Its users put
    /// up with any contents, as they must if another process can write it.
    pub unsafe fn map<E>(
        map: impl FnOnce() -> Result<T, E>,
        pages: impl FnOnce(&T) -> *mut [u8],
    ) -> Result<Self, E> {
        let name = |value: &T| {
            let pages = pages(value);
            Entry::Mapping {
                address: pages.expose_provenance(),
                len: pages.len(),
            }
        };
        // SAFETY: the caller's promise.
        unsafe { Self::new(map, name) }
    }

    /// Calls `make`, whose result owns what `name` says. It is for objects of a C library.
    ///
    /// # Safety
    /// The descriptors stay open until the value is dropped. A mapping meets the terms of
    /// [`map`](Self::map).
    pub unsafe fn new<E>(
        make: impl FnOnce() -> Result<T, E>,
        name: impl FnOnce(&T) -> Entry,
    ) -> Result<Self, E> {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers may run in any thread at any `fork`. This fails only for lack
            // of memory, and children then inherit everything.
            _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) }
        });
        let mut list = lock();
        let value = ManuallyDrop::new(make()?);
        let entry = name(&value);
        match entry {
            Entry::Descriptor(fd) => _ = list.descriptors.insert(fd),
            Entry::Mapping { address, len } => _ = list.mappings.insert(address, len),
            Entry::Device { commands, events } => {
                list.descriptors.extend([commands, events]);
                list.devices.insert(commands);
            }
        }
        Ok(Self { value, entry })
    }
}

impl<T> Drop for Withheld<T> {
    fn drop(&mut self) {
        let mut list = lock();
        match self.entry {
            Entry::Descriptor(fd) => _ = list.descriptors.remove(&fd),
            Entry::Mapping { address, .. } => _ = list.mappings.remove(&address),
            Entry::Device { commands, events } => {
                list.descriptors.remove(&commands);
                list.descriptors.remove(&events);
                list.devices.remove(&commands);
            }
        }
        // SAFETY: nothing uses the value after this.
        unsafe { ManuallyDrop::drop(&mut self.value) }
    }
}

impl<T> Deref for Withheld<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: AsFd> AsFd for Withheld<T> {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.value.as_fd()
    }
}

fn lock() -> MutexGuard<'static, List> {
    WITHHELD.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before() {
    // A thread that forks from a destructor of its own has no such variable any more.
    _ = FORKING.try_with(|held| held.set(Some(lock())));
}

extern "C" fn in_parent() {
    _ = FORKING.try_with(Cell::take);
}

extern "C" fn in_child() {
    if let Ok(Some(list)) = FORKING.try_with(Cell::take) {
        child::disinherit(&list);
    }
}
