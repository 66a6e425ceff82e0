//! An endpoint whose program behaves, and whose peer does whatever the input says.
//!
//! It must not panic or hoard memory, and it must answer each operation exactly once.

use std::net::SocketAddr;
use std::time::Duration;

use rxm::Operation::{FetchAtomic, Read, Receive, Released, Send, Write, Written};
use rxm::{
    Access, Atomic, AtomicOp, Buffer, Builder, Completion, Endpoint, Memory, Operation, Options,
    Peer, RemoteKey, Rendezvous, Select, Tag, Untagged,
};
use rxm_transport::Transport;
use rxm_wire::Packet;
use rxm_wire::cm::Connect;

use crate::forge::{Forger, written};
use crate::input::Input;

pub(crate) const EAGER_LIMIT: usize = 256;
/// Where the peer says that it listens.
pub(crate) const PEER_PORT: u16 = 1;
const UNEXPECTED_BUDGET: usize = 2 << 10;
const UNEXPECTED_LIMIT: usize = 8 << 10;
/// An rxm peer that lies about its next message is stopped here.
const MOST_HELD: usize = 2 * UNEXPECTED_LIMIT + UNEXPECTED_BUDGET;
/// All of the peer's memory.
const KEY: RemoteKey = RemoteKey {
    address: 0,
    len: u64::MAX,
    key: 1,
};

/// The peer's side of the conversation.
pub(crate) trait Remote {
    /// Where it listens, if the endpoint may dial it there.
    fn listener(&self) -> Option<SocketAddr>;

    /// Opens a connection, in place of any earlier one.
    fn connect(&mut self, private_data: &[u8]);

    fn send_packet(&mut self, packet: &[u8]);

    /// Does something that only its kind of transport can.
    fn meddle(&mut self, input: &mut Input<'_>, forger: &mut Forger);

    /// Lets traffic flow, and reads what the endpoint has sent.
    fn listen(&mut self, forger: &mut Forger);
}

pub(crate) fn settings(input: &mut Input<'_>) -> Builder {
    Builder::default()
        .seed(1)
        .eager_limit(EAGER_LIMIT)
        .segment_limit(4 * EAGER_LIMIT)
        .rendezvous(input.pick(&[Rendezvous::Read, Rendezvous::Write]))
        .unexpected_budget(UNEXPECTED_BUDGET)
        .unexpected_limit(UNEXPECTED_LIMIT)
        .linger(Duration::ZERO)
}

struct Program<T: Transport> {
    endpoint: Endpoint<T>,
    /// By context: what completion each operation still waits for. Zero is a gap report's.
    pending: Vec<Option<Operation>>,
}

pub(crate) fn run<T: Transport>(
    endpoint: Endpoint<T>,
    remote: &mut impl Remote,
    mut input: Input<'_>,
) {
    let grant = endpoint
        .grant(vec![0; 512], .., Access::ReadWrite)
        .expect("host memory can be granted");
    let mut forger = Forger::new(grant.key());
    let mut program = Program {
        endpoint,
        pending: vec![None],
    };
    let mut step = 0;
    loop {
        match step % 16 {
            0 => program.meet(remote, &mut forger, &mut input),
            1 => {
                let data = input.bytes();
                let is_plain = Connect::parse(data).is_ok_and(|it| it.offer.is_none());
                forger.session.has_been_plain |= is_plain;
                remote.connect(data);
            }
            2 => remote.send_packet(input.bytes()),
            3..=7 => remote.send_packet(&forger.packet(&mut input)),
            8 | 9 => remote.meddle(&mut input, &mut forger),
            _ => program.act(&mut input, remote.listener()),
        }
        if step < 192 {
            program.exchange(remote, &mut forger);
        }
        if input.is_empty() {
            break;
        }
        step = input.byte();
    }
    program.finish();
}

impl<T: Transport> Program<T> {
    /// The peer connects, and says hello if it has offered a session.
    fn meet(&mut self, remote: &mut impl Remote, forger: &mut Forger, input: &mut Input<'_>) {
        let request = forger.session.request(input);
        remote.connect(&request.to_bytes());
        (0..3).for_each(|_| self.exchange(remote, forger));
        if request.offer.is_some() {
            let hello = Packet::Control(forger.session.hello(input));
            remote.send_packet(&written(hello.len(), |out| hello.emit(out)));
        }
    }

