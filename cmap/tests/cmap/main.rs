//! The address vector and the connection map, through their public interface.

mod addresses;
mod deadlines;
mod interleavings;
mod support;
mod transitions;
