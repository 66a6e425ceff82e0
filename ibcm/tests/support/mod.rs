//! What the suites share: the tests of the API, and the fixtures that they run on.
#![allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "each suite uses a part"
)]

pub(crate) mod fixture;
pub(crate) mod fork;
pub(crate) mod rxe;
pub(crate) mod subset;
pub(crate) mod whole;
