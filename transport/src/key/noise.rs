//! All use of the `snow` crate, which implements Noise, and `ring`, which has its cipher and hash.

use rxm_wire::key::{Proof, Step, TAG_LEN};
use snow::params::HashChoice;
use snow::resolvers::BoxedCryptoResolver;
use snow::{Builder, HandshakeState, StatelessTransportState};

use super::SharedKey;
use crate::{Error, ErrorKind};

const PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// The nonces below it belong to the steps.
const FIRST_RECORD: u64 = 2;
/// A direction changes its key at each multiple of this nonce, far within the limits of AES-GCM.
const REKEY: u64 = 1 << 16;

#[cfg(feature = "key")]
fn primitives() -> Result<BoxedCryptoResolver, Error> {
    use snow::resolvers::{DefaultResolver, FallbackResolver, RingResolver};
    // `ring` has no X25519 that snow can use.
    let both = FallbackResolver::new(Box::new(RingResolver), Box::new(DefaultResolver));
    Ok(Box::new(both))
}

#[cfg(not(feature = "key"))]
fn primitives() -> Result<BoxedCryptoResolver, Error> {
    let text = "this build of rxm lacks the `key` feature";
    Err(Error::new(ErrorKind::Unsupported, text))
}

fn failed(cause: snow::Error) -> Error {
    Error::new(ErrorKind::System, format_args!("using the key: {cause}"))
}

/// Noise's pre-shared key for a secret of any length.
pub(super) fn derive(secret: &[u8]) -> Result<[u8; 32], Error> {
    let (hash, mut key) = (primitives()?.resolve_hash(&HashChoice::SHA256), [0; 32]);
    hash.expect("ring has SHA-256")
        .hmac(b"rxm key 1", secret, &mut key);
    Ok(key)
}

pub(super) fn random() -> Result<[u8; 32], Error> {
    let mut source = primitives()?.resolve_rng().expect("ring has a generator");
    let mut bytes = [0; 32];
    source.try_fill_bytes(&mut bytes).map_err(failed)?;
    Ok(bytes)
}

/// The bytes of a step, whose Noise message `write` makes.
fn emit(
    step: Step,
    ticket: u32,
    write: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>,
) -> Result<Vec<u8>, snow::Error> {
    let (mut noise, mut bytes) = ([0; Proof::MAX_LEN], vec![0; step.proof_len()]);
    let len = write(&mut noise)?;
    let noise = &noise[..len];
    Proof {
        step,
        ticket,
        noise,
    }
    .emit(&mut bytes);
    Ok(bytes)
}

/// What `read` finds in the Noise message, if `bytes` are this step and are genuine.
fn parse(
    step: Step,
    bytes: &[u8],
    read: impl FnOnce(&[u8], &mut [u8]) -> Result<usize, snow::Error>,
) -> Option<Vec<u8>> {
    let proof = Proof::parse(bytes).filter(|proof| proof.step == step)?;
    let mut payload = [0; Proof::MAX_LEN];
    let len = read(proof.noise, &mut payload).ok()?;
    Some(payload[..len].into())
}

/// One side of the two steps that agree on a [`Cipher`].
pub(super) struct Agreement(Box<HandshakeState>);

impl Agreement {
    pub(super) fn new(key: &SharedKey, prologue: &[u8], connects: bool) -> Result<Self, Error> {
        let builder = Builder::with_resolver(PROTOCOL.parse().map_err(failed)?, primitives()?);
        let builder = builder
            .psk(0, key.bytes())
            .and_then(|builder| builder.prologue(prologue));
        let state = builder.and_then(match connects {
            true => Builder::build_initiator,
            false => Builder::build_responder,
        });
        Ok(Self(Box::new(state.map_err(failed)?)))
    }

    pub(super) fn write(&mut self, step: Step, payload: &[u8]) -> Result<Vec<u8>, Error> {
        emit(step, 0, |out| self.0.write_message(payload, out)).map_err(failed)
    }

    pub(super) fn read(&mut self, step: Step, bytes: &[u8]) -> Option<Vec<u8>> {
        parse(step, bytes, |noise, out| self.0.read_message(noise, out))
    }

    pub(super) fn finish(self) -> Option<Cipher> {
        Some(Cipher {
            state: self.0.into_stateless_transport_mode().ok()?,
            sealed: FIRST_RECORD,
            opened: FIRST_RECORD,
        })
    }
}

/// The keys of one link, a different one for each direction.
pub(crate) struct Cipher {
    state: StatelessTransportState,
    /// The nonces of the next records.
    sealed: u64,
    opened: u64,
}

/// A step's nonce is fixed, because a connection manager may deliver a request twice.
fn nonce_of(step: Step) -> u64 {
    matches!(step, Step::Tail | Step::Continue).into()
}

impl Cipher {
    /// Each step may be sealed with only one `payload`, and a request only whole or only in parts.
    pub(super) fn seal_step(&self, step: Step, ticket: u32, payload: &[u8]) -> Vec<u8> {
        let seal = |out: &mut [u8]| self.state.write_message(nonce_of(step), payload, out);
        emit(step, ticket, seal).expect("every step fits")
    }

    pub(super) fn open_step(&self, step: Step, bytes: &[u8]) -> Option<Vec<u8>> {
        parse(step, bytes, |noise, out| {
            self.state.read_message(nonce_of(step), noise, out)
        })
    }

    /// Seals the next record into `out`, which is longer by a tag and at most 65,535 bytes long.
    #[inline]
    pub(crate) fn seal(&mut self, plain: &[u8], out: &mut [u8]) {
        if self.sealed.is_multiple_of(REKEY) {
            self.state.rekey_outgoing();
        }
        let sealed = self.state.write_message(self.sealed, plain, out);
        sealed.expect("the record fits, and the nonces outlast the machine");
        self.sealed += 1;
    }

    /// Opens the next record into `out`, which is as long as the record, and returns the length of
    /// its contents. `None` means that it is not what the peer sealed.
    #[inline]
    pub(crate) fn open(&mut self, record: &[u8], out: &mut [u8]) -> Option<usize> {
        if self.opened.is_multiple_of(REKEY) {
            self.state.rekey_incoming();
        }
        self.state.read_message(self.opened, record, out).ok()?;
        self.opened += 1;
        Some(record.len() - TAG_LEN)
    }
}
