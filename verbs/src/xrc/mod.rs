//! Extended reliable connections, with which one queue pair reaches every process of a host.
//!
//! An *initiator* only sends, and is connected to a *target* that only receives. Each request
//! names the [shared receive queue](XrcDomain::receive_queue) that it is for, in
//! [`remote_srqn`](crate::SendRequest::remote_srqn), and that may be any queue of the target's
//! [`XrcDomain`], whichever process made it. [`Initiators`] decides who shares which initiator.
//!
//! The layouts are checked against the C headers and the sharing against a model. The calls have met
//! an imitation of XRC, and no device that has it.

mod domain;
mod sharing;

pub use domain::XrcDomain;
pub use sharing::{Departure, Initiators, Turn};
