//! What differs between the transports that carry a stream of bytes.

use std::io::IoSlice;
use std::net::SocketAddr;
use std::ops::{Range, RangeInclusive};
use std::os::fd::{AsFd, OwnedFd};

use rxm_base::fork::Descriptor;
use rxm_buffers::{Region, View};

use crate::key::Cipher;
use crate::{Config, Error, ErrorKind, TransportKind};

/// The most bytes in one receive, so that a poll stays short.
pub(crate) const MAX_RECEIVE: usize = 1 << 20;

/// Bytes in memory that a transfer moves. Others may be using them, so they are never borrowed.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
    /// The region around the bytes, if they stay in place until they are sent or the pipe is shut.
    pub(crate) region: Option<&'a Region>,
    /// The later parts of a list, in whose first `following_len` bytes the transfer goes on.
    pub(crate) following: &'a [Region],
    pub(crate) following_len: usize,
    /// The bytes stay in place until the peer has answered their frame, and so has read them.
    pub(crate) outlasts_reading: bool,
}

impl Span<'_> {
    /// Bytes that may be gone after the call.
    pub(crate) fn bare(start: *mut u8, len: usize) -> Self {
        Self {
            start,
            len,
            region: None,
            following: &[],
            following_len: 0,
            outlasts_reading: false,
        }
    }

    /// Its bytes, with those that follow.
    pub(crate) fn total_len(&self) -> usize {
        self.len + self.following_len
    }

    /// Shortens it to at most `most` bytes, with those that follow, and says whether it had more.
    pub(crate) fn clip(&mut self, most: usize) -> bool {
        let had_more = self.total_len() > most;
        self.len = self.len.min(most);
        self.following_len = self.following_len.min(most - self.len);
        had_more
    }

    /// The start and length of the span, and of each part that follows it.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (*mut u8, usize)> + Clone {
        let following = self
            .following
            .iter()
            .scan(self.following_len, |left, region| {
                let len = region.len().min((*left > 0).then_some(*left)?);
                *left -= len;
                Some((region.as_ptr(), len))
            });
        std::iter::once((self.start, self.len)).chain(following)
    }
}

/// One run of bytes in a vectored send.
#[derive(Clone, Copy)]
pub(crate) struct Chunk {
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
    /// See [`Parts::by_reference`](crate::Parts::by_reference) and [`Pipe::release`].
    pub(crate) by_reference: bool,
}

/// What a pipe that is not open yet is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Awaiting {
    /// Its socket announces the outcome.
    Network,
    /// The same, but the silence can only be that of a live listener whose queue is full.
    Listener,
    /// A live listener's queue or a limit of this host is full, and nothing announces the change.
    Retry,
}

/// The two ends of an incoming connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) remote: SocketAddr,
    pub(crate) local: SocketAddr,
}

/// A reliable stream of bytes each way, with a socket that announces news. No call blocks.
///
/// Sending never fails: a broken pipe takes nothing, and [`receive`](Self::receive) reports the
/// break once it has delivered what arrived before.
pub(crate) trait Pipe: AsFd + Sized {
    const KIND: TransportKind;
    /// Whether the bytes pass through the socket, so that its readiness is the pipe's.
    const IS_SOCKET: bool;
    /// The most pipes that are worth asking directly in every poll.
    const MAX_POLLED: usize;
    /// Up to this many links, idle ones are cheap enough to go on asking.
    const ALWAYS_POLLED: usize;
    /// The polls between two looks at the sockets of links that have been silent.
    const PATIENCE: u32;
    /// How many bytes to receive at a time.
    const BATCH: usize;
    /// The most bytes of packets to gather before sending them without waiting for a flush.
    const BURST: usize;

    /// Starts to connect from `config.address`.
    fn connect(config: &Config, peer: SocketAddr) -> Result<Self, Error>;

    /// Takes over a socket that the listener accepted.
    fn adopt(config: &Config, socket: Descriptor) -> Result<Self, Error>;

    /// Tells the connector of an accepted socket that we have no descriptor to keep it with.
    fn turn_away(socket: &OwnedFd);

    /// Why `open` said no.
    fn awaiting(&self) -> Awaiting;

    /// Goes on with setting up, and says whether bytes can flow. Until then, only `shut` follows.
    fn open(&mut self) -> Result<bool, Error>;

    /// The addresses of an adopted pipe.
    fn route(&self) -> Result<Route, Error>;

    /// The socket has become ready.
    fn notice(&mut self) {}

    /// Whether `receive` is sure to find nothing.
    #[inline]
    fn is_quiet(&self) -> bool {
        false
    }

    /// A short cut for a lone packet in two parts, between two frames: sends it whole and without
    /// a frame, or returns `false` and sends nothing. It saves over half of a small message's instructions.
    #[inline]
    fn send_packet(&mut self, _head: &[u8], _rest: &[u8]) -> bool {
        false
    }

