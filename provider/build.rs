//! Link settings for the shared library.

fn main() {
    // libfabric unloads its providers at exit, when a progress thread may still run in this one.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
