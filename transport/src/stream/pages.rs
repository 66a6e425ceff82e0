//! Giving an idle link's memory back to the system.

use rustix::mm::{Advice, madvise};

/// Frees `bytes`. The allocator would keep their pages resident whenever something small lives
/// behind them, as it does after a burst to many peers, so those are given back first.
pub(crate) fn release(mut bytes: Vec<u8>) {
    let page = rustix::param::page_size();
    let before = bytes.as_ptr().addr().wrapping_neg() % page;
    let len = bytes.capacity().saturating_sub(before) / page * page;
    if len > 0 {
        // SAFETY: these whole pages lie inside the allocation, which is ours and is not read
        // again. After a failure they only stay resident.
        _ = unsafe {
            madvise(
                bytes.as_mut_ptr().add(before).cast(),
                len,
                Advice::LinuxDontNeed,
            )
        };
    }
}
