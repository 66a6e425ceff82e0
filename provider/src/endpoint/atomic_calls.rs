//! The calls of `fi_atomic(3)`. Operands are always copied, so descriptors are of no use.

use std::ffi::c_int;

use rxm::AtomicForm;

use super::Endpoint;
use super::atomic::{Elements, Form, Request};
use super::post::Call;
use super::rma::Remote;
use crate::abi::*;
use crate::arguments::Out;
use crate::handle::Handle;

table!(pub(super) OPS: AtomicOps {
    write writev writemsg inject readwrite readwritev readwritemsg
    compwrite compwritev compwritemsg writevalid readwritevalid compwritevalid
});

/// # Safety
/// As for `Post::atomic`.
unsafe fn post(
    endpoint: &Endpoint,
    operands: Elements,
    form: Form,
    remote: Remote,
    (datatype, operation): (u32, u32),
    call: Call,
) -> isize {
    let request = Request {
        operands,
        datatype,
        operation,
        call,
    };
    // SAFETY: the caller's promise.
    endpoint.post(|post| unsafe { post.atomic(request, form, |_| Ok(remote)) })
}

unsafe extern "C" fn write(
    endpoint: &Handle<Endpoint>,
    operands: *mut u8,
    count: usize,
    _: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: u32,
    operation: u32,
    context: Context,
) -> isize {
    let operands = Ioc {
        addr: operands,
        count,
    };
    let (form, remote) = (Form::Plain, Remote::at(peer, address, key));
    // SAFETY: the caller's promise.
    unsafe {
        post(
            endpoint,
            Elements(&operands, 1),
            form,
            remote,
            (datatype, operation),
            Call::Plain(context),
        )
    }
}

unsafe extern "C" fn writev(
    endpoint: &Handle<Endpoint>,
    operands: *const Ioc,
    _: usize,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: u32,
    operation: u32,
    context: Context,
) -> isize {
    let (form, remote) = (Form::Plain, Remote::at(peer, address, key));
    // SAFETY: the caller's promise.
    unsafe {
        post(
            endpoint,
            Elements(operands, count),
            form,
            remote,
            (datatype, operation),
            Call::Plain(context),
        )
    }
}

unsafe extern "C" fn writemsg(
    endpoint: &Handle<Endpoint>,
    message: Option<&MsgAtomic>,
    flags: u64,
) -> isize {
    let form = Form::Plain;
    // SAFETY: the caller's promise.
    endpoint.post(|post| unsafe { post.atomic_message(message, form, flags) })
}

unsafe extern "C" fn inject(
    endpoint: &Handle<Endpoint>,
    operands: *mut u8,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: u32,
    operation: u32,
) -> isize {
    let operands = Ioc {
        addr: operands,
        count,
    };
    let (form, remote) = (Form::Plain, Remote::at(peer, address, key));
    // SAFETY: the caller's promise.
    unsafe {
        post(
            endpoint,
            Elements(&operands, 1),
            form,
            remote,
            (datatype, operation),
            Call::Inject,
        )
    }
}

unsafe extern "C" fn readwrite(
    endpoint: &Handle<Endpoint>,
    operands: *mut u8,
    count: usize,
    _: usize,
    results: *mut u8,
    _: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: u32,
    operation: u32,
    context: Context,
) -> isize {
    let [operands, results] = [operands, results].map(|addr| Ioc { addr, count });
    let (form, remote) = (
        Form::Fetch {
            results: Elements(&results, 1),
        },
        Remote::at(peer, address, key),
    );
    // SAFETY: the caller's promise.
    unsafe {
        post(
            endpoint,
            Elements(&operands, 1),
            form,
            remote,
            (datatype, operation),
            Call::Plain(context),
        )
    }
}

unsafe extern "C" fn readwritev(
    endpoint: &Handle<Endpoint>,
    operands: *const Ioc,
    _: usize,
    count: usize,
    results: *const Ioc,
    _: usize,
    result_count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: u32,
    operation: u32,
    context: Context,
) -> isize {
    let (form, remote) = (
        Form::Fetch {
            results: Elements(results, result_count),
        },
        Remote::at(peer, address, key),
    );
    // SAFETY: the caller's promise.
    unsafe {
        post(
            endpoint,
            Elements(operands, count),
            form,
            remote,
            (datatype, operation),
            Call::Plain(context),
        )
    }
}

unsafe extern "C" fn readwritemsg(
    endpoint: &Handle<Endpoint>,
    message: Option<&MsgAtomic>,
    results: *const Ioc,
    _: usize,
    result_count: usize,
    flags: u64,
) -> isize {
    let form = Form::Fetch {
        results: Elements(results, result_count),
    };
    // SAFETY: the caller's promise.
    endpoint.post(|post| unsafe { post.atomic_message(message, form, flags) })
}

unsafe extern "C" fn compwrite(
    endpoint: &Handle<Endpoint>,
    operands: *mut u8,
    count: usize,
    _: usize,
    compare: *mut u8,
    _: usize,
    results: *mut u8,
    _: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: u32,
    operation: u32,
    context: Context,
) -> isize {
    let [operands, compare, results] = [operands, compare, results].map(|addr| Ioc { addr, count });
    let (form, remote) = (
        Form::Compare {
            compare: Elements(&compare, 1),
            results: Elements(&results, 1),
        },
        Remote::at(peer, address, key),
    );
    // SAFETY: the caller's promise.
    unsafe {
        post(
            endpoint,
            Elements(&operands, 1),
            form,
            remote,
            (datatype, operation),
            Call::Plain(context),
        )
    }
}

unsafe extern "C" fn compwritev(
    endpoint: &Handle<Endpoint>,
    operands: *const Ioc,
    _: usize,
    count: usize,
    compare: *const Ioc,
    _: usize,
    compare_count: usize,
    results: *const Ioc,
    _: usize,
    result_count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: u32,
    operation: u32,
    context: Context,
) -> isize {
    let (form, remote) = (
        Form::Compare {
            compare: Elements(compare, compare_count),
            results: Elements(results, result_count),
        },
        Remote::at(peer, address, key),
    );
    // SAFETY: the caller's promise.
    unsafe {
        post(
            endpoint,
            Elements(operands, count),
            form,
            remote,
            (datatype, operation),
            Call::Plain(context),
        )
    }
}

unsafe extern "C" fn compwritemsg(
    endpoint: &Handle<Endpoint>,
    message: Option<&MsgAtomic>,
    compare: *const Ioc,
    _: usize,
    compare_count: usize,
    results: *const Ioc,
    _: usize,
    result_count: usize,
    flags: u64,
) -> isize {
    let form = Form::Compare {
        compare: Elements(compare, compare_count),
        results: Elements(results, result_count),
    };
    // SAFETY: the caller's promise.
    endpoint.post(|post| unsafe { post.atomic_message(message, form, flags) })
}

extern "C" fn writevalid(
    endpoint: &Handle<Endpoint>,
    datatype: u32,
    operation: u32,
    count: Out<'_, usize>,
) -> c_int {
    endpoint.atomic_count(AtomicForm::Plain, datatype, operation, count)
}

extern "C" fn readwritevalid(
    endpoint: &Handle<Endpoint>,
    datatype: u32,
    operation: u32,
    count: Out<'_, usize>,
) -> c_int {
    endpoint.atomic_count(AtomicForm::Fetch, datatype, operation, count)
}

extern "C" fn compwritevalid(
    endpoint: &Handle<Endpoint>,
    datatype: u32,
    operation: u32,
    count: Out<'_, usize>,
) -> c_int {
    endpoint.atomic_count(AtomicForm::Compare, datatype, operation, count)
}
