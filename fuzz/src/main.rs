//! Runs the target that `RXM_FUZZ_TARGET` names: under libFuzzer, or else on the given files.
#![cfg_attr(fuzzing, no_main)]

use std::sync::LazyLock;

static TARGET: LazyLock<rxm_fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("RXM_FUZZ_TARGET").unwrap_or_default();
    let names = rxm_fuzz::TARGETS.map(|(name, _)| name);
    rxm_fuzz::target(&name).unwrap_or_else(|| panic!("set RXM_FUZZ_TARGET to one of {names:?}"))
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    for path in std::env::args_os().skip(1) {
        TARGET(&std::fs::read(path)?);
    }
    Ok(())
}
