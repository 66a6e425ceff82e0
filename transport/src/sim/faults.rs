//! How links end against their owners' will.

use std::net::SocketAddr;

use super::Path;
use super::state::{Port, State};
use super::wire::Frame;
use crate::{ErrorKind, TransportKind};

impl State {
    /// Closes a link. Shared memory keeps what was sent. A socket with nothing unread mostly ends
    /// in order, and anything else may lose the end of what is travelling.
    pub(super) fn abort(&mut self, port: Port) {
        let has_unread = (self.far_end(port)).is_some_and(|far| far.unpolled > far.travelling);
        let Some(end) = self.end(port) else { return };
        let (peer, delivered) = (end.peer, end.travelling == 0);
        let in_order = match port.link.kind() {
            kind if !kind.can_break() => true,
            kind if kind.is_rdma() => false,
            _ => !has_unread && (delivered || self.rng.bool()),
        };
        if in_order {
            return self.close_with(port, Frame::Fin);
        }
        if let Some(peer) = peer {
            self.truncate_arrivals(peer);
        }
        self.close(port);
    }

    pub(super) fn kill(&mut self, node: usize) {
        if std::mem::take(&mut self.nodes[node].alive) {
            let address = self.nodes[node].host.address;
            if self.node_at(address) == Some(node) {
                self.listeners.remove(&address);
            }
            for link in Vec::from_iter(self.nodes[node].links()) {
                self.abort(Port { node, link });
            }
        }
    }

    /// Does `harm` to both ends of one random link of `address`, and says whether it had any.
    pub(super) fn harm_one_link(&mut self, address: SocketAddr, harm: fn(&mut Self, Port)) -> bool {
        let ports = self.breakable_ports(address);
        let chosen = self.rng.choice(ports);
        chosen.map(|port| self.harm_both_ends(port, harm)).is_some()
    }

    pub(super) fn set_isolated(&mut self, address: SocketAddr, isolated: bool) {
        if !isolated {
            self.isolated.remove(&address);
        } else if self.isolated.insert(address) {
            for port in self.breakable_ports(address) {
                self.harm_both_ends(port, Self::silence);
            }
        }
    }

    pub(super) fn remove_devices(&mut self, address: SocketAddr) {
        for port in self.breakable_ports(address) {
            let Some(end) = self.end(port).filter(|_| port.is_device()) else {
                continue;
            };
            end.cut_off();
            end.peer.into_iter().for_each(|peer| self.silence(peer));
            self.paths.take(Path::DeviceRemoved);
            let news = (port.link, Frame::Hangup(ErrorKind::Unavailable));
            self.nodes[port.node].inbox.push_back(news);
        }
        if let Some(node) = self.node_at(address) {
            self.nodes[node].has_lost_devices = true;
        }
    }

    pub(super) fn fail_proof(&mut self, address: SocketAddr, remote: SocketAddr) {
        if let Some(node) = self.node_at(address) {
            // The link ends at once, so its place may be in use again when the owner hears of it.
            let port = self.open(node, TransportKind::Tcp, address.ip(), None);
            self.close(port);
            let news = (port.link, Frame::Unproven(remote));
            self.nodes[node].inbox.push_back(news);
        }
    }

    fn breakable_ports(&self, address: SocketAddr) -> Vec<Port> {
        let ports_of = |node: usize| {
            self.nodes[node]
                .links()
                .map(move |link| Port { node, link })
        };
        let ports = self.node_at(address).into_iter().flat_map(ports_of);
        ports.filter(|port| port.can_break()).collect()
    }

    fn harm_both_ends(&mut self, port: Port, harm: fn(&mut Self, Port)) {
        let peer = self.end(port).and_then(|end| end.peer);
        std::iter::once(port)
            .chain(peer)
            .for_each(|port| harm(self, port));
    }

    /// The end hears nothing more, and finds that out after a while.
    pub(super) fn silence(&mut self, port: Port) {
        let Some(end) = self.end(port) else { return };
        end.cut_off();
        let longest = match self.rng.bool() {
            true => self.conditions.max_delay,
            false => self.conditions.liveness,
        };
        let at = self.some_time_within(longest);
        self.launch(at, port, Frame::Silence);
    }

    /// The end hears the start of what is travelling towards it, and then of the reset.
    pub(super) fn reset(&mut self, port: Port) {
        let Some(end) = self.end(port) else { return };
        end.mute = true;
        self.truncate_arrivals(port);
        let at = self.some_time_within(2 * self.conditions.max_delay);
        self.launch(at, port, Frame::Hangup(ErrorKind::Disconnected));
    }

    fn truncate_arrivals(&mut self, port: Port) {
        let incoming = self.end(port).map_or(0, |end| end.incoming);
        let share = self.rng.usize(..=incoming);
        if let Some(end) = self.end(port) {
            end.audible = end.audible.min(share);
        }
    }
}
