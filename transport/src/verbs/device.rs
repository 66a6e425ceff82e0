//! A domain's RDMA device, and the registration of memory on it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rxm_buffers::{Block, Region, SlabPool};
use rxm_verbs::discovery::locked_memory_limit;
use rxm_verbs::{Access as Rights, Context, MemoryRegion, ProtectionDomain};

use super::async_events::{AsyncEvents, Subscribers};
use super::explain;
use super::pins::{Allowance, Kept, Pin, with_room};
use crate::domain::{Device, DeviceKey};
use crate::{Access, Error, ErrorKind};

/// The protection domain behind a [`Domain`](crate::Domain), on one device. Clones share it.
#[derive(Clone, Debug)]
pub struct VerbsDevice {
    domain: ProtectionDomain,
    /// Tells this device's registrations from those that others attached to the same block.
    id: u64,
    allowance: Allowance,
    subscribers: Arc<Subscribers>,
}

/// The key with which the device reaches some local memory.
#[derive(Debug)]
#[non_exhaustive]
pub struct LocalKey {
    /// What to put in a work request.
    pub lkey: u32,
    /// Keeps the key working, unless the memory is registered for good.
    pub pin: Option<Pin>,
}

impl From<Pin> for LocalKey {
    fn from(pin: Pin) -> Self {
        Self {
            lkey: pin.region().lkey(),
            pin: Some(pin),
        }
    }
}

/// The registration of a whole block.
pub(super) enum Whole<'a> {
    Lasting(&'a MemoryRegion),
    Kept(Pin),
}

impl Whole<'_> {
    pub(super) fn region(&self) -> &MemoryRegion {
        match self {
            Self::Lasting(region) => region,
            Self::Kept(pin) => pin.region(),
        }
    }

    pub(super) fn into_pin(self) -> Option<Pin> {
        match self {
            Self::Lasting(_) => None,
            Self::Kept(pin) => Some(pin),
        }
    }
}

