//! The calls of `fi_rma(3)`.

use rxm::RemoteKey;

use super::Endpoint;
use super::local::Local;
use super::post::{Call, Post, TRANSMIT_FLAGS};
use crate::abi::*;
use crate::arguments::array;
use crate::handle::Handle;
use crate::info::MAX_PARTS;
use crate::status::{INVALID, Result, TOO_LONG, require};

/// A peer, and up to four ranges of its memory.
pub(super) struct Remote {
    pub(super) peer: u64,
    ranges: [RemoteKey; MAX_PARTS],
    count: usize,
}

impl Remote {
    /// One range, as long as the operation.
    pub(super) fn at(peer: u64, address: u64, key: u64) -> Self {
        let ranges = [RemoteKey {
            address,
            len: u64::MAX,
            key,
        }; MAX_PARTS];
        Self {
            peer,
            ranges,
            count: 1,
        }
    }

    pub(super) fn list<T>(peer: u64, list: &[T], range: impl Fn(&T) -> RemoteKey) -> Result<Self> {
        require((1..=MAX_PARTS).contains(&list.len()), INVALID)?;
        let ranges = std::array::from_fn(|index| list.get(index).map(&range).unwrap_or_default());
        Ok(Self {
            peer,
            ranges,
            count: list.len(),
        })
    }

    pub(super) fn ranges(&self) -> &[RemoteKey] {
        &self.ranges[..self.count]
    }
}

impl Post<'_> {
    fn read(&mut self, local: Local<'_>, remote: &Remote, call: Call) -> Result<()> {
        let terms = call.terms(&self.port.routes.transmit, TRANSMIT_FLAGS)?;
        let (peer, memory) = (
            self.port.peer(remote.peer)?,
            local.destination(self.regions),
        );
        Ok(self
            .port
            .inner
            .read(peer, remote.ranges(), memory, terms.options())?)
    }

    fn write(
        &mut self,
        local: Local<'_>,
        remote: &Remote,
        data: Option<u64>,
        call: Call,
    ) -> Result<()> {
        let terms = call.terms(
            &self.port.routes.transmit,
            TRANSMIT_FLAGS | FI_REMOTE_CQ_DATA,
        )?;
        let (peer, ranges) = (self.port.peer(remote.peer)?, remote.ranges());
        // `cq_data_size` says that only four bytes travel.
        let (data, options) = (data.map(|data| data as u32), terms.options());
        let inner = &mut self.port.inner;
        if !terms.has(FI_INJECT) {
            return Ok(inner.write_with_data(
                peer,
                ranges,
                local.source(self.regions),
                data,
                options,
            )?);
        }
        require(local.len() <= self.eager_limit, TOO_LONG)?;
        if terms.is_forgotten() {
            inner.ready(peer)?;
        }
        Ok(inner.write_copy(
            peer,
            ranges,
            local.bytes(&mut self.port.scratch[0]),
            data,
            options,
        )?)
    }
}

/// # Safety
/// The message's arrays and memory are valid.
unsafe fn unpack(message: &MsgRma) -> Result<(Local<'_>, Remote)> {
    // SAFETY: the caller's promise.
    let (local, ranges) = unsafe {
        (
            Local::list(message.msg_iov, message.desc, message.iov_count)?,
            array(message.rma_iov, message.rma_iov_count)?,
        )
    };
    let range = |range: &RmaIov| RemoteKey {
        address: range.addr,
        len: range.len as u64,
        key: range.key,
    };
    Ok((local, Remote::list(message.addr, ranges, range)?))
}

table!(pub(super) OPS: RmaOps { read readv readmsg write writev writemsg inject writedata injectdata });

unsafe extern "C" fn read(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    descriptor: usize,
    peer: u64,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    let remote = Remote::at(peer, address, key);
    // SAFETY: the caller's promise.
    let local = unsafe { Local::one(bytes, len, descriptor) };
    endpoint.post(|post| post.read(local?, &remote, Call::Plain(context)))
}

unsafe extern "C" fn readv(
    endpoint: &Handle<Endpoint>,
    parts: *const IoVec,
    descriptors: *const usize,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    let remote = Remote::at(peer, address, key);
    // SAFETY: the caller's promise.
    let local = unsafe { Local::list(parts, descriptors, count) };
    endpoint.post(|post| post.read(local?, &remote, Call::Plain(context)))
}

unsafe extern "C" fn readmsg(
    endpoint: &Handle<Endpoint>,
    message: Option<&MsgRma>,
    flags: u64,
) -> isize {
    endpoint.post(|post| {
        let message = message.ok_or(INVALID)?;
        // SAFETY: the caller's promise.
        let (local, remote) = unsafe { unpack(message) }?;
        post.read(local, &remote, Call::Flagged(message.context, flags))
    })
}

unsafe extern "C" fn write(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    descriptor: usize,
    peer: u64,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    let remote = Remote::at(peer, address, key);
    // SAFETY: the caller's promise.
    let local = unsafe { Local::one(bytes, len, descriptor) };
    endpoint.post(|post| post.write(local?, &remote, None, Call::Plain(context)))
}

unsafe extern "C" fn writev(
    endpoint: &Handle<Endpoint>,
    parts: *const IoVec,
    descriptors: *const usize,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    let remote = Remote::at(peer, address, key);
    // SAFETY: the caller's promise.
    let local = unsafe { Local::list(parts, descriptors, count) };
    endpoint.post(|post| post.write(local?, &remote, None, Call::Plain(context)))
}

unsafe extern "C" fn writemsg(
    endpoint: &Handle<Endpoint>,
    message: Option<&MsgRma>,
    flags: u64,
) -> isize {
    endpoint.post(|post| {
        let message = message.ok_or(INVALID)?;
        // SAFETY: the caller's promise.
        let (local, remote) = unsafe { unpack(message) }?;
        let data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(message.data);
        post.write(local, &remote, data, Call::Flagged(message.context, flags))
    })
}

unsafe extern "C" fn inject(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    peer: u64,
    address: u64,
    key: u64,
) -> isize {
    let remote = Remote::at(peer, address, key);
    // SAFETY: the caller's promise.
    let local = unsafe { Local::one(bytes, len, 0) };
    endpoint.post(|post| post.write(local?, &remote, None, Call::Inject))
}

unsafe extern "C" fn writedata(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    descriptor: usize,
    data: u64,
    peer: u64,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    let remote = Remote::at(peer, address, key);
    // SAFETY: the caller's promise.
    let local = unsafe { Local::one(bytes, len, descriptor) };
    endpoint.post(|post| post.write(local?, &remote, Some(data), Call::Plain(context)))
}

unsafe extern "C" fn injectdata(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    data: u64,
    peer: u64,
    address: u64,
    key: u64,
) -> isize {
    let remote = Remote::at(peer, address, key);
    // SAFETY: the caller's promise.
    let local = unsafe { Local::one(bytes, len, 0) };
    endpoint.post(|post| post.write(local?, &remote, Some(data), Call::Inject))
}
