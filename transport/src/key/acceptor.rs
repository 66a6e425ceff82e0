//! The acceptor's side of a proof.

use std::net::SocketAddr;

use rxm_wire::cm::PrivateData;
use rxm_wire::key::Step;

use super::noise::{Agreement, Cipher};
use super::{Padded, Terms, Unproven};

/// What follows from the connector's last step.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    /// The acceptor's next step.
    Say(Vec<u8>),
    /// The connector has proved the key, and this is its request.
    Request(Padded),
}

/// A first step may be a recording. Only the next, which depends on our challenge, proves the key.
pub(crate) struct Acceptor {
    cipher: Cipher,
    head: Option<Vec<u8>>,
    encrypts: bool,
}

impl Acceptor {
    /// Takes the first step, and returns the challenge. `target` is where a verbs request was sent,
    /// and `ticket` is what its later ones will go by.
    pub(crate) fn new(
        terms: &Terms,
        target: Option<SocketAddr>,
        ticket: u32,
        first: &[u8],
    ) -> Result<(Self, Vec<u8>), Unproven> {
        Step::of(first).ok_or(Unproven::NoKey)?;
        let mut agreement = Agreement::new(&terms.key, &terms.prologue(target), false)
            .map_err(|_| Unproven::Dropped)?;
        let flags = agreement.read(Step::Open, first);
        let encrypts = flags.ok_or(Unproven::WrongKey)?[0] & 1 != 0 || terms.wants_encryption;
        let payload = [&[encrypts.into()][..], &ticket.to_le_bytes()].concat();
        let challenge = agreement.write(Step::Challenge, &payload);
        let acceptor = Self {
            cipher: agreement.finish().ok_or(Unproven::Dropped)?,
            head: None,
            encrypts,
        };
        Ok((acceptor, challenge.map_err(|_| Unproven::Dropped)?))
    }

    pub(crate) fn hear(&mut self, bytes: &[u8]) -> Result<Asked, Unproven> {
        self.open(bytes).ok_or(Unproven::Forged)
    }

    fn open(&mut self, bytes: &[u8]) -> Option<Asked> {
        let step = Step::of(bytes)?;
        let payload = self.cipher.open_step(step, bytes)?;
        let padded = match step {
            Step::Head => {
                self.head = Some(payload);
                return Some(Asked::Say(self.cipher.seal_step(Step::Continue, 0, &[])));
            }
            Step::Tail => [self.head.take()?, payload].concat(),
            Step::Request => payload,
            _ => return None,
        };
        padded.try_into().ok().map(Asked::Request)
    }

    /// The last step, and the keys for the link's bytes if either side wants them encrypted.
    pub(crate) fn answer(self, accepts: bool, data: &PrivateData) -> (Vec<u8>, Option<Cipher>) {
        let payload = [&[accepts.into()][..], data.padded()].concat();
        let answer = self.cipher.seal_step(Step::Answer, 0, &payload);
        (answer, self.encrypts.then_some(self.cipher))
    }
}
