//! An endpoint's name, its options, and cancelling.

use std::ffi::{c_int, c_void};

use rxm::{Atomic, AtomicForm};

use crate::abi::*;
use crate::address;
use crate::arguments::store;
use crate::endpoint::Endpoint;
use crate::endpoint::port::listen;
use crate::handle::Handle;
use crate::info::MAX_SIZE;
use crate::status::*;

const NO_SUCH_OPTION: Errno = Errno(libc::ENOPROTOOPT);

table!(pub(super) OPS: EpOps { cancel getopt setopt; tx_ctx rx_ctx rx_size_left tx_size_left });
table!(pub(super) NAME_OPS: CmOps { setname getname; getpeer connect listen accept reject shutdown join });

/// Only a receive that has not matched can be cancelled. Anything else completes as it would
/// have, which is no error.
extern "C" fn cancel(endpoint: &Handle<Endpoint>, context: Context) -> isize {
    endpoint.post(|post| {
        post.port.inner.cancel(context as u64);
        Ok(())
    })
}

unsafe extern "C" fn getopt(
    endpoint: &Handle<Endpoint>,
    level: c_int,
    name: c_int,
    to: *mut c_void,
    len: Option<&mut usize>,
) -> c_int {
    status(|| {
        require(level == FI_OPT_ENDPOINT, NO_SUCH_OPTION)?;
        let eager_limit = endpoint.member.domain.settings.eager_limit;
        let atomic_limit = Atomic::max_len(AtomicForm::Plain, eager_limit);
        let value = match name {
            FI_OPT_MIN_MULTI_RECV => endpoint.with_port(|port| port.min_multi_receive),
            newer::FI_OPT_MAX_ATOMIC_SIZE | newer::FI_OPT_INJECT_ATOMIC_SIZE => atomic_limit,
            _ if newer::FI_OPT_MAX_SIZES.contains(&name) => MAX_SIZE,
            _ if newer::FI_OPT_INJECT_SIZES.contains(&name) => eager_limit,
            _ => return Err(NO_SUCH_OPTION),
        };
        let given = std::mem::replace(len.ok_or(INVALID)?, size_of::<usize>());
        require(given >= size_of::<usize>(), TOO_SMALL)?;
        // SAFETY: the caller's promise, and the size was checked.
        unsafe { store(to, value) }
    })
}

unsafe extern "C" fn setopt(
    endpoint: &Handle<Endpoint>,
    level: c_int,
    name: c_int,
    value: *const usize,
    len: usize,
) -> c_int {
    status(|| {
        require(
            (level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV),
            NO_SUCH_OPTION,
        )?;
        require(!value.is_null() && len == size_of::<usize>(), INVALID)?;
        // SAFETY: the caller's promise, and the size was checked.
        let value = unsafe { value.read_unaligned() };
        endpoint.with_port(|port| port.min_multi_receive = value);
        Ok(())
    })
}

unsafe extern "C" fn getname(
    endpoint: &Handle<Endpoint>,
    to: *mut u8,
    len: Option<&mut usize>,
) -> c_int {
    status(|| {
        let (len, name) = (
            len.ok_or(INVALID)?,
            endpoint.with_port(|port| port.inner.local_addr()),
        );
        // Null asks for the size, whatever the length says.
        if to.is_null() {
            *len = 0;
        }
        // SAFETY: the caller's promise.
        require(unsafe { address::store(name, to, len) }?, TOO_SMALL)
    })
}

unsafe extern "C" fn setname(endpoint: &Handle<Endpoint>, name: *const u8, len: usize) -> c_int {
    status(|| {
        // SAFETY: the caller's promise.
        let name = unsafe { address::load(name, len) }?;
        endpoint.with_port(|port| {
            require(!port.enabled, BAD_STATE)?;
            if name != port.inner.local_addr() {
                port.replace(listen(&endpoint.member.domain, Some(name))?);
            }
            Ok(())
        })
    })
}
