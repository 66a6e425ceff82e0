//! Length checks and fixed-offset fields, shared by every codec.

use crate::Error;

/// Splits off a block of fixed size, whose fields can then be read without further checks.
#[inline]
pub(crate) fn block<'a, const N: usize>(
    what: &'static str,
    bytes: &'a [u8],
) -> Result<(&'a [u8; N], &'a [u8]), Error> {
    let (need, have) = (N as u64, bytes.len());
    bytes
        .split_first_chunk()
        .ok_or(Error::Truncated { what, need, have })
}

/// Splits off as many bytes as a peer announced.
#[inline]
pub(crate) fn split<'a>(
    what: &'static str,
    bytes: &'a [u8],
    need: u64,
) -> Result<(&'a [u8], &'a [u8]), Error> {
    let have = bytes.len();
    if need > have as u64 {
        return Err(Error::Truncated { what, need, have });
    }
    Ok(bytes.split_at(need as usize))
}

/// Takes a `u64` off the front of `bytes` if a flag said that one is `present`.
#[inline]
pub(crate) fn take_optional(
    what: &'static str,
    present: bool,
    bytes: &mut &[u8],
) -> Result<Option<u64>, Error> {
    if !present {
        return Ok(None);
    }
    let (word, rest) = block(what, bytes)?;
    *bytes = rest;
    Ok(Some(u64::from_ne_bytes(*word)))
}

/// Writes `value`, if there is one, at `at`. Returns where the next field starts.
#[inline]
pub(crate) fn put_optional(out: &mut [u8], at: usize, value: Option<u64>) -> usize {
    value.map_or(at, |value| put(out, at, &value.to_ne_bytes()))
}

#[inline]
pub(crate) fn get<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}

#[inline]
pub(crate) fn get_u32(bytes: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes(get(bytes, at))
}

#[inline]
pub(crate) fn get_u64(bytes: &[u8], at: usize) -> u64 {
    u64::from_ne_bytes(get(bytes, at))
}

/// Writes `field` at `at`. Returns where the next field starts.
#[inline]
pub(crate) fn put(out: &mut [u8], at: usize, field: &[u8]) -> usize {
    let end = at + field.len();
    out[at..end].copy_from_slice(field);
    end
}
