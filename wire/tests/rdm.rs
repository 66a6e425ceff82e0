//! The ring protocol against bytes that libfabric 1.5.4 sent on x86-64.
#![cfg(target_endian = "little")]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rxm_wire::Error;
use rxm_wire::rdm::{
    HEADER_LEN, Hello, Layout, MAX_HEADER_LEN, Packet, Refusal, RingKeys, Rts, SlotHeader, Target,
};

const EMPTY: &str = "02000000 10000000 0001000000000000 00000000 00000000";
const TAGGED: &str = "02000100 15000000 0501000000000000 00000000 00000000 0506070809";
const UNTAGGED: &str = "02000600 15000000 0000000000000000 04000000 00000000 0506070809";
const TAGGED_RTS: &str = "02000300 30000000 d930000000000000 01000000 00000000 \
    d0adfce6b8550000 0053fce6b8550000 d92f000000000000 4d0b0000 01000000";
/// Its tag is left over from the slot's previous packet.
const UNTAGGED_RTS: &str = "02000000 30000000 0001000000000000 01000000 00000000 \
    d0adfce6b8550000 c053fce6b8550000 d92f000000000000 0d0e0000 00000000";
const ACK: &str = "02000500 18000000 0000000000000000 02000000 00000000 0053fce6b8550000";
const WAKE_UP: &str = "0200 1b59 0a4d0001 0000000000000000";
const CONNECT: &str =
    "0200 1b5a 0a4d0001 0000000000000000 67030000 003002705c7f0000 f8020000 002000705c7f0000";

const LAYOUT: Layout = Layout {
    slots: 8,
    slot_size: 16384,
    written: true,
};

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

/// The start of a packet, with the dirt that a used slot has after it.
fn head(packet: &[u8]) -> [u8; MAX_HEADER_LEN] {
    std::array::from_fn(|at| packet.get(at).copied().unwrap_or(0xAA))
}

fn parse(transfer: &str) -> Result<Packet, Error> {
    let packet = &hex(transfer)[SlotHeader::LEN..];
    Packet::parse(&head(packet), packet.len())
}

#[test]
fn packets_are_libfabrics() {
    let id = 0x55b8_e6fc_5300;
    let rts = Rts {
        tag: Some(0x30d9),
        address: 0x55b8_e6fc_add0,
        key: 0xb4d,
        len: 12249,
        id,
    };
    for (text, sequence, packet) in [
        (
            EMPTY,
            0,
            Packet::Eager {
                tag: Some(0x100),
                len: 0,
            },
        ),
        (
            TAGGED,
            1,
            Packet::Eager {
                tag: Some(0x105),
                len: 5,
            },
        ),
        (UNTAGGED, 6, Packet::Eager { tag: None, len: 5 }),
        (TAGGED_RTS, 3, Packet::Rts(rts)),
        (ACK, 5, Packet::Ack { id }),
    ] {
        let bytes = hex(text);
        let (slot, body) = bytes.split_first_chunk().unwrap();
        let header = SlotHeader {
            status: SlotHeader::FILLED,
            sequence,
            len: packet.wire_len() as u32,
        };
        assert_eq!(
            (SlotHeader::from_bytes(*slot), header.to_bytes()),
            (header, *slot)
        );
        assert_eq!(parse(text), Ok(packet));

        let mut out = head(&[]);
        packet.emit(&mut out);
        let emitted = if matches!(packet, Packet::Eager { .. }) {
            HEADER_LEN
        } else {
            body.len()
        };
        assert_eq!(out, head(&body[..emitted]));
    }
}

#[test]
fn untagged_packets_have_no_tag_whatever_the_slot_held() {
    assert!(matches!(
        parse(UNTAGGED_RTS),
        Ok(Packet::Rts(Rts {
            tag: None,
            len: 12249,
            ..
        }))
    ));
    let stale = "02000000 10000000 0100000000000000 04000000 00000000";
    assert_eq!(parse(stale), Ok(Packet::Eager { tag: None, len: 0 }));
}

#[test]
fn short_and_unknown_packets_are_refused() {
    for text in [EMPTY, TAGGED_RTS, ACK] {
        assert!(matches!(
            parse(&text[..text.len() - 2]),
            Err(Error::Truncated { .. })
        ));
    }
    assert!(matches!(
        parse(&ACK.replace(" 02000000", " 05000000")),
        Err(Error::Invalid { value: 5, .. })
    ));
    assert!(parse(&TAGGED_RTS.replace("d92f000000000000", "ffffffffffffffff")).is_err());
}

#[test]
fn private_data_is_libfabrics() {
    let keys = RingKeys {
        ring: Target {
            key: 0x367,
            address: 0x7f5c_7002_3000,
        },
        lap: Target {
            key: 0x2f8,
            address: 0x7f5c_7000_2000,
        },
    };
    for (text, address, keys) in [
        (WAKE_UP, "10.77.0.1:7001", None),
        (CONNECT, "10.77.0.1:7002", Some(keys)),
    ] {
        let hello = Hello {
            address: address.parse().unwrap(),
            keys,
            layout: None,
        };
        let mut bytes = hex(text);
        assert_eq!(Hello::parse(&bytes), Ok(hello));
        bytes.resize(56, 0);
        assert_eq!(Hello::parse(&bytes), Ok(hello));
        assert_eq!(hello.to_bytes(), bytes[..Hello::LEN]);

        let ours = Hello {
            layout: Some(LAYOUT),
            ..hello
        };
        assert_eq!(ours.to_bytes()[..40], bytes[..40]);
        assert_eq!(ours.to_bytes()[40..], hex("72646d31 00400000 0800 0100"));
        assert_eq!(Hello::parse(&ours.to_bytes()), Ok(ours));
    }
}

#[test]
fn address_padding_is_no_part_of_a_peers_identity() {
    assert_eq!(
        Hello::parse(&hex("0200 1b59 0a4d0001 0102030405060708")),
        Hello::parse(&hex(WAKE_UP))
    );
    assert!(Hello::parse(&hex(WAKE_UP)[..15]).is_err());
    assert!(Hello::parse(&[0; 56]).is_err());
}

#[test]
fn refusals() {
    assert_eq!(Refusal::parse(&hex("efbeadde")), Some(Refusal::WrongRole));
    assert_eq!(
        Refusal::WrongRole.to_bytes()[..],
        hex("efbeadde 0000000000000000")
    );
    assert_eq!(
        Refusal::parse(&Refusal::Layout(LAYOUT).to_bytes()),
        Some(Refusal::Layout(LAYOUT))
    );
    assert_eq!(Refusal::parse(&[0; 148]), None);
    assert_eq!(Refusal::parse(&[]), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_parses_survives_a_round_trip(mut bytes in prop::collection::vec(any::<u8>(), 0..64), kind in 0..6u8) {
        if bytes.len() > 8 {
            (bytes[0], bytes[1], bytes[8]) = (2, 0, kind);
        }
        if let Ok(packet) = Packet::parse(&head(&bytes), bytes.len()) {
            prop_assert!(packet.wire_len() <= bytes.len());
            let mut out = head(&[]);
            packet.emit(&mut out);
            prop_assert_eq!(Packet::parse(&out, packet.wire_len()), Ok(packet));
        }
        if let Ok(hello) = Hello::parse(&bytes) {
            prop_assert_eq!(Hello::parse(&hello.to_bytes()), Ok(hello));
        }
    }
}
