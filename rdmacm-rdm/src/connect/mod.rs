//! Connections over rdma_cm, made inside polls or by a thread.

mod connector;
mod handshake;
mod machine;
#[cfg(test)]
mod machine_tests;
mod manager;
mod silence;

pub(crate) use connector::Connector;
pub(crate) use machine::Timeouts;
pub(crate) use manager::Manager;
