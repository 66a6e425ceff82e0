//! The calls that a host's program makes.

use std::cell::RefMut;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rxm_buffers::Memory;

use super::memory::OpenWindow;
use super::state::{End, Port, Stage, State};
use super::wire::Frame;
use super::{Host, Network};
use crate::{
    Access, Domain, Error, ErrorKind, Failure, Handler, Idle, Link, Listener, MAX_RANGES, Part,
    Ranges, RemoteKey, RendezvousWindow, Transfer, Transport, TransportKind,
};

const MAX_PRIVATE_DATA: usize = 55;
/// What a reserved packet holds at first, so that bytes left unwritten show.
const LEFTOVER: u8 = 0xa5;

/// One host's transport in a [`Network`]. It has no descriptors: nothing wakes a sleeper, so poll
/// it and move the network's clock.
pub struct SimTransport {
    network: Network,
    node: usize,
    host: Host,
    listeners: Vec<Listener>,
    /// The packet lent by the last `reserve`, which the network takes over at the next call.
    reserved: Option<(Link, Vec<u8>, bool)>,
}

impl std::fmt::Debug for SimTransport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SimTransport").finish_non_exhaustive()
    }
}

impl SimTransport {
    pub(super) fn new(network: Network, node: usize, host: Host) -> Self {
        Self {
            network,
            node,
            listeners: host.listeners(),
            host,
            reserved: None,
        }
    }

    fn state(&mut self) -> RefMut<'_, State> {
        let mut state = self.network.0.borrow_mut();
        if let Some((link, bytes, joinable)) = self.reserved.take() {
            let join = joinable && state.rng.u8(..4) > 0;
            if let Some(end) = state.nodes[self.node].end(link) {
                match end.staged.back_mut() {
                    Some(Frame::Packet {
                        bytes: earlier,
                        joinable: true,
                    }) if join && earlier.len() + bytes.len() <= self.host.max_packet => {
                        earlier.extend(bytes);
                    }
                    _ => end.staged.push_back(Frame::Packet { bytes, joinable }),
                }
            }
        }
        state
    }

    fn at(&mut self, link: Link) -> (RefMut<'_, State>, Port) {
        let node = self.node;
        (self.state(), Port { node, link })
    }

    fn check_packet_len(&self, len: usize) {
        let allowed = 1..=self.host.max_packet;
        assert!(allowed.contains(&len), "a packet of {len} bytes");
    }

    fn start(&mut self, link: Link, transfer: Transfer, frame: Frame) {
        let (mut state, port) = self.at(link);
        match usable(&mut state, port) {
            Ok(end) => {
                end.staged.push_back(frame);
                end.transfers.push_back(transfer);
            }
            Err(error) => {
                state.nodes[port.node]
                    .finished
                    .push((transfer.token, Err(error), transfer.memory));
            }
        }
    }
}

fn established(state: &mut State, port: Port) -> Option<&mut End> {
    let end = state.end(port)?;
    assert_eq!(end.stage, Stage::Established, "{port:?} is used too early");
    Some(end)
}

/// The end on which memory is to be registered, if that succeeds.
fn usable(state: &mut State, port: Port) -> Result<&mut End, Error> {
    state.allocate()?;
    established(state, port).ok_or(ErrorKind::Disconnected.into())
}

fn private_data(data: &[u8]) -> Vec<u8> {
    assert!(
        data.len() <= MAX_PRIVATE_DATA,
        "{} bytes of private data",
        data.len()
    );
    data.to_vec()
}

fn checked_len(transfer: &Transfer) -> usize {
    let len = transfer.remote.total_len() as usize;
    assert!(
        !transfer.remote.is_empty() && len <= transfer.memory.len(),
        "bad {transfer:?}"
    );
    len
}

/// Marks a request as answered, and says whether its link still exists.
fn answer(state: &mut State, port: Port) -> bool {
    let Some(end) = state.end(port) else {
        return false;
    };
    assert_eq!(end.stage, Stage::Requested, "{port:?} awaits no answer");
    end.stage = Stage::Accepted;
    true
}

