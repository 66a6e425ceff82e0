//! What libfabric sends, what nobody should, and bytes that arrive in awkward pieces.

use std::io::{ErrorKind::WouldBlock, Read, Write};
use std::net::TcpStream;

use rxm_transport::{Access, ErrorKind, Grant, RemoteKey, Transport};
use rxm_wire::tcp::{Frame, FrameKind, HandshakeKind, ScatterList};
use rxm_wire::{Envelope, Record, RemoteBuffer};

use crate::contract::side::{MAX_PACKET, Pair, Seen, Side, pattern};
use crate::network;
use crate::tcp::mock::{Mock, framed, handshake, listed};

fn bare(kind: FrameKind, payload_len: u64) -> Vec<u8> {
    framed(Frame::new(kind, payload_len), 0, &[])
}

#[test]
fn frames_may_be_cut_anywhere() {
    let mut mock = Mock::new(network());
    let grant = mock
        .side
        .transport
        .domain()
        .grant(vec![0; 5], .., Access::ReadWrite)
        .unwrap();
    let ranges = listed(grant.key());
    let write = Frame {
        data: Some(u64::MAX),
        ack_wanted: true,
        ..Frame::new(FrameKind::Write(ranges), 5)
    };
    let stream = [
        framed(Frame::new(FrameKind::Packet, 3), 0, b"one"),
        framed(write, 1, b"hello"),
        framed(
            Frame {
                ack_wanted: true,
                ..Frame::new(FrameKind::Packet, 3)
            },
            2,
            b"two",
        ),
        bare(FrameKind::ReadRequest(ranges), 0),
    ]
    .concat();
    for piece in 1..=stream.len() {
        stream.chunks(piece).for_each(|bytes| mock.send(bytes));
        let first = (3 * (piece - 1)) as u8;
        mock.expect(&framed(Frame::new(FrameKind::Ack, 0), first, &[]));
        mock.expect(&framed(
            Frame::new(FrameKind::Ack, 0),
            first.wrapping_add(1),
            &[],
        ));
        mock.expect(&framed(
            Frame::new(FrameKind::ReadResponse, 5),
            first.wrapping_add(2),
            b"hello",
        ));
        let log = &mut mock.side.log;
        assert!(
            log.packets
                .drain(..)
                .map(|(_, packet)| packet)
                .eq([b"one", b"two"])
        );
        assert_eq!(
            log.events.pop(),
            Some((
                mock.link,
                Seen::Written {
                    data: u64::MAX,
                    len: 5
                }
            ))
        );
    }
}

/// A scatter frame that wants an answer. Each range is a grant, an offset and a length.
fn scatter(ranges: &[(&Grant, u64, u64)], bytes: &[u8]) -> Vec<u8> {
    let list = ranges.iter().map(|&(grant, offset, len)| RemoteBuffer {
        addr: grant.key().address + offset,
        len,
        key: grant.key().key,
    });
    let mut payload = vec![0; ScatterList::len_of(ranges.len())];
    ScatterList::emit(list, &mut payload);
    payload.extend(bytes);
    let header = ScatterList::header(ranges.len(), bytes.len() as u64);
    framed(
        Frame {
            ack_wanted: true,
            ..header
        },
        0,
        &payload,
    )
}

fn take_bytes<const N: usize>(grant: &Grant) -> [u8; N] {
    let mut bytes = [0; N];
    grant.load(0, &mut bytes).unwrap();
    grant.store(0, &[b'.'; N]).unwrap();
    bytes
}

#[test]
fn scatter_frames_may_be_cut_anywhere_and_are_denied_as_a_whole() {
    let mut mock = Mock::new(network());
    let domain = mock.side.transport.domain();
    let [a, b] = &[(); 2].map(|()| domain.grant(vec![b'.'; 8], .., Access::Write).unwrap());
    let stream = [
        scatter(
            &[(a, 6, 2), (a, 0, 0), (a, 0, 1), (b, 1, 3), (a, 3, 1)],
            b"1234567",
        ),
        scatter(&[(b, 5, 1), (b, 7, 2)], b"out"),
        scatter(&[], b""),
    ];
    let (stream, mut sequence) = (stream.concat(), (0..=u8::MAX).cycle());
    for piece in 1..=stream.len() {
        stream.chunks(piece).for_each(|bytes| mock.send(bytes));
        for answer in [FrameKind::Ack, FrameKind::Denied, FrameKind::Ack] {
            mock.expect(&framed(
                Frame::new(answer, 0),
                sequence.next().unwrap(),
                &[],
            ));
        }
        assert_eq!([take_bytes(a), take_bytes(b)], [*b"3..7..12", *b".456...."]);
    }
}

#[test]
fn a_tagged_frame_arrives_as_a_record() {
    let mut mock = Mock::new(network());
    for (data, payload) in [(None, &b""[..]), (Some(9), b"tagged")] {
        let frame = Frame {
            data,
            ..Frame::new(FrameKind::Tagged(7), payload.len() as u64)
        };
        mock.send(&framed(frame, 0, payload));
        let (_, packet) = mock.side.wait(|side| side.log.packets.pop());
        let envelope = Envelope { tag: Some(7), data };
        assert_eq!(
            Record::parse(&packet),
            Ok((Record { envelope, payload }, &[][..]))
        );
    }
}

