//! Calls that fail.

use std::sync::Arc;
use std::time::Duration;

use rxm::{Access, Builder, Completion, ErrorKind, Memory, ReceiveQueues, SharedBuffer, Tag};

use crate::bed::*;
use crate::card;
use crate::scenarios::{Rings, address, pair, ring, verbs};

const LARGE: usize = 200_000;

/// Bytes whose owner can tell whether they have been freed.
fn watched() -> (Arc<[u8]>, SharedBuffer) {
    let bytes: Arc<[u8]> = pattern(LARGE, 1).into();
    (bytes.clone(), SharedBuffer::new(bytes))
}

fn refuse(call: &str) {
    card::fail(call, 0, i32::MAX, libc::EBUSY);
}

#[track_caller]
fn assert_leaked(done: Completion, call: &str, bytes: &Arc<[u8]>) {
    let error = done.error.expect("it succeeded");
    assert!(error.to_string().contains(call), "{error}");
    assert!(matches!(done.memory, Memory::None));
    assert_eq!(Arc::strong_count(bytes), 2);
}

#[test]
#[ignore = "needs the stand-in for cards"]
fn a_grant_that_cannot_be_revoked_is_leaked() {
    card::imitate("mlx5");
    let pair = pair(&verbs());
    let [(revoked, one), (dropped, other)] = [watched(), watched()];
    let [one, other] = [one, other].map(|it| pair.b.grant(it, .., Access::Read).unwrap());
    refuse("ibv_dereg_mr");
    let error = one.try_revoke().unwrap_err();
    assert!(error.to_string().contains("ibv_dereg_mr"), "{error}");
    drop(other);
    assert_eq!([&revoked, &dropped].map(Arc::strong_count), [2, 2]);
}

#[test]
#[ignore = "needs the stand-in for cards"]
fn a_message_that_cannot_be_deregistered_is_leaked() {
    card::imitate("irdma");
    let (mut pair, (bytes, message)) = (pair(&verbs()), watched());
    refuse("ibv_dereg_mr");
    pair.b.recv(None, Tag(1), room(LARGE), 0).unwrap();
    pair.a.send(pair.to_b, Tag(1), message, 0).unwrap();
    assert_leaked(pair.at_a(), "ibv_dereg_mr", &bytes);

    let (mut rings, (bytes, message)) = (Rings::new(&ring()), watched());
    rings.b.recv(None, Tag(1), room(LARGE), 0).unwrap();
    rings.a.send(rings.to_b, Tag(1), message, 0).unwrap();
    assert_leaked(rings.at_a(), "ibv_dereg_mr", &bytes);
}

#[test]
#[ignore = "needs the stand-in for cards"]
fn a_message_whose_window_stays_open_is_leaked() {
    card::imitate("mlx5");
    for is_dropped in [false, true] {
        let (mut pair, (bytes, message)) = (pair(&verbs()), watched());
        pair.a.send(pair.to_b, Tag(1), message, 0).unwrap();
        pair.settle();
        refuse("ibv_dealloc_mw");
        if is_dropped {
            drop(pair);
            assert_eq!(Arc::strong_count(&bytes), 2);
        } else {
            pair.a.disconnect(pair.to_b).unwrap();
            assert_leaked(pair.at_a(), "ibv_dealloc_mw", &bytes);
        }
    }
}

#[test]
#[ignore = "needs the stand-in for cards"]
fn a_write_whose_queue_pair_stays_is_leaked() {
    card::imitate("bnxt_re");
    let (mut pair, (bytes, source)) = (pair(&verbs()), watched());
    let grant = pair.b.grant(room(LARGE), .., Access::Write).unwrap();
    let mut rings = Rings::new(&ring());
    rings.deliver(1);
    refuse("ibv_destroy_qp");
    let wrong = rxm::RemoteKey {
        key: 1,
        ..grant.key()
    };
    pair.a.write(pair.to_b, wrong, source, 0).unwrap();
    assert_leaked(pair.at_a(), "ibv_destroy_qp", &bytes);

    let (bytes, source) = watched();
    rings.a.write(rings.to_b, wrong, source, 0).unwrap();
    assert_leaked(rings.at_a(), "ibv_destroy_qp", &bytes);
}

/// The calls of an endpoint's life on mlx5.
const CALLS: &str = "ibv_get_device_list ibv_open_device ibv_query_device ibv_query_port \
    ibv_alloc_pd ibv_reg_mr ibv_alloc_mw ibv_create_comp_channel ibv_create_cq ibv_create_srq \
    ibv_create_qp ibv_modify_qp ibv_post_send ibv_post_srq_recv ibv_poll_cq ibv_req_notify_cq \
    ibv_get_async_event ibv_dereg_mr ibv_dealloc_mw ibv_destroy_qp ibv_destroy_srq ibv_destroy_cq \
    ibv_destroy_comp_channel ibv_dealloc_pd ibv_close_device rdma_create_id rdma_set_option \
    rdma_bind_addr rdma_listen rdma_resolve_addr rdma_resolve_route rdma_init_qp_attr rdma_connect \
    rdma_accept rdma_establish rdma_get_cm_event rdma_destroy_id";
const XRC_CALLS: &str = "ibv_open_xrcd ibv_create_srq_ex ibv_get_srq_num ibv_create_qp_ex \
    ibv_create_qp ibv_modify_qp ibv_post_send ibv_destroy_qp ibv_close_xrcd";

/// Binds, connects, sends a large message, disconnects and closes, as far as that works. The send
/// must get an answer, and what arrives must be right.
fn live(builder: &Builder) -> Option<()> {
    let builder = builder.clone().connect_timeout(Duration::from_secs(1));
    let builder = builder.liveness(Duration::from_secs(2)).eager_limit(256);
    let bind = || {
        builder
            .clone()
            .busy_timeout(Duration::from_secs(1))
            .bind(address())
            .ok()
    };
    let mut pair = Pair::new(bind()?, bind()?);
    pair.b.recv(None, Tag(1), room(LARGE), 0).ok()?;
    pair.a.send(pair.to_b, Tag(1), pattern(LARGE, 1), 0).ok()?;
    _ = pair.a.arm();
    pair.at_a().ok().ok()?;
    let received = pair.at_b();
    assert_ne!(
        received.error.as_ref().map(|it| it.kind()),
        Some(ErrorKind::Protocol)
    );
    assert_holds(received.ok().ok()?, LARGE, 1);
    pair.a.disconnect(pair.to_b).ok()?;
    pair.until(|pair| pair.b.transport_to(pair.to_a).is_none().then_some(()));
    Some(())
}

#[test]
#[ignore = "needs the stand-in for cards"]
fn any_call_may_fail() {
    card::imitate("mlx5");
    let xrc = verbs().receive_queues(ReceiveQueues::Xrc);
    for (builder, calls) in [(verbs(), CALLS), (xrc, XRC_CALLS)] {
        for call in calls.split(' ') {
            let struck = [0, 3].map(|skip| {
                eprintln!("{call} fails after {skip} calls");
                card::fail(call, skip, 1, libc::EIO);
                live(&builder);
                card::mend()
            });
            assert_eq!(struck[0], 1, "{call} was never called");
        }
        assert!(live(&builder).is_some());
    }
}
