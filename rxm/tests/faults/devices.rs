//! Cables that fall silent, lose packets or go down, and devices that are removed.
//!
//! Endpoints on a device that the test made run in a child: librdmacm never closes a device, and
//! Soft-RoCE cannot be removed while it is open.

use std::path::Path;
use std::time::{Duration, Instant};

use rxm::{Builder, Endpoint, ErrorKind, Tag, TransportKind};

use super::guest::{Cable, Guest, verbs};
use super::process::{LARGE, has_thread, in_child};
use crate::fixture::*;

fn across(builder: &Builder) -> Pair {
    let [near, far] = [Cable::NEAR, Cable::FAR].map(|end| builder.clone().bind(end).unwrap());
    let mut pair = Pair::new(near, far);
    pair.exchange();
    pair
}

/// Has `a` wait for `b` to send, and for `b` to fetch a large message.
fn wait_on_b(pair: &mut Pair) {
    pair.a.recv(pair.to_b, Tag(1), room(8), 0).unwrap();
    pair.a.send(pair.to_b, Tag(1), room(LARGE), 0).unwrap();
    pair.settle();
}

#[track_caller]
fn failure(endpoint: &mut Endpoint) -> rxm::Error {
    let done = endpoint.wait(PATIENCE).unwrap();
    done.error.expect("it succeeded")
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn silence_is_noticed_by_the_liveness_setting_even_when_only_waiting() {
    let guest = Guest::take();
    let cable = Cable::new(&guest);
    in_child(|| {
        let mut patient = across(&verbs());
        let mut hasty = across(&verbs().liveness(Duration::from_secs(2)));
        patient.a.recv(patient.to_b, Tag(1), room(8), 0).unwrap();
        hasty.b.recv(hasty.to_a, Tag(2), room(8), 0).unwrap();
        wait_on_b(&mut hasty);

        cable.lose(100);
        let start = Instant::now();
        patient.b.send_copy(patient.to_a, Tag(1), b"late").unwrap();
        for failed in [hasty.at_a(), hasty.at_a(), hasty.at_b()] {
            assert_eq!(error_kind(&failed), ErrorKind::Unreachable, "{failed:?}");
        }
        eprintln!("noticed silence after {:.1?} of 2 s", start.elapsed());

        cable.lose(0);
        assert_eq!(bytes(patient.at_a()), b"late");
        hasty.exchange();
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn a_link_that_loses_its_packets_gives_up_early_and_is_replaced() {
    let guest = Guest::take();
    let cable = Cable::new(&guest);
    in_child(|| {
        // With a time-out that followed this, the link would hold out for two minutes.
        let mut pair = across(&verbs().liveness(Duration::from_secs(3600)));
        cable.lose(100);
        pair.b.recv(None, Tag(1), room(8), 0).unwrap();
        pair.a.send_copy(pair.to_b, Tag(1), b"once").unwrap();
        let start = Instant::now();
        let has_given_up = |_: &mut Pair| {
            let states = guest.run("rdma resource show qp link near");
            (!states.contains("type RC state RTS")).then_some(())
        };
        pair.until(has_given_up);
        assert!(start.elapsed() < PATIENCE / 2);

        cable.lose(0);
        let start = Instant::now();
        assert_eq!(bytes(pair.at_b()), b"once");
        eprintln!("resumed {:.1?} after the cable came back", start.elapsed());
        assert_eq!(pair.a.statistics().resumptions, 1);
    });
}

fn assert_queue_pair_goes_with_its_packets(cable: &Cable) {
    let is_being_destroyed = || has_thread("rxm-destroy-qp");
    until(|| is_being_destroyed().then_some(()));
    cable.forget_neighbour();
    until(|| (!is_being_destroyed()).then_some(()));
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn a_failure_does_not_wait_for_packets_that_the_kernel_keeps() {
    let guest = Guest::take();
    let cable = Cable::new(&guest);
    cable.keep_unresolved_packets();
    in_child(|| {
        let mut pair = across(&verbs().liveness(Duration::from_secs(2)));
        cable.lose(100);
        cable.forget_neighbour();
        pair.a.send(pair.to_b, Tag(1), room(LARGE), 0).unwrap();
        assert_eq!(failure(&mut pair.a).kind(), ErrorKind::Unreachable);
        assert_queue_pair_goes_with_its_packets(&cable);
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn a_drop_does_not_wait_for_packets_behind_a_pulled_cable() {
    let guest = Guest::take();
    let cable = Cable::new(&guest);
    cable.keep_unresolved_packets();
    in_child(|| {
        let mut pair = across(&verbs());
        guest.run("ip link set far down");
        until(|| (guest.run("rdma link show near/1").contains("state DOWN")).then_some(()));
        pair.a.send_copy(pair.to_b, Tag(1), b"stuck").unwrap();
        pair.a.progress();
        drop(pair.a);
        assert_queue_pair_goes_with_its_packets(&cable);
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn each_side_marks_its_packets_with_its_traffic_class() {
    let guest = Guest::take();
    let cable = Cable::new(&guest);
    in_child(|| {
        let [near, far] = [(Cable::NEAR, 104), (Cable::FAR, 96)].map(|(end, class)| {
            let builder = verbs().traffic_class(class).service_level(3);
            builder.bind(end).unwrap()
        });
        let mut pair = Pair::new(near, far);
        pair.exchange();
        let tap = cable.tap();
        pair.exchange();
        pair.b.send_copy(pair.to_a, Tag(1), b"back").unwrap();
        pair.until(|pair| pair.a.peek(None, Tag(1)).unwrap());
        assert_eq!(tap.traffic_classes(), [(1, 104), (2, 96)].into());
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn an_address_that_never_answers_is_unreachable_at_the_deadline() {
    let guest = Guest::take();
    let cable = Cable::new(&guest);
    in_child(|| {
        let hasty = verbs().connect_timeout(Duration::from_secs(1));
        let far = verbs().bind(Cable::FAR).unwrap();
        let mut pair = Pair::new(hasty.bind(Cable::NEAR).unwrap(), far);
        cable.lose(100);
        pair.a.send(pair.to_b, Tag(1), room(8), 0).unwrap();
        assert_eq!(error_kind(&pair.at_a()), ErrorKind::Unreachable);
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn a_link_that_goes_down_fails_what_waits_and_works_when_it_is_back() {
    let guest = Guest::take();
    let _cable = Cable::new(&guest);
    in_child(|| {
        let mut pair = across(&verbs().liveness(Duration::from_secs(2)));
        wait_on_b(&mut pair);
        guest.run("ip link set near down");
        let start = Instant::now();
        let [error, _] = [(); 2].map(|()| failure(&mut pair.a));
        eprintln!("link down: after {:.1?}: {error}", start.elapsed());
        assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");

        guest.run("ip link set near up");
        let start = Instant::now();
        pair.exchange();
        eprintln!("link up: reconnected after {:.1?}", start.elapsed());
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn a_removed_device_fails_everything_and_a_new_one_can_be_used() {
    let guest = Guest::take();
    let cable = Cable::new(&guest);
    in_child(|| {
        let mut pair = across(&verbs().connect_timeout(Duration::from_secs(3)));
        wait_on_b(&mut pair);
        pair.a.send_copy(pair.to_b, Tag(2), b"unread").unwrap();
        // Soft-RoCE is gone only when this process is.
        guest.run("rdma link delete near >/dev/null 2>&1 &");
        let start = Instant::now();
        // The receive, the send, and the report that the unread message may be missing.
        let errors = [(); 3].map(|()| failure(&mut pair.a));
        eprintln!("removal: after {:.1?}: {}", start.elapsed(), errors[0]);
        pair.a.send(pair.to_b, Tag(1), room(8), 0).unwrap();
        for error in errors.into_iter().chain([failure(&mut pair.a)]) {
            assert!(
                error.to_string().contains("near failed or was removed"),
                "{error}"
            );
        }
        // All that may be left is to publish these errors as metrics.
        if let Some(left) = pair.a.next_timeout() {
            assert!(left <= Duration::from_secs(1), "{left:?}");
            pair.a.wait(Duration::from_millis(1500)).unwrap_err();
        }
        assert_eq!(pair.a.next_timeout(), None);
    });
    until(|| (!Path::new("/sys/class/infiniband/near").exists()).then_some(()));
    cable.add_device("near");
    in_child(|| drop(across(&verbs())));
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn addresses_of_both_families_and_wildcards_find_the_device() {
    let guest = Guest::take();
    let six = std::env::var("RXM_TEST_ADDR6").unwrap().parse().unwrap();
    for (wildcard, ip) in [
        ("0.0.0.0:0", guest.address(0).ip()),
        ("[::]:0", guest.address(0).ip()),
        ("[::]:0", six),
    ] {
        let (mut a, b) = (
            verbs().bind((ip, 0)).unwrap(),
            verbs().bind(wildcard).unwrap(),
        );
        let to_b = a.peer((ip, b.local_addr().port()).into()).unwrap();
        let mut pair = Pair {
            to_b,
            ..Pair::new(a, b)
        };
        pair.exchange();
        pair.b.disconnect(pair.to_a).unwrap();
        pair.until(|pair| pair.a.transport_to(to_b).is_none().then_some(()));
        pair.a.recv(None, Tag(1), room(8), 0).unwrap();
        pair.b.send_copy(pair.to_a, Tag(1), b"back").unwrap();
        assert_eq!(pair.at_a().ok().unwrap().peer, Some(to_b));
    }
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn the_interface_picks_among_devices_on_one_subnet() {
    let guest = Guest::take();
    let _cable = Cable::new(&guest);
    in_child(|| {
        for (interface, other) in [("near", Cable::FAR), ("far", Cable::NEAR)] {
            let ours = verbs().interface(interface).bind("0.0.0.0:0").unwrap();
            let mut pair = Pair::new(ours, verbs().bind(other).unwrap());
            pair.exchange();
            assert_eq!(pair.a.transport_to(pair.to_b), Some(TransportKind::Verbs));
        }
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn auto_takes_verbs_only_where_both_ends_have_them() {
    let guest = Guest::take();
    for kind in [TransportKind::Verbs, TransportKind::Tcp] {
        let auto = verbs().transport(None).bind(guest.address(0)).unwrap();
        let mut pair = Pair::new(
            auto,
            verbs().transport(kind).bind(guest.address(0)).unwrap(),
        );
        pair.exchange();
        assert_eq!(pair.a.transport_to(pair.to_b), Some(kind));
    }
    let plain = Endpoint::bind("127.0.0.1:0").unwrap();
    assert!(!plain.transports().contains(&TransportKind::Verbs));
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn a_device_on_loopback_is_found_and_said_to_be_unusable() {
    let guest = Guest::take();
    guest.run("rdma link add onlo type rxe netdev lo");
    in_child(|| {
        let error = verbs().bind("127.0.0.1:0").unwrap_err();
        assert!(
            error.to_string().contains("onlo is on a loopback"),
            "{error}"
        );
    });
    guest.run("rdma link delete onlo");
}
