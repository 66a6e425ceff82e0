//! A libfabric provider, `rxmrs`, that runs MPI and other libfabric programs on [`rxm`], unchanged.
//!
//! The product is a shared library that libfabric loads; there is no Rust API. See the README.
//!
//! The crate translates and nothing more. Each C object is a small handle, and all that the
//! objects of one domain hold lies in one `State`, behind a lock that is next to free for one thread.
//!
//! Imports run one way, from the later of these layers to the earlier:
//!
//! 1. `abi`, `status`, `arguments`, `libfabric`, `log`, `address`, `settings`, `strerror` and `handle`
//! 2. `state`; `shared`, which puts it behind the `lock`; `sleep`; and the `progress` thread
//! 3. `fabric`, `event_queue` and `domain`, and then `info`, whose hints may name them
//! 4. a domain's objects: `address_vector`, `queue`, `counter`, `poll_set`, `endpoint` and `region`
//! 5. `open`, whose tables lead to them all
//!
//! # Safety
//! The `unsafe` functions that C calls rely on libfabric's manual pages: each pointer is null or
//! valid for what its page says, and posted memory is left alone until its operation completes.
//! Comments call this the caller's promise.

/// Fills a table of functions. Each entry gets the function of its own name, whose signature the
/// compiler checks, and the entries after a semicolon answer `-FI_ENOSYS`.
macro_rules! table {
    ($type:ident { $($entry:ident)* $(; $($absent:ident)*)? }) => {
        $crate::abi::$type {
            size: size_of::<$crate::abi::$type<()>>(),
            $($entry,)*
            $($($absent: {
                extern "C" fn absent() -> isize {
                    $crate::status::not_offered(stringify!($type), stringify!($absent))
                }
                absent
            },)*)?
            object: std::marker::PhantomData,
        }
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
mod open;
mod poll_set;
mod progress;
mod queue;
mod region;
mod settings;
mod shared;
mod sleep;
mod state;
mod status;
mod strerror;

use std::ffi::c_void;

/// What libfabric calls after loading the library. It returns a `struct fi_provider`, or null.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut c_void {
    status::contain(std::ptr::null_mut(), || {
        match libfabric::attach(info::getinfo, open::fabric) {
            Ok(libfabric) => {
                log::forward();
                settings::define(libfabric);
                libfabric.register(settings::stands_in()).cast()
            }
            Err(reason) => {
                eprintln!("rxmrs: cannot load, because {reason}");
                std::ptr::null_mut()
            }
        }
    })
}
