//! The state machine on a virtual clock.

mod behaviour;
mod lossy;
mod pair;
mod table;
