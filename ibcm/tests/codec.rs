//! The datagram codecs against bytes written out from the specification's tables.

use ibcm::mad::{self, Datagram, Ids, Info, Message, Padded, PathBlock, Subject};
use ibcm::{AprStatus, CommId, Gid, Guid, Psn, Qpn, RejectReason, ServiceId, SidrStatus, TimeCode};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const IDS: Ids = Ids {
    sender: CommId(0x1122_3344),
    receiver: CommId(0x5566_7788),
};
const IDS_HEX: (usize, &str) = (0, "11223344 55667788");
const SERVICE: ServiceId = ServiceId(0x0102_0304_0506_0708);
const GUID: Guid = Guid(0xa1a2_a3a4_a5a6_a7a8);
const QPN: Qpn = Qpn(0xb1_b2b3);
const PATH: PathBlock = PathBlock {
    local_lid: 0x0a0b,
    remote_lid: 0x0c0d,
    local_gid: Gid([0xee; 16]),
    remote_gid: Gid([0xdd; 16]),
    flow_label: 0xf1234,
    rate: 0x2b,
    traffic_class: 0x71,
    hop_limit: 0x40,
    service_level: 9,
    subnet_local: true,
    ack_timeout: TimeCode(19),
};
const PATH_HEX: &str =
    "0a0b 0c0d eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee dddddddddddddddddddddddddddddddd";

fn data<const N: usize>() -> Padded<N> {
    Padded([0xcc; N])
}

fn info() -> Info {
    Info::new(&[0x91, 0x92, 0x93]).unwrap()
}

/// `body` gives hex at offsets after the header; private data fills it from `private_at`.
#[track_caller]
fn check(message: Message, attribute: u8, body: &[(usize, &str)], private_at: usize) {
    let mut bytes = [0; 256];
    bytes[..18].copy_from_slice(&[1, 7, 2, 3, 0, 0, 0, 0, 8, 7, 6, 5, 4, 3, 2, 1, 0, attribute]);
    for (at, hex) in body {
        let digits = hex.replace(' ', "");
        for index in 0..digits.len() / 2 {
            bytes[24 + at + index] = u8::from_str_radix(&digits[2 * index..][..2], 16).unwrap();
        }
    }
    bytes[24 + private_at..].fill(0xcc);
    let datagram = Datagram {
        transaction: 0x0807_0605_0403_0201,
        message,
    };
    assert_eq!(datagram.emit(), bytes);
    assert_eq!(Datagram::parse(&bytes), Ok(datagram));
}

#[test]
fn req() {
    let req = mad::Req {
        sender: IDS.sender,
        service: SERVICE,
        guid: GUID,
        qkey: 0x4142_4344,
        qpn: QPN,
        responder_resources: 0x21,
        initiator_depth: 0x22,
        remote_response_timeout: TimeCode(20),
        transport: 3,
        flow_control: false,
        psn: Psn(0xc1_c2c3),
        local_response_timeout: TimeCode(17),
        retry_count: 5,
        pkey: 0x8001,
        mtu: 4,
        rnr_retry_count: 6,
        max_retries: 13,
        srq: true,
        extended_transport: 1,
        primary: PATH,
        alternate: PathBlock {
            hop_limit: 1,
            ..PATH
        },
        private_data: data(),
    };
    let body = [
        (
            0,
            "11223344 00000000 0102030405060708 a1a2a3a4a5a6a7a8 00000000 41424344",
        ),
        (32, "b1b2b3 21 000000 22 000000 a6 c1c2c3 8d 8001 46 d9"),
        (52, PATH_HEX),
        (88, "f123402b 71 40 98 98"),
        (96, PATH_HEX),
        (132, "f123402b 71 01 98 98"),
    ];
    check(Message::Req(req), 0x10, &body, 140);
}

#[test]
fn rep() {
    let rep = mad::Rep {
        ids: IDS,
        qkey: 0x4142_4344,
        qpn: QPN,
        eecn: Qpn(0xe1_e2e3),
        psn: Psn(0xc1_c2c3),
        responder_resources: 0x21,
        initiator_depth: 0x22,
        target_ack_delay: TimeCode(15),
        failover: 2,
        flow_control: true,
        rnr_retry_count: 6,
        srq: true,
        guid: GUID,
        private_data: data(),
    };
    let rest = "41424344 b1b2b300 e1e2e300 c1c2c300 21 22 7d d0 a1a2a3a4a5a6a7a8";
    check(Message::Rep(rep), 0x13, &[IDS_HEX, (8, rest)], 36);
}

