//! What the contestants for services share: the conversation that `main.rs` describes.

use std::io::stdin;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

/// One side of a pair.
pub(crate) trait Side {
    fn address(&self) -> SocketAddr;

    fn meet(&mut self, other: SocketAddr, leads: bool) -> Result<()>;

    /// Takes its part in `count` round trips of `size` bytes each way, `tasks` at a time.
    fn play(&mut self, size: usize, tasks: u64, count: u64) -> Result<()>;
}

pub(crate) fn run(start: fn(&str, SocketAddr) -> Result<Box<dyn Side>>) -> Result<()> {
    let [_, variant, host] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: service-contestant TRANSPORT HOST");
    };
    let mut side = start(variant, SocketAddr::new(host.parse()?, 0))?;
    println!("{}", side.address());

    let mut lines = stdin().lines();
    let introduction = lines.next().context("no role was given")??;
    let (role, address) = introduction.split_once(' ').context("no address")?;
    side.meet(address.parse()?, role == "lead")?;
    for line in lines {
        let line = line?;
        let [_, size, tasks, count] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("an order is TEST SIZE WINDOW COUNT, not {line:?}");
        };
        let start = Instant::now();
        side.play(size.parse()?, tasks.parse()?, count.parse()?)?;
        println!("{}", start.elapsed().as_nanos());
    }
    // Closing is not measured.
    std::process::exit(0)
}

/// Puts a message's number in its last eight bytes.
pub(crate) fn stamp(message: &mut [u8], number: u64) {
    let at = message.len() - 8;
    message[at..].copy_from_slice(&number.to_le_bytes());
}

pub(crate) fn check(message: &[u8], size: usize, number: u64) -> Result<()> {
    let is_right = message.len() == size && message.ends_with(&number.to_le_bytes());
    ensure!(is_right, "the answer to message {number} is wrong");
    Ok(())
}
