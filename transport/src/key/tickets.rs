//! The proofs that an acceptor has under way on verbs, where each step is a request of its own.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use rxm_wire::key::{Proof, Step};

use super::{Acceptor, Asked, Padded, Terms, Unproven};
use crate::{Config, Error};

/// What to do with a request.
pub(crate) enum Reception {
    /// Reject it with these bytes. The error is for our owner.
    Reject(Vec<u8>, Option<Error>),
    /// It completes a proof.
    Proven(Box<Acceptor>, Padded),
}

pub(crate) struct Tickets {
    /// In the order of their tickets, each with its deadline. A finished one leaves a hole.
    proofs: VecDeque<(Duration, Option<Box<Acceptor>>)>,
    /// The ticket of the oldest.
    first: u32,
    most: usize,
    timeout: Duration,
}

impl Tickets {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            proofs: VecDeque::new(),
            first: 0,
            most: config.max_half_open.max(1),
            timeout: config.proof_timeout,
        }
    }

    /// Takes the private data of a request that was sent to `local`.
    pub(crate) fn receive(
        &mut self,
        terms: &Terms,
        local: SocketAddr,
        bytes: &[u8],
        now: Duration,
    ) -> Reception {
        let reception = match Proof::parse(bytes) {
            Some(proof) if matches!(proof.step, Step::Head | Step::Tail) => {
                self.go_on(proof.ticket, bytes)
            }
            _ => self.begin(terms, local, bytes, now),
        };
        self.drop_while(|it| it.proofs.len() > it.most);
        reception.unwrap_or_else(|why| {
            // A ticket may be of our earlier life, and its holder must then begin again.
            let told = match why {
                Unproven::Forged => Unproven::Dropped,
                other => other,
            };
            Reception::Reject(told.reject().to_vec(), why.error())
        })
    }

    fn begin(
        &mut self,
        terms: &Terms,
        local: SocketAddr,
        bytes: &[u8],
        now: Duration,
    ) -> Result<Reception, Unproven> {
        let ticket = self.first.wrapping_add(self.proofs.len() as u32);
        let (acceptor, challenge) = Acceptor::new(terms, Some(local), ticket, bytes)?;
        let deadline = now.saturating_add(self.timeout);
        self.proofs.push_back((deadline, Some(Box::new(acceptor))));
        Ok(Reception::Reject(challenge, None))
    }

    fn go_on(&mut self, ticket: u32, bytes: &[u8]) -> Result<Reception, Unproven> {
        let at = ticket.wrapping_sub(self.first) as usize;
        let (_, place) = self.proofs.get_mut(at).ok_or(Unproven::Dropped)?;
        let asked = place.as_mut().ok_or(Unproven::Dropped)?.hear(bytes)?;
        Ok(match asked {
            Asked::Say(step) => Reception::Reject(step, None),
            Asked::Request(data) => Reception::Proven(place.take().ok_or(Unproven::Dropped)?, data),
        })
    }

    /// When the oldest proof is overdue.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.proofs.front().map(|&(deadline, _)| deadline)
    }

    pub(crate) fn expire(&mut self, now: Duration) {
        self.drop_while(|it| it.deadline().is_some_and(|due| due <= now));
    }

    fn drop_while(&mut self, oldest_must_go: impl Fn(&Self) -> bool) {
        while let Some((_, proof)) = self.proofs.front()
            && (proof.is_none() || oldest_must_go(self))
        {
            self.proofs.pop_front();
            self.first = self.first.wrapping_add(1);
        }
    }
}
