//! rxm's contestant in `cargo xtask bench`. The others are the C programs in `bench/c`.
//!
//! A contestant is started as `PROGRAM TRANSPORT HOST` and talks in lines:
//!
//! 1. It prints its address.
//! 2. It reads `lead ADDRESS` or `follow ADDRESS`, with the address of its other side.
//! 3. It reads an order, `TEST SIZE WINDOW COUNT`, obeys it together with the other side, and
//!    prints the nanoseconds that this took. This one adds how often it allocated meanwhile.
//!
//! It sleeps between orders, so that contestants can take short turns, and ends with its input.

mod allocations;
mod conditions;
mod tests;

use std::io::stdin;

use anyhow::{Context, Result, bail};
use rxm::{Endpoint, TransportKind};

use tests::Player;

/// One line of input after the introductions.
struct Order {
    test: String,
    size: usize,
    window: usize,
    count: u64,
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

fn main() -> Result<()> {
    let [_, transport, host] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: rxm-contestant TRANSPORT HOST");
    };
    let kind: TransportKind = transport.parse()?;
    // Shared memory is measured as users get it: beside the other transports, which cost time too.
    let named = Some(kind).filter(|&kind| kind != TransportKind::Shm);
    let mut endpoint = Endpoint::builder().transport(named).bind((&host[..], 0))?;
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
