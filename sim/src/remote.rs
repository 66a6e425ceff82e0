//! Random reads, writes and atomics, and the memory that they act on.

use rxm::{Access, Atomic, AtomicOp, Grant, Memory, RemoteKey};

use crate::book::Work;
use crate::cluster::SimEndpoint;
use crate::handles::Route;
use crate::memory::{pattern, readable, writable};
use crate::posting::bare;
use crate::world::World;

/// A grant holds a counter, then bytes that are only read, then room for writes.
const READ_AREA: usize = size_of::<u64>();
const MAX_TRANSFER: usize = 64;
const WRITE_AREA: usize = READ_AREA + 2 * MAX_TRANSFER;
const GRANT_LEN: usize = 1024;

/// Two of the three choices of an access. The other is an addition.
const READ: u8 = 0;
const WRITE: u8 = 1;

/// One process's granted memory.
pub(crate) struct Target {
    grant: Grant,
    /// No byte is written twice, so that each write can be checked at any later time.
    unwritten: usize,
    /// Additions of one that were posted, and those that are known to have happened.
    pub(crate) attempts: u64,
    pub(crate) additions: u64,
    pub(crate) fetched: Vec<u64>,
    /// Ranges that hold zeros, and that no write may reach any more.
    forbidden: Vec<(usize, usize)>,
}

impl Target {
    pub(crate) fn new(endpoint: &SimEndpoint) -> Self {
        let mut bytes = vec![0; GRANT_LEN];
        bytes[READ_AREA..WRITE_AREA].copy_from_slice(pattern(READ_AREA, WRITE_AREA - READ_AREA));
        let grant = endpoint
            .grant(bytes, .., Access::ReadWrite)
            .expect("host memory can be granted");
        Self {
            grant,
            unwritten: WRITE_AREA,
            attempts: 0,
            additions: 0,
            fetched: Vec::new(),
            forbidden: Vec::new(),
        }
    }

    /// Whether a write has landed. Like the read area, it holds the pattern of its offset.
    pub(crate) fn has_write(&self, offset: usize, len: usize) -> bool {
        let bytes = &mut [0; MAX_TRANSFER][..len];
        self.grant.load(offset, bytes).is_ok() && bytes == pattern(offset, len)
    }

    /// Reuses the place of a write that has been reported, as a program may.
    pub(crate) fn reuse(&mut self, offset: usize, len: usize) {
        let stored = self.grant.store(offset, &[0; MAX_TRANSFER][..len]);
        stored.expect("the range is inside the grant");
        self.forbid(offset, len);
    }

    pub(crate) fn has_reused(&self, offset: usize, len: usize) -> bool {
        self.forbidden.contains(&(offset, len))
    }

    pub(crate) fn forbid(&mut self, offset: usize, len: usize) {
        self.forbidden.push((offset, len));
    }

    pub(crate) fn check_memory(&self) {
        self.check_counter();
        for &(offset, len) in &self.forbidden {
            let bytes = &mut [0; MAX_TRANSFER][..len];
            let loaded = self.grant.load(offset, bytes);
            assert!(
                loaded.is_ok() && bytes.iter().all(|&byte| byte == 0),
                "the write at {offset} landed after it was reported or cancelled"
            );
        }
    }

    pub(crate) fn check_counter(&self) {
        let mut bytes = [0; READ_AREA];
        self.grant
            .load(0, &mut bytes)
            .expect("the counter is inside the grant");
        let (count, possible) = (u64::from_ne_bytes(bytes), self.additions..=self.attempts);
        assert!(
            possible.contains(&count),
            "the counter is {count}, not in {possible:?}"
        );
    }

    /// Two keys that together cover a range.
    fn keys(&self, offset: usize, first: usize, len: usize) -> [RemoteKey; 2] {
        let part = |from, to| {
            self.grant
                .key()
                .slice((offset + from) as u64..(offset + to) as u64)
        };
        [part(0, first), part(first, len)].map(|key| key.expect("the range is inside the grant"))
    }
}

