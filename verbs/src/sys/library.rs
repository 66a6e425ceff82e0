//! Loading a C library and resolving its functions by version.

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;

use crate::Error;

/// A loaded library. It is never unloaded, so its functions stay valid.
pub(crate) struct Library {
    handle: *mut c_void,
    name: &'static str,
    packages: &'static str,
}

impl Library {
    pub(crate) fn open(name: &'static str, packages: &'static str) -> Result<Self, Error> {
        // SAFETY: the name is a C string, and rdma-core's initialisers have no preconditions.
        let handle = unsafe { libc::dlopen(c_string(name).as_ptr(), libc::RTLD_NOW) };
        let library = Self {
            handle,
            name,
            packages,
        };
        if handle.is_null() {
            return Err(library.last_error());
        }
        Ok(library)
    }

    /// The version matters: libibverbs exports some names twice, with different layouts.
    pub(crate) fn symbol(&self, name: &str, version: &str) -> Result<*mut c_void, Error> {
        let (name, version) = (c_string(name), c_string(version));
        // SAFETY: the handle is open and both strings end in a zero.
        let symbol = unsafe { libc::dlvsym(self.handle, name.as_ptr(), version.as_ptr()) };
        if symbol.is_null() {
            return Err(self.last_error());
        }
        Ok(symbol)
    }

    fn last_error(&self) -> Error {
        // SAFETY: `dlerror` gives null or a C string that lasts until this thread's next load.
        let text =
            unsafe { NonNull::new(libc::dlerror()).map(|text| CStr::from_ptr(text.as_ptr())) };
        Error::NoLibrary {
            library: self.name,
            packages: self.packages,
            detail: text
                .unwrap_or(c"no reason given")
                .to_string_lossy()
                .into_owned(),
        }
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("library and symbol names hold no zero byte")
}

/// Declares a table of a library's functions, and `api()`, which loads it once.
macro_rules! c_functions {
    (
        $file:literal from $packages:literal;
        $($version:literal fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*
    ) => {
        #[derive(Debug)]
        pub(crate) struct Api {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        pub(crate) fn open() -> Result<$crate::sys::library::Library, $crate::Error> {
            $crate::sys::library::Library::open($file, $packages)
        }

        pub(crate) fn api() -> Result<&'static Api, $crate::Error> {
            static API: std::sync::OnceLock<Result<Api, $crate::Error>> = std::sync::OnceLock::new();
            let load = || {
                let library = open()?;
                Ok(Api {$(
                    $name: {
                        let symbol = library.symbol(stringify!($name), $version)?;
                        type Function = unsafe extern "C" fn($($argument),*) $(-> $result)?;
                        // SAFETY: a symbol's version fixes its signature.
                        unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(symbol) }
                    },
                )*})
            };
            API.get_or_init(load).as_ref().map_err(Clone::clone)
        }
    };
}
pub(crate) use c_functions;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_names_its_package() {
        let error = Library::open("libnot-installed.so.1", "some-package")
            .err()
            .unwrap();
        let text = error.to_string();
        assert!(text.contains("libnot-installed.so.1") && text.contains("install some-package"));
    }

    #[test]
    fn a_symbol_of_another_version_is_not_taken() {
        let libc = Library::open("libc.so.6", "libc6").unwrap();
        let error = libc.symbol("getpid", "NO_SUCH_1.0").unwrap_err();
        assert!(error.to_string().contains("getpid"), "{error}");
    }
}
