//! Batches from an endpoint of this process.

use rxm::{Batch, Endpoint, Pool};

use super::Payload;
use super::memory::{GRANTED, Granted};
use crate::Peer;
use crate::peer::PATIENCE;

const STRIDE: usize = 45_000;

/// A batch of about 600 kB, and the memory that a peer has granted for it.
pub struct BatchWriter {
    initiator: Endpoint,
    target: Peer,
    grant: Granted,
    pool: Pool,
    batch: Batch,
    /// What the grant should hold.
    model: Vec<u8>,
}

fn parts() -> impl Iterator<Item = (usize, usize, usize)> {
    (0..23).map(|at| (at * STRIDE, (22 - at) * STRIDE, STRIDE - 1 - at * at * 90))
}

impl BatchWriter {
    /// Has `target` grant the memory.
    pub fn new(initiator: Endpoint, mut target: Peer) -> Self {
        let initial = Payload::new(GRANTED);
        let grant = Granted::new(&mut target, &initial.to_string());
        let pool = initiator.pool(GRANTED).unwrap();
        let mut batch = Batch::new(&pool, grant.key());
        (batch.extend(parts().map(|(from, to, len)| (from, to as u64, len)))).unwrap();
        Self {
            initiator,
            target,
            grant,
            pool,
            batch,
            model: initial.bytes(),
        }
    }

    /// Writes new contents `count` times at once. They must change their parts and nothing else.
    pub fn write(&mut self, count: usize) {
        let source = Payload::new(GRANTED).bytes();
        self.pool.store(0, &source).unwrap();
        for (from, to, len) in parts() {
            self.model[to..][..len].copy_from_slice(&source[from..][..len]);
        }
        (0..count).for_each(|_| self.post());
        (0..count).for_each(|_| _ = self.next());
        self.grant.assert_holds(&mut self.target, &self.model);
    }

    /// Whether the peer gets what a page holds only after the socket has taken it. Slices must be long
    /// enough to hold the batch, and the link must have been used.
    pub fn shows_later_contents(&mut self) -> bool {
        let (from, to, _) = parts().next().unwrap();
        self.pool.store(from, b"early").unwrap();
        self.target.pause();
        self.post();
        self.initiator.progress();
        self.pool.store(from, b"later").unwrap();
        self.target.resume();
        self.next();
        let peer = self.initiator.peer(self.target.address).unwrap();
        let landed = self.grant.key().slice(to as u64..to as u64 + 5).unwrap();
        self.initiator.read(peer, landed, vec![0; 5], 0).unwrap();
        match &self.next().into_buffer().unwrap()[..] {
            b"early" => false,
            b"later" => true,
            other => panic!("{other:?} landed"),
        }
    }

    fn post(&mut self) {
        let peer = self.initiator.peer(self.target.address).unwrap();
        self.initiator.write_batch(peer, &self.batch, 0).unwrap();
    }

    fn next(&mut self) -> rxm::Completion {
        self.initiator.wait(PATIENCE).unwrap().ok().unwrap()
    }
}
