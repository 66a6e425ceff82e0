//! One of the two programs: what it posts, and what it checks when that ends.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use rxm::{
    Access, Batch, Builder, Completion, ErrorKind, Memory, Operation, Peer, Pool, Rail, RailState,
    Rendezvous, Tag,
};
use rxm_transport::sim::{Host, Network};

use crate::cluster::SimEndpoint;
use crate::excuses::STRIKES;
use crate::memory::{MAX_LEN, holds, pattern, readable, writable};
use crate::node::EAGER_LIMIT;
use crate::{Totals, Trace};

/// The start of a pool holds the pattern 0, and is only read. No other byte is filled twice.
const SOURCE: usize = MAX_LEN;
const POOL_LEN: usize = 128 << 10;
/// In a context, it marks the receive for the peer's operation with that number.
const RECEIVE: u64 = 1 << 32;

/// Where some bytes come from in a source area, where they go, and how many they are.
type Page = (usize, usize, usize);

#[derive(Debug)]
enum Work {
    /// A batch, or a plain write.
    Pages {
        pages: Vec<Page>,
        is_write: bool,
        notifies: bool,
    },
    Read(usize),
    Send,
    /// Of a notice, or of a message of this length.
    Receive(Option<usize>),
}

#[derive(Debug)]
struct Op {
    work: Work,
    /// How it may fail.
    excuses: Vec<ErrorKind>,
    /// How many iWARP links had ended with transfers under way when it was posted.
    suspicious_ends: u64,
}

pub(super) struct Side {
    pub(super) endpoint: SimEndpoint,
    network: Network,
    address: SocketAddr,
    peer: Peer,
    pool: Pool,
    unused: usize,
    /// It uses a wrong key now and then.
    pub(super) errs: bool,
    open: BTreeMap<u64, Op>,
    /// The pages of its writes with a notice, until that is received.
    noticed: BTreeMap<u64, Vec<Page>>,
    /// Where its pool has been cleared for reuse, and must stay so.
    cleared: Vec<Page>,
    totals: Totals,
    trace: Trace,
}

impl Side {
    pub(super) fn new(
        rng: &mut Rng,
        network: &Network,
        mut host: Host,
        peer: SocketAddr,
        trace: Trace,
    ) -> Self {
        host.max_packet = 64 + EAGER_LIMIT;
        let builder = Builder::default()
            .seed(rng.u64(..))
            .eager_limit(EAGER_LIMIT)
            .segment_limit(0)
            .slice_limit([256, 1024, 4096][rng.usize(..3)])
            .rendezvous([Rendezvous::Read, Rendezvous::Write][rng.usize(..2)])
            .linger(Duration::ZERO);
        let address = host.address;
        let mut endpoint = builder.over(network.listen(host)).unwrap();
        let pool = endpoint
            .domain()
            .pool(vec![0; POOL_LEN], Access::ReadWrite)
            .unwrap();
        pool.store(0, pattern(0, SOURCE)).unwrap();
        Self {
            peer: endpoint.peer(peer).unwrap(),
            endpoint,
            network: network.clone(),
            address,
            pool,
            unused: SOURCE,
            errs: false,
            open: BTreeMap::new(),
            noticed: BTreeMap::new(),
            cleared: Vec::new(),
            totals: Totals::default(),
            trace,
        }
    }

    pub(super) fn connect(&mut self) {
        self.endpoint.connect(self.peer).unwrap();
    }

    pub(super) fn rails(&self) -> Vec<Rail> {
        self.endpoint.rails(self.peer)
    }

    pub(super) fn totals(&self) -> Totals {
        let rails = self.rails().into_iter();
        let striped = rails
            .filter(|it| it.state != RailState::Main)
            .map(|it| it.bytes);
        Totals {
            striped: striped.sum(),
            ..self.totals
        }
    }

    /// Finds a place in its pool for `len` bytes, which often follows the last.
    fn page(&mut self, rng: &mut Rng, len: usize) -> Page {
        let to = self.unused + rng.usize(..2);
        self.unused = to + len;
        (
            if rng.bool() { to } else { rng.usize(..SOURCE) } % (SOURCE - len + 1),
            to,
            len,
        )
    }

