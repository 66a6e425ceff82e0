//! The C library's heap.

/// Gives freed pages back to the system. glibc does so by itself only at the top of its heap, which
/// one small allocation can hold in place.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that has been freed, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
