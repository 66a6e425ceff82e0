//! Reading or writing any number of scattered parts in one operation.

use std::sync::Arc;

use rxm_transport::{Part, Transport};

use crate::matching::{MatchState, PendingCompletion};
use crate::operation::{Pages, Posted, Stage};
use crate::peer_state::PeerState;
use crate::{
    Access, Endpoint, Error, ErrorKind, Label, Memory, Operation, Options, Peer, Pool, RemoteKey,
};

/// A list of parts, each a run of bytes in a [`Pool`] of ours and one in a peer's memory.
///
/// It is prepared once, and can be [written](Endpoint::write_batch) or [read](Endpoint::read_batch)
/// any number of times, also while an earlier run is under way. Parts that are adjacent on both sides
/// are merged. They move in any order, so those that are filled should not overlap.
///
/// ```
/// use rxm::{Batch, Endpoint, Tag};
/// # let minute = std::time::Duration::from_secs(60);
///
/// let mut endpoint = Endpoint::bind("127.0.0.1:0")?;
/// let myself = endpoint.peer(endpoint.local_addr())?;
/// let pool = endpoint.pool(1 << 20)?;
/// pool.store(0, b"first, second")?;
///
/// let mut batch = Batch::new(&pool, pool.key());
/// batch.push(0, 9006, 5)?.push(7, 9000, 6)?.notify(Tag(1), b"landed");
/// endpoint.recv(myself, Tag(1), vec![0; 16], 0)?;
/// endpoint.write_batch(myself, &batch, rxm::Options::new(0).silent())?;
///
/// assert_eq!(endpoint.wait(minute)?.into_buffer()?, b"landed");
/// let mut landed = [0; 11];
/// pool.load(9000, &mut landed)?;
/// assert_eq!(&landed, b"secondfirst");
/// # Ok::<(), rxm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Batch {
    pages: Arc<Pages>,
    /// What the offsets of the next part refer to: one of the pools, and a range of the peer's.
    sides: (usize, RemoteKey),
    pool_len: usize,
    notice: Option<(Label, Vec<u8>)>,
}

impl Batch {
    /// An empty batch between `local` and the peer's `remote` range.
    pub fn new(local: &Pool, remote: RemoteKey) -> Self {
        Self {
            pages: Arc::new(Pages::new(local)),
            sides: (0, remote),
            pool_len: local.len(),
            notice: None,
        }
    }

    /// Puts the parts that follow between another pool and another range of the same peer.
    pub fn between(&mut self, local: &Pool, remote: RemoteKey) -> &mut Self {
        if !self.pages.pools()[self.sides.0].is_same(local) {
            self.sides.0 = Arc::make_mut(&mut self.pages).add_pool(local);
        }
        (self.sides.1, self.pool_len) = (remote, local.len());
        self
    }

    /// Adds `len` bytes, at the offset `local` in the pool and at the offset `remote` in the range.
    #[inline]
    pub fn push(&mut self, local: usize, remote: u64, len: usize) -> Result<&mut Self, Error> {
        self.extend([(local, remote, len)])
    }

    /// Adds each `(local, remote, len)` as [`push`](Self::push) does, at a fraction of the cost. It
    /// stops at the first part that is refused.
    pub fn extend(
        &mut self,
        parts: impl IntoIterator<Item = (usize, u64, usize)>,
    ) -> Result<&mut Self, Error> {
        let ((pool, range), pool_len) = (self.sides, self.pool_len);
        let range_len = range.len.min(u64::MAX - range.address);
        let mut append = Arc::make_mut(&mut self.pages).appender(pool, range.key);
        for (local, remote, len) in parts {
            if pool_len.checked_sub(len).is_none_or(|last| local > last) {
                return Err(outside(len, local as u64, "pool", pool_len as u64));
            }
            if (range_len.checked_sub(len as u64)).is_none_or(|last| remote > last) {
                return Err(outside(len, remote, "remote range", range.len));
            }
            let remote = range.address + remote;
            append(Part { local, remote, len });
        }
        drop(append);
        Ok(self)
    }

    /// Has each later run send `message` once all its parts have landed, and only then. The peer
    /// receives it like any other, in the order of that moment.
    pub fn notify(&mut self, label: impl Into<Label>, message: &[u8]) -> &mut Self {
        let mut bytes = self.notice.take().map_or(Vec::new(), |notice| notice.1);
        message.clone_into(&mut bytes);
        self.notice = Some((label.into(), bytes));
        self
    }

