//! The ring endpoint's contestant. It is built from the same tests as rxm's.

mod allocations;
mod orders;
mod tests;

use anyhow::{Context, Result, ensure};
use rdmacm_rdm::{Endpoint, TransportKind};

fn main() -> Result<()> {
    let host = std::env::args().nth(2);
    let host = host.context("usage: rdm-contestant ring HOST")?;
    orders::serve(Endpoint::bind((host, 0))?, TransportKind::Verbs)
}

impl tests::Player {
    fn set_condition(&mut self, _: &orders::Order) -> Result<bool> {
        ensure!(self.kept.is_empty(), "the ring runs under no condition");
        Ok(false)
    }
}
