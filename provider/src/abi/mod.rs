//! libfabric's C interface, as of 1.17. Later versions only append to it.
//!
//! It is declared here so that building needs no header. Under `cfg(test)` each declaration also
//! yields facts, which `tests/host_provider.rs` gives to a C compiler.

/// Declares structures, each with its C name.
macro_rules! layouts {
    ($($name:ident = $c:literal { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Default)]
            pub(crate) struct $name {
                $(pub(crate) $field: $type,)*
            }
        )*

        #[cfg(test)]
        pub(super) fn facts(facts: &mut Vec<(String, u64)>) {
            $($(
                let field = stringify!($field).trim_start_matches("r#");
                let offset = std::mem::offset_of!($name, $field);
                facts.push((format!("offsetof(struct {}, {field})", $c), offset as u64));
                let size = size_of::<$type>();
                facts.push((format!("sizeof(((struct {} *)0)->{field})", $c), size as u64));
            )*)*
        }
    };
}

mod constants;
mod structures;
mod tables;

pub(crate) use constants::*;
pub(crate) use structures::*;
pub(crate) use tables::*;

/// `FI_VERSION`.
pub(crate) const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// C expressions, each with the value that this module gives it.
#[cfg(test)]
pub(crate) fn facts() -> Vec<(String, u64)> {
    let mut facts = Vec::new();
    constants::facts(&mut facts);
    structures::facts(&mut facts);
    tables::facts(&mut facts);
    facts
}
