//! Sharing out the process's locked memory.
//!
//! Queues, packet buffers and grants have to be pinned. The memory of a message does not, since it
//! can be copied instead. So messages get an allowance that leaves room for the rest, and a
//! registration that is only kept for its next use ends when the room is needed.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use arc_swap::ArcSwapOption;
use rxm_verbs::MemoryRegion;
use rxm_verbs::discovery::message_allowance;

/// The bytes that are pinned for messages. The kernel counts for the process, and so does this.
static CHARGED: AtomicU64 = AtomicU64::new(0);
/// The kept registrations, oldest first. Some may belong to memory that has been freed.
static KEPT: Mutex<VecDeque<Weak<Cell>>> = Mutex::new(VecDeque::new());

type Cell = ArcSwapOption<Charged>;

#[derive(Debug)]
struct Charged {
    region: MemoryRegion,
    charge: Option<Charge>,
}

/// A part of [`CHARGED`].
#[derive(Debug)]
struct Charge(u64);

impl Charge {
    fn take(len: usize, allowance: u64) -> Option<Self> {
        // Whole pages are pinned, and the bytes need not start on one.
        let page = rustix::param::page_size() as u64;
        let bytes = (len as u64).next_multiple_of(page) + page;
        let room = allowance.checked_sub(bytes)?;
        let add = |charged| (charged <= room).then_some(charged + bytes);
        while (CHARGED.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add)).is_err() {
            evict_one()?;
        }
        Some(Self(bytes))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        CHARGED.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// A registration that lasts at least as long as this handle.
#[derive(Debug)]
pub struct Pin(Arc<Charged>);

impl Pin {
    /// The registration.
    pub fn region(&self) -> &MemoryRegion {
        &self.0.region
    }
}

/// For a registration that no allowance covers.
impl From<MemoryRegion> for Pin {
    fn from(region: MemoryRegion) -> Self {
        Self(Arc::new(Charged {
            region,
            charge: None,
        }))
    }
}

/// How much messages may pin, or `None` for any amount.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance(Option<u64>);

impl Allowance {
    pub(super) fn under(limit: Option<u64>) -> Self {
        Self(limit.map(message_allowance))
    }

    /// Registers `len` bytes of host memory. `None` means that they do not fit the allowance.
    pub(super) fn pin(
        self,
        len: usize,
        register: impl FnMut() -> Result<MemoryRegion, rxm_verbs::Error>,
    ) -> Option<Result<Pin, rxm_verbs::Error>> {
        let charge = match self.0 {
            Some(allowance) => Some(Charge::take(len, allowance)?),
            None => None,
        };
        let region = with_room(register);
        Some(region.map(|region| Pin(Arc::new(Charged { region, charge }))))
    }
}

/// Runs a call that pins memory. If the limit refuses it, the kept registrations end, and it is
/// run again.
pub(super) fn with_room<T>(
    mut call: impl FnMut() -> Result<T, rxm_verbs::Error>,
) -> Result<T, rxm_verbs::Error> {
    match call() {
        Err(rxm_verbs::Error::LockedMemory { .. }) if std::iter::from_fn(evict_one).count() > 0 => {
            call()
        }
        outcome => outcome,
    }
}

/// Lets go of the oldest kept registration, if there is one. One that is in use ends with its use.
fn evict_one() -> Option<()> {
    let oldest = kept()?.pop_front()?;
    if let Some(cell) = oldest.upgrade() {
        cell.store(None);
    }
    Some(())
}

/// A forked child may have inherited the lock from another thread, so nobody waits for it long.
fn kept() -> Option<MutexGuard<'static, VecDeque<Weak<Cell>>>> {
    (0..1000).find_map(|_| {
        let guard = KEPT.try_lock();
        guard.inspect_err(|_| std::thread::yield_now()).ok()
    })
}

/// The registration that an allocation keeps between messages.
#[derive(Default)]
pub(super) struct Kept(Arc<Cell>);

impl Kept {
    pub(super) fn get(&self) -> Option<Pin> {
        self.0.load_full().map(Pin)
    }

    pub(super) fn set(&self, pin: &Pin) {
        if pin.0.charge.is_none() {
            return self.0.store(Some(pin.0.clone()));
        }
        let Some(mut list) = kept() else { return };
        if list.len() == list.capacity() {
            list.retain(|cell| cell.strong_count() > 0);
            let alive = list.len();
            list.reserve(alive);
        }
        self.0.store(Some(pin.0.clone()));
        list.push_back(Arc::downgrade(&self.0));
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // Another thread's eviction may hold the cell for a moment.
        self.0.store(None);
    }
}