impl VerbsDevice {
    pub(crate) fn open(name: &str) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let domain = Context::open(name).and_then(|context| ProtectionDomain::new(&context));
        Ok(Self {
            domain: domain.map_err(explain)?,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            allowance: Allowance::under(locked_memory_limit()),
            subscribers: Arc::default(),
        })
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        self.domain.context().name()
    }

    /// The protection domain, and through it the device.
    pub fn protection_domain(&self) -> &ProtectionDomain {
        &self.domain
    }

    pub(super) fn is_iwarp(&self) -> bool {
        self.domain.context().limits().iwarp
    }

    /// The registration for local use that lasts as long as `block`, made now if it has none.
    pub fn registration<'a>(&self, block: &'a Block) -> Result<&'a MemoryRegion, Error> {
        if let Some(lasting) = block.attachment(self.id) {
            return Ok(lasting);
        }
        let region = with_room(|| self.register_block(block));
        Ok(block.attach(self.id, region.map_err(refusal(block.size()))?))
    }

    fn register_block(&self, block: &Block) -> Result<MemoryRegion, rxm_verbs::Error> {
        let mut rights = Rights::empty();
        rights.set(Rights::LOCAL_WRITE, block.is_writable());
        rights.set(Rights::MW_BIND, self.can_bind_windows(block));
        // SAFETY: no remote right is given.
        unsafe { self.register_range(Some(block), block.base(), block.size(), rights) }
    }

    pub(super) fn existing_registration<'a>(&self, block: &'a Block) -> Option<Whole<'a>> {
        let lasting = block.attachment(self.id).map(Whole::Lasting);
        lasting.or_else(|| block.attachment::<Kept>(self.id)?.get().map(Whole::Kept))
    }

    /// A registration of all of `block` for a message, if it has one or there is room for one.
    pub(super) fn whole<'a>(&self, block: &'a Block) -> Option<Whole<'a>> {
        self.existing_registration(block).or_else(|| {
            let register = || self.register_block(block);
            let pin = self
                .allowance_for(Some(block))
                .pin(block.size(), register)?
                .ok()?;
            block.attach(self.id, Kept::default()).set(&pin);
            Some(Whole::Kept(pin))
        })
    }

    /// Device memory does not count as locked.
    fn allowance_for(&self, block: Option<&Block>) -> Allowance {
        match block.and_then(Block::dma_buf_fd) {
            Some(_) => Allowance::under(None),
            None => self.allowance,
        }
    }

    pub(super) fn can_bind_windows(&self, block: &Block) -> bool {
        self.domain.context().limits().memory_windows && block.dma_buf_fd().is_none()
    }

    /// A key for `part` of `region`, which is not empty. Foreign memory is registered for this use
    /// alone, and so is part of a block that is too large to pin whole. `OutOfResources` means that
    /// the bytes have to be copied instead.
    pub fn local_key(
        &self,
        region: &Region,
        part: Range<usize>,
        device_writes: bool,
    ) -> Result<LocalKey, Error> {
        if let Some(whole) = region.block().and_then(|block| self.whole(block)) {
            return Ok(LocalKey {
                lkey: whole.region().lkey(),
                pin: whole.into_pin(),
            });
        }
        let mut rights = Rights::empty();
        rights.set(Rights::LOCAL_WRITE, device_writes);
        // SAFETY: no remote right is given.
        Ok(unsafe { self.pin_part(region, part, rights) }?.into())
    }

    /// Like [`open_part`](Self::open_part), within the allowance for messages.
    ///
    /// # Safety
    /// The same.
    pub(super) unsafe fn open_for_message(
        &self,
        region: &Region,
        part: Range<usize>,
        access: Access,
    ) -> Result<Pin, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.pin_part(region, part, rights_for(access)) }
    }

    /// # Safety
    /// As for [`ProtectionDomain::register`].
    unsafe fn pin_part(
        &self,
        region: &Region,
        part: Range<usize>,
        rights: Rights,
    ) -> Result<Pin, Error> {
        let block = region.block().map(Arc::as_ref);
        let start = region.as_ptr().wrapping_add(part.start);
        // SAFETY: the caller's promise.
        let register = || unsafe { self.register_or_copy(block, start, part.len(), rights) };
        let allowance = self.allowance_for(block);
        let pinned = allowance.pin(part.len(), register).ok_or_else(|| {
            let text = "the message does not fit the locked-memory limit; raise `ulimit -l`";
            Error::new(ErrorKind::OutOfResources, text)
        })?;
        let is_host = region.block().is_none_or(|it| it.dma_buf_fd().is_none());
        pinned.map_err(|error| match error {
            // Such a message is copied, like one that does not fit.
            rxm_verbs::Error::Unsupported { .. } if is_host => {
                Error::new(ErrorKind::OutOfResources, error)
            }
            error => refusal(part.len())(error),
        })
    }

    /// Lets peers reach exactly `part` of `region`, at its own address, until the result is dropped.
    ///
    /// # Safety
    /// The part lies inside the region. Until the result is dropped its buffer stays alive and is
    /// lent to nobody, and it is writable unless `access` is only reading.
    pub unsafe fn open_part(
        &self,
        region: &Region,
        part: Range<usize>,
        access: Access,
    ) -> Result<MemoryRegion, Error> {
        let start = region.as_ptr().wrapping_add(part.start);
        // SAFETY: the caller's promise.
        unsafe { self.open_range(region.block().map(Arc::as_ref), start, part.len(), access) }
    }

    /// # Safety
    /// As for [`ProtectionDomain::register`]. The bytes lie in `block`, if there is one.
    unsafe fn register_or_copy(
        &self,
        block: Option<&Block>,
        start: *mut u8,
        len: usize,
        rights: Rights,
    ) -> Result<MemoryRegion, rxm_verbs::Error> {
        // SAFETY: the caller's promise.
        let mut outcome = unsafe { self.register_range(block, start, len, rights) };
        let is_immutable = block.is_some_and(|block| !block.is_writable() && !block.is_foreign());
        if is_immutable
            && outcome
                .as_ref()
                .is_err_and(|error| error.errno() == libc::EFAULT)
        {
            // SAFETY: the block keeps these bytes of host memory alive, and they never change.
            let bytes = unsafe { std::slice::from_raw_parts(start, len) };
            let for_peers = rights.contains(Rights::REMOTE_READ);
            outcome = self.domain.register_copy(bytes, for_peers);
        }
        outcome
    }

    /// # Safety
    /// As for [`ProtectionDomain::register`].
    unsafe fn register_range(
        &self,
        block: Option<&Block>,
        start: *mut u8,
        len: usize,
        rights: Rights,
    ) -> Result<MemoryRegion, rxm_verbs::Error> {
        // In a dma-buf, `start` is an offset, and also serves as the device's address for it.
        let offset = start.addr() as u64;
        // SAFETY: the caller's promise.
        unsafe {
            match block.and_then(Block::dma_buf_fd) {
                Some((fd, _)) => self.domain.register_dmabuf(fd, offset, len, offset, rights),
                None => self.domain.register(start, len, rights),
            }
        }
    }

    /// Like [`open_part`](Self::open_part), for the `len` bytes at `start`.
    ///
    /// # Safety
    /// The same. The bytes lie in `block`, if there is one.
    pub(crate) unsafe fn open_range(
        &self,
        block: Option<&Block>,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<MemoryRegion, Error> {
        // SAFETY: the caller's promise.
        with_room(|| unsafe { self.register_or_copy(block, start, len, rights_for(access)) })
            .map_err(refusal(len))
    }

    /// Adds registered buffers to `pool`.
    pub(super) fn grow(&self, pool: &mut SlabPool, count: usize) -> Result<(), Error> {
        let register = |block: &Block| {
            Ok(self
                .registration(block)
                .map_err(std::io::Error::other)?
                .lkey())
        };
        pool.grow(count, register).map_err(|error: std::io::Error| {
            error
                .downcast()
                .unwrap_or_else(|error| Error::system("mapping packet buffers", error))
        })
    }

    pub(super) fn subscribe(&self) -> Result<AsyncEvents, Error> {
        AsyncEvents::new(self.domain.context(), &self.subscribers)
    }
}

