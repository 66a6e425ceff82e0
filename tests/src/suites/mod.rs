//! Casts of peers for the scenarios, for any transport.

pub mod libfabric;
pub mod processes;
pub mod ring;
