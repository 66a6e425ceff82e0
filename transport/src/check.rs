//! What the contract demands of its caller, so that every transport refuses the same calls.

use rxm_buffers::Memory;
use rxm_wire::cm::PrivateData;

use crate::{Access, Error, ErrorKind, Transfer};

#[cold]
fn invalid(text: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, text)
}

pub(crate) fn private_data(data: &[u8]) -> Result<PrivateData, Error> {
    PrivateData::new(data).ok_or_else(|| {
        let (most, len) = (PrivateData::CAPACITY, data.len());
        invalid(&format!(
            "private data holds at most {most} bytes, not {len}"
        ))
    })
}

#[inline]
pub(crate) fn transfer(transfer: &Transfer, reads: bool) -> Result<(), Error> {
    if transfer.remote.is_empty() {
        Err(invalid("a transfer needs a remote range"))
    } else if transfer.remote.total_len() > transfer.memory.len() as u64 {
        Err(invalid(
            "the local memory is shorter than the remote ranges",
        ))
    } else if reads && !transfer.memory.is_writable() {
        Err(invalid("a read needs writable memory"))
    } else {
        Ok(())
    }
}

#[inline]
pub(crate) fn window(memory: &Memory, len: usize, access: Access) -> Result<(), Error> {
    if !(1..=memory.len()).contains(&len) {
        Err(invalid(
            "a rendezvous window covers some or all of its memory",
        ))
    } else if access != Access::Read && !memory.is_writable() {
        Err(invalid("read-only memory cannot be opened for writing"))
    } else {
        Ok(())
    }
}
