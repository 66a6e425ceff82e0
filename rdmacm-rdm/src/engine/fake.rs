//! Two engines on a device that moves one request when told to, and checks what a real one would.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::rc::Rc;

use rxm_buffers::Region;
use rxm_queues::matching::Receiver;
use rxm_verbs::{Completion, Opcode, Status};
use rxm_wire::rdm::{RingKeys, Target};

use super::Engine;
use crate::fabric::{Command, Fabric, LinkId, Notice, Opened, Port, Rings, Work, WorkKind};
use crate::settings::{POSTED_LAPS, Settings};
use crate::{Builder, Error, ErrorKind, Options, Peer, Tag};

/// A message that needs a rendezvous by default.
pub(super) const LARGE: usize = 20_000;

#[derive(Default)]
struct Side {
    /// The current link and its keys.
    link: Option<(LinkId, RingKeys)>,
    sends: VecDeque<(Work, bool)>,
    /// Requests that are done, but hold their places until a completion is polled.
    unreported: usize,
    receives: usize,
    received: usize,
    completions: VecDeque<Completion>,
    opened: VecDeque<Opened<FakePort>>,
    notices: Vec<Notice>,
}

pub(super) struct Net {
    settings: Settings,
    sides: [Side; 2],
    regions: Regions,
    dialled: bool,
    generation: u32,
    /// Makes registrations fail, as the locked-memory limit does.
    pub(super) out_of_memory: bool,
}

/// The latest key, and the addresses that each live key covers.
type KeyTable = (u32, HashMap<u32, Range<u64>>);

#[derive(Clone, Default)]
struct Regions(Rc<RefCell<KeyTable>>);

pub(super) struct Key(pub(super) u32, Regions);

impl Regions {
    fn add(&self, region: &Region, part: Range<usize>) -> Key {
        let (last, all) = &mut *self.0.borrow_mut();
        let start = region.as_ptr().expose_provenance();
        *last += 1;
        all.insert(
            *last,
            (start + part.start) as u64..(start + part.end) as u64,
        );
        Key(*last, self.clone())
    }

    fn cover(&self, key: u32, address: u64, len: u32) -> bool {
        let inside =
            |range: &Range<u64>| range.contains(&address) && u64::from(len) <= range.end - address;
        len == 0 || self.0.borrow().1.get(&key).is_some_and(inside)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        self.1.0.borrow_mut().1.remove(&self.0);
    }
}

pub(super) struct Fake {
    net: Rc<RefCell<Net>>,
    at: usize,
}

pub(super) struct FakePort {
    fake: Fake,
    id: LinkId,
    _keys: [Key; 4],
}

fn address(at: usize) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1 + at as u16)
}

impl FakePort {
    fn with_side(&self, work: impl FnOnce(&mut Side, Settings)) -> Result<(), Error> {
        let net = &mut *self.fake.net.borrow_mut();
        let side = &mut net.sides[self.fake.at];
        if side.link.is_some_and(|(id, _)| id == self.id) {
            work(side, net.settings);
        }
        Ok(())
    }
}

impl Port for FakePort {
    unsafe fn post(&mut self, work: &Work, signalled: bool) -> Result<(), Error> {
        self.with_side(|side, settings| {
            side.sends.push_back((*work, signalled));
            assert!(
                side.sends.len() + side.unreported <= settings.send_depth(),
                "the send queue overflowed"
            );
            assert!(
                work.local.length as usize
                    <= settings.segment_size.max(settings.geometry.slot_size())
            );
        })
    }

    fn refill(&mut self) -> Result<(), Error> {
        self.with_side(|side, settings| {
            side.receives += settings.geometry.slots();
            assert!(
                side.receives <= settings.receive_depth(),
                "the receive queue overflowed"
            );
        })
    }
}

impl Fabric for Fake {
    type Port = FakePort;
    type Registration = Key;

    fn poll(&mut self, into: &mut [Completion]) -> Result<usize, Error> {
        let completions = &mut self.net.borrow_mut().sides[self.at].completions;
        let count = into.len().min(completions.len());
        into.iter_mut()
            .zip(completions.drain(..count))
            .for_each(|(to, from)| *to = from);
        Ok(count)
    }

    fn local_key(
        &mut self,
        region: &Region,
        part: Range<usize>,
        _: bool,
    ) -> Result<(u32, Option<Key>), Error> {
        self.net
            .borrow()
            .register(region, part)
            .map(|key| (key.0, Some(key)))
    }

    unsafe fn open_window(&mut self, region: &Region) -> Result<(u32, Key), Error> {
        self.net
            .borrow()
            .register(region, 0..region.len())
            .map(|key| (key.0, key))
    }

