//! Memory that peers may reach by key.

mod access;
mod atomic;
mod further;
mod grant;
mod pool;
mod table;

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use rxm_buffers::{Memory, Region};

pub use self::grant::Grant;
pub use self::pool::{Cell, Pool};
use self::table::Grants;
pub use self::table::is_issued_key;
pub(crate) use self::table::{WINDOW_KEYS, is_window_key};
use crate::verbs::VerbsDevice;
use crate::{Access, Error, ErrorKind};

/// An RDMA device's protection domain.
pub(crate) trait Device: Any + Send + Sync {
    /// Opens exactly `len` bytes at `offset` in `region` to peers, at their own address, until
    /// the result is dropped.
    fn open_to_peers(
        &self,
        region: &Region,
        offset: usize,
        len: usize,
        access: Access,
    ) -> Result<DeviceKey, Error>;

    /// Whether the kernel has removed it.
    fn is_removed(&self) -> bool {
        false
    }

    /// Registers the block around `region` for local use, unless that has been done.
    fn register(&self, region: &Region) -> Result<(), Error>;
}

/// A device's key, and what keeps it valid.
pub(crate) struct DeviceKey {
    pub(crate) rkey: u32,
    pub(crate) _registration: Box<dyn Send + Sync>,
}

/// Owns registrations and keys. Clones are the same domain, and endpoints may share one: a key
/// then works through each of them, on every transport.
#[derive(Clone, Default)]
pub struct Domain(Arc<Shared>);

#[derive(Default)]
struct Shared {
    device: Option<Box<dyn Device>>,
    /// The devices that its endpoints have added as rails. The first of them has the number 1.
    further: Mutex<Vec<VerbsDevice>>,
    /// Software access holds the read lock while it touches memory, so that a revocation, which
    /// needs the write lock, waits for it.
    grants: RwLock<Grants>,
    /// Makes atomics indivisible for the endpoints of this domain and the grants' owners.
    atomics: Mutex<()>,
}

impl Domain {
    /// A domain without an RDMA device, for TCP and shared memory.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn on_device(device: impl Device) -> Self {
        let device: Option<Box<dyn Device>> = Some(Box::new(device));
        Self(Arc::new(Shared {
            device,
            ..Shared::default()
        }))
    }

    pub(crate) fn device<D: Device>(&self) -> Option<&D> {
        (self.0.device.as_deref()? as &dyn Any).downcast_ref()
    }

    /// Registers memory now, and not when it is first used. This is how to learn whether the
    /// device accepts a dma-buf, or whether the locked-memory limit allows a buffer.
    pub fn register(&self, memory: &Memory) -> Result<(), Error> {
        match &self.0.device {
            Some(device) => memory
                .regions()
                .iter()
                .try_for_each(|part| device.register(part)),
            None if memory.is_device() => Err(needs_a_device()),
            None => Ok(()),
        }
    }

    fn grants(&self) -> RwLockReadGuard<'_, Grants> {
        self.0.grants.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn grants_mut(&self) -> RwLockWriteGuard<'_, Grants> {
        self.0
            .grants
            .write()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_atomics(&self) -> MutexGuard<'_, ()> {
        self.0
            .atomics
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Domain")
            .field("has_device", &self.0.device.is_some())
            .finish()
    }
}

fn needs_a_device() -> Error {
    let text = "device memory needs an RDMA device that accepts dma-bufs, and this domain has none";
    Error::new(ErrorKind::Unsupported, text)
}