    /// Removes the parts and the message. The pool and range of the latest parts stay.
    pub fn clear(&mut self) -> &mut Self {
        match Arc::get_mut(&mut self.pages) {
            Some(pages) => {
                pages.clear(std::mem::take(&mut self.sides.0));
                self.notice = None;
            }
            None => *self = Self::new(&self.pages.pools()[self.sides.0], self.sides.1),
        }
        self
    }

    /// The bytes in all parts together.
    pub fn len(&self) -> usize {
        self.pages.plan().len() as usize
    }

    /// Whether it moves no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[cold]
fn outside(len: usize, offset: u64, side: &str, size: u64) -> Error {
    let text = format_args!("{len} bytes at {offset} are not inside the {side}, which has {size}");
    Error::new(ErrorKind::InvalidInput, text)
}

impl<T: Transport> Endpoint<T> {
    /// Allocates a [`Pool`] of `len` zeroed bytes, which peers that have its key may read and write.
    /// It asks for [huge pages](crate::Buffer::prefer_huge_pages), and so may take all its memory at
    /// once, as it does on verbs. [`Domain::pool`](crate::Domain::pool) makes one of other memory.
    pub fn pool(&self, len: usize) -> Result<Pool, Error> {
        let buffer = self.buffer(len)?;
        buffer.prefer_huge_pages();
        Ok(self.domain().pool(buffer, Access::ReadWrite)?)
    }

    /// Copies the local side of each part to its remote side. The one [`Write`](Operation::Write)
    /// completion says that all have landed, and that the batch's message has been sent.
    ///
    /// It starts after the earlier reads and writes on this peer, but later operations and messages
    /// do not wait for it. If it fails or is [cancelled](Self::cancel_outbound), any of its parts may
    /// have landed, and its message is not sent. If its link broke, pages that were on their way may
    /// land with their later contents.
    pub fn write_batch(
        &mut self,
        peer: Peer,
        batch: &Batch,
        options: impl Into<Options>,
    ) -> Result<(), Error> {
        self.post_batch(Operation::Write, peer, batch, options.into())
    }

    /// Like [`write_batch`](Self::write_batch), from the remote sides to the local ones.
    pub fn read_batch(
        &mut self,
        peer: Peer,
        batch: &Batch,
        options: impl Into<Options>,
    ) -> Result<(), Error> {
        if !batch.pages.pools().iter().all(Pool::is_writable) {
            let text = "a read needs writable pools";
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        self.post_batch(Operation::Read, peer, batch, options.into())
    }

    fn post_batch(
        &mut self,
        operation: Operation,
        peer: Peer,
        batch: &Batch,
        options: Options,
    ) -> Result<(), Error> {
        let slot = self.core.admit(peer, options.life)?;
        let (mut pending, mut copy) = (
            PendingCompletion::outbound(operation, peer, batch.len(), Memory::None, options),
            None,
        );
        if let Some((label, message)) = &batch.notice {
            (pending, copy) = (
                pending.labelled(*label),
                Some(self.copy_for(slot, &[message])?),
            );
        }
        let stage = Stage::Posted(Posted::Batch {
            access: if operation == Operation::Read {
                Access::Read
            } else {
                Access::Write
            },
            notifies: copy.is_some(),
        });
        let index = self.core.peers[slot].ops.begin(stage, pending, copy);
        self.core.peers[slot]
            .op(index)
            .share_pages(batch.pages.clone());
        self.enqueue_begun(slot, index, options);
        Ok(())
    }
}

impl PeerState {
    /// All parts of a batch have landed.
    pub(crate) fn finish_batch(
        &mut self,
        index: u32,
        access: Access,
        notifies: bool,
        matching: &mut MatchState,
    ) {
        let op = &self.ops[index];
        self.tally.finished(&op.pending().completion);
        if let Some(pages) = op.pages().cloned().filter(|_| self.reports_access()) {
            let mut ranges = Vec::from_iter(pages.plan().first_ranges());
            ranges.sort_unstable_by_key(|range| range.key);
            ranges.dedup_by_key(|range| range.key);
            self.report_access(access, &ranges);
        }
        if !notifies {
            self.finish(index, matching);
        } else if self.ops.post_notice(index) {
            self.session.send_window.forget_request();
        }
    }
}
