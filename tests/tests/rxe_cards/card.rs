//! The controls of the stand-in, which is preloaded.

use std::ffi::{CStr, CString, c_char};

/// # Safety
/// `F` is the type of the C function.
unsafe fn function<F>(name: &CStr) -> F {
    // SAFETY: the name is a C string.
    let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(
        !symbol.is_null(),
        "run this through `cargo xtask rxe --card mlx5`"
    );
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&symbol) }
}

/// Has the devices that are opened from now on imitate this driver, with no call failing.
pub(crate) fn imitate(profile: &str) {
    let profile = CString::new(profile).unwrap();
    // SAFETY: that is its type, and the argument is a C string.
    unsafe { function::<extern "C" fn(*const c_char)>(c"cards_imitate")(profile.as_ptr()) };
    mend();
}

/// Lets `call` succeed `skip` times, and then fail `count` times. Says how often the last order struck.
pub(crate) fn fail(call: &str, skip: i32, count: i32, errno: i32) -> i32 {
    type Fail = extern "C" fn(*const c_char, i32, i32, i32) -> i32;
    let call = CString::new(call).unwrap();
    // SAFETY: that is its type, and the argument is a C string.
    unsafe { function::<Fail>(c"cards_fail")(call.as_ptr(), skip, count, errno) }
}

/// Lets every call succeed again, and says how many had failed.
pub(crate) fn mend() -> i32 {
    fail("", 0, 0, 0)
}

/// The shared receives whose completions were discarded since the last call.
pub(crate) fn lost_receives() -> i32 {
    // SAFETY: that is its type.
    unsafe { function::<extern "C" fn() -> i32>(c"cards_lost_receives")() }
}

/// How many XRC initiators and targets exist.
pub(crate) fn xrc_ends() -> [i32; 2] {
    // SAFETY: that is its type.
    let count = unsafe { function::<extern "C" fn(bool) -> i32>(c"cards_xrc_ends") };
    [count(false), count(true)]
}