#[test]
fn acknowledgements_and_refusals() {
    let (ids, subject) = (IDS, Subject::Rep);
    let mra = mad::Mra {
        ids,
        subject,
        service_timeout: TimeCode(24),
        private_data: data(),
    };
    check(Message::Mra(mra), 0x11, &[IDS_HEX, (8, "40 c0")], 10);
    let rej = mad::Rej {
        ids,
        subject: Subject::Other,
        reason: RejectReason(0x011c),
        info: info(),
        private_data: data(),
    };
    check(
        Message::Rej(rej),
        0x12,
        &[IDS_HEX, (8, "80 06 011c 919293")],
        84,
    );
    let confirm = mad::Confirm {
        ids,
        private_data: data(),
    };
    check(Message::Rtu(confirm), 0x14, &[IDS_HEX], 8);
    check(Message::Drep(confirm), 0x16, &[IDS_HEX], 8);
    let dreq = mad::Dreq {
        ids,
        remote_qpn: QPN,
        private_data: data(),
    };
    check(Message::Dreq(dreq), 0x15, &[IDS_HEX, (8, "b1b2b3")], 12);
}

#[test]
fn look_ups() {
    let (request, service) = (IDS.sender, SERVICE);
    let req = mad::SidrReq {
        request,
        pkey: 0x8001,
        service,
        private_data: data(),
    };
    check(
        Message::SidrReq(req),
        0x17,
        &[(0, "11223344 8001 0000 0102030405060708")],
        16,
    );
    let status = SidrStatus::REDIRECT;
    let rep = mad::SidrRep {
        request,
        status,
        qpn: QPN,
        service,
        qkey: 0x4142_4344,
        info: info(),
        private_data: data(),
    };
    let body = "11223344 04 03 0000 b1b2b300 0102030405060708 41424344 919293";
    check(Message::SidrRep(rep), 0x18, &[(0, body)], 96);
}

#[test]
fn alternate_paths() {
    let lap = mad::Lap {
        ids: IDS,
        remote_qpn: QPN,
        remote_response_timeout: TimeCode(20),
        path: PATH,
        private_data: data(),
    };
    let body = [
        IDS_HEX,
        (12, "b1b2b3 a0"),
        (20, PATH_HEX),
        (56, "f1234071 40 2b 98 98"),
    ];
    check(Message::Lap(lap), 0x19, &body, 64);
    let apr = mad::Apr {
        ids: IDS,
        status: AprStatus::INVALID_SL,
        info: info(),
        private_data: data(),
    };
    check(
        Message::Apr(apr),
        0x1a,
        &[IDS_HEX, (8, "03 0d 0000 919293")],
        84,
    );
}

#[test]
fn a_malformed_datagram_names_the_field() {
    let good = Datagram {
        transaction: 0,
        message: Message::Rej(Default::default()),
    }
    .emit();
    assert_eq!(Datagram::parse(&good[..255]).unwrap_err().field, "length");
    let faults = [
        (0, "base version"),
        (1, "class"),
        (2, "class version"),
        (3, "method"),
        (17, "attribute"),
        (33, "information length"),
    ];
    for (at, field) in faults {
        let mut bad = good;
        bad[at] = 73 << 1;
        assert_eq!(Datagram::parse(&bad).unwrap_err().field, field);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_parses_survives_a_round_trip(mut bytes in any::<[u8; 256]>(), attribute in 0x10..=0x1au8) {
        bytes[..4].copy_from_slice(&[1, 7, 2, 3]);
        bytes[16..18].copy_from_slice(&[0, attribute]);
        match Datagram::parse(&bytes) {
            Ok(datagram) => prop_assert_eq!(Datagram::parse(&datagram.emit()), Ok(datagram)),
            Err(error) => prop_assert_eq!(error.field, "information length"),
        }
    }
}