impl Transport for SimTransport {
    fn local_addr(&self) -> SocketAddr {
        let wildcard = match self.host.address {
            _ if self.host.alias.is_none() => return self.host.address,
            SocketAddr::V4(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            SocketAddr::V6(_) => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        };
        (wildcard, self.host.address.port()).into()
    }

    fn kinds(&self) -> &[TransportKind] {
        &self.host.kinds
    }

    fn domain(&self) -> &Domain {
        &self.host.domain
    }

    fn receive_depth(&self, kind: TransportKind) -> Option<u32> {
        self.host
            .receive_depth
            .filter(|_| kind == TransportKind::Verbs)
    }

    fn now(&self) -> Duration {
        self.network.now()
    }

    fn precise_now(&self) -> Duration {
        self.network.now()
    }

    fn listeners(&mut self) -> &[Listener] {
        &self.listeners
    }

    fn key_on(&mut self, _device: u8, key: u64) -> Option<u32> {
        let (node, mut state) = (self.node, self.state());
        let rkey = state.cables.keys.len() as u32 + 1;
        state.cables.keys.insert((node, rkey.into()), key);
        Some(rkey)
    }

    fn source_for(&self, peer: SocketAddr) -> Option<IpAddr> {
        Some(self.host.source_for(peer.ip()))
    }

    fn stop_listening(&mut self) {
        let node = self.node;
        self.state().stop_listening(node);
    }

    fn connect(&mut self, kind: TransportKind, to: SocketAddr, data: &[u8]) -> Result<Link, Error> {
        let (node, mut state) = (self.node, self.state());
        if !state.nodes[node].alive {
            return Err(ErrorKind::Closed.into());
        }
        state.allocate()?;
        let port = state.open(node, kind, None);
        state.launch_soon(
            port,
            Frame::Dial {
                to,
                data: private_data(data),
            },
        );
        Ok(port.link)
    }

    fn accept(&mut self, link: Link, data: &[u8]) {
        let (mut state, port) = self.at(link);
        if !answer(&mut state, port) {
            return;
        }
        let news = match state.allocate() {
            Ok(()) => {
                state.send(port, Frame::Accept(private_data(data)));
                (!port.is_device()).then_some(Frame::Confirm)
            }
            Err(error) => Some(Frame::Hangup(error.kind())),
        };
        state.nodes[port.node]
            .inbox
            .extend(news.map(|frame| (link, frame)));
    }

    fn reject(&mut self, link: Link, data: &[u8]) {
        let (mut state, port) = self.at(link);
        if answer(&mut state, port) {
            state.send(port, Frame::Reject(private_data(data)));
            state.close(port);
        }
    }

    fn close(&mut self, link: Link) {
        let (mut state, port) = self.at(link);
        state.abort(port);
    }

    fn reset(&mut self, link: Link) {
        let (mut state, port) = self.at(link);
        state.close(port);
    }

    fn fail_fast(&mut self, link: Link) {
        let (mut state, port) = self.at(link);
        state
            .end(port)
            .into_iter()
            .for_each(|end| end.fails_fast = true);
    }

    fn pause(&mut self, link: Link, paused: bool) -> bool {
        let (mut state, port) = self.at(link);
        if port.is_device() {
            return false;
        }
        match established(&mut state, port) {
            Some(end) if paused => _ = end.held.get_or_insert_default(),
            _ => state.resume(port),
        }
        true
    }

    fn reserve(&mut self, link: Link, len: usize, joinable: bool) -> Option<&mut [u8]> {
        self.check_packet_len(len);
        let send_queue = self.host.send_queue;
        let (mut state, port) = self.at(link);
        let end = established(&mut state, port)?;
        if end.blocked {
            return None;
        }
        if end.staged.len() >= send_queue {
            end.blocked = true;
            state.launch_soon(port, Frame::Room);
            return None;
        }
        drop(state);
        Some(
            &mut self
                .reserved
                .insert((link, vec![LEFTOVER; len], joinable))
                .1,
        )
    }

    fn flush(&mut self, link: Link) -> bool {
        let (mut state, port) = self.at(link);
        let left = state.transmit(port);
        if let Some(end) = state.end(port) {
            end.blocked |= !left;
        }
        left
    }

    fn send_now(&mut self, link: Link, head: &[u8], payload: &[u8]) -> bool {
        self.check_packet_len(head.len() + payload.len());
        let window = self.host.window;
        let (mut state, port) = self.at(link);
        let willing = state.rng.u8(..4) > 0;
        let clear = |end: &&mut End| willing && end.is_clear(window);
        let Some(end) = established(&mut state, port).filter(clear) else {
            return false;
        };
        let (bytes, joinable) = ([head, payload].concat(), false);
        end.staged.push_back(Frame::Packet { bytes, joinable });
        state.transmit(port)
    }

    fn is_clear_for(&mut self, link: Link, _len: usize) -> bool {
        let (left, window) = (self.flush(link), self.host.window);
        let (mut state, port) = self.at(link);
        // Room is counted in bytes on a real link, so any unread packet may leave too little.
        let window = if state.rng.u8(..8) == 0 { 1 } else { window };
        left && state.end(port).is_some_and(|end| end.is_clear(window))
    }

    fn drain(&mut self, link: Link) -> bool {
        let left = self.flush(link);
        let (mut state, port) = self.at(link);
        state
            .end(port)
            .is_none_or(|end| left && end.travelling == 0)
    }

    fn read(&mut self, link: Link, transfer: Transfer) {
        checked_len(&transfer);
        assert!(
            transfer.memory.is_writable(),
            "read into {:?}",
            transfer.memory
        );
        let frame = Frame::Read(Box::new(transfer.remote));
        self.start(link, transfer, frame);
    }

    fn write(&mut self, link: Link, transfer: Transfer, data: Option<u32>) {
        let mut bytes = vec![0; checked_len(&transfer)];
        transfer.memory.copy_out(0, &mut bytes);
        let frame = Frame::Write {
            ranges: Box::new(transfer.remote),
            bytes,
            data,
        };
        self.start(link, transfer, frame);
    }

    /// Like a device, for writes of as many parts as one frame names.
    fn transfer_parts(
        &mut self,
        link: Link,
        (token, access): (u64, Access),
        memory: Memory,
        (key, parts): (u64, &[Part]),
    ) -> Result<(), Memory> {
        let is_device_write = (link.kind(), access) == (TransportKind::Verbs, Access::Write);
        if !is_device_write || parts.len() > MAX_RANGES {
            return Err(memory);
        }
        let (mut ranges, mut bytes) = ([RemoteKey::default(); MAX_RANGES], Vec::new());
        for (range, part) in ranges.iter_mut().zip(parts) {
            (range.address, range.len, range.key) = (part.remote, part.len as u64, key);
            let start = bytes.len();
            bytes.resize(start + part.len, 0);
            memory.copy_out(part.local, &mut bytes[start..]);
        }
        let remote = Ranges::covering(ranges, bytes.len() as u64).expect("no part is empty");
        let (ranges, data) = (Box::new(remote), None);
        let frame = Frame::Write {
            ranges,
            bytes,
            data,
        };
        self.start(link, Transfer::new(token, memory, remote), frame);
        Ok(())
    }

    fn max_window_parts(&self, link: Link) -> usize {
        match link.kind() {
            TransportKind::Verbs => MAX_RANGES,
            _ => usize::MAX,
        }
    }

    fn open_window(
        &mut self,
        link: Link,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> Result<RendezvousWindow, Failure> {
        let parts = memory.pieces(0, len).count();
        assert!(parts <= self.max_window_parts(link), "{parts} parts");
        let (mut state, port) = self.at(link);
        state.serial += 1;
        let opened = OpenWindow::new(state.serial as u32, token, memory, len, access);
        if state.conditions.unpinnable_rate > 0
            && state.rng.u8(..) < state.conditions.unpinnable_rate
        {
            return Err(Failure::new(ErrorKind::OutOfResources, opened.memory));
        }
        match usable(&mut state, port) {
            Ok(end) => {
                let window = opened.window();
                end.windows.push(opened);
                Ok(window)
            }
            Err(error) => Err(Failure::new(error, opened.memory)),
        }
    }

    fn invalidate(&mut self, link: Link, window: u32) {
        let (mut state, port) = self.at(link);
        let Some(end) = state.end(port) else { return };
        let opened = end
            .windows
            .iter_mut()
            .find(|it| it.id == window && !it.invalidated);
        opened
            .expect("only a live window is invalidated")
            .invalidated = true;
        state.launch_soon(port, Frame::Invalidated(window));
    }

    fn poll(&mut self, _now: Duration, housekeeping: bool, handler: &mut impl Handler) {
        let node = self.node;
        self.state().poll(node, housekeeping, handler);
    }

    fn fast_poll(&mut self, handler: &mut impl Handler) -> bool {
        let node = self.node;
        self.state().fast_poll(node, handler)
    }

    fn arm(&mut self) -> Idle {
        let (node, state) = (self.node, self.state());
        if state.nodes[node].is_idle() {
            Idle::Until(None)
        } else {
            Idle::Busy
        }
    }

    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        std::iter::empty()
    }
}

impl Drop for SimTransport {
    fn drop(&mut self) {
        // A panic inside a poll unwinds with the network in no state to be used.
        if !std::thread::panicking() {
            let (node, mut state) = (self.node, self.state());
            state.kill(node);
            state.nodes[node].finished.clear();
            state.nodes[node].inbox.clear();
        }
    }
}
