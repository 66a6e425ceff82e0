//! A plain socket connected to a transport.

use std::io::{Read, Write};
use std::net::TcpStream;

use rxm_transport::{Link, RemoteKey, Transport};
use rxm_wire::tcp::{Frame, Handshake, HandshakeKind};
use rxm_wire::{BufferList, RemoteBuffer};

use crate::contract::Network;
use crate::contract::side::{Side, eventually};

pub(crate) struct Mock {
    pub(crate) side: Side,
    pub(crate) link: Link,
    pub(crate) socket: TcpStream,
}

pub(crate) fn handshake(kind: HandshakeKind) -> Vec<u8> {
    let mut bytes = vec![0; Handshake::HEADER_LEN];
    Handshake { kind, data: &[] }.emit(&mut bytes);
    bytes
}

pub(crate) fn framed(frame: Frame, sequence: u8, payload: &[u8]) -> Vec<u8> {
    let mut header = vec![0; frame.header_len()];
    frame.emit(sequence, &mut header);
    [&header, payload].concat()
}

pub(crate) fn listed(RemoteKey { address, len, key }: RemoteKey) -> BufferList {
    RemoteBuffer {
        addr: address,
        len,
        key,
    }
    .into()
}

impl Mock {
    pub(crate) fn new(network: Network) -> Self {
        let mut side = Side::new(network.bind());
        let mut socket = TcpStream::connect(side.transport.local_addr()).unwrap();
        socket.set_nodelay(true).unwrap();
        socket
            .write_all(&handshake(HandshakeKind::Request))
            .unwrap();
        socket.set_nonblocking(true).unwrap();
        let (link, _) = side.wait(|side| side.log.take_request());
        side.transport.accept(link, &[]);
        let mut mock = Self { side, link, socket };
        mock.expect(&handshake(HandshakeKind::Accept));
        mock
    }

    pub(crate) fn send(&mut self, mut bytes: &[u8]) {
        eventually(|| {
            bytes = &bytes[self.socket.write(bytes).unwrap_or(0)..];
            self.side.poll();
            bytes.is_empty().then_some(())
        });
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, expected: &[u8]) {
        let (mut bytes, mut len) = (vec![0; expected.len()], 0);
        eventually(|| {
            self.side.poll();
            len += self.socket.read(&mut bytes[len..]).unwrap_or(0);
            (len == bytes.len()).then_some(())
        });
        assert_eq!(bytes, expected);
    }

    pub(crate) fn closed(&mut self) -> rxm_transport::ErrorKind {
        self.side.wait(|side| side.log.closed(self.link))
    }
}
