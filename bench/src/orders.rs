//! A Rust contestant's side of the conversation.

use std::io::stdin;

use anyhow::{Context, Result, bail};
use rxm::TransportKind;

use crate::Endpoint;
use crate::tests::Player;

/// One line of input after the introductions.
pub(crate) struct Order {
    pub(crate) test: String,
    pub(crate) size: usize,
    pub(crate) window: usize,
    pub(crate) count: u64,
}

impl Order {
    fn parse(line: &str) -> Result<Self> {
        let [test, size, window, count] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("an order is TEST SIZE WINDOW COUNT, not {line:?}");
        };
        Ok(Self {
            test: test.to_owned(),
            size: size.parse()?,
            window: window.parse()?,
            count: count.parse()?,
        })
    }
}

pub(crate) fn serve(mut endpoint: Endpoint, kind: TransportKind) -> Result<()> {
    println!("{}", endpoint.local_addr());

    let mut lines = stdin().lines();
    let introduction = lines.next().context("no role was given")??;
    let (role, address) = introduction.split_once(' ').context("no address")?;
    let peer = endpoint.peer(address.parse()?)?;
    let mut player = Player::new(endpoint, peer, kind, role == "lead");
    for line in lines {
        let (time, allocations) = player.obey(&Order::parse(&line?)?)?;
        println!("{} {allocations}", time.as_nanos());
    }
    // Closing is not measured, and would wait for peers that no longer poll.
    std::process::exit(0)
}
