//! Sending again, on a new link, what the peer lacks.
//!
//! Packets are simply sent again. What reaches into memory is not a packet, and its keys die with
//! the link: a rendezvous starts over with the sender writing, a read is repeated, and a write is
//! repeated in its place among the packets unless it is known to have landed.

use std::collections::VecDeque;

use rxm_transport::Transport;
use rxm_wire::{HEADER_LEN, Hello, Record};

use super::{Sender, reserve};
use crate::Error;
use crate::error::violation;
use crate::matching::MatchState;
use crate::peer_state::PeerState;
use crate::session::{Notice, Spares};

/// What has to be sent again before anything new.
#[derive(Debug)]
pub(super) struct Replay {
    /// The position of the next packet.
    next: u64,
    /// What goes between the packets, each with its position.
    redo: VecDeque<(u64, Redo)>,
}

#[derive(Clone, Copy, Debug)]
enum Redo {
    Notice(Notice),
    Transfer(u32),
}

impl PeerState {
    /// Takes what the peer says that it has, and plans how to send it the rest.
    pub(crate) fn plan_replay(
        &mut self,
        hello: Hello,
        matching: &mut MatchState,
        spares: &mut Spares,
    ) -> Result<(), Error> {
        let resend = &mut self.session.resend;
        if hello.received < resend.acked() {
            return Err(violation("it lacks what it had acknowledged"));
        }
        resend.acknowledge(hello.received, spares)?;
        let transfers = self.settle_writes(hello, matching);
        let notices = self.session.resend.notices();
        let notices = notices.map(|it| (it.position(), Redo::Notice(it)));
        let position = |index: u32| self.ops[index].position();
        let transfers = transfers
            .into_iter()
            .map(|it| (position(it), Redo::Transfer(it)));
        let (next, redo) = (
            hello.received,
            notices.chain(transfers).collect::<VecDeque<_>>(),
        );
        if next < self.session.resend.sent() || !redo.is_empty() {
            self.outbox.replay = Some(Box::new(Replay { next, redo }));
        }
        Ok(())
    }
}

impl<T: Transport> Sender<'_, T> {
    /// Sends again what the peer lacks, and says whether that is done.
    pub(crate) fn replay(&mut self) -> Result<bool, Error> {
        let Some(mut replay) = self.peer.outbox.replay.take() else {
            return Ok(true);
        };
        loop {
            let resend = &self.peer.session.resend;
            replay.next = replay.next.max(resend.acked());
            match replay.redo.front() {
                Some(&(position, redo)) if position <= replay.next => match self.redo(redo) {
                    true => _ = replay.redo.pop_front(),
                    false => break,
                },
                _ if replay.next == resend.sent() => return Ok(true),
                _ => match self.resend_packet(replay.next)? {
                    Some(len) => replay.next += len as u64,
                    None => break,
                },
            }
        }
        self.peer.outbox.replay = Some(replay);
        Ok(false)
    }

    fn redo(&mut self, redo: Redo) -> bool {
        match redo {
            Redo::Notice(notice) => self.control(notice.control()),
            // A write before it may have failed on this link, while it waited for a credit.
            Redo::Transfer(index) => {
                self.peer.fail_if_follower(index, self.matching) || self.submit_transfer(index)
            }
        }
    }

    /// Returns the packet's length, unless there is no room for it.
    fn resend_packet(&mut self, position: u64) -> Result<Option<usize>, Error> {
        let longest = HEADER_LEN + self.settings.eager_limit;
        let packet = self.peer.session.resend.packet_at(position, longest)?;
        let joinable = self.peer.terms.packs() && Record::starts(packet);
        let place = reserve(
            self.transport,
            self.link,
            &mut self.peer.terms,
            packet.len(),
            joinable,
        );
        Ok(place
            .map(|out| out.copy_from_slice(packet))
            .map(|()| packet.len()))
    }
}
