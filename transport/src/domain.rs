//! Memory that peers may reach by key.

use std::any::Any;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use hashbrown::HashMap;
use rxm_buffers::{Memory, Region};

use crate::remote::bounds_within;
use crate::{Access, Error, ErrorKind, Failure, RemoteKey};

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
    /// Software access holds the read lock while it touches memory, so that a revocation, which
    /// needs the write lock, waits for it.
    grants: RwLock<Grants>,
    /// Makes atomics indivisible for the endpoints of this domain and the grants' owners.
    atomics: Mutex<()>,
}

#[derive(Default)]
struct Grants {
    by_key: HashMap<u64, Granted>,
    issued: u64,
    secret: RandomState,
}

struct Granted {
    range: RemoteKey,
    access: Access,
    /// Zero for device memory, which software must not touch.
    host_address: usize,
    turns: Arc<Turns>,
}

/// Keeps this process's threads from writing a grant's bytes while another uses them, which would
/// be a data race. It is the last lock to be taken.
#[derive(Default)]
struct Turns(RwLock<()>);

impl Turns {
    fn take<R>(&self, access: Access, touch: impl FnOnce() -> R) -> R {
        let (_shared, _sole);
        match access {
            Access::Read => _shared = self.0.read().unwrap_or_else(PoisonError::into_inner),
            _ => _sole = self.0.write().unwrap_or_else(PoisonError::into_inner),
        }
        touch()
    }
}

/// The top byte of the keys that TCP and shared memory give to exposures. No grant has it.
pub(crate) const EXPOSURE_KEYS: u64 = 0xfe << 56;

#[inline]
pub(crate) fn is_exposure_key(key: u64) -> bool {
    key >> 56 == EXPOSURE_KEYS >> 56
}

impl Grants {
    fn unused_key(&mut self, rkey: Option<u32>) -> u64 {
        loop {
            self.issued += 1;
            let random = self.secret.hash_one(self.issued) >> 1;
            let key = rkey.map_or(random, |rkey| random >> 32 << 32 | u64::from(rkey));
            if !self.by_key.contains_key(&key) {
                return key;
            }
        }
    }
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

    /// Lets any peer that has the key reach `part` of a buffer, until the grant is revoked or
    /// dropped.
    pub fn grant(
        &self,
        memory: impl Into<Memory>,
        part: impl RangeBounds<usize>,
        access: Access,
    ) -> Result<Grant, Failure> {
        self.grant_part(memory.into(), &part, access, None)
    }

    /// Grants a whole buffer under a key of the caller's, with its first byte at `address`, so
    /// that peers need not be told either. An RDMA device chooses both itself, so a domain with
    /// one fails with `Unsupported`. A key that is taken fails with `AddressInUse`, and one whose
    /// top byte is `0xfe` with `InvalidInput`.
    pub fn grant_as(
        &self,
        memory: impl Into<Memory>,
        access: Access,
        key: u64,
        address: u64,
    ) -> Result<Grant, Failure> {
        let memory = memory.into();
        let error = if self.0.device.is_some() {
            let text = "an RDMA device chooses its keys and addresses itself";
            Error::new(ErrorKind::Unsupported, text)
        } else if is_exposure_key(key) {
            let text = format_args!("the key {key:#x} is reserved, like all that start with 0xfe");
            Error::new(ErrorKind::InvalidInput, text)
        } else {
            let len = memory.len() as u64;
            return self.grant_part(memory, &(..), access, Some(RemoteKey { address, len, key }));
        };
        Err(Failure::new(error, memory))
    }

    fn grant_part(
        &self,
        memory: Memory,
        part: &impl RangeBounds<usize>,
        access: Access,
        chosen: Option<RemoteKey>,
    ) -> Result<Grant, Failure> {
        match self.open_part(&memory, part, access, chosen) {
            Ok(entry) => Ok(Grant { entry, memory }),
            Err(error) => Err(Failure::new(error, memory)),
        }
    }