    pub(super) fn post(&mut self, other: &mut Self, rng: &mut Rng) {
        self.totals.operations += 1;
        let (context, len, key) = (
            self.totals.operations,
            rng.usize(..=MAX_LEN),
            other.pool.key(),
        );
        let (peer, mut excuses) = (self.peer, Vec::new());
        let work = match rng.u8(..8) {
            0 => {
                self.endpoint
                    .read(peer, key, writable(rng, vec![0; len]), context)
                    .unwrap();
                Work::Read(len)
            }
            1 => {
                let (from, to, _) = other.page(rng, len);
                let memory = self.pool.part(from..from + len).unwrap();
                self.endpoint
                    .write(peer, key.slice(to as u64..).unwrap(), memory, context)
                    .unwrap();
                Work::Pages {
                    pages: vec![(from, to, len)],
                    is_write: true,
                    notifies: false,
                }
            }
            2 | 3 => {
                let memory = readable(rng, pattern(context as usize, len));
                self.endpoint
                    .send(peer, Tag(context), memory, context)
                    .unwrap();
                other.receive(context, writable(rng, vec![0; len]), Some(len));
                Work::Send
            }
            _ => self.post_batch(other, rng, &mut excuses),
        };
        if self.trace == Trace::On {
            eprintln!("              posts {context}: {work:?}");
        }
        self.book(context, work, excuses);
    }

    fn book(&mut self, context: u64, work: Work, excuses: Vec<ErrorKind>) {
        let suspicious_ends = self.network.suspicious_ends(self.address);
        self.open.insert(
            context,
            Op {
                work,
                excuses,
                suspicious_ends,
            },
        );
    }

    fn is_excused(&self, op: &Op, kind: ErrorKind) -> bool {
        let ends = self.network.suspicious_ends(self.address) - op.suspicious_ends;
        let names_a_key = matches!(op.work, Work::Pages { .. } | Work::Read(_));
        op.excuses.contains(&kind)
            || (kind == ErrorKind::RemoteAccess && names_a_key && ends >= STRIKES)
    }

    fn post_batch(
        &mut self,
        other: &mut Self,
        rng: &mut Rng,
        excuses: &mut Vec<ErrorKind>,
    ) -> Work {
        let (context, is_write, notifies) = (self.totals.operations, rng.bool(), rng.bool());
        let (mut batch, mut pages) = (Batch::new(&self.pool, other.pool.key()), Vec::new());
        for _ in 0..rng.usize(..12) {
            let len = rng.usize(..300);
            let (from, to, _) = if is_write { &mut *other } else { &mut *self }.page(rng, len);
            let (local, remote) = if is_write { (from, to) } else { (to, from) };
            batch.push(local, remote as u64, len).unwrap();
            pages.push((from, to, len));
        }
        // Two devices that refuse each other at the same moment may both lose their answer, every time.
        if !is_write && self.errs && rng.u8(..4) == 0 {
            let mut wrong = other.pool.key();
            wrong.key ^= 1;
            let (_, to, len) = self.page(rng, 1);
            batch.between(&self.pool, wrong).push(to, 0, len).unwrap();
            excuses.push(ErrorKind::RemoteAccess);
        }
        if notifies {
            batch.notify(Tag(context), &context.to_ne_bytes());
            other.receive(context, vec![0; 8].into(), None);
            self.noticed
                .insert(context, if is_write { pages.clone() } else { Vec::new() });
        }
        match is_write {
            true => self
                .endpoint
                .write_batch(self.peer, &batch, context)
                .unwrap(),
            false => self
                .endpoint
                .read_batch(self.peer, &batch, context)
                .unwrap(),
        }
        Work::Pages {
            pages,
            is_write,
            notifies,
        }
    }

    fn receive(&mut self, number: u64, memory: Memory, len: Option<usize>) {
        (self
            .endpoint
            .recv(self.peer, Tag(number), memory, RECEIVE | number))
        .unwrap();
        self.book(RECEIVE | number, Work::Receive(len), Vec::new());
    }

