//! Whatever is dropped when, a buffer comes back once, or is freed with its endpoint and no sooner.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use proptest::prelude::*;
use rxm::{
    Access, Atomic, AtomicOp, Completion, Endpoint, Grant, Memory, Operation, RemoteKey,
    Rendezvous, Tag, TransportKind,
};
use rxm_buffers::Block;
use rxm_transport::sim::{Conditions, Host, Network};

use crate::{Simulated, address, seeded, size, start};

#[derive(Clone, Copy, Debug)]
enum Post {
    Send,
    Receive,
    Multi,
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Post(Post, usize),
    /// Polls, and lets so many microseconds pass.
    Run(u64),
    Cancel(u64),
    DropClaim,
    Discard,
    DropGrant,
    Disconnect,
    BreakLink,
    Close,
    DropEndpoint,
}

fn step() -> impl Strategy<Value = Step> {
    use Post::{Atomic, Multi, Read, Receive, Send, Write};
    let post =
        prop::sample::select(&[Send, Send, Receive, Receive, Multi, Read, Write, Atomic][..]);
    prop_oneof![
        30 => (post, size()).prop_map(|(post, len)| Step::Post(post, len)),
        60 => (0..300u64).prop_map(Step::Run),
        3 => (1..10u64).prop_map(Step::Cancel),
        1 => Just(Step::DropClaim),
        2 => Just(Step::Discard),
        1 => Just(Step::DropGrant),
        1 => Just(Step::Disconnect),
        1 => Just(Step::BreakLink),
        1 => Just(Step::Close),
        1 => Just(Step::DropEndpoint),
    ]
}

/// Lives as long as the allocation of the buffer that it was made with.
struct Witness {
    block: Weak<Block>,
}

impl Witness {
    fn with_buffer(len: usize) -> (Self, Memory) {
        let memory = Memory::from(vec![1; len]);
        let block = Arc::downgrade(memory.regions()[0].block().unwrap());
        (Self { block }, memory)
    }

    fn is_freed(&self) -> bool {
        self.block.strong_count() == 0
    }

    fn saw(&self, memory: &Memory) -> bool {
        memory.regions()[0].block().map(Arc::as_ptr) == Some(self.block.as_ptr())
    }
}

struct Side {
    endpoint: Simulated,
    grant: Grant,
    /// The buffers that the endpoint holds, by context.
    lent: HashMap<u64, Witness>,
}

fn grant(endpoint: &Simulated) -> Grant {
    let granted = endpoint.grant(vec![0; 4096], .., Access::ReadWrite);
    granted.unwrap()
}

fn take_back(lent: &mut HashMap<u64, Witness>, completion: &Completion) {
    // No post has context 0, so this is a gap report.
    if completion.context == 0 {
        return assert!(completion.error.is_some() && completion.memory.regions().is_empty());
    }
    let witness = lent.get(&completion.context).expect("it came back twice");
    assert!(witness.saw(&completion.memory), "{completion:?}");
    let is_multi = completion.context % 2 == 1;
    if !is_multi || completion.operation == Operation::Released {
        lent.remove(&completion.context);
    }
}

impl Side {
    fn post(&mut self, post: Post, len: usize, name: u64, other: usize, key: RemoteKey) {
        let endpoint = &mut self.endpoint;
        let peer = endpoint.peer(address(other)).unwrap();
        let context = 2 * name + u64::from(matches!(post, Post::Multi));
        let (witness, memory) = Witness::with_buffer(len);
        let add = Atomic::fetch(AtomicOp::Sum, &[1u64]);
        let posted = match post {
            Post::Send => endpoint.send(peer, Tag(0), memory, context),
            Post::Receive => endpoint.recv(
                name.is_multiple_of(2).then_some(peer),
                Tag(0),
                memory,
                context,
            ),
            Post::Multi => {
                endpoint.recv_multi(None, Tag(0), memory.try_into().unwrap(), 64, context)
            }
            Post::Read => endpoint.read(peer, key, memory, context),
            Post::Write => endpoint.write(peer, key, memory, context),
            Post::Atomic => endpoint.atomic(peer, key, add, memory, context),
        };
        match posted {
            Ok(()) => _ = self.lent.insert(context, witness),
            Err(refusal) => assert!(witness.saw(&refusal.memory), "{refusal}"),
        }
    }

    fn poll(&mut self) {
        while let Some(completion) = self.endpoint.poll() {
            take_back(&mut self.lent, &completion);
        }
    }

    fn close(mut self) {
        for completion in self.endpoint.close(Duration::ZERO).completions {
            take_back(&mut self.lent, &completion);
        }
        assert!(
            self.lent.is_empty(),
            "{:?} never came back",
            self.lent.keys()
        );
    }

    fn abandon(self) {
        drop(self.endpoint);
        assert!(self.lent.values().all(Witness::is_freed), "a buffer leaked");
    }
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    seed: u64,
    verbs: bool,
    written: bool,
    extensions: bool,
}

impl Setup {
    fn start(self, network: &Network, side: usize, life: u64) -> Side {
        let mut host = Host::new(address(side));
        if self.verbs {
            host.kinds = vec![TransportKind::Verbs];
        }
        let mut builder = Endpoint::builder().extensions(self.extensions);
        if self.written {
            builder = builder.rendezvous(Rendezvous::Write);
        }
        let endpoint = start(network, host, builder.seed(2 * life + side as u64));
        Side {
            grant: grant(&endpoint),
            endpoint,
            lent: HashMap::new(),
        }
    }
}

fn run(setup: Setup, steps: Vec<(usize, Step)>) {
    let network = Network::new(setup.seed, Conditions::default());
    let mut sides = vec![setup.start(&network, 0, 0), setup.start(&network, 1, 0)];
    for (name, (at, step)) in (1..).zip(steps) {
        let key = sides[1 - at].grant.key();
        let side = &mut sides[at];
        match step {
            Step::Post(post, len) => side.post(post, len, name, 1 - at, key),
            Step::Run(micros) => {
                side.poll();
                network.advance_to(network.now() + Duration::from_micros(micros));
            }
            Step::Cancel(ago) => _ = side.endpoint.cancel((2 * name).wrapping_sub(ago)),
            Step::DropClaim => drop(side.endpoint.claim(None, Tag(0)).unwrap()),
            Step::Discard => {
                if let Some(claim) = side.endpoint.claim(None, Tag(0)).unwrap() {
                    side.endpoint.discard(&claim).unwrap();
                }
            }
            Step::DropGrant => side.grant = grant(&side.endpoint),
            Step::Disconnect => {
                let peer = side.endpoint.peer(address(1 - at)).unwrap();
                side.endpoint.disconnect(peer).unwrap();
            }
            Step::BreakLink => network.break_link(address(at)),
            Step::Close | Step::DropEndpoint => {
                match step {
                    Step::Close => sides.remove(at).close(),
                    _ => sides.remove(at).abandon(),
                }
                sides.insert(at, setup.start(&network, at, name));
            }
        }
        let mut lent = sides.iter().flat_map(|side| side.lent.values());
        assert!(!lent.any(Witness::is_freed), "a lent buffer was freed");
    }
    sides.into_iter().for_each(Side::close);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_buffer_comes_back_exactly_once(
        (seed, verbs, written, extensions) in any::<(u64, bool, bool, bool)>(),
        steps in prop::collection::vec((0..2usize, step()), 0..300),
    ) {
        run(Setup { seed, verbs, written, extensions }, steps);
    }
}
