//! The first exchange between two `rxm` commands, in which they find out whether they fit.
//!
//! The caller names its purpose. The listener answers with nothing, or with why it refuses.

use std::net::SocketAddr;
use std::time::Duration;

use rxm::{Completion, Peer, Tag};

use crate::fault::{Fault, Result, Status};
use crate::messenger::Messenger;
use crate::output::printable;

const HELLO: Tag = Tag(u64::from_be_bytes(*b"rxmhello"));
const ANSWER: Tag = Tag(u64::from_be_bytes(*b"rxmanswr"));

/// The context of the receive that [`expect`] posts.
pub(crate) const CONTEXT: u64 = u64::MAX;
/// The longest sentence that one command sends another.
pub(crate) const MAX_TEXT: usize = 8192;
/// How long a peer that has accepted the connection may take to answer.
const PATIENCE: Duration = Duration::from_secs(60);

/// What a connection is for. The words change whenever the conversation that follows does.
#[derive(Clone, Copy)]
pub(crate) struct Purpose {
    pub(crate) words: &'static str,
    /// The command that listens for it.
    pub(crate) listener: &'static str,
}

/// Connects to the listener at `address`, which keeps trying for `timeout`.
pub(crate) fn call(
    endpoint: &mut impl Messenger,
    address: SocketAddr,
    purpose: Purpose,
    timeout: Duration,
) -> Result<Peer> {
    let peer = endpoint.peer(address)?;
    endpoint.recv(Some(peer), ANSWER, endpoint.buffer(MAX_TEXT)?, CONTEXT)?;
    endpoint.send_copy(peer, HELLO, purpose.words.as_bytes())?;
    let unreachable = |why: &dyn std::fmt::Display| {
        let listener = purpose.listener;
        let text = format_args!(
            "{why}; is `{listener}` running there, on the same transport and protocol?"
        );
        Fault::new(Status::Unreachable, text)
    };
    let answer = endpoint.wait(timeout.saturating_add(PATIENCE));
    let answer = answer.map_err(|_| unreachable(&format_args!("{address} does not answer")))?;
    match answer.into_buffer().map_err(Fault::from) {
        Ok(refusal) if refusal.is_empty() => Ok(peer),
        Ok(refusal) => {
            let text = format_args!("{address} refuses: {}", printable(&refusal));
            Err(Fault::new(Status::Unreachable, text))
        }
        Err(fault) if fault.status == Status::Unreachable => Err(unreachable(&fault)),
        Err(fault) => Err(fault),
    }
}

/// Waits for a caller with this purpose, and turns all others away.
pub(crate) fn welcome(endpoint: &mut impl Messenger, purpose: Purpose) -> Result<Peer> {
    expect(endpoint)?;
    loop {
        let hello = endpoint.wait_for_caller()?;
        if hello.context != CONTEXT {
            continue;
        }
        let fits = hello.memory.as_slice() == Some(purpose.words.as_bytes());
        let address = hello.peer.and_then(|peer| endpoint.peer_addr(peer));
        if let Some(address) = address.filter(|_| fits && hello.error.is_none()) {
            let peer = endpoint.peer(address)?;
            endpoint.send_copy(peer, ANSWER, &[])?;
            return Ok(peer);
        }
        let (listener, version) = (purpose.listener, env!("CARGO_PKG_VERSION"));
        refuse(endpoint, &hello, &format!("it is `{listener}` {version}"))?;
    }
}

/// Posts a receive for the next caller's greeting.
pub(crate) fn expect(endpoint: &mut impl Messenger) -> Result<()> {
    endpoint.recv(None, HELLO, endpoint.buffer(MAX_TEXT)?, CONTEXT)
}

/// Turns a caller away, and expects the next.
pub(crate) fn refuse(endpoint: &mut impl Messenger, hello: &Completion, why: &str) -> Result<()> {
    if let Some(peer) = hello.peer {
        // The caller may have gone, which is no concern of ours.
        _ = endpoint.send_copy(peer, ANSWER, why.as_bytes());
    }
    expect(endpoint)
}
