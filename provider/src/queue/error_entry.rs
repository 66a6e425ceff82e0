//! Error entries, and the sentence that goes with each.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;

use super::{Entry, Fault, Queue};
use crate::abi::{self, *};
use crate::arguments::{copy_text, room, string};
use crate::domain::Member;
use crate::handle::Handle;
use crate::info::ERROR_TEXT_SIZE;
use crate::libfabric::libfabric;
use crate::status::*;

/// Added to the `prov_errno` of an entry whose error data is a sentence.
const HAS_TEXT: c_int = 0x10000;

impl Queue {
    /// # Safety
    /// `to` is an entry of the domain's API version, and the state is held.
    unsafe fn store_fault(&self, entry: &Entry, fault: &Fault, to: *mut CqErrEntry) {
        let version = self.member.domain.api_version;
        let text = fault.cause.as_ref().map(ToString::to_string);
        // SAFETY: the caller's promise; no field past the version's last is touched. The room for
        // text is the program's or this queue's.
        unsafe {
            to.cast::<CqEntry>().write(entry.fields);
            ((*to).olen, (*to).err) = (fault.overflow, fault.number.0);
            let has_size = version >= abi::version(1, 5);
            let given = has_size && (*to).err_data_size > 0 && !(*to).err_data.is_null();
            if !given {
                (*to).err_data = text
                    .as_ref()
                    .map_or(ptr::null_mut(), |_| self.text.get().cast());
            }
            let size = if given {
                (*to).err_data_size
            } else {
                ERROR_TEXT_SIZE
            };
            let used = text.map_or(0, |text| {
                copy_text(
                    text.as_bytes(),
                    room((*to).err_data.cast(), size).unwrap_or_default(),
                )
            });
            (*to).prov_errno = fault.number.0 | if used > 0 { HAS_TEXT } else { 0 };
            if has_size {
                (*to).err_data_size = used;
            }
            if version >= abi::version(1, 20) {
                (*to.cast::<NewerCqErrEntry>()).src_addr = entry.source;
            }
        }
    }
}

pub(super) unsafe extern "C" fn readerr(
    queue: &Handle<Queue>,
    to: *mut CqErrEntry,
    flags: u64,
) -> isize {
    count(|| {
        require(!to.is_null(), INVALID)?;
        check_flags(flags, 0)?;
        let Member { domain, key } = &queue.member;
        domain.enter(|state| {
            let entry = state.queues[*key].take_fault().or_else(|| {
                state.advance(queue.outlet());
                state.queues[*key].take_fault()
            });
            let entry = entry.ok_or(AGAIN)?;
            // SAFETY: the caller's promise, and we hold the state.
            unsafe { queue.store_fault(&entry, entry.fault.as_ref().ok_or(AGAIN)?, to) };
            Ok(1)
        })
    })
}

/// Serves event queues too.
pub(crate) unsafe extern "C" fn strerror(
    _queue: *const Fid,
    number: c_int,
    data: *const c_char,
    to: *mut MaybeUninit<u8>,
    len: usize,
) -> *const c_char {
    contain(c"".as_ptr(), || {
        // SAFETY: the caller's promise. The number says whether we wrote a string to `data`.
        let (text, room) = unsafe {
            let text: Option<&CStr> = if number & HAS_TEXT == 0 {
                None
            } else {
                string(data)
            };
            (text, room(to.cast::<u8>(), len).unwrap_or_default())
        };
        let text = text.unwrap_or_else(|| libfabric().describe(number & !HAS_TEXT));
        if room.is_empty() || ptr::addr_eq(text.as_ptr(), to) {
            return text.as_ptr();
        }
        copy_text(text.to_bytes(), room);
        to.cast_const().cast()
    })
}
