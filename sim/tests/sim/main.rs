//! Whole endpoints on the simulated network: random runs, the stated limits, and scale.

mod credits;
mod limits;
mod puppet;
mod remote;
mod scale;
mod seeds;
mod unexpected;
