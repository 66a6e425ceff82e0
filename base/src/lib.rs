//! What the layers of rxm share: errors, counters and the services of the operating system.
//!
//! Transports and endpoints report an [`Error`], or a [`Failure`] if they have memory to hand back.
//! The modules know no protocol and no transport. Here one thread sleeps until another wakes it:
//!
//! ```
//! use rxm_base::wait::{Wake, WakeSet};
//!
//! let set = WakeSet::new(std::iter::empty())?;
//! assert_eq!(set.check(), None);
//! std::thread::scope(|scope| {
//!     scope.spawn(|| set.wake());
//!     assert_eq!(set.sleep(), Wake::Work);
//! });
//!
//! set.set_timer(std::time::Duration::from_millis(1));
//! assert_eq!(set.sleep(), Wake::Timer);
//! # Ok::<(), rxm_base::Error>(())
//! ```

#![warn(missing_debug_implementations)]

pub mod address;
pub mod clock;
mod counter;
mod error;
pub mod fork;
pub mod process;
pub mod wait;

pub use counter::Counter;
pub use error::{Error, ErrorKind, Failure};
