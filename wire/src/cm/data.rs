//! Private data as bytes, with and without the length byte that precedes it on verbs.

use core::ops::Deref;

use crate::Error;
use crate::bytes::{block, put, split};

/// Private data short enough for every transport. It dereferences to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrivateData {
    /// The length, then the data, then zeros.
    framed: [u8; 1 + Self::CAPACITY],
}

impl PrivateData {
    /// What an rdma_cm request can carry besides the length byte.
    pub const CAPACITY: usize = 55;
    pub(super) const EMPTY: Self = Self {
        framed: [0; 1 + Self::CAPACITY],
    };

    /// A copy of `data`, or `None` if it exceeds [`CAPACITY`](Self::CAPACITY).
    pub fn new(data: &[u8]) -> Option<Self> {
        (data.len() <= Self::CAPACITY).then(|| Self::EMPTY.then(data))
    }

    /// The form that travels on verbs.
    pub fn with_length_byte(&self) -> &[u8] {
        &self.framed[..=usize::from(self.framed[0])]
    }

    /// The length byte, the data, and zeros up to the capacity.
    pub fn padded(&self) -> &[u8; 1 + Self::CAPACITY] {
        &self.framed
    }

    /// The data that the first byte of `padded` counts, if it is all there and fits.
    pub fn from_padded(padded: &[u8]) -> Option<Self> {
        Self::new(strip_length_byte(padded).ok()?)
    }

    pub(super) fn then(mut self, field: &[u8]) -> Self {
        let at = self.with_length_byte().len();
        put(&mut self.framed, at, field);
        self.framed[0] += field.len() as u8;
        self
    }
}

impl Deref for PrivateData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.with_length_byte()[1..]
    }
}

/// Finds the private data in what rdma_cm delivered, which InfiniBand and RoCE pad.
pub fn strip_length_byte(padded: &[u8]) -> Result<&[u8], Error> {
    let (&[len], rest) = block("the private data's length", padded)?;
    Ok(split("the private data", rest, len.into())?.0)
}
