//! Fuzz targets. Each takes any bytes, and panics only if it has found a fault.
//!
//! `cargo xtask fuzz` runs them under libFuzzer. Built as usual, the program replays files.
//!
//! ```
//! let parsers = rxm_fuzz::target("parsers").unwrap();
//! parsers(b"anything");
//! ```
#![forbid(unsafe_code)]

mod forge;
mod input;
mod key;
mod parsers;
mod script;
mod session;
mod settings;
mod simulated;
mod sysfs;
mod tcp;
mod text;

/// Runs one input.
pub type Target = fn(&[u8]);

/// Every target, by name.
pub const TARGETS: [(&str, Target); 5] = [
    ("parsers", parsers::run),
    ("text", text::run),
    ("endpoint", simulated::run),
    ("tcp", tcp::run),
    ("key", key::run),
];

/// The target called `name`.
pub fn target(name: &str) -> Option<Target> {
    TARGETS
        .iter()
        .find(|entry| entry.0 == name)
        .map(|entry| entry.1)
}
