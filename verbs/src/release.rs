//! Learning whether the device has let go of memory.

use std::cell::Cell;

use crate::sys::Owned;
use crate::{Context, Error};

thread_local! {
    /// The call that last refused to end the device's access to memory, and its error number.
    static REFUSED: Cell<Option<(&'static str, i32)>> = const { Cell::new(None) };
}

/// Drops `objects`, and fails if the driver refused to destroy a region, window or queue pair among
/// them. The device may then still reach their memory, which must never be freed or used again.
/// A queue pair that is [cut off](crate::QueuePair::note_timeout) may only have been reset.
pub fn release<T>(objects: T) -> Result<(), Error> {
    let outer = REFUSED.take();
    drop(objects);
    match REFUSED.replace(outer) {
        Some((call, errno)) => Err(Error::Call { call, errno }),
        None => Ok(()),
    }
}

impl Context {
    /// Whether the kernel has removed the device. It has then destroyed all its objects, and refuses
    /// every call.
    pub fn is_removed(&self) -> bool {
        self.port(1).is_err_and(|it| it.errno() == libc::EIO)
    }
}

/// Destroys an object through which the device reaches memory, and says whether that has ended.
pub(crate) fn end_access<T>(object: &mut Owned<T>, call: &'static str, context: &Context) -> bool {
    let Err(error) = object.close(call) else {
        return true;
    };
    if context.is_removed() {
        return true;
    }
    tracing::error!(device = context.name(), %error, "the driver may keep its access to memory");
    REFUSED.set(Some((call, error.errno())));
    false
}
