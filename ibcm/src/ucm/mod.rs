//! The commands of the kernel's `ucm` device, with no I/O.
//!
//! A command is one `write` of a [`Header`] and a body. The kernel reads private data and paths, and
//! stores its response, through addresses in the body; 0 stands for none. Fields keep the kernel's
//! names, are in host order unless their type says otherwise, and have their offsets checked at
//! compile time. The records implement the traits of zerocopy 0.8, which is how to read a response.
//!
//! ```
//! use ibcm::ucm::{Command, Notify};
//!
//! let bytes = Notify { id: 3, event: 4 }.encode();
//! assert_eq!(bytes.len(), 8 + 8);
//! assert_eq!(bytes[..4], 4u32.to_ne_bytes());
//! ```

mod commands;
mod convert;
mod responses;

pub use commands::*;
pub use responses::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, Result};

/// The versions of the ucm ABI. They differ only in command 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// Command 4 is [`Establish`].
    V4,
    /// Command 4 is [`Notify`].
    V5,
}

impl std::str::FromStr for Abi {
    type Err = Error;

    /// Reads the text of `/sys/class/infiniband_cm/abi_version`.
    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "4" => Ok(Self::V4),
            "5" => Ok(Self::V5),
            other => Err(Error::UnsupportedAbi(other.into())),
        }
    }
}

/// One of the 18 commands.
pub trait Command: IntoBytes + Immutable + Sized {
    /// Its number.
    const CODE: u32;
    /// What the kernel stores at its `response` address; `()` if it has none.
    type Response: FromBytes;

    /// The bytes to write.
    fn encode(&self) -> Vec<u8> {
        let (input, output) = (size_of::<Self>() as u16, size_of::<Self::Response>() as u16);
        [
            Header {
                cmd: Self::CODE,
                input,
                output,
            }
            .as_bytes(),
            self.as_bytes(),
        ]
        .concat()
    }
}

/// Declares C structures as `Name[size] { field: type = offset, }`, and asserts those numbers.
macro_rules! records {
    ($($(#[$doc:meta])* $name:ident[$size:literal] { $($field:ident: $type:ty = $offset:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub struct $name {
            $(#[doc = concat!("At byte ", $offset, ".")] pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        static_assertions::const_assert_eq!(size_of::<$name>(), $size);
        $(static_assertions::const_assert_eq!(std::mem::offset_of!($name, $field), $offset);)*
    )*};
}
use records;
