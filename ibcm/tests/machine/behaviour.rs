//! Timers, queue-pair attributes, and what the machine refuses by itself.

use ibcm::machine::{MAX_HALF_OPEN, MAX_LINGERING};
use ibcm::mad::{self, Datagram, Message};
use ibcm::*;
use rxm_verbs::{Access, QpMask};

use crate::pair::{A, B, Pair, SERVICE, path, rep, req};

fn wire_req(pair: &mut Pair) -> mad::Req {
    pair.call(A, Call::Req(&req()));
    let [Message::Req(wire)] = pair.sent_messages(A)[..] else {
        panic!("no REQ")
    };
    wire
}

/// Gives B a REQ, and returns the reason if B refuses it.
fn refusal(pair: &mut Pair, wire: mad::Req) -> Option<RejectReason> {
    pair.deliver(
        B,
        Datagram {
            transaction: 1,
            message: Message::Req(wire),
        },
    );
    pair.sent_messages(B)
        .iter()
        .find_map(|message| match message {
            Message::Rej(rej) => Some(rej.reason),
            _ => None,
        })
}

fn numbered(wire: mad::Req, number: usize) -> mad::Req {
    mad::Req {
        sender: CommId(number as u32 + 1),
        qpn: Qpn(number as u32),
        ..wire
    }
}

#[test]
fn a_req_is_sent_once_plus_its_retries_and_then_fails() {
    let (mut pair, mut req) = (Pair::new(), req());
    req.max_retries = 2;
    pair.call(A, Call::Req(&req));
    let waits: Vec<_> = std::iter::from_fn(|| pair.expire(A)).collect();
    assert_eq!(waits, [2 * 1024 + 4096; 3]);
    assert_eq!(pair.sent(A).len(), 3);
    assert_eq!(
        pair.events(A),
        [EventKind::ReqError(SendStatus::RESPONSE_TIMEOUT)]
    );
    assert_eq!(pair.machines[A].counters().retransmitted, 2);
}

#[test]
fn a_peer_that_the_link_cannot_reach_fails_early() {
    let mut pair = Pair::new();
    pair.call(A, Call::Req(&req()));
    while let Some(transmit) = pair.machines[A].poll_transmit() {
        pair.machines[A].handle_send_failure(&transmit, pair.now);
        assert_eq!(pair.expire(A), Some(100));
    }
    assert_eq!(
        pair.events(A),
        [EventKind::ReqError(SendStatus::UNREACHABLE)]
    );
    assert_eq!(pair.machines[A].counters().unsent, 3);
}

#[test]
fn a_deferred_mra_answers_only_a_duplicate_and_lengthens_the_wait() {
    let mut pair = Pair::new();
    pair.exchange(A, Call::Req(&req()));
    assert_eq!(
        pair.exchange(
            B,
            Call::Mra(Mra {
                service_timeout: TimeCode(24),
                deferred: true
            })
        ),
        []
    );
    pair.expire(A);
    assert_eq!(pair.flush(A), []);
    assert_eq!(pair.flush(B), [EventKind::MraReceived(TimeCode(24))]);
    assert_eq!(pair.expire(A), Some(65536 + 2048));
}

#[test]
fn a_busy_listener_of_an_rdma_cm_service_asks_for_time_by_itself() {
    let (mut pair, mut req) = (Pair::new(), req());
    req.service = ServiceId::tcp(7);
    let listener = pair.machines[B].create_id();
    pair.machines[B].listen(listener, req.service, 0).unwrap();
    pair.exchange(A, Call::Req(&req));
    pair.expire(A);
    pair.flush(A);
    assert_eq!(pair.flush(B), [EventKind::MraReceived(TimeCode(24))]);
}

#[test]
fn queue_pair_attributes_mirror_each_other() {
    let (mut req, mut rep) = (req(), rep());
    (
        req.retry_count,
        req.offer.rnr_retry_count,
        rep.offer.rnr_retry_count,
    ) = (5, 3, 4);
    (req.offer.starting_psn, rep.offer.starting_psn) = (Some(Psn(11)), Some(Psn(22)));
    (rep.offer.responder_resources, rep.offer.initiator_depth) = (6, 0);
    let pair = Pair::connected(&req, &rep);
    let attr = |side: usize, state| {
        pair.machines[side]
            .qp_attr(pair.ids[side], state)
            .unwrap()
            .attributes
    };

    assert_eq!(attr(A, QpState::Init).qp_access_flags, Access::REMOTE_WRITE);
    assert!(
        attr(B, QpState::Init)
            .qp_access_flags
            .contains(Access::REMOTE_READ | Access::REMOTE_ATOMIC)
    );
    let rtr = [A, B].map(|side| attr(side, QpState::Rtr));
    assert_eq!(
        rtr.map(|a| (a.dest_qp_num, a.rq_psn, a.max_dest_rd_atomic)),
        [(200, 11, 0), (100, 22, 6)]
    );
    assert_eq!(
        rtr.map(|a| a.ah_attr.grh.dgid),
        [A, B].map(|side| path(side).destination)
    );
    let rts = [A, B].map(|side| attr(side, QpState::Rts));
    let summary = rts.map(|a| {
        (
            a.sq_psn,
            a.max_rd_atomic,
            a.retry_cnt,
            a.rnr_retry,
            a.timeout,
        )
    });
    assert_eq!(summary, [(22, 6, 5, 4, 19), (11, 0, 5, 3, 19)]);
}