    fn command(&mut self, command: Command) {
        let net = &mut *self.net.borrow_mut();
        match command {
            Command::Dial(_) => net.dialled = true,
            Command::End(id, _)
                if net.sides[self.at]
                    .link
                    .is_none_or(|(current, _)| current != id) => {}
            Command::End(_, cause) | Command::Abandon(_, cause) => net.cut(self.at, cause),
            Command::Release(_) | Command::RefuseNewPeers => {}
        }
    }

    fn next_opened(&mut self) -> Option<Opened<FakePort>> {
        self.net.borrow_mut().sides[self.at].opened.pop_front()
    }

    fn take_notices(&mut self, into: &mut Vec<Notice>) {
        into.append(&mut self.net.borrow_mut().sides[self.at].notices);
    }
}

impl Net {
    pub(super) fn register(&self, region: &Region, part: Range<usize>) -> Result<Key, Error> {
        if self.out_of_memory {
            return Err(ErrorKind::OutOfResources.into());
        }
        Ok(self.regions.add(region, part))
    }

    pub(super) fn registrations(&self) -> usize {
        self.regions.0.borrow().1.len()
    }

    /// Ends the connection. Side `by` hears `cause`; what was not yet moved is never heard of.
    pub(super) fn cut(&mut self, by: usize, cause: Error) {
        self.dialled = false;
        for (at, side) in self.sides.iter_mut().enumerate() {
            let cause = if at == by {
                cause.clone()
            } else {
                ErrorKind::Disconnected.into()
            };
            side.notices.extend(
                side.link
                    .take()
                    .map(|(id, _)| Notice::Closed(id, cause.clone())),
            );
            side.notices.push(Notice::Lost(address(1 - at), cause));
            side.sends.clear();
        }
    }

    fn complete(&mut self, at: usize, kind: WorkKind, status: Status, len: u32) {
        let (side, mut completion) = (&mut self.sides[at], Completion::default());
        completion.wr_id = side.link.unwrap().0.work_id(kind);
        (completion.status, completion.byte_len) = (status, len);
        side.completions.push_back(completion);
    }

    /// Where the next send to side `to` lands.
    fn next_slot(&self, to: usize) -> Target {
        let (side, geometry) = (&self.sides[to], self.settings.geometry);
        let ring = side.link.unwrap().1.ring;
        let offset = side.received % geometry.slots() * geometry.slot_size();
        Target {
            address: ring.address + offset as u64,
            ..ring
        }
    }

    fn complete_receive(&mut self, to: usize, len: u32) {
        let side = &mut self.sides[to];
        side.receives = side.receives.checked_sub(1).expect("no receive is posted");
        side.received += 1;
        self.complete(to, WorkKind::Receive, Status::SUCCESS, len);
    }

    /// Delivers `bytes` to side `to` as a send from its peer.
    pub(super) fn forge(&mut self, to: usize, bytes: &[u8]) {
        assert!(bytes.len() <= self.settings.geometry.slot_size());
        let slot = std::ptr::with_exposed_provenance_mut::<u8>(self.next_slot(to).address as usize);
        // SAFETY: the slot belongs to the current link, and the bytes fit it.
        unsafe { slot.copy_from(bytes.as_ptr(), bytes.len()) };
        self.complete_receive(to, bytes.len() as u32);
    }

    /// Carries out the oldest request of side `at`, if it has one.
    pub(super) fn step(&mut self, at: usize) -> bool {
        let Some((work, signalled)) = self.sides[at].sends.pop_front() else {
            return false;
        };
        let (local, len) = (work.local.addr, work.local.length);
        let remote = if work.opcode == Opcode::SEND {
            self.next_slot(1 - at)
        } else {
            work.remote
        };
        let kind = if signalled {
            WorkKind::Signalled
        } else {
            WorkKind::Unsignalled
        };
        assert!(
            self.regions.cover(work.local.lkey, local, len),
            "memory in flight is not registered"
        );
        if !self.regions.cover(remote.key, remote.address, len) {
            self.complete(at, kind, Status::REM_ACCESS_ERR, 0);
            self.cut(at, ErrorKind::Disconnected.into());
            return true;
        }
        let [local, remote] = [local, remote.address]
            .map(|at| std::ptr::with_exposed_provenance_mut::<u8>(at as usize));
        let (from, to) = if work.opcode == Opcode::RDMA_READ {
            (remote, local)
        } else {
            (local, remote)
        };
        // SAFETY: both ranges are empty or registered, and registered memory is alive.
        unsafe { to.copy_from(from, len as usize) };
        if work.opcode == self.settings.eager.opcode() {
            self.complete_receive(1 - at, len);
        }
        self.sides[at].unreported += 1;
        if signalled {
            self.sides[at].unreported = 0;
            self.complete(at, kind, Status::SUCCESS, 0);
        }
        true
    }
}

