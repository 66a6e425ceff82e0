//! What a forked child must not inherit.
//!
//! A child that kept a socket would keep a dead parent's connections open and its address taken,
//! and one that kept a ring could take its parent's messages. So in the child, before `fork`
//! returns, each such descriptor and mapping is replaced with one that leads nowhere. Their owners
//! can then be used and dropped as ever, and nobody else notices.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use memmap2::MmapRaw;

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
}

impl List {
    const EMPTY: Self = Self {
        descriptors: BTreeSet::new(),
        mappings: BTreeMap::new(),
    };
}

#[derive(Clone, Copy)]
enum Entry {
    Descriptor(RawFd),
    Mapping { address: usize, len: usize },
}

/// The owner of a descriptor or a mapping that forked children do not get.
pub(crate) struct Withheld<T> {
    value: ManuallyDrop<T>,
    entry: Entry,
}

pub(crate) type Descriptor = Withheld<OwnedFd>;

impl<T: AsFd> Withheld<T> {
    /// Calls `open`, during which no thread can fork. It must not block, or make another of these.
    pub(crate) fn open<E>(open: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        Self::new(open, |value| Entry::Descriptor(value.as_fd().as_raw_fd()))
    }
}

impl Withheld<MmapRaw> {
    /// Like [`open`](Self::open), for a writable mapping. A child finds zeros there.
    pub(crate) fn map<E>(map: impl FnOnce() -> Result<MmapRaw, E>) -> Result<Self, E> {
        Self::new(map, |map| Entry::Mapping {
            address: map.as_ptr().expose_provenance(),
            len: map.len(),
        })
    }
}

impl<T> Withheld<T> {
    fn new<E>(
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

/// Only makes system calls, since other threads may have been in the middle of anything.
extern "C" fn in_child() {
    let Ok(Some(list)) = FORKING.try_with(Cell::take) else {
        return;
    };
    for (&address, &len) in &list.mappings {
        let address = std::ptr::with_exposed_provenance_mut(address);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the range is a live mapping of ours, and stays readable and writable. A peer
        // could write it at any time, so its users put up with any contents.
        unsafe {
            libc::mmap(
                address,
                len,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            )
        };
    }
    replace_all(&list.descriptors);
}

/// Makes each descriptor an eventfd that is never ready, and fails every call meant for a socket.
fn replace_all(descriptors: &BTreeSet<RawFd>) {
    let Some(&first) = descriptors.first() else {
        return;
    };
    // SAFETY: the descriptors are open and ours, and each is open again at the end, so its owner
    // still closes only its own. No other thread exists to take a number meanwhile. Closing the
    // first makes room for the eventfd in a process that has none to spare.
    unsafe {
        libc::close(first);
        let inert = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        for &fd in descriptors.iter().filter(|&&fd| fd != inert) {
            libc::dup3(inert, fd, libc::O_CLOEXEC);
        }
        if inert != first {
            libc::close(inert);
        }
    }
}