#[test]
fn each_transport_gets_only_the_attributes_that_it_has() {
    let reliable = QpMask::MAX_DEST_RD_ATOMIC | QpMask::TIMEOUT | QpMask::RETRY_CNT;
    let xrc = [
        QpMask::TIMEOUT | QpMask::RETRY_CNT,
        QpMask::TIMEOUT | QpMask::MAX_DEST_RD_ATOMIC,
    ];
    for (qp_type, expected) in [
        (QpType::Uc, [QpMask::empty(); 2]),
        (QpType::XrcInitiator, xrc),
    ] {
        let mut req = req();
        req.qp_type = qp_type;
        let pair = Pair::connected(&req, &rep());
        let attr = |side: usize, state| pair.machines[side].qp_attr(pair.ids[side], state).unwrap();
        let masks = [A, B]
            .map(|side| (attr(side, QpState::Rtr).mask | attr(side, QpState::Rts).mask) & reliable);
        assert_eq!(
            (masks, attr(A, QpState::Rtr).attributes.dest_qp_num),
            (expected, 200)
        );
    }
}

#[test]
fn a_new_request_from_a_connected_queue_pair_ends_the_stale_connection() {
    let mut pair = Pair::connected(&req(), &rep());
    pair.ids[A] = pair.machines[A].create_id();
    assert_eq!(pair.exchange(A, Call::Req(&req())), []);
    assert_eq!(
        pair.flush(B),
        [
            EventKind::DreqReceived,
            EventKind::RejReceived(RejectReason::STALE_CONNECTION)
        ]
    );
}

#[test]
fn a_new_reply_from_a_connected_queue_pair_ends_the_stale_connection() {
    let (mut pair, mut second) = (Pair::connected(&req(), &rep()), req());
    second.offer.qpn = Qpn(101);
    pair.ids[A] = pair.machines[A].create_id();
    pair.exchange(A, Call::Req(&second));
    assert_eq!(pair.exchange(B, Call::Rep(&rep())), []);
    assert_eq!(
        pair.flush(A),
        [
            EventKind::DreqReceived,
            EventKind::RejReceived(RejectReason::STALE_CONNECTION)
        ]
    );
}

#[test]
fn an_unusable_request_is_refused_with_its_reason() {
    let mut pair = Pair::new();
    let wire = wire_req(&mut pair);
    let foreign = mad::PathBlock {
        remote_gid: Gid([9; 16]),
        ..wire.primary
    };
    for (bad, reason) in [
        (
            mad::Req {
                service: ServiceId(1),
                ..wire
            },
            RejectReason::INVALID_SERVICE_ID,
        ),
        (
            mad::Req {
                transport: 2,
                ..wire
            },
            RejectReason::INVALID_TRANSPORT,
        ),
        (mad::Req { mtu: 0, ..wire }, RejectReason::INVALID_MTU),
        (
            mad::Req {
                primary: foreign,
                ..wire
            },
            RejectReason::INVALID_GID,
        ),
        (
            mad::Req {
                alternate: foreign,
                ..wire
            },
            RejectReason::INVALID_ALT_GID,
        ),
    ] {
        assert_eq!(refusal(&mut pair, bad), Some(reason));
    }
    pair.machines[B].handle_datagram(&path(B), b"noise", pair.now);
    let counters = pair.machines[B].counters();
    assert_eq!(
        (
            counters.received,
            counters.refused,
            counters.malformed,
            pair.events(B)
        ),
        (6, 5, 1, vec![])
    );
}

#[test]
fn half_open_requests_are_bounded_until_one_is_settled() {
    let mut pair = Pair::new();
    let wire = wire_req(&mut pair);
    for number in 0..MAX_HALF_OPEN {
        assert_eq!(refusal(&mut pair, numbered(wire, number)), None);
    }
    let extra = numbered(wire, MAX_HALF_OPEN);
    assert_eq!(refusal(&mut pair, extra), Some(RejectReason::NO_RESOURCES));
    assert_eq!(pair.events(B).len(), MAX_HALF_OPEN);
    pair.exchange(B, Call::Rej(RejectReason::CONSUMER, &[]));
    assert_eq!(refusal(&mut pair, extra), None);
}

#[test]
fn destroyed_ids_in_time_wait_are_bounded() {
    let mut pair = Pair::new();
    let wire = wire_req(&mut pair);
    for number in 0..=MAX_LINGERING {
        refusal(&mut pair, numbered(wire, number));
        pair.events(B);
        pair.call(B, Call::Rep(&rep()));
        pair.machines[B].destroy_id(pair.ids[B], pair.now).unwrap();
        pair.sent(B);
    }
    assert_eq!(
        refusal(&mut pair, numbered(wire, 0)),
        Some(RejectReason::STALE_CONNECTION)
    );
    assert_eq!(refusal(&mut pair, numbered(wire, MAX_LINGERING)), None);
}

#[test]
fn a_lost_apr_is_repeated_without_a_second_event() {
    let mut pair = Pair::connected(&req(), &rep());
    pair.exchange(A, Call::Lap(&path(A)));
    pair.call(B, Call::Apr(AprStatus::SUCCESS, &[]));
    pair.sent(B);
    pair.expire(A);
    assert_eq!(pair.flush(A), []);
    assert_eq!(pair.flush(B), [EventKind::AprReceived(AprStatus::SUCCESS)]);
}

#[test]
fn a_destroyed_listener_refuses_the_requests_that_it_has_not_reported() {
    let mut pair = Pair::new();
    let wire = wire_req(&mut pair);
    refusal(&mut pair, wire);
    pair.machines[B]
        .destroy_id(pair.listener, pair.now)
        .unwrap();
    assert_eq!(
        pair.flush(B),
        [EventKind::RejReceived(RejectReason::CONSUMER)]
    );
    assert!(pair.events(B).is_empty() && pair.machines[B].is_empty());
    let again = pair.machines[B].create_id();
    assert_eq!(pair.machines[B].listen(again, SERVICE, 0).unwrap(), SERVICE);
}
