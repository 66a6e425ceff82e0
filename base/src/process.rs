//! The C library's exit hooks and heap, for crates that forbid `unsafe`.

/// Runs `hook` when `main` returns or `exit` is called, also in a forked child.
pub fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the hook is a safe function without arguments, and the C library runs it before it
    // unloads the object that registered it. The call fails only for lack of memory.
    unsafe { libc::atexit(hook) };
}

/// Gives freed pages back to the system. glibc does so by itself only at the top of its heap, which
/// one small allocation can hold in place.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that has been freed, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
