//! How a queue or a counter shows its descriptor to a program.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;

use crate::abi::*;
use crate::arguments::store;
use crate::handle::no_such_command;
use crate::status::*;

/// Blocking calls work with each of these.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitObject {
    None,
    Descriptor,
    /// An array for `poll(2)`. It holds the one descriptor, and never changes.
    PollArray,
}

impl WaitObject {
    pub(crate) fn new(code: u32) -> Result<Self> {
        match code {
            FI_WAIT_NONE | FI_WAIT_YIELD => Ok(Self::None),
            FI_WAIT_UNSPEC | FI_WAIT_FD => Ok(Self::Descriptor),
            FI_WAIT_POLLFD => Ok(Self::PollArray),
            _ => Err(NOT_OFFERED.because(format_args!("wait object {code} is not offered"))),
        }
    }

    /// For `fi_trywait`.
    pub(crate) fn check(self) -> Result<()> {
        require(
            self != Self::None,
            INVALID,
            "fi_trywait needs an object with a descriptor",
        )
    }

    /// Answers the commands that ask about it.
    ///
    /// # Safety
    /// `argument` is null or what `command` takes.
    pub(crate) unsafe fn control(
        self,
        command: c_int,
        argument: *mut c_void,
        descriptor: impl FnOnce() -> Result<RawFd>,
    ) -> Result<()> {
        // SAFETY: the caller's promise. Each arm stores the type that its command takes.
        unsafe {
            match (command, self) {
                (FI_GETWAIT | FI_GETWAITOBJ, Self::None) => {
                    Err(NO_DATA.because("it was opened without a wait object"))
                }
                (FI_GETWAITOBJ, Self::Descriptor) => store(argument, FI_WAIT_FD),
                (FI_GETWAITOBJ, Self::PollArray) => store(argument, FI_WAIT_POLLFD),
                (FI_GETWAIT, Self::Descriptor) => store(argument, descriptor()?),
                (FI_GETWAIT, Self::PollArray) => fill(
                    given(argument.cast::<WaitPollFd>().as_mut())?,
                    descriptor()?,
                ),
                _ => Err(no_such_command(command)),
            }
        }
    }
}

/// # Safety
/// The array has the room that it says.
unsafe fn fill(array: &mut WaitPollFd, fd: RawFd) -> Result<()> {
    // A program starts at zero, and fetches the array when the index differs from its own.
    array.change_index = 1;
    if std::mem::replace(&mut array.nfds, 1) == 0 {
        return Err(NEEDS_ROOM);
    }
    let (events, revents) = (libc::POLLIN, 0);
    // SAFETY: the caller's promise.
    unsafe {
        store(
            array.fd,
            libc::pollfd {
                fd,
                events,
                revents,
            },
        )
    }
}
