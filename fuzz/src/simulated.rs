//! A peer on the simulated transport, where it can dial, be dialled, and use credits.

use std::net::SocketAddr;
use std::time::Duration;

use rxm::{Access, Error, Memory, RemoteKey, TransportKind};
use rxm_transport::sim::{Conditions, Host, Network, SimTransport};
use rxm_transport::{Event, Handler, Link, Ranges, Transfer, Transport};

use crate::forge::Forger;
use crate::input::Input;
use crate::script::{self, EAGER_LIMIT, PEER_PORT, Remote};

pub(crate) fn run(bytes: &[u8]) {
    let mut input = Input::new(bytes);
    let network = Network::new(0, Conditions::default());
    let kind = input.pick(&[TransportKind::Verbs, TransportKind::Tcp]);
    let host = |number, port| {
        let mut host = Host::new(([192, 0, 2, number], port).into());
        (host.kinds, host.max_packet) = (vec![kind], 64 + EAGER_LIMIT);
        host
    };
    let mut ours = host(2, 9);
    (ours.receive_depth, ours.window) = input.pick(&[(None, 64), (Some(8), 64), (None, 1)]);
    let (endpoint_at, transport) = (
        ours.address,
        network.listen(host(input.pick(&[1, 3]), PEER_PORT)),
    );
    let endpoint = script::settings(&mut input)
        .over(network.listen(ours))
        .expect("the settings are valid");
    let mut peer = Peer {
        network,
        transport,
        endpoint_at,
        links: Links::default(),
    };
    script::run(endpoint, &mut peer, input);
}

struct Peer {
    network: Network,
    transport: SimTransport,
    endpoint_at: SocketAddr,
    links: Links,
}

#[derive(Default)]
struct Links {
    established: Option<Link>,
    requested: Option<Link>,
    requests: Vec<Vec<u8>>,
    packets: Vec<Vec<u8>>,
}

impl Handler for Links {
    fn packet(&mut self, _: Link, packet: &[u8]) {
        self.packets.push(packet.to_vec());
    }

    fn done(&mut self, _: u64, _: Result<(), Error>, _: Memory) {}

    fn event(&mut self, link: Link, event: Event<'_>) {
        match event {
            Event::Request { data, .. } => {
                self.requested = Some(link);
                self.requests.push(data.to_vec());
            }
            Event::Established { .. } => self.established = Some(link),
            _ => {}
        }
    }
}

/// What a transport can carry as private data.
fn clipped(data: &[u8]) -> &[u8] {
    &data[..data.len().min(55)]
}

impl Peer {
    /// Offers memory for the endpoint to read or write, or reaches into the endpoint's.
    fn use_memory(&mut self, link: Link, input: &mut Input<'_>, forger: &mut Forger) {
        let memory = Memory::from(vec![0; 2048]);
        if input.flag() {
            if let Ok(window) = self
                .transport
                .open_window(link, 0, memory, 2048, Access::ReadWrite)
            {
                forger.learn_key(window.ranges[0]);
            }
            return;
        }
        let buffers = forger.buffers(input);
        let keys = buffers.iter().map(|it| RemoteKey {
            address: it.addr,
            len: it.len,
            key: it.key,
        });
        if let Some(remote) = Ranges::covering(keys, buffers.total_len().min(2048)) {
            self.transport
                .write(link, Transfer::new(0, memory, remote), Some(1));
            self.transport.flush(link);
        }
    }
}

impl Remote for Peer {
    fn listener(&self) -> Option<SocketAddr> {
        Some(self.transport.local_addr())
    }

    fn connect(&mut self, private_data: &[u8]) {
        let kind = self.transport.kinds()[0];
        self.transport
            .connect(kind, self.endpoint_at, clipped(private_data))
            .expect("no failure is set");
    }

    fn send_packet(&mut self, packet: &[u8]) {
        if let Some(link) = self.links.established.filter(|_| !packet.is_empty())
            && let Some(out) = self.transport.reserve(link, packet.len(), false)
        {
            out.copy_from_slice(packet);
            self.transport.flush(link);
        }
    }

    fn meddle(&mut self, input: &mut Input<'_>, forger: &mut Forger) {
        match (
            input.byte() % 8,
            self.links.requested.take(),
            self.links.established,
        ) {
            (0, Some(link), _) => self.transport.reject(link, clipped(input.bytes())),
            (1, Some(link), _) => {
                forger.session.has_been_plain = true;
                self.transport.accept(link, clipped(input.bytes()));
            }
            (2, Some(link), _) => self.transport.reject(link, &forger.session.reject(input)),
            (_, Some(link), _) => {
                let accept = forger.session.accept(input);
                self.transport.accept(link, &accept.to_bytes());
            }
            (0, _, Some(link)) => self.transport.close(link),
            (2, _, Some(_)) => _ = self.network.reset_link(self.endpoint_at),
            (3.., _, Some(link)) => self.use_memory(link, input, forger),
            _ => self
                .network
                .advance_to(self.network.now() + Duration::from_secs(input.byte().into())),
        }
    }

    fn listen(&mut self, forger: &mut Forger) {
        self.network
            .advance_to(self.network.now() + Duration::from_millis(1));
        self.transport
            .poll(self.network.now(), true, &mut self.links);
        for request in self.links.requests.drain(..) {
            forger.session.overhear_request(&request);
        }
        self.links
            .packets
            .drain(..)
            .for_each(|packet| forger.overhear(&packet));
    }
}