    fn exchange(&mut self, remote: &mut impl Remote, forger: &mut Forger) {
        remote.listen(forger);
        // Arming makes the next poll look at the listener, whatever the clock says.
        _ = self.endpoint.arm();
        while let Some(completion) = self.endpoint.poll() {
            answered(&mut self.pending, &completion);
        }
        let held = self.endpoint.statistics();
        let is_bound = !forger.session.has_been_plain;
        assert!(held.unexpected_bytes <= MOST_HELD || !is_bound, "{held:?}");
    }

    /// A peer that may not be dialled can be named only while it is connected.
    fn peer(&mut self, listener: Option<SocketAddr>) -> Option<Peer> {
        if let Some(address) = listener {
            return self.endpoint.peer(address).ok();
        }
        let peer = self
            .endpoint
            .lookup((self.endpoint.local_addr().ip(), PEER_PORT).into())?;
        self.endpoint.transport_to(peer).map(|_| peer)
    }

    fn act(&mut self, input: &mut Input<'_>, listener: Option<SocketAddr>) {
        let (peer, choice) = (self.peer(listener), input.byte() % 13);
        let select = input.pick(&[Select::ANY_TAG, Tag(0).into(), Untagged.into()]);
        let buffer = Buffer::from(vec![0; input.length()]);
        let awaited = match (choice, peer) {
            (0..=5, Some(peer)) => self.transmit(choice, peer, buffer, input),
            (12, _) => {
                let context = u64::from(input.byte()) % self.pending.len() as u64;
                self.endpoint.cancel_outbound(context);
                None
            }
            _ => self.receive(choice, peer, select, buffer, input),
        };
        self.pending.push(awaited);
    }

    /// Returns the completion to wait for, unless the post was refused.
    fn transmit(
        &mut self,
        choice: u8,
        peer: Peer,
        buffer: Buffer,
        input: &mut Input<'_>,
    ) -> Option<Operation> {
        let (endpoint, mut options) = (&mut self.endpoint, Options::new(self.pending.len() as u64));
        options.delivered = choice < 3 && input.flag();
        let add = Atomic::fetch(AtomicOp::Sum, &[1u8]);
        let (posted, operation) = match choice {
            0..3 => (endpoint.send(peer, Tag(0), buffer, options), Send),
            3 => (endpoint.read(peer, KEY, buffer, options), Read),
            4 => (
                endpoint.write_with_data(peer, KEY, buffer, 1, options),
                Write,
            ),
            _ => (
                endpoint.atomic(peer, KEY, add, buffer, options),
                FetchAtomic,
            ),
        };
        posted.ok().map(|()| operation)
    }

    /// Likewise. A claim that finds nothing, or is discarded, has no completion either.
    fn receive(
        &mut self,
        choice: u8,
        peer: Option<Peer>,
        select: Select,
        mut buffer: Buffer,
        input: &mut Input<'_>,
    ) -> Option<Operation> {
        let (endpoint, context) = (&mut self.endpoint, self.pending.len() as u64);
        let posted = match choice {
            6 => endpoint.recv_multi(None, select, buffer, 16, context),
            7 => {
                let claim = endpoint.claim(None, select).ok()??;
                if input.flag() {
                    endpoint.discard(&claim).expect("it is ours");
                    return None;
                }
                endpoint.recv_claimed(&claim, buffer, context)
            }
            8 => {
                let parts = Vec::from_iter((0..6).map(|_| buffer.split_to(buffer.len() / 2)));
                endpoint.recv(None, select, Memory::List(parts), context)
            }
            _ => endpoint.recv(peer.filter(|_| choice == 9), select, buffer, context),
        };
        posted
            .ok()
            .map(|()| if choice == 6 { Released } else { Receive })
    }

    fn finish(mut self) {
        for completion in self.endpoint.close(Duration::ZERO).completions {
            answered(&mut self.pending, &completion);
        }
        assert!(
            self.pending.iter().all(Option::is_none),
            "unanswered: {:?}",
            self.pending
        );
    }
}

fn answered(pending: &mut [Option<Operation>], completion: &Completion) {
    match (
        completion.operation,
        pending.get_mut(completion.context as usize),
    ) {
        (Send, _) if completion.context == 0 => assert!(completion.error.is_some()),
        (Written, _) | (Receive, Some(Some(Released))) => {}
        (operation, awaited) => assert_eq!(awaited.and_then(Option::take), Some(operation)),
    }
}
