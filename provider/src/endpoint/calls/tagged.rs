//! The calls of `fi_tagged(3)`.

use rxm::{Label, Tag};

use crate::abi::*;
use crate::endpoint::Endpoint;
use crate::endpoint::local::Local;
use crate::endpoint::post::{Call, remote_data};
use crate::handle::Handle;
use crate::status::given;

pub(super) static OPS: TaggedOps<Handle<Endpoint>> =
    table!(TaggedOps { recv recvv recvmsg send sendv sendmsg inject senddata injectdata });

unsafe extern "C" fn recv(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    descriptor: usize,
    from: u64,
    tag: u64,
    ignore: u64,
    context: Context,
) -> isize {
    endpoint.post(move |post| {
        // SAFETY: the caller's promise.
        let local = unsafe { Local::one(bytes, len, descriptor) }?;
        post.receive(local, from, Some((Tag(tag), ignore)), Call::Plain(context))
    })
}

unsafe extern "C" fn recvv(
    endpoint: &Handle<Endpoint>,
    parts: *const IoVec,
    descriptors: *const usize,
    count: usize,
    from: u64,
    tag: u64,
    ignore: u64,
    context: Context,
) -> isize {
    // SAFETY: the caller's promise.
    let local = unsafe { Local::list(parts, descriptors, count) };
    endpoint.post(|post| post.receive(local?, from, Some((Tag(tag), ignore)), Call::Plain(context)))
}

unsafe extern "C" fn recvmsg(
    endpoint: &Handle<Endpoint>,
    message: Option<&MsgTagged>,
    flags: u64,
) -> isize {
    endpoint.post(|post| {
        let message = given(message)?;
        // SAFETY: the caller's promise.
        let local = unsafe { Local::list(message.msg_iov, message.desc, message.iov_count) };
        let call = Call::Flagged(message.context, flags);
        let (tag, ignore) = (Tag(message.tag), message.ignore);
        if flags & FI_PEEK != 0 {
            post.peek(message.addr, tag.ignoring(ignore), call)
        } else if flags & FI_CLAIM != 0 {
            post.receive_claimed(local, call)
        } else {
            post.receive(local?, message.addr, Some((tag, ignore)), call)
        }
    })
}

unsafe extern "C" fn send(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    descriptor: usize,
    to: u64,
    tag: u64,
    context: Context,
) -> isize {
    endpoint.post(move |post| {
        // SAFETY: the caller's promise.
        let local = unsafe { Local::one(bytes, len, descriptor) }?;
        post.send(local, to, Tag(tag).into(), Call::Plain(context))
    })
}

unsafe extern "C" fn sendv(
    endpoint: &Handle<Endpoint>,
    parts: *const IoVec,
    descriptors: *const usize,
    count: usize,
    to: u64,
    tag: u64,
    context: Context,
) -> isize {
    // SAFETY: the caller's promise.
    let local = unsafe { Local::list(parts, descriptors, count) };
    endpoint.post(|post| post.send(local?, to, Tag(tag).into(), Call::Plain(context)))
}

unsafe extern "C" fn sendmsg(
    endpoint: &Handle<Endpoint>,
    message: Option<&MsgTagged>,
    flags: u64,
) -> isize {
    endpoint.post(|post| {
        let message = given(message)?;
        // SAFETY: the caller's promise.
        let local = unsafe { Local::list(message.msg_iov, message.desc, message.iov_count) };
        let call = Call::Flagged(message.context, flags);
        let data = remote_data(flags, message.data);
        let label = Label::new(Some(Tag(message.tag)), data);
        post.send(local?, message.addr, label, call)
    })
}

unsafe extern "C" fn inject(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    to: u64,
    tag: u64,
) -> isize {
    endpoint.post(move |post| {
        // SAFETY: the caller's promise.
        let local = unsafe { Local::one(bytes, len, 0) }?;
        post.inject(local, to, Tag(tag).into())
    })
}

unsafe extern "C" fn senddata(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    descriptor: usize,
    data: u64,
    to: u64,
    tag: u64,
    context: Context,
) -> isize {
    endpoint.post(move |post| {
        // SAFETY: the caller's promise.
        let local = unsafe { Local::one(bytes, len, descriptor) }?;
        post.send(local, to, Tag(tag).with_data(data), Call::Plain(context))
    })
}

unsafe extern "C" fn injectdata(
    endpoint: &Handle<Endpoint>,
    bytes: *mut u8,
    len: usize,
    data: u64,
    to: u64,
    tag: u64,
) -> isize {
    endpoint.post(move |post| {
        // SAFETY: the caller's promise.
        let local = unsafe { Local::one(bytes, len, 0) }?;
        post.inject(local, to, Tag(tag).with_data(data))
    })
}
