//! Opening a buffer to peers, and taking it back.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use rxm_base::Counter;
use rxm_buffers::{Memory, Region, copy_racing};

use super::further::FurtherKeys;
use super::table::{Granted, Turns, is_window_key};
use super::{DeviceKey, needs_a_device};
use crate::remote::bounds_within;
use crate::verbs::leak;
use crate::{Access, Domain, Error, ErrorKind, Failure, RemoteKey};

impl Domain {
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
        } else if is_window_key(key) {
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
        let (region, offset, len) = locate(memory, part, access)?;
        let device_key = match &self.0.device {
            Some(device) if len > 0 => match device.open_to_peers(region, offset, len, access) {
                // Sessions may have failed over, and reach the grant in other ways.
                Err(_) if device.is_removed() => None,
                opened => Some(opened?),
            },
            None if memory.is_device() => return Err(needs_a_device()),
            _ => None,
        };

        let address = region.as_ptr().wrapping_add(offset).expose_provenance();
        let host_address = if memory.is_device() { 0 } else { address };
        let mut grants = self.grants_mut();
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
            writes: None,
            further: FurtherKeys::new(region.block()),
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
            device_key,
            is_listed: true,
        })
    }
}

/// The buffer, offset and length of a part that can be granted with `access`.
fn locate<'a>(
    memory: &'a Memory,
    part: &impl RangeBounds<usize>,
    access: Access,
) -> Result<(&'a Region, usize, usize), Error> {
    let invalid = |text| Error::new(ErrorKind::InvalidInput, text);
    let [region] = memory.regions() else {
        return Err(invalid("a grant covers one buffer, not a list"));
    };
    let (start, end) = bounds_within(part, region.len() as u64)
        .ok_or_else(|| invalid("the range to grant is not inside the buffer"))?;
    if access != Access::Read && !memory.is_writable() {
        return Err(invalid("read-only memory cannot be granted for writing"));
    }
    Ok((region, start as usize, (end - start) as usize))
}

/// A buffer that peers can reach. Its bytes can be copied in and out, but not borrowed, since a
/// peer may change them at any moment.
#[must_use = "dropping a grant revokes it"]
pub struct Grant {
    entry: Entry,
    memory: Memory,
}

struct Entry {
    domain: Domain,
    key: RemoteKey,
    host_address: usize,
    turns: Arc<Turns>,
    device_key: Option<DeviceKey>,
    is_listed: bool,
}

impl Entry {
    /// Takes it out of the domain's table, the first time.
    fn unlist(&mut self) -> Option<Granted> {
        std::mem::take(&mut self.is_listed).then_some(())?;
        let _between_atomics = self.domain.lock_atomics();
        self.domain.grants_mut().by_key.remove(&self.key.key)
    }
}

impl Grant {
    pub(super) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Puts another handle to the same bytes in place of its own.
    pub(super) fn convert(&mut self, convert: impl FnOnce(Memory) -> Memory) {
        self.memory = convert(std::mem::take(&mut self.memory));
    }

    /// What a peer needs in order to reach the granted part.
    pub fn key(&self) -> RemoteKey {
        self.entry.key
    }

    /// Counts each later write and each atomic that is no read, in place of any earlier counter. Only
    /// those count that come through an endpoint which was built to count remote access.
    pub fn count_writes(&self, counter: &Counter) {
        if let Some(granted) = self
            .entry
            .domain
            .grants_mut()
            .by_key
            .get_mut(&self.key().key)
        {
            granted.writes = Some(counter.clone());
        }
    }

    /// Ends all remote access, and then hands the whole buffer back. A transfer that is under way
    /// fails. If an RDMA driver refuses to end the access, the buffer is leaked, that is logged, and
    /// the result is `Memory::None`.
    pub fn revoke(self) -> Memory {
        self.try_revoke().unwrap_or_default()
    }

    /// Like [`revoke`](Self::revoke), with an error for a buffer that had to be leaked.
    pub fn try_revoke(mut self) -> Result<Memory, Error> {
        self.end_access()?;
        Ok(std::mem::take(&mut self.memory))
    }

    fn end_access(&mut self) -> Result<(), Error> {
        let ended = rxm_verbs::release((self.entry.unlist(), self.entry.device_key.take()));
        ended.map_err(|cause| leak(std::mem::take(&mut self.memory), &cause))
    }

    /// Copies out the bytes at `offset` in the granted part. It sees an atomic whole or not at
    /// all, but may see part of a remote write that has not completed.
    pub fn load(&self, offset: usize, to: &mut [u8]) -> Result<(), Error> {
        let from = self.host_address(offset, to.len())?;
        let _indivisible = self.entry.domain.lock_atomics();
        // SAFETY: the range is inside host memory that `self` owns and lends to nobody, and no
        // thread writes it during our turn. A device that does changes only which bytes we get.
        self.entry.turns.take(Access::Read, || unsafe {
            copy_racing(from, to.as_mut_ptr(), to.len())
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
            copy_racing(from.as_ptr(), to, from.len())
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

impl Drop for Grant {
    fn drop(&mut self) {
        // The driver's refusal has been logged.
        _ = self.end_access();
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Grant({} bytes)", self.key().len)
    }
}
