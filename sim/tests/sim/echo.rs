//! Segmented messages that cross in both directions on TCP, while links are reset.
//!
//! Their sends wait for acks, and their memory is overwritten as soon as they complete.

use std::time::Duration;

use rxm::{Builder, Operation, Peer, Select, Tag};
use rxm_sim::cluster::{Cluster, SERVER, SimEndpoint, completions};
use rxm_transport::sim::Paths;

const TALKS: u64 = 8;
const ROUNDS: u64 = 12;
const LONGEST: usize = 128 << 10;

/// The message with this number. Those of one talk are `TALKS` apart.
fn message(number: u64) -> Vec<u8> {
    let len = LONGEST - (number as usize * 7919) % (LONGEST - 17_000);
    let mut bytes = [number as u8, 1, 2].repeat(len.div_ceil(3));
    bytes.truncate(len);
    bytes
}

fn serve(server: &mut SimEndpoint) {
    server.progress();
    for done in Vec::from_iter(completions(server)) {
        let (operation, peer, tag) = (done.operation, done.peer.unwrap(), done.tag.unwrap());
        let mut buffer = done.into_buffer().unwrap();
        if operation == Operation::Receive {
            server.send(peer, tag, buffer, 0).unwrap();
        } else {
            buffer.fill(0xff);
            server.recv(None, Select::ANY_TAG, buffer, 0).unwrap();
        }
    }
}

fn ask(client: &mut SimEndpoint, server: Peer, number: u64) {
    let tag = Tag(number % TALKS);
    client.send(server, tag, message(number), number).unwrap();
}

/// Returns how many answers have come.
fn go_on(client: &mut SimEndpoint, server: Peer) -> u64 {
    client.progress();
    let mut answers = 0;
    for done in Vec::from_iter(completions(client)) {
        let (operation, number) = (done.operation, done.context);
        let mut buffer = done.into_buffer().unwrap();
        if operation == Operation::Send {
            buffer.fill(0xff);
            (client.recv(server, Tag(number % TALKS), buffer, number)).unwrap();
            continue;
        }
        assert!(buffer[..] == message(number), "answer {number}");
        answers += 1;
        if number + TALKS < TALKS * ROUNDS {
            ask(client, server, number + TALKS);
        }
    }
    answers
}

/// Checks that every answer is right, and returns the paths that this took.
pub(crate) fn run(seed: u64) -> Paths {
    let (mut cluster, mut rng) = (
        Cluster::new(Builder::default()),
        fastrand::Rng::with_seed(seed),
    );
    let server = cluster.add_client(Builder::default()).to_server;
    cluster.clients[0].endpoint.connect(server).unwrap();
    cluster.settle();
    for number in 0..TALKS {
        (cluster
            .server
            .recv(None, Select::ANY_TAG, vec![0; LONGEST], 0))
        .unwrap();
        ask(&mut cluster.clients[0].endpoint, server, number);
    }
    let (mut answers, mut resets) = (0, 4);
    while answers < TALKS * ROUNDS {
        assert!(
            cluster.network.now() < Duration::from_secs(60),
            "seed {seed} hangs"
        );
        answers += go_on(&mut cluster.clients[0].endpoint, server);
        serve(&mut cluster.server);
        let network = &cluster.network;
        let next = network
            .next_arrival()
            .unwrap_or(network.now() + Duration::from_millis(1));
        if rng.bool() {
            network.advance_to(next + Duration::from_micros(rng.u64(..100)));
        }
        if resets > 0 && rng.u8(..40) == 0 && network.reset_link(SERVER) {
            resets -= 1;
        }
    }
    cluster.rest();
    cluster.network.paths()
}
