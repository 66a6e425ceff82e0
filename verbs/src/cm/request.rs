//! A connection request, from when it is sent until it is answered.
//!
//! The kernel does not say whether an unanswered request waits at a busy listener or met a dead
//! host. On InfiniBand and RoCE a [`ReachabilityCheck`] finds out, and on iWARP the request's own
//! thread. Either way the news arrives as events with a second token, which the caller chooses.

use std::sync::Arc;

use super::iwarp::Dial;
use super::{EventKind, Id, Parameters, ReachabilityCheck};
use crate::{Error, Lifetime};

#[derive(Debug)]
pub(super) enum Request {
    Sent {
        check_token: u64,
        check: Option<Box<ReachabilityCheck>>,
    },
    Iwarp(Dial),
}

impl Id {
    /// Like [`connect`](Self::connect), but neither this call nor dropping the id or the queue pair
    /// waits for the peer, as they would on iWARP.
    ///
    /// Pass events with `check_token` to [`on_check_event`](Self::on_check_event), and the id's own
    /// to [`on_event`](Self::on_event).
    pub fn send_request(
        &mut self,
        queue_pair: Arc<Lifetime>,
        parameters: &Parameters,
        data: &[u8],
        check_token: u64,
    ) -> Result<(), Error> {
        self.request = Some(if queue_pair.context.limits().iwarp {
            let dial = Dial::start(self, queue_pair, parameters, data, check_token)?;
            Request::Iwarp(dial)
        } else {
            self.connect(parameters, data)?;
            let check = None;
            Request::Sent { check_token, check }
        });
        Ok(())
    }

    /// Asks whether the peer's host is there, unless the request has been answered. Call it
    /// [`ReachabilityCheck::AFTER`] the request. A check that cannot start counts as silence.
    pub fn check_reachability(&mut self) {
        let ends = self.local_address().zip(self.peer_address());
        if let (Some(Request::Sent { check_token, check }), Some((local, peer))) =
            (&mut self.request, ends)
        {
            let started = ReachabilityCheck::start(&self.shared.channel, *check_token, local, peer);
            *check = started.ok().map(Box::new);
        }
    }

    /// Takes an event with the check's token. `Ok` means that the peer's host is there, and an error
    /// that the request could not be sent.
    pub fn on_check_event(&mut self, event: &EventKind) -> Option<Result<(), Error>> {
        match self.request.as_mut()? {
            Request::Sent { check, .. } => {
                check.take_if(|check| check.advance(event)).map(|_| Ok(()))
            }
            Request::Iwarp(dial) => dial.take_news(),
        }
    }

    /// Takes one of the id's own events, and says whether it ends an unanswered request.
    pub fn on_event(&mut self, event: &EventKind) -> bool {
        let is_answer = !matches!(event, EventKind::AddressChanged | EventKind::Other(_));
        let ended = self.request.take_if(|_| is_answer);
        if let Some(Request::Iwarp(dial)) = &ended {
            dial.release_objects();
        }
        ended.is_some()
    }
}
