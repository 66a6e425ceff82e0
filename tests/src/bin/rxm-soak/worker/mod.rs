//! A worker: one endpoint that talks to all the others, and panics at anything wrong.
//!
//! | Command | Effect | Answer |
//! |---|---|---|
//! | `hello` | | `listening` |
//! | `go` | sends a burst at every tick | |
//! | `disconnect` | ends every session | |
//! | `reset` | breaks every link that can break | `reset` |
//! | `settle round` | stops that, finishes all operations, and exchanges markers | `settled` |
//! | `report` | | `report`, with what it holds and has done since the last |
//! | `close` | closes the endpoint and ends | `closed` |
//!
//! It also says `lost peer` whenever the endpoint does.

mod inbound;
mod message;
mod partner;
mod remote;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Signal, set_parent_process_death_signal};
use rxm::{
    Access, Completion, Endpoint, Grant, Operation, Peer, PeerEvent, ReceiveQueues, Rendezvous,
    TransportKind,
};
use rxm_tests::{Line, reset_connections};

use crate::workers::host_of;
use message::Sizes;
use partner::{Manner, Partner};

const LONGEST_BURST: usize = 12;
/// Just under the conductor's time-out, so that the worker can report what it waits for.
const SETTLING: Duration = Duration::from_secs(80);

#[derive(Default)]
struct Tally {
    messages: u64,
    bytes: u64,
    remote_operations: u64,
    failed_operations: u64,
    connections: u64,
    resets: u64,
}

impl Tally {
    fn add_message(&mut self, len: usize) {
        self.messages += 1;
        self.bytes += len as u64;
    }
}

struct Worker {
    number: usize,
    endpoint: Endpoint,
    /// The transports that must serve within a host, and between hosts.
    transports: [TransportKind; 2],
    grant: Grant,
    partners: Vec<Partner>,
    random: Rng,
    tally: Tally,
}

pub(crate) fn run(settings: &Line) -> ExitCode {
    // A stopped worker would not see its input end.
    set_parent_process_death_signal(Some(Signal::KILL)).expect("a valid signal");
    let (forward, commands) = mpsc::channel();
    std::thread::spawn(move || {
        let mut lines = std::io::stdin().lines().map_while(Result::ok);
        lines.try_for_each(|line| forward.send(Line(line)))
    });
    let (mut worker, mut busy) = (Worker::new(settings), false);
    let tick = Duration::from_millis(settings.get("tick"));
    loop {
        match commands.try_recv() {
            Ok(command) if command.verb() == "close" => break worker.close(),
            Ok(command) => busy = worker.obey(&command).unwrap_or(busy),
            Err(TryRecvError::Disconnected) => return ExitCode::FAILURE,
            Err(TryRecvError::Empty) if busy => worker.burst(),
            Err(TryRecvError::Empty) => {}
        }
        let next_tick = Instant::now() + tick;
        while worker.step(next_tick) {}
    }
    println!("closed");
    ExitCode::SUCCESS
}

fn is_gap(error: &rxm::Error) -> bool {
    error.to_string().contains("may not have arrived")
}

/// Each life has other settings, so that every pairing of them meets.
fn bind(settings: &Line, address: SocketAddr, sizes: Sizes, random: &mut Rng) -> Endpoint {
    let liveness = Duration::from_millis(settings.get("liveness"));
    let [near, far] = ["near", "far"].map(|name| settings.get::<TransportKind>(name));
    let builder = Endpoint::builder()
        .transport((near == far).then_some(near))
        .eager_limit(sizes.eager_limit)
        .segment_limit(sizes.segment_limit())
        .peer_events(true)
        .liveness(liveness)
        .connect_timeout(liveness)
        .rendezvous([Rendezvous::Read, Rendezvous::Write][random.usize(..2)])
        .receive_queues([ReceiveQueues::Shared, ReceiveQueues::PerPeer][random.usize(..2)])
        .unexpected_budget([4, 256][random.usize(..2)] * sizes.eager_limit);
    builder.bind(address).expect("the worker's own address")
}

impl Worker {
    fn new(settings: &Line) -> Self {
        let (number, life) = (settings.get("number"), settings.get("life"));
        let addresses: String = settings.get("addresses");
        let addresses: Vec<SocketAddr> = addresses.split(',').flat_map(str::parse).collect();
        let mut random = Rng::with_seed(settings.get("seed"));
        let sizes = Sizes {
            eager_limit: settings.get("eager_limit"),
        };
        let mut endpoint = bind(settings, addresses[number], sizes, &mut random);
        let partitions = endpoint
            .buffer(addresses.len() * remote::partition_len(sizes))
            .expect("memory");
        let others = (0..addresses.len()).filter(|&other| other != number);
        let mut partner = |other: usize| {
            Partner::new(
                other,
                endpoint.peer(addresses[other]).unwrap(),
                number,
                life,
                sizes,
            )
        };
        Self {
            number,
            transports: ["near", "far"].map(|name| settings.get(name)),
            partners: others.map(&mut partner).collect(),
            grant: endpoint
                .grant(partitions, .., Access::ReadWrite)
                .expect("a grant"),
            endpoint,
            random,
            tally: Tally::default(),
        }
    }

