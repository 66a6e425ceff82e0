use rxm_wire::Error;
use rxm_wire::tcp::{Frame, FrameKind, Handshake, HandshakeKind, ScatterList};

use crate::{emitted, hex, invalid, range};

#[test]
fn handshakes() {
    for (kind, bytes) in [
        (HandshakeKind::Request, "0300 0002 00*20 01 00*7 6162"),
        (HandshakeKind::Accept, "0301 0002 00*20 01 00*7 6162"),
        (HandshakeKind::Reject, "0306 0002 00*28 6162"),
    ] {
        let (handshake, bytes) = (Handshake { kind, data: b"ab" }, hex(bytes));
        assert_eq!(emitted(|out| handshake.emit(out)), bytes);
        assert_eq!(Handshake::parse(&bytes), Ok(Some(handshake)));
        for len in 0..handshake.len() {
            assert_eq!(Handshake::parse(&bytes[..len]), Ok(None));
        }
    }
}

#[test]
fn bad_handshakes() {
    assert!(matches!(
        Handshake::parse(b"GET /"),
        Err(Error::Version { value: b'G', .. })
    ));
    assert_eq!(
        Handshake::parse(&hex("0300 0101 00*20 01 00*7")),
        Err(invalid("the private data's length", 257))
    );
    assert_eq!(
        Handshake::parse(&hex("03 00*30 01")),
        Err(Error::Endianness { value: 1 << 56 })
    );
}

#[test]
fn frames() {
    let ranges = range(0x11, 5, 0x33).into();
    let range_bytes = "11 00*7 05 00*7 33 00*7";
    let with_data = |kind| Frame {
        data: Some(0x0c),
        ack_wanted: true,
        ..Frame::new(kind, 5)
    };
    for (frame, bytes) in [
        (
            Frame::new(FrameKind::Denied, 0),
            "0340 0000 00 00 10 07 10 00*7".into(),
        ),
        (
            ScatterList::header(2, 5),
            "0341 0000 00 02 10 07 45 00*7".into(),
        ),
        (
            Frame::new(FrameKind::Packet, 64),
            "0300 0000 00 00 10 07 50 00*7".into(),
        ),
        (
            Frame::new(FrameKind::Ack, 0),
            "0300 0000 02 00 10 07 10 00*7".into(),
        ),
        (
            with_data(FrameKind::Tagged(0x0b)),
            "0300 8500 00 00 20 07 25 00*7 0c 00*7 0b 00*7".into(),
        ),
        (
            Frame::new(FrameKind::ReadRequest(ranges), 0),
            format!("0302 0000 00 01 28 07 28 00*7 {range_bytes}"),
        ),
        (
            Frame::new(FrameKind::ReadResponse, 1 << 32),
            "0303 0000 00 00 10 07 10000000 01000000".into(),
        ),
        (
            with_data(FrameKind::Write(ranges)),
            format!("0304 0500 00 01 30 07 35 00*7 0c 00*7 {range_bytes}"),
        ),
    ] {
        let bytes = hex(&bytes);
        assert_eq!(emitted(|out| frame.emit(7, out)), bytes);
        assert_eq!(Frame::parse(&bytes), Ok(Some((frame, frame.header_len()))));
        for len in 0..bytes.len() {
            assert_eq!(Frame::parse(&bytes[..len]), Ok(None));
        }
    }
}

#[test]
fn scatter_lists() {
    let ranges = [range(0x11, 5, 0x33), range(0x44, 2, 0x55)];
    let bytes = hex("11 00*7 05 00*7 33 00*7 44 00*7 02 00*7 55 00*7");
    assert_eq!(
        emitted(|out| ScatterList::emit(ranges.into_iter(), out)),
        bytes
    );
    let list = ScatterList::parse(2, 55, &bytes).unwrap().unwrap();
    assert!(list.ranges().eq(ranges));
    assert_eq!(ScatterList::parse(2, 55, &bytes[..47]), Ok(None));

    let wrong_length = |len| Err(invalid("a scatter frame's length", len));
    for len in [0, 54, 56] {
        assert_eq!(ScatterList::parse(2, len, &bytes), wrong_length(len));
    }
    let wrapping = hex("00*8 ff*8 00*8");
    assert_eq!(ScatterList::parse(1, 23, &wrapping), wrong_length(23));
    assert_eq!(
        ScatterList::parse(129, 1 << 20, &[]),
        Err(invalid("the number of scattered ranges", 129))
    );
}

#[test]
fn a_stale_range_count_is_ignored_where_there_are_no_ranges() {
    let response = Frame::new(FrameKind::ReadResponse, 1);
    assert_eq!(
        Frame::parse(&hex("0303 0000 00 09 10 00 11 00*7")),
        Ok(Some((response, 16)))
    );
}

#[test]
fn bad_frames() {
    for (bytes, error) in [
        (
            "0300 0000 00 00 0f 00 10 00*7",
            "the TCP header length cannot be 15",
        ),
        (
            "0300 0000 00 00 79 00 ff 00*7",
            "the TCP header length cannot be 121",
        ),
        (
            "0300 0000 00 00 10 00 0f 00*7",
            "the TCP frame length cannot be 15",
        ),
        (
            "0301 0000 00 00 10 00 10 00*7",
            "the TCP frame's operation cannot be 1",
        ),
        (
            "0300 0000 02 00 10 00 11 00*7",
            "this TCP frame's payload length cannot be 1",
        ),
        (
            "0304 0000 00 01 28 00 29 00*31",
            "this TCP frame's payload length cannot be 1",
        ),
        (
            "0302 0000 00 01 10 00 10 00*7",
            "the buffer list needs 24 bytes, but 0 arrived",
        ),
        (
            "0300 8000 00 00 10 00 10 00*7",
            "the frame's tag needs 8 bytes, but 0 arrived",
        ),
    ] {
        assert_eq!(Frame::parse(&hex(bytes)).unwrap_err().to_string(), error);
    }
}

#[test]
fn the_short_cut_takes_only_whole_plain_packets() {
    assert_eq!(
        Frame::plain_packet(&hex("0300 0000 00 00 10 07 12 00*7 616263")),
        Some(&b"ab"[..])
    );
    for other in [
        "0300 0000 00 00 10 07 12 00*7 61",
        "0300 0400 00 00 10 07 11 00*7 61",
        "0300 0000 02 00 10 07 10 00*7",
        "0300 0000 00 00 10 07 0f 00*8",
    ] {
        assert_eq!(Frame::plain_packet(&hex(other)), None);
    }
}
