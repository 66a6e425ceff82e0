//! The calls of `fi_msg(3)`.

use rxm::{Label, Untagged};

use crate::abi::*;
use crate::endpoint::Endpoint;
use crate::endpoint::local::Local;
use crate::endpoint::post::{Call, remote_data};
use crate::handle::Handle;
use crate::status::given;

pub(super) static OPS: MsgOps<Handle<Endpoint>> =
    table!(MsgOps { recv recvv recvmsg send sendv sendmsg inject senddata injectdata });

unsafe extern "C" fn recv(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    descriptor: usize,
    from: u64,
    context: Context,
) -> isize {
    endpoint.post(move |post| {
        // SAFETY: the caller's promise.
        let local = unsafe { Local::one(bytes, len, descriptor) }?;
        post.receive(local, from, None, Call::Plain(context))
    })
}

unsafe extern "C" fn recvv(
    endpoint: &Handle<Endpoint>,
    parts: *const IoVec,
    descriptors: *const usize,
    count: usize,
    from: u64,
    context: Context,
) -> isize {
    // SAFETY: the caller's promise.
    let local = unsafe { Local::list(parts, descriptors, count) };
    endpoint.post(|post| post.receive(local?, from, None, Call::Plain(context)))
}

unsafe extern "C" fn recvmsg(
    endpoint: &Handle<Endpoint>,
    message: Option<&Msg>,
    flags: u64,
) -> isize {
    endpoint.post(|post| {
        let message = given(message)?;
        // SAFETY: the caller's promise.
        let local = unsafe { Local::list(message.msg_iov, message.desc, message.iov_count) };
        let call = Call::Flagged(message.context, flags);
        post.receive(local?, message.addr, None, call)
    })
}

unsafe extern "C" fn send(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    descriptor: usize,
    to: u64,
    context: Context,
) -> isize {
    endpoint.post(move |post| {
        // SAFETY: the caller's promise.
        let local = unsafe { Local::one(bytes, len, descriptor) }?;
        post.send(local, to, Untagged.into(), Call::Plain(context))
    })
}

unsafe extern "C" fn sendv(
    endpoint: &Handle<Endpoint>,
    parts: *const IoVec,
    descriptors: *const usize,
    count: usize,
    to: u64,
    context: Context,
) -> isize {
    // SAFETY: the caller's promise.
    let local = unsafe { Local::list(parts, descriptors, count) };
    endpoint.post(|post| post.send(local?, to, Untagged.into(), Call::Plain(context)))
}

unsafe extern "C" fn sendmsg(
    endpoint: &Handle<Endpoint>,
    message: Option<&Msg>,
    flags: u64,
) -> isize {
    endpoint.post(|post| {
        let message = given(message)?;
        // SAFETY: the caller's promise.
        let local = unsafe { Local::list(message.msg_iov, message.desc, message.iov_count) };
        let call = Call::Flagged(message.context, flags);
        let data = remote_data(flags, message.data);
        post.send(local?, message.addr, Label::new(None, data), call)
    })
}

unsafe extern "C" fn inject(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    to: u64,
) -> isize {
    endpoint.post(move |post| {
        // SAFETY: the caller's promise.
        let local = unsafe { Local::one(bytes, len, 0) }?;
        post.inject(local, to, Untagged.into())
    })
}

unsafe extern "C" fn senddata(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    descriptor: usize,
    data: u64,
    to: u64,
    context: Context,
) -> isize {
    endpoint.post(move |post| {
        // SAFETY: the caller's promise.
        let local = unsafe { Local::one(bytes, len, descriptor) }?;
        post.send(local, to, Untagged.with_data(data), Call::Plain(context))
    })
}

unsafe extern "C" fn injectdata(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    data: u64,
    to: u64,
) -> isize {
    endpoint.post(move |post| {
        // SAFETY: the caller's promise.
        let local = unsafe { Local::one(bytes, len, 0) }?;
        post.inject(local, to, Untagged.with_data(data))
    })
}
