use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rxm_wire::cm::{
    Accept, ConnId, Connect, EndpointId, Flags, FlowControl, Offer, Reject, SessionId,
    strip_length_byte,
};
use rxm_wire::tcp::{Frame, Handshake};
use rxm_wire::{Envelope, Message, Packet, Record};

use crate::emitted;

fn envelope() -> impl Strategy<Value = Envelope> {
    any::<(Option<u64>, Option<u64>)>().prop_map(|(tag, data)| Envelope { tag, data })
}

/// Mostly zeros and small numbers, so that lengths, counts and codes are often valid.
fn plausible(len: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(
        prop_oneof![40 => Just(0), 6 => 0..20_u8, 1 => any::<u8>()],
        len,
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1024,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_parser_panics(first in select(&[1, 3, 4, 0x80, 0x83][..]), mut bytes in plausible(200), len in 0..200_usize) {
        bytes[0] = first;
        bytes[32] = 2;
        let bytes = &bytes[..len];
        let _ = (Packet::parse(bytes), Record::parse(bytes), Frame::parse(bytes), Handshake::parse(bytes));
        let _ = (Connect::parse(bytes), Accept::parse(bytes), Reject::parse(bytes), strip_length_byte(bytes));
    }

    #[test]
    fn every_parsed_packet_survives_a_round_trip(
        kind in prop_oneof![0..9_u8, 0x40..0x44_u8],
        op in select(&[0, 1, 6, 7, 8][..]),
        mut bytes in plausible(300),
    ) {
        (bytes[0], bytes[1], bytes[32], bytes[34]) = (4, kind, 2, op);
        if let Ok(packet) = Packet::parse(&bytes) {
            let again = emitted(|out| packet.emit(out));
            prop_assert_eq!(again.len(), packet.len());
            prop_assert_eq!(Packet::parse(&again), Ok(packet));
        }
    }

    #[test]
    fn every_parsed_frame_survives_a_round_trip(op in 0..5_u8, flags: u8, words in 2..16_u8, mut bytes in plausible(128)) {
        (bytes[0], bytes[1], bytes[2], bytes[6], bytes[8]) = (3, op, flags, words * 8, words * 8);
        if let Ok(Some((frame, _))) = Frame::parse(&bytes) {
            let again = emitted(|out| frame.emit(0, out));
            prop_assert_eq!(Frame::parse(&again), Ok(Some((frame, again.len()))));
        }
    }

    #[test]
    fn eager_packets_keep_every_field(conn_id: u32, envelope in envelope(), payload: Vec<u8>) {
        let packet = Packet::Eager(Message { conn_id, envelope, size: payload.len() as u64 }, &payload);
        let bytes = emitted(|out| packet.emit(out));
        prop_assert_eq!(Packet::parse(&bytes), Ok(packet));
    }

    #[test]
    fn records_delimit_themselves(messages in vec((envelope(), vec(any::<u8>(), 0..300)), 1..5)) {
        let records = messages.iter().map(|(envelope, payload)| Record { envelope: *envelope, payload });
        let packet = emitted(|out| records.clone().fold(0, |at, record| at + record.emit(&mut out[at..])));
        let mut rest = &packet[..];
        for record in records {
            let (parsed, after) = Record::parse(rest).unwrap();
            prop_assert_eq!((parsed, rest.len() - after.len()), (record, record.len()));
            rest = after;
        }
        prop_assert!(rest.is_empty());
    }

    #[test]
    fn requests_keep_every_field(port: u16, [eager_limit, rx_size, incarnation, index]: [u32; 4], offer: Option<(u16, u64, [u32; 4])>) {
        let offer = offer.map(|(bits, id, [session, follows, route, window])| {
            let (flags, endpoint, session) = (Flags::from_bits_truncate(bits), EndpointId(id), SessionId(session));
            Offer { flags, endpoint, session, follows, route, window }
        });
        let conn_id = ConnId { incarnation, index };
        let connect = Connect { port, flow_control: FlowControl::Off, eager_limit, rx_size, conn_id, offer };
        let padded = [connect.to_bytes().with_length_byte(), &[0; 15]].concat();
        prop_assert_eq!(Connect::parse(strip_length_byte(&padded).unwrap()), Ok(connect));
    }
}
