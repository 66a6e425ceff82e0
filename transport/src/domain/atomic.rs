//! Changing granted elements with the processor's atomics, so that other domains, threads and
//! processes that change the same memory lose no update.

use std::sync::{Mutex, PoisonError};

use portable_atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicU128, Ordering};

use crate::{Access, Domain, RemoteKey};

/// The longest element: a 128-bit integer, or a complex double.
const WIDEST: usize = 16;

/// For the elements that no instruction covers. It is the same for all domains of the process.
static UNCOVERED: Mutex<()> = Mutex::new(());

impl Domain {
    /// Acts for a peer on the elements of `size` bytes in `ranges`, and puts their old values in
    /// `previous`. Unless `access` is only reading, `change` gets an element's offset there and a
    /// copy of it to work on, and gets them again if the element changed meanwhile.
    ///
    /// Returns `false`, and changes nothing, if a range is not granted with that access, or the
    /// lengths do not fit.
    #[doc(hidden)]
    pub fn apply_atomic(
        &self,
        ranges: &[RemoteKey],
        access: Access,
        size: usize,
        previous: &mut [u8],
        change: impl Fn(usize, &mut [u8]),
    ) -> bool {
        // No grant ends while this is held, and `Grant::load` sees all elements change at once.
        let _indivisible = self.lock_atomics();
        let mut lengths = ranges.iter().map(|range| range.len);
        let is_usable = |range: &RemoteKey| {
            range.len.is_multiple_of(size as u64)
                && self.with_granted(*range, access, drop).is_some()
        };
        if !(1..=WIDEST).contains(&size)
            || lengths.try_fold(0, u64::checked_add) != Some(previous.len() as u64)
            || !ranges.iter().all(is_usable)
        {
            return false;
        }
        let mut elements = previous.chunks_exact_mut(size).enumerate();
        for &range in ranges {
            self.with_granted(range, access, |first| {
                for (at, (index, old)) in (0..range.len as usize).step_by(size).zip(&mut elements) {
                    let change = |element: &mut [u8]| change(index * size, element);
                    // SAFETY: `with_granted` keeps the range alive, and writable for that access.
                    unsafe {
                        update(
                            first.add(at),
                            old,
                            (access != Access::Read).then_some(change),
                        )
                    };
                }
            });
        }
        true
    }
}

/// Copies the element at `place` into `old`, and stores what `change` makes of it.
///
/// # Safety
/// `place` has as many bytes as `old`, which no reference points at. They are writable if there is
/// a `change`.
unsafe fn update(place: *mut u8, old: &mut [u8], change: Option<impl Fn(&mut [u8])>) {
    macro_rules! with {
        ($atomic:ty, $integer:ty) => {{
            // SAFETY: the caller's promise, and the element has this type's size and alignment.
            let element = unsafe { <$atomic>::from_ptr(place.cast()) };
            let value = match change {
                Some(change) => {
                    element.fetch_update(Ordering::AcqRel, Ordering::Acquire, |value| {
                        let mut bytes = value.to_ne_bytes();
                        change(&mut bytes);
                        Some(<$integer>::from_ne_bytes(bytes))
                    })
                }
                // Only a relaxed load is sure to work on read-only memory.
                None => Ok(element.load(Ordering::Relaxed)),
            };
            old.copy_from_slice(&value.unwrap_or_else(|value| value).to_ne_bytes());
        }};
    }
    let is_aligned = place.addr().is_multiple_of(old.len());
    match old.len() {
        1 => with!(AtomicU8, u8),
        2 if is_aligned => with!(AtomicU16, u16),
        4 if is_aligned => with!(AtomicU32, u32),
        8 if is_aligned => with!(AtomicU64, u64),
        len => {
            let _sole = UNCOVERED.lock().unwrap_or_else(PoisonError::into_inner);
            // Some processors load 16 bytes at once only by storing too, so a read takes the lock.
            if len == WIDEST && is_aligned && change.is_some() {
                return with!(AtomicU128, u128);
            }
            // SAFETY: the caller's promise. The lock keeps this process's other atomics out.
            unsafe { update_by_copy(place, old, change) }
        }
    }
}

/// # Safety
/// As for [`update`].
unsafe fn update_by_copy(place: *mut u8, old: &mut [u8], change: Option<impl Fn(&mut [u8])>) {
    // SAFETY: the caller's promise.
    unsafe { place.copy_to_nonoverlapping(old.as_mut_ptr(), old.len()) };
    if let Some(change) = change {
        let new = &mut [0; WIDEST][..old.len()];
        new.copy_from_slice(old);
        change(new);
        // SAFETY: the caller's promise.
        unsafe { place.copy_from_nonoverlapping(new.as_ptr(), new.len()) };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use rxm_buffers::Buffer;

    use super::*;
    use crate::Grant;

    #[repr(align(16))]
    struct Aligned([u8; 32]);

    /// Grants of the same `size` bytes at `offset`, in two domains.
    fn with_two_grants(offset: usize, size: usize, test: impl FnOnce([(Domain, Grant); 2])) {
        let mut memory = Aligned([0; 32]);
        let place = memory.0[offset..].as_mut_ptr();
        test([(); 2].map(|()| {
            // SAFETY: the grants end before the memory does, and make no reference to it.
            let buffer = unsafe { Buffer::from_raw(place, size, None) };
            let domain = Domain::new();
            let grant = domain.grant(buffer, .., Access::ReadWrite).unwrap();
            (domain, grant)
        }));
    }

    /// Returns the first byte that it found.
    fn apply((domain, grant): &(Domain, Grant), change: impl Fn(&mut [u8])) -> u8 {
        let (key, mut old) = (grant.key(), vec![0; grant.key().len as usize]);
        let change = |_, element: &mut [u8]| change(element);
        assert!(domain.apply_atomic(&[key], Access::ReadWrite, old.len(), &mut old, change));
        old[0]
    }

    #[test]
    fn an_update_through_another_domain_in_the_middle_of_one_is_kept() {
        for size in [1, 2, 4, 8] {
            with_two_grants(0, size, |[first, second]| {
                let interrupted = AtomicBool::new(false);
                let found = apply(&first, |element| {
                    if !interrupted.swap(true, Ordering::Relaxed) {
                        apply(&second, |element| element[0] += 10);
                    }
                    element[0] += 1;
                });
                assert_eq!((found, apply(&second, |_| {})), (10, 11));
            });
        }
    }

    #[test]
    fn wide_and_misaligned_elements_lose_no_update_between_domains() {
        let add_slowly = |element: &mut [u8]| {
            std::thread::yield_now();
            element[0] += 1;
        };
        for (offset, size) in [(0, 16), (8, 16), (4, 8), (1, 2)] {
            with_two_grants(offset, size, |grants| {
                std::thread::scope(|scope| {
                    for grant in &grants {
                        scope.spawn(|| (0..100).for_each(|_| _ = apply(grant, add_slowly)));
                    }
                });
                assert_eq!(apply(&grants[0], |_| {}), 200);
            });
        }
    }
}
