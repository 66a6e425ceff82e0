//! Work at the end of the process.

/// Runs `hook` when `main` returns or `exit` is called, also in a forked child.
pub fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the hook is a safe function without arguments, and the C library runs it before it
    // unloads the object that registered it. The call fails only for lack of memory.
    unsafe { libc::atexit(hook) };
}
