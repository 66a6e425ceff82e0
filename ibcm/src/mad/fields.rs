//! Big-endian bit fields. A message lists its fields once, and that list both parses and emits it.

use std::fmt;
use std::ops::Deref;

use crate::error::check_len;
use crate::{
    AprStatus, CommId, Guid, Psn, Qpn, RejectReason, Result, ServiceId, SidrStatus, TimeCode,
};

/// A fixed-size byte field, padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Padded<const N: usize>(pub [u8; N]);

impl<const N: usize> Padded<N> {
    /// Pads `bytes`, or fails if they do not fit.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        check_len("private data", bytes, N)?;
        let mut padded = Self::default();
        padded.0[..bytes.len()].copy_from_slice(bytes);
        Ok(padded)
    }
}

impl<const N: usize> Default for Padded<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Deref for Padded<N> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl<const N: usize> fmt::Debug for Padded<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = self
            .iter()
            .rposition(|&byte| byte != 0)
            .map_or(0, |last| last + 1);
        write!(f, "b\"{}\"", self[..used].escape_ascii())
    }
}

/// A value that travels as an unsigned integer.
pub(super) trait Int: Copy {
    fn widen(self) -> u64;
    fn narrow(wide: u64) -> Self;
}

macro_rules! ints {
    ($($plain:ty),*; $($wrapper:ident),*) => {
        $(impl Int for $plain {
            fn widen(self) -> u64 { self.into() }
            fn narrow(wide: u64) -> Self { wide as Self }
        })*
        $(impl Int for $wrapper {
            fn widen(self) -> u64 { self.0.widen() }
            fn narrow(wide: u64) -> Self { Self(Int::narrow(wide)) }
        })*
    };
}

ints!(u8, u16, u32, u64; AprStatus, CommId, Guid, Psn, Qpn, RejectReason, ServiceId, SidrStatus, TimeCode);

impl Int for bool {
    fn widen(self) -> u64 {
        self.into()
    }

    fn narrow(wide: u64) -> Self {
        wide != 0
    }
}

/// Moves each field that it is shown from the bytes to the value, or the other way.
pub(super) enum Fields<'a> {
    Parse(&'a [u8]),
    /// The bytes start as zeros.
    Emit(&'a mut [u8]),
}

impl Fields<'_> {
    /// A field of `width` bits that starts `bit` bits into `byte`, counting from the top bit.
    pub(super) fn int<T: Int>(&mut self, byte: usize, bit: usize, width: usize, value: &mut T) {
        let span = byte..byte + (bit + width).div_ceil(8);
        let shift = span.len() * 8 - bit - width;
        let mask = u64::MAX >> (64 - width);
        match self {
            Self::Parse(bytes) => {
                let word = bytes[span]
                    .iter()
                    .fold(0, |word, &next| word << 8 | u64::from(next));
                *value = T::narrow(word >> shift & mask);
            }
            Self::Emit(bytes) => {
                let word = (value.widen() & mask) << shift;
                for (target, bits) in bytes[span].iter_mut().rev().zip(word.to_le_bytes()) {
                    *target |= bits;
                }
            }
        }
    }

    pub(super) fn bytes(&mut self, at: usize, value: &mut [u8]) {
        let span = at..at + value.len();
        match self {
            Self::Parse(bytes) => value.copy_from_slice(&bytes[span]),
            Self::Emit(bytes) => bytes[span].copy_from_slice(value),
        }
    }
}
