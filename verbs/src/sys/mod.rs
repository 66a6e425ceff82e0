//! The C side: structure layouts and the two libraries' entry points.

/// Declares a C structure, and records where each field lies so that a test can hold it to the
/// installed headers. A `prefix` is only the start of its structure and is never allocated here.
/// Fields whose names start with an underscore are padding.
macro_rules! c_struct {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident = $extent:ident $c_name:literal {
            $($(#[$doc:meta])* $field_vis:vis $field:ident $(= $c_field:literal)?: $type:ty,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[repr(C)]
        $vis struct $name {
            $($(#[$doc])* $field_vis $field: $type,)*
        }

        impl $name {
            pub(crate) const LAYOUT: $crate::sys::Layout = $crate::sys::Layout {
                name: $c_name,
                extent: stringify!($extent),
                size: size_of::<Self>(),
                fields: &[$((
                    [$($c_field,)? stringify!($field)][0],
                    std::mem::offset_of!(Self, $field),
                    size_of::<$type>(),
                ),)*],
            };
        }
    )*};
}
pub(crate) use c_struct;

pub(crate) mod address;
mod facts;
pub(crate) mod library;
pub(crate) mod rdmacm;
pub(crate) mod verbs;
pub(crate) mod xrc;

use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::NonNull;

pub use facts::header_check;

use crate::error::{Error, check};

/// A structure's C name and, for each field, its C name, offset and size.
pub(crate) struct Layout {
    pub(crate) name: &'static str,
    pub(crate) extent: &'static str,
    pub(crate) size: usize,
    pub(crate) fields: &'static [(&'static str, usize, usize)],
}

/// Sole ownership of an object that a C library made.
pub(crate) struct Owned<T> {
    raw: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> i32,
    /// The process that is to destroy it, until that has been tried.
    creator: Option<u32>,
}

// SAFETY: both libraries allow their objects to be used from any thread, and lock what they share.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what `call` just returned; null means that it failed and set `errno`.
    ///
    /// # Safety
    /// `raw` is null, or a live object that only this value will pass to `destroy`.
    pub(crate) unsafe fn new(
        call: &'static str,
        raw: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> i32,
    ) -> Result<Self, Error> {
        let raw = NonNull::new(raw).ok_or_else(|| Error::last(call))?;
        Ok(Self {
            raw,
            destroy,
            creator: Some(std::process::id()),
        })
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut T {
        self.raw.as_ptr()
    }

    /// Whether we are to destroy it. A forked child shares the device's descriptor, and would destroy
    /// its parent's object.
    pub(crate) fn is_ours(&self) -> bool {
        self.creator == Some(std::process::id())
    }

    /// Moves the object out. Only an owner that is being dropped may call it.
    pub(crate) fn take(&mut self) -> Self {
        let creator = self.creator.take();
        Self { creator, ..*self }
    }

    /// Destroys the object now. Only an owner that is being dropped may call it.
    pub(crate) fn close(&mut self, call: &'static str) -> Result<(), Error> {
        if !self.is_ours() {
            return Ok(());
        }
        self.creator = None;
        // SAFETY: the object is live and ours alone, by the contract of `new`.
        check(call, unsafe { (self.destroy)(self.as_ptr()) })
    }
}

impl<T> std::fmt::Debug for Owned<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.raw.fmt(f)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if let Err(error) = self.close("destroy") {
            tracing::debug!(object = std::any::type_name::<T>(), %error, "not released");
        }
    }
}

/// Makes reads of a library's descriptor return at once when there is nothing to read.
///
/// # Safety
/// `fd` is open.
pub(crate) unsafe fn set_nonblocking(fd: RawFd) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    rustix::fs::fcntl_setfl(fd, rustix::fs::OFlags::NONBLOCK).map_err(|errno| Error::Call {
        call: "fcntl",
        errno: errno.raw_os_error(),
    })
}

/// Whether a read of a non-blocking descriptor produced an event.
pub(crate) fn got_event(call: &'static str, code: i32) -> Result<bool, Error> {
    match check(call, code) {
        Ok(()) => Ok(true),
        Err(error) if matches!(error.errno(), libc::EAGAIN | libc::EINTR) => Ok(false),
        Err(error) => Err(error),
    }
}