#[test]
fn a_bad_frame_ends_the_link_after_the_packets_before_it() {
    for bad in [
        vec![0xff; 16],
        bare(FrameKind::Packet, 0),
        bare(FrameKind::Packet, MAX_PACKET as u64 + 1),
        bare(FrameKind::Tagged(0), 1 << 60),
        bare(FrameKind::Ack, 0),
        bare(FrameKind::Scatter(0), 1),
        bare(FrameKind::Scatter(129), 1 << 20),
        bare(FrameKind::ReadResponse, 9),
        handshake(HandshakeKind::Request),
    ] {
        let mut mock = Mock::new(network());
        mock.side.read(
            mock.link,
            1,
            vec![0; 16],
            RemoteKey {
                address: 0,
                len: 8,
                key: 1,
            }
            .into(),
        );
        mock.send(&[framed(Frame::new(FrameKind::Packet, 4), 0, b"good"), bad].concat());
        assert_eq!(mock.closed(), ErrorKind::Protocol);
        assert_eq!(mock.side.log.packets, [(mock.link, b"good".to_vec())]);
        assert_eq!(
            mock.side.log.done[&1].0.as_ref().unwrap_err().kind(),
            ErrorKind::Protocol
        );
    }
}

#[test]
fn an_ack_cannot_release_memory_that_is_still_being_sent() {
    let mut mock = Mock::new(network());
    let remote = RemoteKey {
        address: 0,
        len: 64 << 20,
        key: 1,
    };
    mock.side
        .write(mock.link, 1, vec![0; 64 << 20], remote.into(), None);
    mock.send(&bare(FrameKind::Ack, 0));
    assert_eq!(mock.closed(), ErrorKind::Protocol);
    assert!(mock.side.log.done[&1].0.is_err());
}

#[test]
fn unread_answers_are_bounded() {
    let mut mock = Mock::new(network());
    let grant = mock
        .side
        .transport
        .domain()
        .grant(vec![0; 1 << 20], .., Access::Read)
        .unwrap();
    let request = bare(FrameKind::ReadRequest(listed(grant.key())), 0);
    mock.send(&request.repeat(60_000));
    mock.send(&framed(Frame::new(FrameKind::Packet, 1), 0, b"."));
    mock.side.wait(|side| side.log.packets.pop());
    let more = request.repeat(10_000);
    let (mut rest, link) = (&more[..], mock.link);
    let kind = mock.side.wait(|side| {
        rest = &rest[mock.socket.write(rest).unwrap_or(0)..];
        side.log.closed(link)
    });
    assert_eq!(kind, ErrorKind::LimitExceeded);
}

#[test]
fn invalidating_in_the_middle_of_a_read_breaks_the_link() {
    let mut mock = Mock::new(network());
    let memory = vec![0; 64 << 20].into();
    let window = mock
        .side
        .transport
        .open_window(mock.link, 1, memory, 64 << 20, Access::Read)
        .unwrap();
    mock.send(&bare(FrameKind::ReadRequest(listed(window.ranges[0])), 0));
    mock.expect(&bare(FrameKind::ReadResponse, 64 << 20));
    mock.side.transport.invalidate(mock.link, window.id);
    mock.side.poll();
    assert_eq!(
        mock.side.log.closed(mock.link),
        Some(ErrorKind::Disconnected)
    );
    assert_eq!(mock.side.log.done[&1].0, Ok(()));
}

#[test]
fn revoking_in_the_middle_of_a_write_denies_the_rest() {
    let mut mock = Mock::new(network());
    let grant = mock
        .side
        .transport
        .domain()
        .grant(vec![0; 8], .., Access::Write)
        .unwrap();
    mock.send(&framed(
        Frame::new(FrameKind::Write(listed(grant.key())), 8),
        0,
        b"half",
    ));
    mock.side.wait(|_| {
        let mut seen = [0; 4];
        grant.load(0, &mut seen).unwrap();
        (&seen == b"half").then_some(())
    });
    let memory = grant.revoke();
    mock.send(b"more");
    mock.expect(&bare(FrameKind::Denied, 0));
    assert_eq!(memory.as_slice(), Some(&b"half\0\0\0\0"[..]));
}

#[test]
fn the_oldest_silent_connection_gives_way() {
    let mut network = network();
    network.config.max_half_open = 4;
    let mut side = Side::new(network.bind());
    let connect = |_| TcpStream::connect(side.transport.local_addr()).unwrap();
    let mut sockets: Vec<_> = (0..5).map(connect).collect();
    sockets
        .iter()
        .for_each(|socket| socket.set_nonblocking(true).unwrap());
    side.wait(|_| sockets[0].read(&mut [0]).ok());
    assert_eq!(sockets[1].read(&mut [0]).unwrap_err().kind(), WouldBlock);

    sockets[1]
        .write_all(&handshake(HandshakeKind::Request))
        .unwrap();
    side.wait(|side| side.log.take_request());
    assert_eq!(side.log.events, []);
}

#[test]
fn a_stranger_is_dropped_unannounced() {
    let (mut pair, ab, ba) = Pair::linked(network());
    let mut socket = TcpStream::connect(pair.b.transport.local_addr()).unwrap();
    socket.write_all(b"GET / HTTP/1.0\r\n").unwrap();
    socket.set_nonblocking(true).unwrap();
    pair.until(|_| {
        !socket
            .read(&mut [0])
            .is_err_and(|error| error.kind() == WouldBlock)
    });
    pair.a.send(ab, &pattern(1, 9));
    assert_eq!(
        pair.wait(|pair| pair.b.log.packets.pop()),
        (ba, pattern(1, 9))
    );
    assert_eq!(pair.b.log.events.len(), 1);
}