    fn open_part(
        &self,
        memory: &Memory,
        part: &impl RangeBounds<usize>,
        access: Access,
        chosen: Option<RemoteKey>,
    ) -> Result<Entry, Error> {
        let invalid = |text| Error::new(ErrorKind::InvalidInput, text);
        let [region] = memory.regions() else {
            return Err(invalid("a grant covers one buffer, not a list"));
        };
        let (start, end) = bounds_within(part, region.len() as u64)
            .ok_or_else(|| invalid("the range to grant is not inside the buffer"))?;
        if access != Access::Read && !memory.is_writable() {
            return Err(invalid("read-only memory cannot be granted for writing"));
        }
        let (offset, len) = (start as usize, (end - start) as usize);
        let device_key = match &self.0.device {
            Some(device) if len > 0 => Some(device.open_to_peers(region, offset, len, access)?),
            None if memory.is_device() => return Err(needs_a_device()),
            _ => None,
        };

        let address = region.as_ptr().wrapping_add(offset).expose_provenance();
        let host_address = if memory.is_device() { 0 } else { address };
        let mut grants = self
            .0
            .grants
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        let range = chosen.unwrap_or_else(|| RemoteKey {
            address: address as u64,
            len: len as u64,
            key: grants.unused_key(device_key.as_ref().map(|key| key.rkey)),
        });
        let turns = Arc::default();
        let granted = Granted {
            range,
            access,
            host_address,
            turns: Arc::clone(&turns),
        };
        if grants.by_key.try_insert(range.key, granted).is_err() {
            let text = format_args!("another grant has the key {:#x}", range.key);
            return Err(Error::new(ErrorKind::AddressInUse, text));
        }
        Ok(Entry {
            domain: self.clone(),
            key: range,
            host_address,
            turns,
            _device_key: device_key,
        })
    }

    /// Calls `touch` with the first byte of `range`, if a grant of host memory covers the range
    /// and allows `access`. The grant outlives the call, and no other thread races with it. A device
    /// may still use the bytes, so no reference to them may be made. A transfer in several steps
    /// asks again for each.
    pub(crate) fn with_granted<R>(
        &self,
        range: RemoteKey,
        access: Access,
        touch: impl FnOnce(*mut u8) -> R,
    ) -> Option<R> {
        let grants = self.0.grants.read().unwrap_or_else(PoisonError::into_inner);
        let granted = grants.by_key.get(&range.key)?;
        let offset = granted.range.offset_of(range)?;
        let address = granted.host_address + offset as usize;
        let touch = || touch(std::ptr::with_exposed_provenance_mut(address));
        (granted.host_address != 0 && granted.access.allows(access))
            .then(|| granted.turns.take(access, touch))
    }

    /// Acts for a peer on granted memory in one indivisible step: gathers `ranges` into `values`,
    /// lets `change` work on them, and stores them back unless `access` is only reading.
    ///
    /// Returns `false`, and changes nothing, if a range is not granted with that access or
    /// `values` is not as long as the ranges together.
    pub fn update(
        &self,
        ranges: &[RemoteKey],
        access: Access,
        values: &mut [u8],
        change: impl FnOnce(&mut [u8]),
    ) -> bool {
        let _indivisible = self.lock_atomics();
        let total = ranges
            .iter()
            .try_fold(0u64, |sum, range| sum.checked_add(range.len));
        if total != Some(values.len() as u64) || !self.copy(ranges, access, values, false) {
            return false;
        }
        change(values);
        access == Access::Read || self.copy(ranges, access, values, true)
    }

    fn copy(
        &self,
        ranges: &[RemoteKey],
        access: Access,
        mut values: &mut [u8],
        store: bool,
    ) -> bool {
        ranges.iter().all(|&range| {
            let (part, rest) = std::mem::take(&mut values).split_at_mut(range.len as usize);
            values = rest;
            let touch = |granted: *mut u8| {
                let ours = part.as_mut_ptr();
                let (from, to) = if store {
                    (ours, granted)
                } else {
                    (granted, ours)
                };
                // SAFETY: `with_granted` keeps `range.len` bytes alive, and writable if we store.
                // No reference points at granted bytes, so `part` cannot overlap them.
                unsafe { std::ptr::copy_nonoverlapping(from, to, part.len()) }
            };
            self.with_granted(range, access, touch).is_some()
        })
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

/// A buffer that peers can reach. Its bytes can be copied in and out, but not borrowed, since a
/// peer may change them at any moment.
#[must_use = "dropping a grant revokes it"]
pub struct Grant {
    // Declared first, so that access ends before the memory is freed.
    entry: Entry,
    memory: Memory,
}

struct Entry {
    domain: Domain,
    key: RemoteKey,
    host_address: usize,
    turns: Arc<Turns>,
    _device_key: Option<DeviceKey>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let _between_atomics = self.domain.lock_atomics();
        let mut grants = self
            .domain
            .0
            .grants
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        grants.by_key.remove(&self.key.key);
    }
}

impl Grant {
    /// What a peer needs in order to reach the granted part.
    pub fn key(&self) -> RemoteKey {
        self.entry.key
    }

