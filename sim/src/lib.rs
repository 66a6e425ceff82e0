//! Real endpoints on a simulated network, driven at random and checked against their promise.
//!
//! A seed decides everything: two to four endpoints, their addresses, NAT, iWARP, their settings,
//! and three rounds of steps.
//!
//! 1. A *storm* mixes operations with resets, silent links, partitions, kills, restarts, removed
//!    devices, leaks and failed allocations. An operation may fail only if a fault could end its
//!    session; a broken link between two rxm endpoints is no such fault.
//! 2. A *calm* follows on the same endpoints. Nothing may fail.
//! 3. In the *farewell* each endpoint sends, and closes or is dropped at once. Everything must arrive.
//!
//! Two more endpoints then move batches and large messages over two networks, while cables are pulled.
//!
//! Each completion is checked as it is taken. After each round the endpoints run until all is
//! quiet, polled only when they ask to be, and then nothing may be pending, missing or held.
//!
//! [`cluster`] and [`loads`] are for scripted tests and for the benchmark of scale.
//!
//! ```
//! rxm_sim::run(1, rxm_sim::Trace::Off);
//! ```
#![forbid(unsafe_code)]

pub mod cluster;
pub mod loads;

mod audit;
mod book;
mod cancels;
mod completions;
mod excuses;
mod faults;
mod gaps;
mod handles;
mod memory;
mod node;
mod pages;
mod posting;
mod receives;
mod remote;
mod rounds;
mod sends;
mod site;
mod world;

use rxm_transport::sim::Paths;

/// Whether a run prints what it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trace {
    /// It is silent.
    Off,
    /// It prints each setting, step, packet and completion to standard error.
    On,
}

/// What some runs have exercised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Operations that were accepted.
    pub operations: u64,
    /// Messages that were received and compared.
    pub messages: u64,
    /// Operations that failed because of a fault.
    pub failures: u64,
    /// Faults that were injected, apart from failed allocations.
    pub faults: u64,
    /// Pairs of endpoints that dialled each other at the same moment.
    pub crossings: u64,
    /// Links that were reset.
    pub resets: u64,
    /// Reports that messages may be missing.
    pub gaps: u64,
    /// Outbound operations that were cancelled.
    pub cancels: u64,
    /// Messages that came from behind NAT or from a host with two addresses.
    pub indirect: u64,
    /// Steps that left an endpoint with over half of its unexpected limit in use.
    pub crowded: u64,
    /// Batches and writes between hosts with two cables whose bytes were compared.
    pub batches: u64,
    /// The bytes that their rails carried.
    pub striped: u64,
    /// The ways through the transport contract that were taken.
    pub paths: Paths,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.operations += other.operations;
        self.messages += other.messages;
        self.failures += other.failures;
        self.faults += other.faults;
        self.crossings += other.crossings;
        self.resets += other.resets;
        self.gaps += other.gaps;
        self.cancels += other.cancels;
        self.indirect += other.indirect;
        self.crowded += other.crowded;
        self.batches += other.batches;
        self.striped += other.striped;
        self.paths += other.paths;
    }
}

/// Runs one seed.
///
/// # Panics
/// If an endpoint breaks its promise or the transport contract. It does so on every run.
pub fn run(seed: u64, trace: Trace) -> Totals {
    let mut world = world::World::new(seed, trace);
    world.storm();
    world.calm();
    world.farewell();
    world.totals.paths = world.network.paths();
    world.totals += pages::run(seed, trace);
    world.totals
}
