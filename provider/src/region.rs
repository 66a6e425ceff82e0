//! Memory regions. No operation needs one locally; it opens memory to peers, or saves a device
//! from registering the same memory for each large operation.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use rxm::{Access, Buffer, ErrorKind, Grant, Memory, SharedBuffer};
use rxm_buffers::Block;
use slab::Slab;

use crate::abi::*;
use crate::arguments::{Out, array};
use crate::domain::{Domain, Member, Shared};
use crate::endpoint::Endpoint;
use crate::handle::{Handle, Object, Other};
use crate::status::*;

const FILLED: u64 = FI_RECV | FI_READ | FI_REMOTE_WRITE;
const ANY_ACCESS: u64 = FILLED | FI_SEND | FI_WRITE | FI_REMOTE_READ;

/// So few bytes are cheaper to copy than a registration is to share.
pub(crate) const ALWAYS_COPIED: usize = 256;

/// A region's part of the state.
pub(crate) struct Registration {
    grant: Option<Grant>,
    /// Keeps the device's registration, from the first operation that needs one.
    block: Option<Arc<Block>>,
}

impl Registration {
    /// # Safety
    /// The memory stays mapped, and valid for the access asked for, until this is dropped.
    unsafe fn new(domain: &Shared, part: IoVec, attributes: &MrAttr) -> Result<Self> {
        let writable = attributes.access & FILLED != 0;
        // SAFETY: the caller's promise. An operation that shares the block for longer reaches only
        // its own part, which it has a promise for.
        let block = |_| unsafe { Block::foreign(part.iov_base, part.iov_len, writable) };
        Ok(Self {
            // SAFETY: the caller's promise.
            grant: unsafe { grant(domain, part, attributes) }?,
            block: domain.memory.verbs_device().map(block),
        })
    }

    /// What peers name it by, if they may reach it.
    fn key(&self) -> Option<u64> {
        Some(self.grant.as_ref()?.key().key)
    }
}

/// The block of the region that `descriptor` names, if that covers `part`. A descriptor is a number
/// and not a pointer, so one that is stale or was never set does no harm.
#[inline(always)]
pub(crate) fn block_for(
    regions: &Slab<Registration>,
    descriptor: usize,
    part: IoVec,
    fills: bool,
) -> Option<Arc<Block>> {
    if part.iov_len <= ALWAYS_COPIED {
        return None;
    }
    let block = regions.get(descriptor.checked_sub(1)?)?.block.as_ref()?;
    let offset = part.iov_base.addr().checked_sub(block.base().addr())?;
    let covers = offset.checked_add(part.iov_len)? <= block.size();
    (covers && (block.is_writable() || !fills)).then(|| block.clone())
}

pub(crate) struct Region(Member);

impl Object for Region {
    type Head = FidMr;
    const CLASS: usize = FI_CLASS_MR;

    fn close(&self) -> Result<()> {
        self.0
            .domain
            .enter(|state| drop(state.regions.remove(self.0.key)));
        Ok(())
    }

    /// A region works through every endpoint of its domain, from the start.
    fn bind(&self, other: Other<'_>, flags: u64) -> Result<()> {
        other
            .get::<Endpoint>()
            .ok_or(NOT_OFFERED)?
            .member
            .key_in(&self.0.domain)?;
        check_flags(flags, 0)
    }

    unsafe fn control(&self, command: c_int, _: *mut c_void) -> Result<()> {
        require(command == FI_ENABLE, NOT_OFFERED)
    }
}

/// # Safety
/// The memory stays valid for that access until the grant is dropped.
unsafe fn grant(domain: &Shared, part: IoVec, attributes: &MrAttr) -> Result<Option<Grant>> {
    let access = match attributes.access & (FI_REMOTE_READ | FI_REMOTE_WRITE) {
        0 => return Ok(None),
        FI_REMOTE_READ => Access::Read,
        FI_REMOTE_WRITE => Access::Write,
        _ => Access::ReadWrite,
    };
    // SAFETY: the caller's promise. The program goes on using the bytes, which is sound because a
    // grant makes no reference to them.
    let memory: Memory = unsafe {
        match access {
            Access::Read => SharedBuffer::from_raw(part.iov_base, part.iov_len, None).into(),
            _ => Buffer::from_raw(part.iov_base, part.iov_len, None).into(),
        }
    };
    let modes = domain.registration_modes;
    if domain.memory.verbs_device().is_some() || modes == FI_MR_BASIC || modes & FI_MR_PROV_KEY != 0
    {
        return Ok(Some(domain.memory.grant(memory, .., access)?));
    }
    let address = if modes & FI_MR_VIRT_ADDR == 0 {
        0
    } else {
        part.iov_base.addr() as u64
    };
    match domain
        .memory
        .grant_as(memory, access, attributes.requested_key, address)
    {
        Err(failure) if failure.kind() == ErrorKind::AddressInUse => Err(Errno(FI_ENOKEY)),
        Err(failure) if failure.kind() == ErrorKind::InvalidInput => Err(Errno(libc::EKEYREJECTED)),
        granted => Ok(Some(granted?)),
    }
}

table!(pub(crate) OPS: MrOps { reg regv regattr });

unsafe extern "C" fn regattr(
    domain: &Handle<Domain>,
    attributes: Option<&MrAttr>,
    flags: u64,
    out: Out<'_, *mut Fid>,
) -> c_int {
    status(|| {
        let (attributes, out) = attributes.zip(out).ok_or(INVALID)?;
        check_flags(flags, newer::FI_MR_SINGLE_USE)?;
        check_flags(attributes.access, ANY_ACCESS)?;
        // SAFETY: the caller's promise.
        let &[part] = unsafe { array(attributes.mr_iov, attributes.iov_count) }? else {
            return Err(INVALID);
        };
        require(part.is_possible() && attributes.offset == 0, INVALID)?;
        // SAFETY: registered memory stays mapped until its region is closed.
        let registration = unsafe { Registration::new(&domain.shared, part, attributes) }?;
        let key = registration.key().unwrap_or(attributes.requested_key);
        let member = domain.add(|state| state.regions.insert(registration));
        let fid = Handle::<Region>::fid(attributes.context);
        Handle::publish(
            FidMr {
                fid,
                mem_desc: member.key + 1,
                key,
            },
            Region(member),
            out,
        );
        Ok(())
    })
}

unsafe extern "C" fn regv(
    domain: &Handle<Domain>,
    mr_iov: *const IoVec,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: Out<'_, *mut Fid>,
    context: Context,
) -> c_int {
    let attributes = MrAttr {
        mr_iov,
        iov_count,
        access,
        offset,
        requested_key,
        context,
    };
    // SAFETY: the caller's promise.
    unsafe { regattr(domain, Some(&attributes), flags, out) }
}

unsafe extern "C" fn reg(
    domain: &Handle<Domain>,
    iov_base: *mut u8,
    iov_len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: Out<'_, *mut Fid>,
    context: Context,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        regv(
            domain,
            &IoVec { iov_base, iov_len },
            1,
            access,
            offset,
            key,
            flags,
            out,
            context,
        )
    }
}