    pub(super) fn cancel(&mut self, rng: &mut Rng) {
        let outbound = Vec::from_iter(self.open.range(..RECEIVE).map(|(&context, _)| context));
        if let Some(context) = rng
            .choice(outbound)
            .filter(|&it| self.endpoint.cancel_outbound(it))
        {
            self.open
                .get_mut(&context)
                .unwrap()
                .excuses
                .push(ErrorKind::Cancelled);
        }
    }

    pub(super) fn poll(&mut self, other: &mut Self) {
        while let Some(completion) = self.endpoint.poll() {
            if self.trace == Trace::On {
                eprintln!("              {completion:?}");
            }
            let op = self
                .open
                .remove(&completion.context)
                .expect("it completes once");
            match &completion.error {
                Some(error) => {
                    assert!(self.is_excused(&op, error.kind()), "{op:?}: {error}");
                    self.check_failure(other, op.work, &completion);
                }
                None => {
                    assert!(
                        !op.excuses.contains(&ErrorKind::RemoteAccess),
                        "a wrong key worked"
                    );
                    self.check_success(other, op.work, &completion);
                }
            }
        }
    }

    fn check_failure(&mut self, other: &mut Self, work: Work, completion: &Completion) {
        let receive = RECEIVE | completion.context;
        if matches!(work, Work::Send | Work::Pages { notifies: true, .. }) {
            assert!(
                other.endpoint.cancel(receive),
                "{work:?} failed, and its message came"
            );
            other
                .open
                .get_mut(&receive)
                .unwrap()
                .excuses
                .push(ErrorKind::Cancelled);
        }
        if let Work::Pages {
            pages, is_write, ..
        } = work
        {
            self.totals.cancels += 1;
            if is_write { other } else { self }.clear(&pages);
        }
    }

    fn check_success(&mut self, other: &mut Self, work: Work, completion: &Completion) {
        let number = completion.context & !RECEIVE;
        match work {
            Work::Pages {
                pages,
                is_write,
                notifies,
            } => {
                let operation = if is_write {
                    Operation::Write
                } else {
                    Operation::Read
                };
                let len: usize = pages.iter().map(|page| page.2).sum();
                assert_eq!((completion.operation, completion.len), (operation, len));
                self.totals.batches += 1;
                match is_write {
                    true if notifies => {}
                    true => other.take(&pages),
                    false => self.take(&pages),
                }
            }
            Work::Read(len) => assert!(
                holds(&completion.memory, pattern(0, len)),
                "a read is corrupt"
            ),
            Work::Send => {}
            Work::Receive(Some(len)) => {
                assert!(
                    holds(&completion.memory, pattern(number as usize, len)),
                    "a message is corrupt"
                );
                self.totals.messages += 1;
            }
            Work::Receive(None) => {
                assert!(holds(&completion.memory, &number.to_ne_bytes()));
                self.take(&other.noticed.remove(&number).expect("a notice comes once"));
            }
        }
    }

    /// Checks that pages have landed in its pool, and reuses them.
    fn take(&mut self, pages: &[Page]) {
        for &(from, to, len) in pages {
            let landed = self.pool.part(to..to + len).unwrap();
            assert!(
                holds(&landed, pattern(from, len)),
                "the page at {to} has not landed"
            );
        }
        self.clear(pages);
    }

    fn clear(&mut self, pages: &[Page]) {
        for &(_, to, len) in pages {
            self.pool.store(to, &[0; MAX_LEN][..len]).unwrap();
        }
        self.cleared.extend(pages);
    }

    pub(super) fn check_pool(&self) {
        for &(_, to, len) in &self.cleared {
            let page = self.pool.part(to..to + len).unwrap();
            assert!(
                holds(&page, &[0; MAX_LEN][..len]),
                "the page at {to} was written after its end"
            );
        }
    }

    pub(super) fn check_all_answered(&self) {
        assert!(
            self.open.is_empty(),
            "{:?} hang, on {:?}",
            self.open,
            self.rails()
        );
        assert_eq!(self.endpoint.statistics().pending_operations, 0);
    }
}
