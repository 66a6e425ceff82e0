//! Buffers that take many messages.

use rxm_buffers::{Buffer, Memory};
use rxm_cmap::Peer;

use super::{Audience, Ledger, Receive};
use crate::{Completion, Envelope, Error, Operation, Options, Posted};

/// A buffer that takes many messages, one behind the other.
#[derive(Debug)]
pub(super) struct Multi {
    /// Its memory is the part that no message has taken.
    release: Completion,
    audience: Audience,
    minimum: usize,
    used: bool,
    /// Pieces whose messages are still on their way, and one more while it takes messages.
    open: usize,
}

/// What a multi-receive buffer does with a message.
#[derive(Debug)]
pub struct Carved {
    /// Nothing if the message has to look further.
    pub piece: Option<Receive>,
    /// The buffer takes no more messages.
    pub ended: bool,
}

impl Ledger {
    /// Returns the buffer's key, and what stands for it in the posted queue.
    pub fn open_multi(
        &mut self,
        source: Option<Peer>,
        buffer: Buffer,
        minimum: usize,
        options: Options,
    ) -> (u32, Receive) {
        let mut release = Completion::new(Operation::Released, options.context, buffer.into());
        release.peer = source;
        release.memory.resize(0);
        let audience = Audience::of(options);
        let multi = Multi {
            release,
            audience,
            minimum: minimum.max(1),
            used: false,
            open: 1,
        };
        let key = self.multis.insert(multi) as u32;
        (
            key,
            Receive {
                multi: Some(key),
                ..Receive::new(source, Memory::None, options)
            },
        )
    }

    /// Cuts the place for a message of `size` bytes off a multi-receive buffer. A message that
    /// does not fit what is left ends the buffer and is not harmed; only one that is longer than
    /// the whole buffer is truncated.
    pub fn carve(&mut self, key: u32, size: u64) -> Carved {
        let multi = &mut self.multis[key as usize];
        let (context, audience) = (multi.release.context, multi.audience);
        let mut carved = Carved {
            piece: None,
            ended: true,
        };
        if let Memory::Buffer(rest) = &mut multi.release.memory
            && (size <= rest.capacity() as u64 || !multi.used)
        {
            let memory = rest
                .split_to(size.min(rest.capacity() as u64) as usize)
                .into();
            carved.piece = Some(Receive {
                context,
                memory,
                audience,
                multi: Some(key),
                source: None,
                tagged: false,
            });
            carved.ended = rest.capacity() < multi.minimum;
            multi.used |= size > 0;
            multi.open += 1;
        }
        if carved.ended {
            self.close_piece(key);
        }
        carved
    }

    /// Takes the receive for a message of `size` bytes out of `posted`, or cuts it off a
    /// multi-receive buffer there.
    #[inline(always)]
    pub fn match_receive(
        &mut self,
        posted: &mut Posted<Receive>,
        envelope: Envelope,
        size: u64,
    ) -> Option<Receive> {
        loop {
            let mut found = posted.find(envelope)?;
            let Some(multi) = found.get_mut().multi else {
                return Some(found.remove());
            };
            let carved = self.carve(multi, size);
            if carved.ended {
                found.remove();
            }
            if carved.piece.is_some() {
                return carved.piece;
            }
        }
    }

    pub(super) fn fail_multi(&mut self, key: u32, error: Error, tagged: bool) {
        let release = &mut self.multis[key as usize].release;
        (release.error, release.wanted_tag) = (Some(error), tagged);
        self.close_piece(key);
    }

    pub(super) fn close_piece(&mut self, key: u32) {
        let multi = &mut self.multis[key as usize];
        multi.open -= 1;
        if multi.open == 0 {
            self.completions
                .push(self.multis.remove(key as usize).release);
        }
    }
}
