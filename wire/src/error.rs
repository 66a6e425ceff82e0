//! Why bytes were refused.

/// Why bytes could not be parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes end too early.
    #[error("{what} needs {need} bytes, but {have} arrived")]
    Truncated {
        /// The part that is cut short.
        what: &'static str,
        /// The length of that part.
        need: u64,
        /// The bytes left for it.
        have: usize,
    },
    /// The peer speaks another version of the protocol.
    #[error("{field} is {value}, but only {expected} is supported")]
    Version {
        /// The field that holds the version.
        field: &'static str,
        /// The peer's version.
        value: u8,
        /// Our version.
        expected: u8,
    },
    /// The peer's byte order is not ours.
    #[error("the peer has another byte order (its marker is {value:#x})")]
    Endianness {
        /// The peer's marker.
        value: u64,
    },
    /// A field holds a value that the format does not allow.
    #[error("{field} cannot be {value}")]
    Invalid {
        /// The field.
        field: &'static str,
        /// Its value.
        value: u64,
    },
}

impl Error {
    #[inline]
    pub(crate) fn invalid(field: &'static str, value: impl Into<u64>) -> Self {
        let value = value.into();
        Self::Invalid { field, value }
    }

    #[inline]
    pub(crate) fn check_version(field: &'static str, value: u8, expected: u8) -> Result<(), Self> {
        if value == expected {
            return Ok(());
        }
        Err(Self::Version {
            field,
            value,
            expected,
        })
    }
}