    /// Lends `take` what `send_packet` sent, if that comes next and has at most `most` bytes, and
    /// says whether it did. `receive` stops short of such a packet.
    #[inline]
    fn receive_packet(&mut self, _most: usize, _take: impl FnOnce(View<'_>)) -> bool {
        false
    }

    /// A poll has found the pipe quiet, so there is time to prepare for the next transfer.
    #[inline]
    fn use_idle_poll(&mut self) {}

    /// Hints that a packet may soon be sent.
    #[inline]
    fn expect_to_send(&self) {}

    /// Whether `send` would now take all of a frame around `len` bytes, or the pipe is as empty as
    /// it gets.
    fn takes(&mut self, len: usize) -> bool;

    /// Sends the start of `bytes`, and returns how many were taken.
    fn send(&mut self, bytes: &[u8]) -> usize;

    /// Sends the start of `head`, the parts of `span` and `tail`, and returns how many bytes were
    /// taken. It may stop after any part. What is left over is offered again before anything else.
    ///
    /// # Safety
    /// The parts are readable during the call.
    unsafe fn send_span(&mut self, head: &[u8], span: Span<'_>, tail: &[u8]) -> usize;

    /// For a socket: sends the start of `parts`, and returns how many bytes were taken.
    ///
    /// If their payloads are all of our own writes, `writes` runs from the number of the oldest
    /// unanswered transfer to that of the last of them. The peer has read the bytes once that is
    /// answered. What is left over of those, or of a chunk that may go by reference, is offered again
    /// before anything else.
    ///
    /// # Safety
    /// The parts are readable during the call.
    unsafe fn send_parts(
        &mut self,
        _parts: &[Chunk],
        _writes: Option<RangeInclusive<u64>>,
    ) -> usize {
        0
    }

    /// For a socket: how many bytes it has taken so far.
    fn position(&self) -> u64 {
        0
    }

    /// The peer has answered the write that ends at this [`position`](Self::position). Returns `false`
    /// if the socket has yet to deliver earlier bytes that it holds by reference. An honest answer
    /// comes with their ACK.
    fn release(&mut self, _end: u64) -> bool {
        true
    }

    /// For a socket: sends the start of `slices`, and returns how many bytes were taken. For `unread`, see
    /// [`Transport::send_in_place`](crate::Transport::send_in_place).
    fn send_slices(&mut self, _slices: &[IoSlice<'_>], _unread: Option<Range<u64>>) -> usize {
        0
    }

    /// Receives into the start of `to`, which is not empty. `None` means that the pipe has ended.
    fn receive(&mut self, to: &mut [u8]) -> Option<usize>;

    /// Like `receive`, into the start of the parts of `spans`. A socket may go on into `tail`.
    ///
    /// # Safety
    /// The parts are writable during the call.
    unsafe fn receive_spans(&mut self, spans: &[Span<'_>], tail: &mut [u8]) -> Option<usize>;

    /// Encrypts all later bytes, in both directions. Those in `arrived` have been received already.
    fn encrypt(&mut self, _cipher: Cipher, _arrived: &[u8]) -> Result<(), Error> {
        let text = format_args!("the peer asked to encrypt {}", Self::KIND);
        Err(Error::new(ErrorKind::Protocol, text))
    }

    /// Why the pipe ended.
    fn failure(&mut self) -> Error;

    /// Whether it is known that no more can be sent.
    fn is_broken(&self) -> bool;

    /// Whether the end that `receive` reported deserves an [`Event::Finished`](crate::Event).
    /// `all_sent` says that nothing waits to be given to the pipe.
    fn ended_in_order(&self, all_sent: bool) -> bool;

    /// Whether all that was sent would survive closing.
    fn has_delivered(&self) -> bool;

    /// Asks that arriving bytes, and room to send if `wants_room`, make the socket ready. Returns
    /// `false` if one of them has come already and will not.
    fn watch(&mut self, _wants_room: bool) -> bool {
        true
    }

    /// Like `watch`, but arriving bytes are not to make the socket ready.
    fn watch_room(&mut self, _wants_room: bool) -> bool {
        true
    }

    /// The pipe is in steady use and has been asked directly all along, so it may make `watch`
    /// dearer in order to be faster until then.
    fn keep_polling(&mut self) {}

    /// Undoes `watch`.
    fn unwatch(&mut self) {}

    /// Does occasional upkeep after use. Returns whether it needs to be called again even if the
    /// pipe stays `idle`.
    fn tend(&mut self, config: &Config, idle: bool) -> Result<bool, Error>;

    /// From now on, `tend` gives up on a silent host within a second.
    fn fail_fast(&mut self) {}

    /// Makes the `shut` that follows look like a fault of the network to the peer.
    fn reset(&mut self) {}

    /// Ends the pipe for both sides, even if a new child still holds the socket too. No span that
    /// was offered counts as sent afterwards.
    fn shut(&mut self);
}
