//! A libfabric provider, `rxmrs`, that runs MPI and other libfabric programs on [`rxm`], unchanged.
//!
//! The product is a shared library that libfabric loads; there is no Rust API. See the README.
//!
//! The crate translates and nothing more. Each C object is a small handle, and all that the
//! objects of one domain hold lies in one `State`, behind a lock that is next to free for one thread.
//!
//! # Safety
//! The `unsafe` functions that C calls rely on libfabric's manual pages: each pointer is null or
//! valid for what its page says, and posted memory is left alone until its operation completes.
//! Comments call this the caller's promise.

/// Defines a table of functions. Each slot gets the function of its own name, and the slots after
/// a semicolon answer `-FI_ENOSYS`.
macro_rules! table {
    ($visibility:vis $name:ident: $type:ident { $($slot:ident)* $(; $($absent:ident)*)? }) => {
        $visibility static $name: $crate::abi::$type = $crate::abi::$type {
            size: size_of::<$crate::abi::$type>(),
            $($slot: $crate::abi::Slot($slot as *const ()),)*
            $($($absent: {
                // Stands for any function that returns an `int` or an `ssize_t`.
                extern "C" fn absent() -> isize {
                    $crate::status::not_offered(stringify!($type), stringify!($absent))
                }
                $crate::abi::Slot(absent as *const ())
            },)*)?
        };
    };
}

mod abi;
mod address;
mod address_vector;
mod arguments;
mod counter;
mod domain;
mod endpoint;
mod event_queue;
mod fabric;
#[cfg(feature = "__fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod handle;
mod info;
mod libfabric;
mod lock;
mod log;
mod poll_set;
mod progress;
mod queue;
mod region;
mod settings;
mod sleep;
mod state;
mod status;

use std::ffi::c_void;

/// What libfabric calls after loading the library. It returns a `struct fi_provider`, or null.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut c_void {
    status::contain(std::ptr::null_mut(), || match libfabric::attach() {
        Ok(libfabric) => {
            log::forward();
            settings::define(libfabric);
            libfabric.register(settings::stands_in()).cast()
        }
        Err(reason) => {
            eprintln!("rxmrs: cannot load, because {reason}");
            std::ptr::null_mut()
        }
    })
}