    /// Says whether to be busy from now on, if that changes.
    fn obey(&mut self, command: &Line) -> Option<bool> {
        match command.verb() {
            "hello" => println!("listening"),
            "go" => return Some(true),
            "disconnect" => {
                for partner in &self.partners {
                    self.endpoint
                        .disconnect(partner.peer)
                        .expect("a known peer");
                }
            }
            "reset" => self.reset(),
            "settle" => {
                self.settle(command.get("round"));
                return Some(false);
            }
            "report" => self.report(),
            _ => panic!("unknown command: {command:?}"),
        }
        None
    }

    /// Each break comes amid fresh traffic.
    fn reset(&mut self) {
        self.burst();
        self.tally.resets += reset_connections(|_, _| true) as u64;
        for Partner { remote, peer, .. } in &mut self.partners {
            if self.endpoint.transport_to(*peer) == Some(TransportKind::Verbs) {
                self.tally.resets += u64::from(remote.trespass(&mut self.endpoint, *peer));
            }
        }
        println!("reset");
    }

    fn burst(&mut self) {
        let index = self.random.usize(..self.partners.len());
        for _ in 0..self.random.usize(1..=LONGEST_BURST) {
            self.take_events();
            let manners = [
                Manner::Heap,
                Manner::Native,
                Manner::Copied,
                Manner::Confirmed,
            ];
            let Partner { remote, peer, .. } = &mut self.partners[index];
            match manners.get(self.random.usize(..=manners.len())) {
                Some(&manner) => self.partners[index].send(&mut self.endpoint, manner),
                None => remote.start(&mut self.endpoint, *peer, self.random.u64(..)),
            }
        }
    }

    /// Sleeps without ticks, so that a wake-up that the endpoint loses shows as a hang.
    fn settle(&mut self, round: u64) {
        let deadline = Instant::now() + SETTLING;
        let is_open = |partner: &&Partner| partner.owed_a_marker || partner.marked != Some(round);
        self.partners
            .iter_mut()
            .for_each(|partner| partner.owed_a_marker = true);
        while let Some(open) = self
            .partners
            .iter()
            .find(is_open)
            .map(|partner| partner.number)
        {
            for index in 0..self.partners.len() {
                self.take_events();
                let partner = &mut self.partners[index];
                if partner.owed_a_marker && partner.unanswered() == 0 {
                    partner.send_marker(&mut self.endpoint, round, self.grant.key());
                }
            }
            let (number, in_time) = (self.number, self.step(deadline));
            assert!(
                in_time,
                "hung: worker {number} waits for {open}: {:?}",
                self.endpoint.statistics()
            );
        }
        println!("settled");
    }

    /// Handles the next completion, and says whether that was before `deadline`.
    fn step(&mut self, deadline: Instant) -> bool {
        for partner in &mut self.partners {
            partner.post_receives(&mut self.endpoint);
        }
        let outcome = self
            .endpoint
            .wait(deadline.saturating_duration_since(Instant::now()));
        self.take_events();
        if let Ok(completion) = outcome {
            self.complete(completion);
        }
        Instant::now() < deadline
    }

    fn index_of(&self, peer: Option<Peer>) -> Option<usize> {
        (self.partners.iter()).position(|partner| Some(partner.peer) == peer)
    }

    fn complete(&mut self, completion: Completion) {
        let Some(index) = self.index_of(completion.peer) else {
            panic!("an operation names another handle than it was given: {completion:?}");
        };
        let partner = &mut self.partners[index];
        self.tally.failed_operations += u64::from(completion.error.is_some());
        match completion.operation {
            Operation::Send if completion.context == 0 => partner.gap(&completion),
            Operation::Read if completion.context == remote::TRESPASS => {
                partner.remote.denied(&completion);
            }
            Operation::Send => partner.sent(&completion),
            Operation::Receive => partner.received(completion, &mut self.tally),
            _ => {
                self.tally.remote_operations += u64::from(completion.error.is_none());
                partner
                    .remote
                    .advance(&mut self.endpoint, partner.peer, &completion);
            }
        }
    }

    /// Any call may lose a peer, so this comes before each post. A worker that calls before its
    /// address is known to lead to it also gets a handle of its own, whose events add nothing.
    fn take_events(&mut self) {
        while let Some(event) = self.endpoint.next_event() {
            match event {
                PeerEvent::Connected {
                    peer, transport, ..
                } => {
                    let Some(index) = self.index_of(Some(peer)) else {
                        continue;
                    };
                    let other = self.partners[index].number;
                    let is_far = host_of(other) != host_of(self.number);
                    // A neighbour that is just starting may be met on the last transport first.
                    assert!(transport == self.transports[1] || !is_far, "{event:?}");
                    self.tally.connections += 1;
                }
                PeerEvent::Lost { peer, error, .. } => {
                    let Some(index) = self.index_of(Some(peer)) else {
                        continue;
                    };
                    self.partners[index].lose();
                    println!("lost peer={} {error:?}", self.partners[index].number);
                }
                _ => panic!("{event:?}"),
            }
        }
    }

    fn report(&mut self) {
        let Tally {
            messages,
            bytes,
            remote_operations,
            failed_operations,
            connections,
            resets,
        } = std::mem::take(&mut self.tally);
        println!(
            "report heap={} messages={messages} bytes={bytes} remote_operations={remote_operations} \
             failed_operations={failed_operations} connections={connections} resets={resets}",
            crate::HEAP.in_use()
        );
    }

    fn close(self) {
        let closed = self.endpoint.close(Duration::from_millis(200));
        for partner in &self.partners {
            partner.assert_answered(&closed.completions);
        }
    }
}
