//! A ring all-reduce over four processes: each ends up with the sum of all their vectors.
//!
//! Each rank holds one buffer split into a chunk for every rank. Chunks go round the ring once to
//! be summed and once more to be shared.

use std::error::Error;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use rxm::{Buffer, Element, Endpoint, Operation, Peer, Tag};

const RANKS: usize = 4;
const CHUNK_ELEMENTS: usize = 1 << 16;
const TIMEOUT: Duration = Duration::from_secs(120);
const ADDRESS: Tag = Tag(1);
const CHUNK: Tag = Tag(2);
/// Tells a child its rank and where rank 0 listens.
const PLACE: &str = "RXM_ALL_REDUCE_PLACE";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Ring {
    endpoint: Endpoint,
    rank: usize,
    left: Peer,
    right: Peer,
}

impl Ring {
    /// Sends one buffer to the right while another is filled from the left, and returns both.
    fn shift(&mut self, outgoing: Buffer, incoming: Buffer) -> Result<(Buffer, Buffer)> {
        self.endpoint.recv(self.left, CHUNK, incoming, 0)?;
        self.endpoint.send(self.right, CHUNK, outgoing, 0)?;
        let mut done = [self.endpoint.wait(TIMEOUT)?, self.endpoint.wait(TIMEOUT)?];
        done.sort_by_key(|each| each.operation == Operation::Receive);
        let [sent, received] = done;
        Ok((sent.into_buffer()?, received.into_buffer()?))
    }

    /// `chunks` comes back in its order, each summed over all ranks.
    fn all_reduce(&mut self, mut chunks: Vec<Buffer>) -> Result<Vec<Buffer>> {
        let mut spare = self.endpoint.buffer(chunks[0].len())?;
        for step in 0..2 * (RANKS - 1) {
            let outgoing = (self.rank + 2 * RANKS - step) % RANKS;
            let sent;
            (sent, spare) = self.shift(chunks.remove(outgoing), spare)?;
            chunks.insert(outgoing, sent);

            let ours = &mut chunks[(outgoing + RANKS - 1) % RANKS];
            if step < RANKS - 1 {
                let sums: Vec<_> = f32::decode(ours)
                    .zip(f32::decode(&spare))
                    .map(|(a, b)| a + b)
                    .collect();
                store(ours, sums);
            } else {
                std::mem::swap(ours, &mut spare);
            }
        }
        Ok(chunks)
    }

    fn run(mut self) -> Result<()> {
        let mut vector = self.endpoint.buffer(RANKS * CHUNK_ELEMENTS * 4)?;
        store(&mut vector, (0..).map(|at| (at * (self.rank + 1)) as f32));
        let chunks = (0..RANKS)
            .map(|_| vector.split_to(CHUNK_ELEMENTS * 4))
            .collect();

        let sums = self.all_reduce(chunks)?;
        let mut elements = sums.iter().flat_map(|chunk| f32::decode(chunk)).enumerate();
        assert!(elements.all(|(at, sum)| sum == (at * (1..=RANKS).sum::<usize>()) as f32));
        let transport = self.endpoint.transports()[0];
        println!(
            "rank {}: {} sums are right ({transport})",
            self.rank,
            RANKS * CHUNK_ELEMENTS
        );
        Ok(self.endpoint.close(TIMEOUT).result()?)
    }
}

fn store(bytes: &mut [u8], values: impl IntoIterator<Item = f32>) {
    for (place, value) in bytes.chunks_exact_mut(4).zip(values) {
        place.copy_from_slice(&value.to_ne_bytes());
    }
}

fn join(mut endpoint: Endpoint, rank: usize, addresses: &[SocketAddr]) -> Result<Ring> {
    let left = endpoint.peer(addresses[(rank + RANKS - 1) % RANKS])?;
    let right = endpoint.peer(addresses[(rank + 1) % RANKS])?;
    Ok(Ring {
        endpoint,
        rank,
        left,
        right,
    })
}

/// Rank 0 starts the others, hears from each, and tells them all where everyone listens.
fn lead(mut endpoint: Endpoint) -> Result<()> {
    let mut addresses = [endpoint.local_addr(); RANKS];
    let mut children = Vec::new();
    for (rank, address) in addresses.iter_mut().enumerate().skip(1) {
        let place = format!("{rank} {}", endpoint.local_addr());
        children.push(
            Command::new(std::env::current_exe()?)
                .env(PLACE, place)
                .spawn()?,
        );
        endpoint.recv(None, ADDRESS, Vec::<u8>::new(), 0)?;
        let child = endpoint.wait(TIMEOUT)?.ok()?.peer.ok_or("no source")?;
        *address = endpoint.peer_addr(child).ok_or("the rank has gone")?;
    }
    let table = addresses.map(|address| address.to_string()).join(" ");
    for &address in &addresses[1..] {
        let child = endpoint.peer(address)?;
        endpoint.send_copy(child, ADDRESS, table.as_bytes())?;
    }
    join(endpoint, 0, &addresses)?.run()?;
    for mut child in children {
        assert!(child.wait()?.success());
    }
    Ok(())
}

fn follow(mut endpoint: Endpoint, place: &str) -> Result<()> {
    let (rank, leader) = place.split_once(' ').ok_or("no rank and address")?;
    let leader = endpoint.peer(leader.parse()?)?;
    endpoint.send_copy(leader, ADDRESS, b"")?;
    endpoint.recv(leader, ADDRESS, vec![0; 1024], 0)?;
    let table = String::from_utf8(endpoint.wait(TIMEOUT)?.into_buffer()?.into_vec())?;
    let addresses: std::result::Result<Vec<_>, _> = table.split(' ').map(str::parse).collect();
    join(endpoint, rank.parse()?, &addresses?)?.run()
}

fn main() -> Result<()> {
    let endpoint = Endpoint::bind("127.0.0.1:0")?;
    match std::env::var(PLACE) {
        Ok(place) => follow(endpoint, &place),
        Err(_) => lead(endpoint),
    }
}
