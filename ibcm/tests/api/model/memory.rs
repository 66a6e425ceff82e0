//! The model's access to commands and to the caller's memory.

use std::ptr;

#[derive(Clone, Copy)]
pub(super) struct Bytes<'a>(pub(super) &'a [u8]);

impl Bytes<'_> {
    pub(super) fn array<const N: usize>(self, at: usize) -> [u8; N] {
        self.0[at..at + N].try_into().unwrap()
    }

    pub(super) fn u8(self, at: usize) -> u8 {
        self.0[at]
    }

    pub(super) fn u16(self, at: usize) -> u16 {
        u16::from_ne_bytes(self.array(at))
    }

    pub(super) fn u32(self, at: usize) -> u32 {
        u32::from_ne_bytes(self.array(at))
    }

    pub(super) fn u64(self, at: usize) -> u64 {
        u64::from_ne_bytes(self.array(at))
    }

    pub(super) fn be64(self, at: usize) -> u64 {
        u64::from_be_bytes(self.array(at))
    }
}

/// `copy_from_user`, for an address and length out of the command being executed.
pub(super) fn copy_in(address: u64, len: u8) -> Vec<u8> {
    if address == 0 {
        assert_eq!(len, 0);
        return Vec::new();
    }
    // SAFETY: the back end under test keeps what a command points at alive during its write.
    unsafe {
        std::slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), len.into())
    }
    .into()
}

/// `copy_to_user`, for an address out of the command being executed.
pub(super) fn copy_out(address: u64, bytes: &[u8]) {
    assert_ne!(address, 0);
    // SAFETY: as above, and the command's stated capacity was checked against `bytes`.
    unsafe {
        ptr::with_exposed_provenance_mut::<u8>(address as usize)
            .copy_from(bytes.as_ptr(), bytes.len())
    }
}
