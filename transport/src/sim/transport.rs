//! The calls that a host's program makes.

use std::cell::RefMut;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rxm_buffers::Memory;

use super::state::{End, Port, Stage, State};
use super::transfers::Request;
use super::wire::Frame;
use super::{Host, Network, Path};
use crate::contract::send_each_now;
use crate::{
    Access, Domain, Error, ErrorKind, Failure, Handler, Idle, Link, Listener, MAX_RANGES, Parts,
    RendezvousWindow, Transfer, Transport, TransportKind,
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

    fn dial(
        &mut self,
        kind: TransportKind,
        from: IpAddr,
        to: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error> {
        let (node, mut state) = (self.node, self.state());
        if !state.nodes[node].alive {
            return Err(ErrorKind::Closed.into());
        }
        if kind.is_rdma() && state.nodes[node].has_lost_devices {
            return Err(ErrorKind::Unavailable.into());
        }
        state.allocate()?;
        let (port, data) = (state.open(node, kind, from, None), private_data(data));
        state.launch_soon(port, Frame::Dial { from, to, data });
        Ok(port.link)
    }
}

fn private_data(data: &[u8]) -> Vec<u8> {
    assert!(
        data.len() <= MAX_PRIVATE_DATA,
        "{} bytes of private data",
        data.len()
    );
    data.to_vec()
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
        self.host.receive_depth.filter(|_| kind.is_rdma())
    }

    fn is_iwarp(&self) -> bool {
        self.host.is_iwarp
    }

    fn now(&self) -> Duration {
        let now = self.network.now();
        now - Duration::from_nanos((now.as_nanos() % self.host.clock_step.as_nanos()) as u64)
    }

    fn precise_now(&self) -> Duration {
        self.network.now()
    }

    fn listeners(&mut self) -> &[Listener] {
        if self.network.0.borrow().nodes[self.node].has_lost_devices {
            self.listeners.retain(|it| it.device.is_none());
        }
        &self.listeners
    }

    fn key_on(&mut self, _device: u8, key: u64) -> Option<u32> {
        let is_granted = self.host.domain.key_on(0, key).is_some();
        let (node, mut state) = (self.node, self.state());
        if state.paths.take_if(Path::KeyRefused, !is_granted) {
            return None;
        }
        state.paths.take(Path::KeyIssued);
        let rkey = state.cables.keys.len() as u32 + 1;
        state.cables.keys.insert((node, rkey.into()), key);
        Some(rkey)
    }

    fn source_for(&self, peer: SocketAddr) -> Option<IpAddr> {
        let (source, mut state) = (self.host.source_for(peer.ip()), self.network.0.borrow_mut());
        let is_down = state.is_pulled([source; 2]);
        (!state.paths.take_if(Path::NoSource, is_down)).then_some(source)
    }

    fn stop_listening(&mut self) {
        let node = self.node;
        self.state().stop_listening(node);
    }

    fn connect(&mut self, kind: TransportKind, to: SocketAddr, data: &[u8]) -> Result<Link, Error> {
        // Verbs use the first device, even if the route prefers another.
        let from = match kind.is_rdma() && self.host.has_second_device {
            true => self.host.address.ip(),
            false => self.host.source_for(to.ip()),
        };
        self.dial(kind, from, to, data)
    }

    fn connect_from(&mut self, own: Listener, to: SocketAddr, data: &[u8]) -> Result<Link, Error> {
        assert!(self.host.listeners().contains(&own), "{own:?} is not ours");
        self.state().paths.take(Path::DialledFrom);
        self.dial(TransportKind::of(own), own.address.ip(), to, data)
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
        state.paths.take(Path::Reset);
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
        if state.paths.take_if(Path::PauseRefused, port.is_device()) {
            return false;
        }
        state.paths.take_if(Path::Paused, paused);
        match state.established(port) {
            Some(end) if paused => _ = end.held.get_or_insert_default(),
            _ => state.resume(port),
        }
        true
    }

    fn reserve(&mut self, link: Link, len: usize, joinable: bool) -> Option<&mut [u8]> {
        self.check_packet_len(len);
        let send_queue = self.host.send_queue;
        let (mut state, port) = self.at(link);
        let end = state.established(port)?;
        if end.blocked {
            return None;
        }
        if end.staged.len() >= send_queue {
            end.blocked = true;
            state.paths.take(Path::NoRoom);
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
        let willing = state.rng.u8(..4) > 0 && !link.is_on_further_device();
        let clear = |end: &&mut End| willing && end.is_clear(window);
        let Some(end) = state.established(port).filter(clear) else {
            return false;
        };
        let (bytes, joinable) = ([head, payload].concat(), false);
        end.staged.push_back(Frame::Packet { bytes, joinable });
        state.paths.take(Path::SentNow);
        state.transmit(port)
    }

    /// A socket may take only a start of them, and the rest then waits in the queue.
    fn send_in_place(
        &mut self,
        link: Link,
        packets: &[[&[u8]; 2]],
        _unread: Option<Range<u64>>,
    ) -> usize {
        if link.kind().is_rdma() || link.kind().shares_memory() {
            return send_each_now(self, link, packets);
        }
        packets
            .iter()
            .for_each(|[head, payload]| self.check_packet_len(head.len() + payload.len()));
        let (mut state, port) = self.at(link);
        let (count, leaves) = (state.rng.usize(..=packets.len()), state.rng.bool());
        let Some(end) = state.established(port).filter(|end| !end.blocked) else {
            return 0;
        };
        end.staged
            .extend(packets[..count].iter().map(|parts| Frame::Packet {
                bytes: parts.concat(),
                joinable: false,
            }));
        if state.paths.take_if(Path::SentInPlace, count > 0) && leaves {
            state.transmit(port);
        }
        count
    }

    fn is_clear_for(&mut self, link: Link, _len: usize) -> bool {
        let (left, window) = (self.flush(link), self.host.window);
        let (mut state, port) = self.at(link);
        // Room is counted in bytes on a real link, so any unread packet may leave too little.
        let window = if state.rng.u8(..8) == 0 { 1 } else { window };
        let is_clear = left && state.end(port).is_some_and(|end| end.is_clear(window));
        !state.paths.take_if(Path::NotClear, !is_clear)
    }

    fn drain(&mut self, link: Link) -> bool {
        let left = self.flush(link);
        let (mut state, port) = self.at(link);
        let lags = |end: &mut End| !left || end.travelling > 0;
        let lags = state.end(port).is_some_and(lags);
        !state.paths.take_if(Path::NotDrained, lags)
    }

    fn read(&mut self, link: Link, transfer: Transfer) {
        let (mut state, port) = self.at(link);
        state.read(port, Request::whole(transfer));
    }

    fn write(&mut self, link: Link, transfer: Transfer, data: Option<u32>) {
        let (mut state, port) = self.at(link);
        state.write(port, Request::whole(transfer), data);
    }

    /// A device declines memory that it cannot register whole, and on iWARP every read.
    fn transfer_parts(
        &mut self,
        link: Link,
        (token, access): (u64, Access),
        memory: Memory,
        Parts {
            key, list: parts, ..
        }: Parts<'_>,
    ) -> Result<(), Memory> {
        let (mut state, port) = self.at(link);
        let is_read = access == Access::Read;
        let declines = state.rng.u8(..4) == 0 || (is_read && state.is_on_iwarp(port));
        if !port.is_device() || state.paths.take_if(Path::PartsDeclined, declines) {
            return Err(memory);
        }
        let request = Request::in_parts(token, memory, key, parts);
        if is_read {
            state.paths.take(Path::PartsRead);
            state.read(port, request);
        } else {
            state.paths.take(Path::PartsWritten);
            state.write(port, request, None);
        }
        Ok(())
    }

    fn max_window_parts(&self, link: Link) -> usize {
        match link.kind().is_rdma() {
            true => MAX_RANGES,
            false => usize::MAX,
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
        state.open_window(port, token, memory, len, access)
    }

    fn invalidate(&mut self, link: Link, window: u32) {
        let (mut state, port) = self.at(link);
        state.invalidate(port, window);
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