impl World {
    /// Reads, writes or adds. With `wrong_key`, the target has to refuse.
    pub(crate) fn reach(&mut self, node: usize, to: usize, wrong_key: bool) {
        let choice = self.rng.u8(..3);
        if let Some(route) = self.route(node, to).filter(|_| self.is_running(to)) {
            self.reach_by(node, route, choice, wrong_key);
        }
    }

    /// Several writes with no poll between them, so that one may follow another's failure.
    pub(crate) fn write_burst(&mut self, node: usize, to: usize) {
        if let Some(route) = self.route(node, to).filter(|_| self.is_running(to)) {
            (0..self.rng.u8(2..8)).for_each(|_| self.reach_by(node, route, WRITE, false));
        }
    }

    fn reach_by(&mut self, node: usize, route: Route, choice: u8, wrong_key: bool) {
        let (to, peer) = (route.to, route.handle);
        let Some((work, offset, len)) = self.random_access(to, choice, wrong_key) else {
            return;
        };
        let first = if matches!(work, Work::Add { .. }) {
            len
        } else {
            self.rng.usize(..=len)
        };
        let mut keys = self.process(to).target.keys(offset, first, len);
        keys.iter_mut()
            .for_each(|key| key.key ^= u64::from(wrong_key));

        let mut options = self.random_options(route);
        options.silent &= matches!(work, Work::Write { .. });
        let (bytes, copies) = (pattern(offset, len), self.one_in(3));
        let memory = match work {
            Work::Write { .. } if copies => Memory::None,
            Work::Write { .. } => readable(&mut self.rng, bytes),
            Work::Add { fetches: false } => Memory::None,
            _ => writable(&mut self.rng, vec![0; len]),
        };
        let posted = self.post(
            (node, Some(route)),
            (work, options.silent),
            memory,
            |endpoint, memory| match work {
                Work::Write { news, .. } => {
                    let data = (news > 0).then_some(options.context as u32);
                    if copies {
                        return endpoint
                            .write_copy(peer, keys, bytes, data, options)
                            .map_err(bare);
                    }
                    endpoint.write_with_data(peer, keys, memory, data, options)
                }
                Work::Add { fetches } => {
                    let form = if fetches {
                        Atomic::fetch
                    } else {
                        Atomic::plain
                    };
                    endpoint.atomic(peer, keys, form(AtomicOp::Sum, &[1u64]), memory, options)
                }
                _ => endpoint.read(peer, keys, memory, options),
            },
        );
        if let Some(op) = self.book.ops.last_mut().filter(|_| posted) {
            op.doomed = wrong_key;
            let adds = matches!(work, Work::Add { .. }) && !wrong_key;
            self.process(to).target.attempts += u64::from(adds);
        }
    }

    /// What to do, with its offset and length.
    fn random_access(
        &mut self,
        to: usize,
        choice: u8,
        wrong_key: bool,
    ) -> Option<(Work, usize, usize)> {
        // No key is looked at for an empty range.
        let len = self.rng.usize(usize::from(wrong_key)..=MAX_TRANSFER);
        let (coin, shift) = (self.rng.bool(), self.rng.usize(..MAX_TRANSFER));
        let target = &mut self.process(to).target;
        match choice {
            READ => Some((
                Work::Read {
                    offset: READ_AREA + shift,
                    len,
                },
                READ_AREA + shift,
                len,
            )),
            WRITE => {
                let offset = Some(target.unwritten).filter(|offset| offset + len <= GRANT_LEN)?;
                target.unwritten += len;
                Some((
                    Work::Write {
                        offset,
                        len,
                        news: coin.into(),
                    },
                    offset,
                    len,
                ))
            }
            _ => Some((Work::Add { fetches: coin }, 0, READ_AREA)),
        }
    }
}
