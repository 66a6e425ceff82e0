//! The connector's side of a proof.

use std::net::SocketAddr;

use rxm_wire::cm::{PrivateData, Reject, RejectDetail, RejectReason};
use rxm_wire::key::{HEAD_LEN, Step};

use super::noise::{Agreement, Cipher};
use super::{Padded, Terms, Unproven};
use crate::{Error, TransportKind};

/// What follows from the acceptor's last step.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Heard {
    /// The connector's next step.
    Say(Vec<u8>),
    Accepted(PrivateData),
    Rejected(PrivateData),
}

pub(crate) struct Connector {
    agreement: Option<Agreement>,
    cipher: Option<Cipher>,
    awaited: Step,
    request: Padded,
    /// A connection manager's request has no room for all of ours and a tag.
    in_parts: bool,
    ticket: u32,
    encrypts: bool,
}

impl Connector {
    /// Returns the first step too. `target` is what a verbs link dials.
    pub(crate) fn new(
        terms: &Terms,
        target: Option<SocketAddr>,
        request: Padded,
    ) -> Result<(Self, Vec<u8>), Error> {
        let mut agreement = Agreement::new(&terms.key, &terms.prologue(target), true)?;
        let first = agreement.write(Step::Open, &[terms.wants_encryption.into()])?;
        let connector = Self {
            agreement: Some(agreement),
            cipher: None,
            awaited: Step::Challenge,
            request,
            in_parts: terms.kind == TransportKind::Verbs,
            ticket: 0,
            encrypts: terms.wants_encryption,
        };
        Ok((connector, first))
    }

    /// Whether the acceptor has proved the key, and the last step completed our request.
    pub(crate) fn awaits_answer(&self) -> bool {
        self.awaited == Step::Answer
    }

    pub(crate) fn hear(&mut self, bytes: &[u8]) -> Heard {
        if Step::of(bytes).is_none() {
            return Heard::Rejected(self.believe(bytes));
        }
        let heard = match self.awaited {
            Step::Challenge => self.on_challenge(bytes),
            Step::Continue => self.on_continue(bytes),
            _ => self.on_answer(bytes),
        };
        heard.unwrap_or_else(|| Heard::Rejected(Unproven::Forged.reject()))
    }

    /// Anyone can send a reject in the clear, so it must say nothing about a session.
    fn believe(&self, reject: &[u8]) -> PrivateData {
        let theirs = Reject::parse(reject);
        let detail = match (theirs.reason, theirs.detail) {
            (RejectReason::AlreadyConnected, _) => return Unproven::Dropped.reject(),
            // This is how a verbs listener that closes turns down what it has not read.
            _ if reject.is_empty() && self.cipher.is_some() => RejectDetail::Closing,
            (_, Some(RejectDetail::WrongKey | RejectDetail::KeyNeeded)) => RejectDetail::WrongKey,
            _ if self.cipher.is_some() => RejectDetail::WrongKey,
            _ => RejectDetail::NoKey,
        };
        let detail = Some(detail);
        Reject { detail, ..theirs }.to_bytes()
    }

    fn on_challenge(&mut self, bytes: &[u8]) -> Option<Heard> {
        let mut agreement = self.agreement.take()?;
        let payload = agreement.read(Step::Challenge, bytes)?;
        let (&flags, ticket) = payload.split_first()?;
        self.ticket = u32::from_le_bytes(ticket.try_into().ok()?);
        self.encrypts |= flags & 1 != 0;
        let (step, awaited) = match self.in_parts {
            true => (Step::Head, Step::Continue),
            false => (Step::Request, Step::Answer),
        };
        self.awaited = awaited;
        let cipher = self.cipher.insert(agreement.finish()?);
        let part = &self.request[..step.payload_len()];
        Some(Heard::Say(cipher.seal_step(step, self.ticket, part)))
    }

    fn on_continue(&mut self, bytes: &[u8]) -> Option<Heard> {
        let cipher = self.cipher.as_ref()?;
        cipher.open_step(Step::Continue, bytes)?;
        self.awaited = Step::Answer;
        let part = &self.request[HEAD_LEN..];
        Some(Heard::Say(cipher.seal_step(Step::Tail, self.ticket, part)))
    }

    fn on_answer(&self, bytes: &[u8]) -> Option<Heard> {
        let payload = self.cipher.as_ref()?.open_step(Step::Answer, bytes)?;
        let (&accepts, padded) = payload.split_first()?;
        let data = PrivateData::from_padded(padded)?;
        Some(match accepts {
            1 => Heard::Accepted(data),
            _ => Heard::Rejected(data),
        })
    }

    /// The keys for an accepted link's bytes, if either side wants them encrypted.
    pub(crate) fn into_cipher(self) -> Option<Cipher> {
        self.cipher.filter(|_| self.encrypts)
    }
}
