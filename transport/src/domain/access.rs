//! Reaching granted memory in software, on a peer's behalf.

use crate::{Access, Domain, RemoteKey};

impl Domain {
    /// Calls `touch` with the first byte of `range`, if a grant of host memory covers the range
    /// and allows `access`. The grant outlives the call, and no other thread races with it. A device
    /// may still use the bytes, so no reference to them may be made. A transfer in several steps
    /// asks again for each.
    pub(crate) fn with_granted<R>(
        &self,
        range: RemoteKey,
        access: Access,
        touch: impl FnOnce(*mut u8) -> R,
    ) -> Option<R> {
        let grants = self.grants();
        let granted = grants.by_key.get(&range.key)?;
        let offset = granted.range.offset_of(range)?;
        let address = granted.host_address + offset as usize;
        let touch = || touch(std::ptr::with_exposed_provenance_mut(address));
        (granted.host_address != 0 && granted.access.allows(access))
            .then(|| granted.turns.take(access, touch))
    }

    /// Acts for a peer on granted memory in one indivisible step: gathers `ranges` into `values`,
    /// lets `change` work on them, and stores them back unless `access` is only reading.
    ///
    /// Returns `false`, and changes nothing, if a range is not granted with that access or
    /// `values` is not as long as the ranges together.
    #[doc(hidden)]
    pub fn update(
        &self,
        ranges: &[RemoteKey],
        access: Access,
        values: &mut [u8],
        change: impl FnOnce(&mut [u8]),
    ) -> bool {
        let _indivisible = self.lock_atomics();
        let total = ranges
            .iter()
            .try_fold(0u64, |sum, range| sum.checked_add(range.len));
        if total != Some(values.len() as u64) || !self.copy(ranges, access, values, false) {
            return false;
        }
        change(values);
        access == Access::Read || self.copy(ranges, access, values, true)
    }

    fn copy(
        &self,
        ranges: &[RemoteKey],
        access: Access,
        mut values: &mut [u8],
        store: bool,
    ) -> bool {
        ranges.iter().all(|&range| {
            let (part, rest) = std::mem::take(&mut values).split_at_mut(range.len as usize);
            values = rest;
            let touch = |granted: *mut u8| {
                let ours = part.as_mut_ptr();
                let (from, to) = if store {
                    (ours, granted)
                } else {
                    (granted, ours)
                };
                // SAFETY: `with_granted` keeps `range.len` bytes alive, and writable if we store.
                // No reference points at granted bytes, so `part` cannot overlap them.
                unsafe { std::ptr::copy_nonoverlapping(from, to, part.len()) }
            };
            self.with_granted(range, access, touch).is_some()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;
    use crate::Grant;

    /// Whether `second`, in another thread, ends while a transfer with `access` touches the grant.
    fn overlaps(access: Access, patience: Duration, second: fn(&Domain, &Grant)) -> bool {
        let domain = Domain::new();
        let grant = domain.grant(vec![0; 8], .., Access::ReadWrite).unwrap();
        let (done, ended) = mpsc::channel();
        std::thread::scope(|scope| {
            let first = |_| {
                scope.spawn(|| {
                    second(&domain, &grant);
                    done.send(()).unwrap();
                });
                ended.recv_timeout(patience).is_ok()
            };
            domain.with_granted(grant.key(), access, first).unwrap()
        })
    }

    #[test]
    fn only_readers_touch_a_grant_at_the_same_time() {
        let load = |_: &Domain, grant: &Grant| grant.load(0, &mut [0; 8]).unwrap();
        let store = |_: &Domain, grant: &Grant| grant.store(0, &[1; 8]).unwrap();
        let write = |domain: &Domain, grant: &Grant| {
            domain
                .with_granted(grant.key(), Access::Write, drop)
                .unwrap()
        };
        let moment = Duration::from_millis(50);
        assert!(!overlaps(Access::Write, moment, load));
        assert!(!overlaps(Access::Write, moment, write));
        assert!(!overlaps(Access::Read, moment, store));
        assert!(overlaps(Access::Read, Duration::from_secs(60), load));
    }
}
