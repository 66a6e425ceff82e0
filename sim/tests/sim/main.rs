//! Whole endpoints on the simulated network: random runs, the stated limits, and scale.

mod cluster;
mod credits;
mod limits;
mod loads;
mod puppet;
mod scale;
mod seeds;
mod unexpected;
