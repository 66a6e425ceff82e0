//! Proving the shared key in the handshake of a stream.

use rxm_wire::cm::{PrivateData, strip_length_byte};
use rxm_wire::key::{Proof, Step};
use rxm_wire::tcp::{Handshake, HandshakeKind};

use super::connection::{Connection, State};
use super::inbox::End;
use super::pipe::Pipe;
use crate::key::{Acceptor, Asked, Cipher, Connector, Heard, Terms, Unproven};
use crate::{Error, ErrorKind, Event, Handler};

/// How far a link has come, until it is established.
pub(super) enum Proving {
    Connector(Connector),
    /// An incoming link waits for the first step.
    Expecting(Terms),
    Acceptor(Acceptor),
}

/// The private data at the start of `bytes`, and the length of its handshake.
///
/// A step's header is not sealed, so it must be exactly what its sender would write. Anything else
/// comes back as a step that proves nothing.
fn next_step(bytes: &[u8], kind: HandshakeKind) -> Result<Option<(&[u8], usize)>, End> {
    let (header, rest) = bytes.split_at(bytes.len().min(Handshake::HEADER_LEN));
    if let Some(step) = Step::of(rest) {
        let data = &[0; Proof::MAX_LEN][..step.proof_len()];
        let mut expected = [0; Handshake::MAX_LEN];
        Handshake { kind, data }.emit(&mut expected);
        if !expected.starts_with(header) {
            return Ok(Some((&rest[..1], bytes.len())));
        }
    }
    let handshake = Handshake::parse(bytes).map_err(End::violation)?;
    Ok(handshake.map(|it| (it.data, it.len())))
}

impl<P: Pipe> Connection<P> {
    /// Acts on the start of `bytes` in place of a plain handshake, and returns how many it used.
    #[cold]
    pub(super) fn consume_proof(
        &mut self,
        bytes: &[u8],
        handler: &mut impl Handler,
    ) -> Result<usize, End> {
        let kind = match self.state {
            State::Asking => HandshakeKind::Accept,
            State::Listening => HandshakeKind::Request,
            _ => return Err(End::violation("it sent more before it had an answer")),
        };
        let Some((step, len)) = next_step(bytes, kind)? else {
            return Ok(0);
        };
        let asked = match self.proving.as_deref_mut() {
            Some(Proving::Connector(connector)) => {
                let heard = connector.hear(step);
                return Ok(len + self.on_heard(heard, &bytes[len..], handler)?);
            }
            Some(Proving::Expecting(terms)) => {
                Acceptor::new(terms, None, 0, step).map(|(acceptor, challenge)| {
                    self.proving = Some(Box::new(Proving::Acceptor(acceptor)));
                    Asked::Say(challenge)
                })
            }
            Some(Proving::Acceptor(acceptor)) => acceptor.hear(step),
            None => Err(Unproven::Dropped),
        };
        self.on_asked(asked, handler).map(|()| len)
    }

    /// Returns how many of the `following` bytes it used.
    fn on_heard(
        &mut self,
        heard: Heard,
        following: &[u8],
        handler: &mut impl Handler,
    ) -> Result<usize, End> {
        let data = match heard {
            Heard::Say(step) => {
                self.greet(HandshakeKind::Request, &step);
                return Ok(0);
            }
            Heard::Rejected(data) => return Err(End::Rejected((*data).into())),
            Heard::Accepted(data) => data,
        };
        let cipher = match self.proving.take().map(|it| *it) {
            Some(Proving::Connector(connector)) => connector.into_cipher(),
            _ => None,
        };
        let used = cipher.as_ref().map_or(0, |_| following.len());
        self.encrypt(cipher, following).map_err(End::Closed)?;
        self.state = State::Established;
        handler.event(self.link, Event::Established { data: &data });
        Ok(used)
    }

    fn on_asked(
        &mut self,
        asked: Result<Asked, Unproven>,
        handler: &mut impl Handler,
    ) -> Result<(), End> {
        match asked {
            Ok(Asked::Say(step)) => self.greet(HandshakeKind::Accept, &step),
            Ok(Asked::Request(padded)) => {
                let data = strip_length_byte(&padded).map_err(End::violation)?;
                self.report_request(data, handler)?;
            }
            Err(why) => {
                if let (Ok(route), Some(cause)) = (self.pipe.route(), why.error()) {
                    let remote = route.remote;
                    handler.event(self.link, Event::Unproven { remote, cause });
                }
                self.turn_down(why);
                return Err(End::Closed(ErrorKind::Refused.into()));
            }
        }
        Ok(())
    }

    /// Tells a connector that has yet to prove the key why its link ends.
    pub(super) fn turn_down(&mut self, why: Unproven) {
        if self.proving.is_some() && self.state == State::Listening {
            self.greet(HandshakeKind::Reject, &why.reject());
            // Only a payload can fail it.
            let _ = self.transmit();
        }
    }

    /// Answers the request, under seal if it came with a proof.
    pub(super) fn give_answer(
        &mut self,
        kind: HandshakeKind,
        data: &PrivateData,
    ) -> Result<(), Error> {
        let Some(Proving::Acceptor(acceptor)) = self.proving.take().map(|it| *it) else {
            self.greet(kind, data);
            return Ok(());
        };
        let (step, cipher) = acceptor.answer(kind == HandshakeKind::Accept, data);
        self.greet(HandshakeKind::Accept, &step);
        self.transmit()?;
        self.encrypt(cipher, &[])
    }

    fn encrypt(&mut self, cipher: Option<Cipher>, arrived: &[u8]) -> Result<(), Error> {
        let Some(cipher) = cipher else {
            return Ok(());
        };
        // A pipe takes its first few bytes at once, unless it is broken.
        match self.outbox.is_empty() {
            true => self.pipe.encrypt(cipher, arrived),
            false => Err(self.pipe.failure()),
        }
    }
}
