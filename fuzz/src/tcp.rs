//! A peer on a loopback socket, which reaches the stream framing as well.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rxm::TransportKind;
use rxm_wire::tcp::{Frame, FrameKind, Handshake, HandshakeKind, ScatterList};

use crate::forge::{Forger, written};
use crate::input::Input;
use crate::script::{self, Remote};

pub(crate) fn run(bytes: &[u8]) {
    let mut input = Input::new(bytes);
    let builder = script::settings(&mut input).transport(TransportKind::Tcp);
    let endpoint = builder.bind("127.0.0.1:0").expect("loopback is there");
    let mut peer = Peer {
        endpoint_at: endpoint.local_addr(),
        socket: None,
        heard: Vec::new(),
        greeted: false,
    };
    script::run(endpoint, &mut peer, input);
}

pub(crate) fn prepare(socket: &TcpStream) {
    socket
        .set_nonblocking(true)
        .and_then(|()| socket.set_nodelay(true))
        .expect("it is a socket");
    // Closing then resets, so that millions of connections leave no ports in TIME_WAIT.
    rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO)).expect("it is a socket");
}

struct Peer {
    endpoint_at: SocketAddr,
    socket: Option<TcpStream>,
    heard: Vec<u8>,
    /// The answer to the request has been read, and frames follow.
    greeted: bool,
}

impl Peer {
    /// The endpoint may have hung up, and then the bytes go nowhere.
    fn write(&mut self, bytes: &[u8]) {
        if let Some(socket) = &mut self.socket {
            _ = socket.write(bytes);
        }
    }

    fn send_frame(&mut self, frame: Frame, payload: &[u8]) {
        let header = written(frame.header_len(), |out| frame.emit(0, out));
        self.write(&[&header, payload].concat());
    }

    /// Takes one handshake or frame off what was heard, if all of it is there.
    fn parse_one(&mut self, forger: &mut Forger) -> Option<()> {
        let len = if self.greeted {
            let (frame, at) =
                Frame::parse(&self.heard).expect("the endpoint sent a malformed frame")?;
            let payload = self.heard[at..].get(..frame.payload_len as usize)?;
            if frame.kind == FrameKind::Packet {
                forger.overhear(payload);
            }
            at + payload.len()
        } else {
            Handshake::parse(&self.heard)
                .expect("the endpoint sent a malformed handshake")?
                .len()
        };
        self.heard.drain(..len);
        self.greeted = true;
        Some(())
    }

    fn scatter(&mut self, input: &mut Input<'_>, forger: &Forger) {
        let ranges = forger.buffers(input).repeat(input.pick(&[1, 2, 32]));
        let len = ranges
            .iter()
            .fold(0_u64, |sum, it| sum.wrapping_add(it.len));
        let list_len = ScatterList::len_of(ranges.len());
        let mut payload = vec![0x5a; list_len + len.min(2048) as usize];
        ScatterList::emit(ranges.iter().copied(), &mut payload);
        let header = ScatterList::header(ranges.len(), len.min(u64::MAX / 2));
        let ack_wanted = input.flag();
        self.send_frame(
            Frame {
                ack_wanted,
                ..header
            },
            &payload,
        );
    }
}

impl Remote for Peer {
    /// Whatever has that port on this host is not ours to dial.
    fn listener(&self) -> Option<SocketAddr> {
        None
    }

    fn connect(&mut self, data: &[u8]) {
        let socket = TcpStream::connect(self.endpoint_at).expect("the endpoint listens");
        prepare(&socket);
        (self.socket, self.heard, self.greeted) = (Some(socket), Vec::new(), false);
        let request = Handshake {
            kind: HandshakeKind::Request,
            data,
        };
        self.write(&written(request.len(), |out| request.emit(out)));
    }

    fn send_packet(&mut self, packet: &[u8]) {
        self.send_frame(Frame::new(FrameKind::Packet, packet.len() as u64), packet);
    }

    fn meddle(&mut self, input: &mut Input<'_>, forger: &mut Forger) {
        let (kind, len) = match input.byte() % 8 {
            0 => return self.write(input.bytes()),
            1 => (FrameKind::Ack, 0),
            2 => (FrameKind::Denied, 0),
            3 => (FrameKind::ReadRequest(forger.buffers(input)), 0),
            4 => (FrameKind::ReadResponse, input.number()),
            5 => (FrameKind::Tagged(0), input.number()),
            6 => return self.scatter(input, forger),
            _ => {
                let buffers = forger.buffers(input);
                (FrameKind::Write(buffers), buffers.total_len())
            }
        };
        let (data, ack_wanted) = (input.flag().then_some(1), input.flag());
        // Leaving the end off lets later steps fall in the middle of the frame.
        let sent = len.min(2048).saturating_sub(input.pick(&[0, 0, 0, 1])) as usize;
        let payload_len = len.min(u64::MAX - Frame::MAX_HEADER_LEN as u64);
        self.send_frame(
            Frame {
                kind,
                data,
                ack_wanted,
                payload_len,
            },
            &vec![0x5a; sent],
        );
    }

    fn listen(&mut self, forger: &mut Forger) {
        if let Some(socket) = &mut self.socket {
            _ = socket.read_to_end(&mut self.heard);
        }
        while self.parse_one(forger).is_some() {}
    }
}
