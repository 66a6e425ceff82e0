//! Sending the pages of a batch by reference.
//!
//! A peer under the same kernel can keep such pages and watch their later contents. So this is done
//! only if the peer is [ours](owner), or the pages [leave the host](egress). A peer there could still
//! get later contents by answering a write before it has the bytes, or from a socket that lingers.
//! [`ZeroCopy::release`] is for those two cases.

mod egress;
mod owner;
mod pipe;

use std::os::fd::OwnedFd;

use rustix::io::Errno;

use self::pipe::SplicePipe;
use super::busy::{LEAST_RUN, WhileBusy};
use super::vectored::Parts;
use super::{liveness, socket, splice};
use crate::stream::Chunk;

/// So many bytes take far longer than making the pipe and learning who the peer is.
const WARM_UP: usize = 4 << 20;
/// A segment holds only 17 pieces of pages, so parts that are shorter on average are better copied.
const LEAST_PART: usize = 3 << 10;
/// Each header between pages costs three system calls, which is about a copy of so many bytes.
const LEAST_PER_HEADER: usize = 32 << 10;

/// How a link sends pages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Mode {
    #[default]
    Undecided,
    /// The peer is not ours, so the next pages go as a sample.
    Sampling,
    /// It copies them until the kernel says where they go.
    Checking,
    Splice,
    Copy,
}

/// How many bytes the socket took, and why it took no more.
type Sent = (usize, Result<(), Errno>);

/// One link's state. Its positions count all bytes that the socket has taken.
#[derive(Default)]
pub(super) struct ZeroCopy {
    mode: Mode,
    pipe: WhileBusy<SplicePipe, WARM_UP>,
    /// Where the bytes that went by reference end, until the peer's host is known to have them all.
    referenced_up_to: Option<u64>,
}

impl ZeroCopy {
    /// Sends the start of `chunks`, which begin at `position`. `None` leaves them to be copied.
    ///
    /// # Safety
    /// The chunks are readable during the call.
    pub(super) unsafe fn send(
        &mut self,
        chunks: &[Chunk],
        position: u64,
        socket: &OwnedFd,
    ) -> Option<Sent> {
        if !self.is_due(chunks, socket) {
            return None;
        }
        let mut end = position;
        let mut groups = chunks.chunk_by(|a, b| a.by_reference == b.by_reference);
        let outcome = splice::corked(socket, || {
            // SAFETY: the caller's promise.
            groups.try_for_each(|group| unsafe { self.send_group(group, &mut end, socket) })
        });
        let taken = (end - position) as usize;
        if outcome.is_err_and(is_refusal) && self.mode != Mode::Checking {
            self.decide(Mode::Copy, socket);
            return (taken > 0).then_some((taken, Ok(())));
        }
        Some((taken, outcome))
    }

    fn is_due(&mut self, chunks: &[Chunk], socket: &OwnedFd) -> bool {
        self.finish_check(socket);
        let Some(len) = run_length(chunks).filter(|_| self.mode != Mode::Copy) else {
            return self.has_unsent();
        };
        self.pipe.note_run(len, SplicePipe::new);
        if self.pipe.held.is_none() {
            return false;
        }
        if self.mode == Mode::Undecided {
            match owner::is_ours(socket) {
                true => self.decide(Mode::Splice, socket),
                false => self.mode = Mode::Sampling,
            }
        }
        self.mode != Mode::Checking
    }

    fn decide(&mut self, mode: Mode, socket: &OwnedFd) {
        self.mode = mode;
        self.pipe.held.take_if(|_| mode == Mode::Copy);
        tracing::debug!(
            peer = ?socket::route(socket).ok().map(|it| it.remote),
            zero_copy = mode == Mode::Splice,
            "chose how to send pages"
        );
    }

    /// Sends chunks that all go by reference, or are all copied, and moves `position` past what the
    /// socket takes. It fails unless that is all of them.
    ///
    /// # Safety
    /// The chunks are readable during the call.
    unsafe fn send_group(
        &mut self,
        group: &[Chunk],
        position: &mut u64,
        socket: &OwnedFd,
    ) -> Result<(), Errno> {
        let (mut done, len) = (0, group.iter().map(|it| it.len).sum::<usize>());
        while done < len {
            let (parts, left) = (after(group, done), len - done);
            let pipe = self.pipe.held.as_mut().filter(|_| group[0].by_reference);
            // SAFETY: the caller's promise.
            let (sent, by_reference) = unsafe {
                match (pipe, self.mode) {
                    (Some(pipe), Mode::Splice) => (pipe.send(parts, left, socket)?, true),
                    (Some(_), Mode::Sampling) => {
                        let sent = egress::send_sample(parts, socket)?;
                        self.mode = Mode::Checking;
                        (sent, true)
                    }
                    _ => (Parts::new(left).extend(parts).send(socket, 0)?, false),
                }
            };
            (done, *position) = (done + sent, *position + sent as u64);
            if by_reference {
                self.referenced_up_to = Some(*position);
            }
        }
        Ok(())
    }

    /// Takes the kernel's report on the sample, if it has come. While it waits, epoll finds the socket ready.
    #[inline]
    pub(super) fn finish_check(&mut self, socket: &OwnedFd) {
        if self.mode == Mode::Checking
            && let Some(has_left) = egress::has_left_the_host(socket)
        {
            self.decide(if has_left { Mode::Splice } else { Mode::Copy }, socket);
        }
    }

    /// Says whether the socket, which is at `position`, has finished with the bytes before `end` that it
    /// took by reference.
    pub(super) fn release(&mut self, end: u64, position: u64, socket: &OwnedFd) -> bool {
        let Some(referenced) = self.referenced_up_to else {
            return true;
        };
        let unacknowledged = liveness::unacknowledged(socket).map_or(position, |it| it as u64);
        let acknowledged = position.saturating_sub(unacknowledged);
        (self.referenced_up_to).take_if(|_| acknowledged >= referenced);
        acknowledged >= end.min(referenced)
    }

    /// Closes an idle link's pipe, and says whether one is left.
    pub(super) fn tend(&mut self) -> bool {
        self.pipe.tend()
    }

    /// Whether bytes wait in the pipe, which only [`send`](Self::send) may then pass on.
    pub(super) fn has_unsent(&self) -> bool {
        self.pipe.held.as_ref().is_some_and(|it| !it.is_empty())
    }
}

/// The bytes of `chunks` that may go by reference, if that is faster than copying them.
fn run_length(chunks: &[Chunk]) -> Option<usize> {
    let pages = chunks.iter().filter(|it| it.by_reference);
    let (count, len) = pages.fold((0, 0), |(count, len), it| (count + 1, len + it.len));
    let least = (count * LEAST_PART).max((chunks.len() - count) * LEAST_PER_HEADER);
    (len >= least.max(LEAST_RUN)).then_some(len)
}

/// A sandbox may refuse the calls, the limit on locked memory may be reached, and some mappings have no pages.
fn is_refusal(error: Errno) -> bool {
    use Errno as E;
    matches!(
        error,
        E::NOSYS | E::PERM | E::ACCESS | E::INVAL | E::OPNOTSUPP | E::NOBUFS | E::FAULT
    )
}

/// The parts of `chunks` after their first `done` bytes.
fn after(chunks: &[Chunk], mut done: usize) -> impl Iterator<Item = (*mut u8, usize)> {
    chunks.iter().map(move |chunk| {
        let skipped = done.min(chunk.len);
        done -= skipped;
        (chunk.start.wrapping_add(skipped), chunk.len - skipped)
    })
}

#[cfg(test)]
mod tests;