pub(super) struct Pair {
    pub(super) engines: [Engine<Fake>; 2],
    /// Each engine's handle for the other.
    pub(super) peers: [Peer; 2],
    pub(super) net: Rc<RefCell<Net>>,
}

impl Pair {
    pub(super) fn new(builder: Builder) -> Self {
        super::report_tests::record_events();
        let settings = builder.check().unwrap();
        let (sides, regions) = Default::default();
        let net = Rc::new(RefCell::new(Net {
            settings,
            sides,
            regions,
            dialled: false,
            generation: 0,
            out_of_memory: false,
        }));
        let mut engines = [0, 1].map(|at| {
            Engine::new(
                Fake {
                    net: net.clone(),
                    at,
                },
                settings,
            )
        });
        let peers = [0, 1].map(|at| engines[at].insert(address(1 - at)).unwrap());
        Self {
            engines,
            peers,
            net,
        }
    }

    pub(super) fn connected(builder: Builder) -> Self {
        let mut pair = Self::new(builder);
        pair.engines[0].connect(pair.peers[0]).unwrap();
        pair.settle();
        pair
    }

    pub(super) fn send(&mut self, at: usize, len: usize, options: Options) {
        self.engines[at]
            .send(self.peers[at], Tag(1).into(), vec![7; len].into(), options)
            .unwrap();
    }

    pub(super) fn recv(&mut self, at: usize, capacity: usize) {
        self.engines[at]
            .recv(None, Tag(1).into(), vec![0; capacity].into(), 0.into())
            .unwrap();
    }

    /// Connects the two if one has asked.
    pub(super) fn connect(&mut self) -> bool {
        let net = &mut *self.net.borrow_mut();
        if !std::mem::take(&mut net.dialled) || net.sides[0].link.is_some() {
            return false;
        }
        net.generation += 1;
        let id = LinkId {
            index: net.generation,
            generation: net.generation,
        };
        let keys = [0, 1].map(|at| self.open(net, at, id));
        for (side, keys) in net.sides.iter_mut().zip(keys.into_iter().rev()) {
            side.notices.push(Notice::Connected {
                link: id,
                keys,
                is_ours: true,
                only_answers: false,
            });
        }
        true
    }

    fn open(&self, net: &mut Net, at: usize, id: LinkId) -> RingKeys {
        let rings = Rings::new(&net.settings).unwrap();
        let regions = [
            rings.send.region(),
            rings.bounce.region(),
            rings.receive.region(),
            &rings.send.lap_word(),
        ];
        let keys = regions.map(|region| net.regions.add(region, 0..region.len()));
        let target = |of: usize| Target {
            key: keys[of].0,
            address: regions[of].as_ptr().addr() as u64,
        };
        let (ring_keys, send_key, bounce_key) = (
            RingKeys {
                ring: target(2),
                lap: target(3),
            },
            keys[0].0,
            keys[1].0,
        );
        let port = FakePort {
            fake: Fake {
                net: self.net.clone(),
                at,
            },
            id,
            _keys: keys,
        };
        let side = &mut net.sides[at];
        (side.link, side.unreported, side.received) = (Some((id, ring_keys)), 0, 0);
        side.receives = POSTED_LAPS * net.settings.geometry.slots();
        side.opened.push_back(Opened {
            port,
            rings,
            id,
            address: address(1 - at),
            send_key,
            bounce_key,
        });
        ring_keys
    }

    pub(super) fn poll(&mut self, at: usize) -> bool {
        let busy = self.engines[at].progress();
        let news = !self.net.borrow().sides[at].notices.is_empty();
        self.engines[at].read_notices();
        busy || news
    }

    /// Runs until nothing more happens.
    pub(super) fn settle(&mut self) {
        for _ in 0..100_000 {
            let mut busy = self.poll(0) | self.poll(1) | self.connect();
            busy |= (0..2).filter(|&at| self.net.borrow_mut().step(at)).count() > 0;
            if !busy {
                return;
            }
        }
        panic!("the engines never came to rest");
    }

    pub(super) fn completions(&mut self, at: usize) -> Vec<crate::Completion> {
        std::iter::from_fn(|| self.engines[at].matching.completions.pop()).collect()
    }
}
