//! Prefetching, and copying into or past the processor's cache.

use std::ptr::copy_nonoverlapping;

/// On AMD's processors a copy is faster as one run up to here.
#[cfg(target_arch = "x86_64")]
const SHORT: usize = 16 << 10;

/// Starts to take a cache line away from other cores.
#[inline]
pub(crate) fn prefetch_for_writing(address: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Starts to fetch a cache line.
#[inline]
pub(crate) fn prefetch_for_reading(address: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Whether [`copy_past_cache`] does as its name says.
pub(crate) const CAN_PASS_CACHE: bool = cfg!(target_arch = "x86_64");

/// Only AMD's designs have SSE4a.
#[inline]
pub(crate) fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("sse4a");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// `copy_nonoverlapping`, with whole lines written straight to memory. Another core reads them
/// from there several times as fast as from a cache that it does not share.
///
/// # Safety
/// As for that function, and [`finish_copies`] is called before anything but such a copy uses the bytes.
pub(crate) unsafe fn copy_past_cache(from: *const u8, to: *mut u8, len: usize) {
    let start = to.align_offset(64).min(len);
    let end = len - (len - start) % 64;
    // SAFETY: the three parts make up the caller's `len` bytes, and the middle one is whole lines.
    unsafe {
        copy_nonoverlapping(from, to, start);
        copy_lines(from.add(start), to.add(start), end - start);
        copy_nonoverlapping(from.add(end), to.add(end), len - end);
    }
}

/// `copy_nonoverlapping`, for bytes that come from memory and are to stay in the cache.
///
/// # Safety
/// As for that function.
pub(crate) unsafe fn copy_into_cache(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if len > SHORT && is_x86_feature_detected!("avx") {
        let start = to.align_offset(64);
        // SAFETY: the three parts make up the caller's `len` bytes, and the middle one starts a line.
        return unsafe {
            copy_nonoverlapping(from, to, start);
            let copy = match is_amd() {
                true => copy_runs::<2, false>,
                false => copy_runs::<4, false>,
            };
            let end = start + copy(from.add(start), to.add(start), len - start);
            copy_nonoverlapping(from.add(end), to.add(end), len - end);
        };
    }
    // SAFETY: the caller's promise.
    unsafe { copy_nonoverlapping(from, to, len) }
}

/// Puts this thread's copies past the cache in order with all that follows. It waits for memory, so
/// one call should follow many copies.
#[inline]
pub(crate) fn finish_copies() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// # Safety
/// As for [`copy_past_cache`], and the bytes at `to` are whole lines.
#[cfg(target_arch = "x86_64")]
unsafe fn copy_lines(from: *const u8, to: *mut u8, len: usize) {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};

    // SAFETY: the runs are copied only with AVX, and every x86-64 has the rest. Each store is aligned
    // and within `len`.
    unsafe {
        let copied = match (is_x86_feature_detected!("avx"), is_amd()) {
            (true, false) => copy_runs::<4, true>(from, to, len),
            (true, true) if len > SHORT => copy_runs::<2, true>(from, to, len),
            _ => 0,
        };
        for line in copied / 64..len / 64 {
            // The processor's own prefetch stops at the end of each page.
            prefetch_for_reading(from.wrapping_add(64 * line + 1024).cast_mut());
            for at in [0, 16, 32, 48].map(|offset| 64 * line + offset) {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
    }
}

/// Copies all but the last few lines as `RUNS` runs side by side, and returns their length. A core
/// prefetches too little of one run: a Xeon is a third faster with four, and an EPYC a fifth with two.
///
/// # Safety
/// As for [`copy_past_cache`], and `to` starts a line.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn copy_runs<const RUNS: usize, const PASSES_CACHE: bool>(
    from: *const u8,
    to: *mut u8,
    len: usize,
) -> usize {
    use std::arch::x86_64::{_mm256_loadu_si256, _mm256_store_si256, _mm256_stream_si256};

    let run_len = len / (64 * RUNS) * 64;
    for offset in (0..run_len).step_by(64) {
        for run in 0..RUNS {
            let line = run * run_len + offset;
            prefetch_for_reading(from.wrapping_add(line + 256).cast_mut());
            for at in [line, line + 32] {
                // SAFETY: the store is aligned, and both ends lie within `len`.
                unsafe {
                    let half = _mm256_loadu_si256(from.add(at).cast());
                    match PASSES_CACHE {
                        true => _mm256_stream_si256(to.add(at).cast(), half),
                        false => _mm256_store_si256(to.add(at).cast(), half),
                    }
                }
            }
        }
    }
    RUNS * run_len
}

#[cfg(not(target_arch = "x86_64"))]
use std::ptr::copy_nonoverlapping as copy_lines;

#[cfg(test)]
mod tests {
    #[test]
    fn a_copy_keeps_to_its_bytes_at_any_alignment() {
        let from = Vec::from_iter((1..=251u8).cycle().take(17_000));
        let lengths = || (0..200).chain((200..900).chain(16_300..17_000).step_by(29));
        for (offset, len) in (0..64).flat_map(|offset| lengths().map(move |len| (offset, len))) {
            let mut expected = vec![0; len + 128];
            expected[offset..offset + len].copy_from_slice(&from[..len]);
            for copy in [super::copy_past_cache, super::copy_into_cache] {
                let mut to = vec![0; len + 128];
                // SAFETY: both have `len` bytes there.
                unsafe { copy(from.as_ptr(), to.as_mut_ptr().add(offset), len) };
                super::finish_copies();
                assert_eq!(to, expected);
            }
        }
    }
}
