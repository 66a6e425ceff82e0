use rxm_wire::Error;
use rxm_wire::cm::*;

use crate::hex;

const CONN_ID: ConnId = ConnId {
    incarnation: 0x1234,
    index: 2,
};
const CONNECT: Connect = Connect {
    port: 5000,
    flow_control: FlowControl::On,
    eager_limit: 16384,
    rx_size: 128,
    conn_id: CONN_ID,
    offer: None,
};
const CONNECT_BYTES: &str = "01020403 8813 0100 00400000 80000000 02000000 34120000";
const OFFER: Offer = Offer {
    flags: Flags::RESUME.union(Flags::INDIRECT),
    endpoint: EndpointId(0x1122_3344_5566_7788),
    session: SessionId(9),
    follows: 7,
    route: 0xabcd,
    window: 0x10_0000,
};
const OFFER_BYTES: &str = "727873 01 0500 8877665544332211 09000000 07000000 cdab0000 00001000";

#[test]
fn connect_with_and_without_an_offer() {
    assert_eq!(
        CONNECT.to_bytes().with_length_byte(),
        hex(&format!("18 {CONNECT_BYTES}"))
    );
    assert_eq!(Connect::parse(&hex(CONNECT_BYTES)), Ok(CONNECT));

    let offering = Connect {
        offer: Some(OFFER),
        ..CONNECT
    };
    let bytes = hex(&format!("{CONNECT_BYTES} {OFFER_BYTES}"));
    assert_eq!(*offering.to_bytes(), bytes);
    assert_eq!(Connect::parse(&bytes), Ok(offering));
}

#[test]
fn later_offers_are_understood_and_foreign_trailers_ignored() {
    let offer = |trailer| {
        Connect::parse(&hex(&format!("{CONNECT_BYTES} {trailer}")))
            .unwrap()
            .offer
    };
    assert_eq!(
        offer("727873 09 0580 8877665544332211 09000000 07000000 cdab0000 00001000 ff"),
        Some(OFFER)
    );
    assert_eq!(offer("727873 01 0500"), None);
    assert_eq!(offer("72786d 01 0f000000 0000100000000000 00*15"), None);
    assert_eq!(offer("00*31"), None);
}

#[test]
fn a_mismatched_request_names_its_fault() {
    for (at, detail) in [
        (0, RejectDetail::Version),
        (1, RejectDetail::Endianness),
        (2, RejectDetail::Version),
        (3, RejectDetail::Version),
    ] {
        let mut bytes = hex(CONNECT_BYTES);
        bytes[at] = 9;
        let error = Connect::parse(&bytes).unwrap_err();
        assert_eq!(RejectDetail::for_error(error), detail);
        assert!(error.to_string().contains('9'), "{error}");
    }
}

#[test]
fn accept() {
    let accept = Accept {
        conn_id: CONN_ID,
        rx_size: 4096,
        flow_control: FlowControl::Off,
        offer: Some(OFFER),
    };
    let bytes = hex(&format!(
        "02000000 34120000 00100000 02000000 {OFFER_BYTES}"
    ));
    assert_eq!(*accept.to_bytes(), bytes);
    assert_eq!(Accept::parse(&bytes), Ok(accept));
    assert_eq!(
        Accept::parse(&bytes[..16]),
        Ok(Accept {
            offer: None,
            ..accept
        })
    );
}

#[test]
fn rejects() {
    let refused = |detail| Reject {
        reason: RejectReason::Refused,
        detail,
    };
    for (reject, bytes) in [
        (
            Reject {
                reason: RejectReason::AlreadyConnected,
                detail: None,
            },
            "0102",
        ),
        (
            refused(Some(RejectDetail::Version)),
            "0101 72786d01 01 00*4",
        ),
        (
            refused(Some(RejectDetail::Endianness)),
            "0101 72786d01 02 00*4",
        ),
        (
            refused(Some(RejectDetail::EagerLimit(0x2000))),
            "0101 72786d01 03 00200000",
        ),
        (refused(Some(RejectDetail::Policy)), "0101 72786d01 04 00*4"),
        (
            refused(Some(RejectDetail::Closing)),
            "0101 72786d01 05 00*4",
        ),
        (
            refused(Some(RejectDetail::TooManyPeers)),
            "0101 72786d01 06 00*4",
        ),
        (
            refused(Some(RejectDetail::NoSession(EndpointId(3)))),
            "0101 72786d01 07 00*4 03 00*7",
        ),
        (
            refused(Some(RejectDetail::HasSession(EndpointId(3), SessionId(9)))),
            "0101 72786d01 08 09 00*3 03 00*7",
        ),
    ] {
        assert_eq!(*reject.to_bytes(), hex(bytes));
        assert_eq!(Reject::parse(&hex(bytes)), reject);
    }
    for unreadable in ["", "01", "0202", "0100", "0101 72786d01 63 00*4"] {
        assert_eq!(Reject::parse(&hex(unreadable)), refused(None));
    }
}

#[test]
fn a_route_has_one_digest_in_both_spellings() {
    let target = "192.0.2.2:7471".parse().unwrap();
    for source in ["192.0.2.1", "::ffff:192.0.2.1"] {
        assert_eq!(route_digest(source.parse().unwrap(), target), 0x67fd_84b0);
    }
}

#[test]
fn the_length_byte_is_bounded() {
    assert_eq!(strip_length_byte(&[2, 7, 8, 0, 0]), Ok(&[7, 8][..]));
    assert!(matches!(
        strip_length_byte(&[3, 7, 8]),
        Err(Error::Truncated {
            need: 3,
            have: 2,
            ..
        })
    ));
    assert_eq!(
        PrivateData::new(&[1; 55]).unwrap().with_length_byte().len(),
        56
    );
    assert_eq!(PrivateData::new(&[1; 56]), None);
}

#[test]
fn the_steps_of_a_proof_have_their_marks_and_lengths() {
    use rxm_wire::key::{Proof, SealedLen, Step};
    let steps: [(_, &[u8], _); 7] = [
        (Step::Open, b"rxk\x01", 53),
        (Step::Challenge, b"C", 54),
        (Step::Request, b"R", 73),
        (Step::Head, b"H\x02\x01\0\0", 55),
        (Step::Continue, b"N", 17),
        (Step::Tail, b"L\x02\x01\0\0", 43),
        (Step::Answer, b"A", 74),
    ];
    for (step, start, len) in steps {
        let noise = &[7; Proof::MAX_LEN][..len - start.len()];
        let ticket = if start.len() == 5 { 0x0102 } else { 0 };
        let (proof, bytes) = (
            Proof {
                step,
                ticket,
                noise,
            },
            [start, noise].concat(),
        );
        let mut out = [0xa5; Proof::MAX_LEN];
        assert_eq!(proof.emit(&mut out), len);
        assert_eq!(out[..len], bytes);
        assert_eq!(Proof::parse(&bytes), Some(proof));
        assert_eq!(Proof::parse(&bytes[..len - 1]), None);
    }
    assert_eq!(SealedLen(0x0111).to_bytes(), [0x11, 0x01, 0xee, 0xfe]);
    assert_eq!(SealedLen::parse([0x11, 0, 0xee, 0xff]), Some(SealedLen(17)));
    assert_eq!(SealedLen::parse([0x10, 0, 0xef, 0xff]), None);
    assert_eq!(SealedLen::parse([0x11, 1, 0xee, 0xff]), None);
}