fn refusal(len: usize) -> impl FnOnce(rxm_verbs::Error) -> Error {
    move |error| explain(error).about(format_args!("registering {len} bytes"))
}

/// A device takes remote writes only to memory that it may write itself.
fn rights_for(access: Access) -> Rights {
    let mut rights = remote_rights(access);
    rights.set(Rights::LOCAL_WRITE, access != Access::Read);
    rights
}

pub(super) fn remote_rights(access: Access) -> Rights {
    match access {
        Access::Read => Rights::REMOTE_READ,
        Access::Write => Rights::REMOTE_WRITE,
        Access::ReadWrite => Rights::REMOTE_READ | Rights::REMOTE_WRITE,
    }
}

impl Device for VerbsDevice {
    fn open_to_peers(
        &self,
        region: &Region,
        offset: usize,
        len: usize,
        access: Access,
    ) -> Result<DeviceKey, Error> {
        // SAFETY: a grant owns the checked buffer, never lends it, and drops this key first.
        let opened = unsafe { self.open_part(region, offset..offset + len, access) }?;
        Ok(DeviceKey {
            rkey: opened.rkey(),
            _registration: Box::new(opened),
        })
    }

    fn is_removed(&self) -> bool {
        self.domain.context().is_removed()
    }

    fn register(&self, region: &Region) -> Result<(), Error> {
        match region.block() {
            Some(block) if block.size() > 0 => self.registration(block).map(drop),
            _ => Ok(()),
        }
    }
}