    /// Ends all remote access, and then hands the whole buffer back. A transfer that is under way
    /// fails.
    pub fn revoke(self) -> Memory {
        drop(self.entry);
        self.memory
    }

    /// Copies out the bytes at `offset` in the granted part. It sees an atomic whole or not at
    /// all, but may see part of a remote write that has not completed.
    pub fn load(&self, offset: usize, to: &mut [u8]) -> Result<(), Error> {
        let from = self.host_address(offset, to.len())?;
        let _indivisible = self.entry.domain.lock_atomics();
        // SAFETY: the range is inside host memory that `self` owns and lends to nobody, and no
        // thread writes it during our turn. A device that does changes only which bytes we get.
        self.entry.turns.take(Access::Read, || unsafe {
            std::ptr::copy_nonoverlapping(from, to.as_mut_ptr(), to.len())
        });
        Ok(())
    }

    /// Overwrites the bytes at `offset` in the granted part.
    pub fn store(&self, offset: usize, from: &[u8]) -> Result<(), Error> {
        let to = self.host_address(offset, from.len())?;
        if !self.memory.is_writable() {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "the granted memory is read-only",
            ));
        }
        let _indivisible = self.entry.domain.lock_atomics();
        // SAFETY: as in `load`. The memory is writable, and no thread reads it during this turn.
        self.entry.turns.take(Access::Write, || unsafe {
            std::ptr::copy_nonoverlapping(from.as_ptr(), to, from.len())
        });
        Ok(())
    }

    fn host_address(&self, offset: usize, len: usize) -> Result<*mut u8, Error> {
        if self.memory.is_device() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the CPU cannot reach device memory",
            ));
        }
        let end = offset.checked_add(len);
        if end.is_none_or(|end| end as u64 > self.key().len) {
            let text = "the range is not inside the grant";
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        let address = self.entry.host_address + offset;
        Ok(std::ptr::with_exposed_provenance_mut(address))
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Grant({} bytes)", self.key().len)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    /// Whether `second`, in another thread, ends while a transfer with `access` touches the grant.
    fn overlaps(access: Access, patience: Duration, second: fn(&Domain, &Grant)) -> bool {
        let domain = Domain::new();
        let grant = domain.grant(vec![0; 8], .., Access::ReadWrite).unwrap();
        let (done, ended) = mpsc::channel();
        std::thread::scope(|scope| {
            let first = |_| {
                scope.spawn(|| {
                    second(&domain, &grant);
                    done.send(()).unwrap();
                });
                ended.recv_timeout(patience).is_ok()
            };
            domain.with_granted(grant.key(), access, first).unwrap()
        })
    }

    #[test]
    fn only_readers_touch_a_grant_at_the_same_time() {
        let load = |_: &Domain, grant: &Grant| grant.load(0, &mut [0; 8]).unwrap();
        let store = |_: &Domain, grant: &Grant| grant.store(0, &[1; 8]).unwrap();
        let write = |domain: &Domain, grant: &Grant| {
            domain
                .with_granted(grant.key(), Access::Write, drop)
                .unwrap()
        };
        let moment = Duration::from_millis(50);
        assert!(!overlaps(Access::Write, moment, load));
        assert!(!overlaps(Access::Write, moment, write));
        assert!(!overlaps(Access::Read, moment, store));
        assert!(overlaps(Access::Read, Duration::from_secs(60), load));
    }
}
