//! Whole endpoints on the simulated network: random runs, the stated limits, and scale.

mod credits;
mod echo;
mod limits;
mod remote;
mod scale;
mod scripted;
mod seeds;
mod unexpected;
mod verbs;
