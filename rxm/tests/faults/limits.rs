//! Settings that cannot work, and resources that run out.

use rustix::process::Resource;
use rxm::{Access, Buffer, Error, ErrorKind, Memory, ReceiveQueues, Tag, TransportKind};
use rxm_verbs::cm::{Channel, Id, PortSpace};

use super::guest::{Guest, verbs};
use super::process::{Child, LARGE, descriptors, echo, in_child, memory, set_limit, unprivileged};
use crate::bed::*;

#[track_caller]
fn assert_names(error: &Error, kind: ErrorKind, words: &str) {
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn a_bind_that_cannot_work_names_the_cause() {
    let guest = Guest::take();
    let taken = guest.endpoint();
    let anywhere = guest.address(0).to_string();
    let xrc = verbs().receive_queues(ReceiveQueues::Xrc);
    let no_xrc = "rxe0 does not support XRC";
    for (builder, address, kind, words) in [
        (
            verbs(),
            &*taken.local_addr().to_string(),
            ErrorKind::AddressInUse,
            "in use",
        ),
        (
            verbs(),
            "127.0.0.1:0",
            ErrorKind::Unavailable,
            "not an address of an RDMA device",
        ),
        (
            verbs().interface("wlan"),
            "0.0.0.0:0",
            ErrorKind::InvalidInput,
            "this host has",
        ),
        (
            verbs().domain(&rxm::Domain::new()),
            &anywhere,
            ErrorKind::Unavailable,
            "Domain::open",
        ),
        (xrc.clone(), &anywhere, ErrorKind::Unsupported, no_xrc),
        (
            xrc.transport(None),
            &anywhere,
            ErrorKind::Unsupported,
            no_xrc,
        ),
    ] {
        assert_names(&builder.bind(address).unwrap_err(), kind, words);
    }
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn a_port_that_another_rdma_program_has_is_in_use() {
    let guest = Guest::take();
    let (concrete, wildcard) = (guest.address(7004), ([0; 4], 7004).into());
    for (theirs, ours) in [
        (concrete, concrete),
        (concrete, wildcard),
        (wildcard, concrete),
    ] {
        let other = Id::new(&Channel::new().unwrap(), PortSpace::Tcp, 0).unwrap();
        other.bind(theirs).unwrap();
        let error = verbs().transport(None).bind(ours).unwrap_err();
        assert_names(&error, ErrorKind::AddressInUse, "another port");
    }
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn a_tiny_locked_memory_limit_is_named_and_auto_goes_on_without_verbs() {
    let guest = Guest::take();
    in_child(|| {
        set_limit(Resource::Memlock, 0);
        // It does not bind root.
        assert_eq!(rxm_verbs::discovery::locked_memory_limit(), None);
        drop(guest.endpoint());
    });
    unprivileged(|| {
        for limit in [0, 64 << 10] {
            set_limit(Resource::Memlock, limit);
            let error = verbs().bind(guest.address(0)).unwrap_err();
            assert_names(&error, ErrorKind::OutOfResources, "ulimit -l");
            let auto = verbs().transport(None).bind(guest.address(0)).unwrap();
            assert_eq!(auto.transports(), [TransportKind::Shm, TransportKind::Tcp]);
        }
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn past_the_usual_locked_memory_limit_only_what_must_be_pinned_fails() {
    const LIMIT: usize = 8 << 20;
    let guest = Guest::take();
    unprivileged(|| {
        set_limit(Resource::Memlock, LIMIT as u64);
        let mut pair = Pair::new(guest.endpoint(), guest.endpoint());
        let refused = pair.a.grant(room(LIMIT), .., Access::Write).unwrap_err();
        assert_names(&refused.error, ErrorKind::OutOfResources, "ulimit -l");

        pair.a.send(pair.to_b, Tag(1), room(LIMIT), 0).unwrap();
        let failed = pair.at_a().ok().unwrap_err();
        assert_names(&failed.error, ErrorKind::OutOfResources, "ulimit -l");

        // Of a buffer too large to pin, only the part in use is.
        let mut whole = Buffer::try_from(failed.memory).unwrap();
        pair.b.recv(None, Tag(1), room(LARGE), 0).unwrap();
        pair.a
            .send_copy(pair.to_b, Tag(1), &pattern(LARGE, 1))
            .unwrap();
        assert_holds(pair.at_b(), LARGE, 1);
        pair.b.recv(None, Tag(1), whole.split_to(LARGE), 0).unwrap();
        pair.a
            .send_copy(pair.to_b, Tag(1), &pattern(LARGE, 2))
            .unwrap();
        assert_holds(pair.at_b(), LARGE, 2);
        assert_eq!(pair.a.statistics().connections, 1);
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn with_nothing_left_to_pin_packets_and_buffers_that_were_used_before_still_travel() {
    let guest = Guest::take();
    unprivileged(|| {
        let mut pair = Pair::new(guest.endpoint(), guest.endpoint());
        let mut buffers: [Memory; 2] = [pattern(LARGE, 1).into(), room(LARGE).into()];
        for _ in 0..5 {
            let [source, target] = buffers;
            pair.a.send(pair.to_b, Tag(1), source, 0).unwrap();
            pair.b.recv(None, Tag(1), target, 0).unwrap();
            buffers = [pair.at_a(), pair.at_b()].map(|done| done.ok().unwrap().memory);
            assert!(contents(&buffers[1]) == pattern(LARGE, 1));
            set_limit(Resource::Memlock, 4096);
        }
        let pinned = memory("VmPin");
        for at in 0..300 {
            pair.a
                .send_copy(pair.to_b, Tag(2), &pattern(1000, at))
                .unwrap();
        }
        for at in 0..300 {
            pair.b.recv(None, Tag(2), room(1000), 0).unwrap();
            assert_holds(pair.at_b(), 1000, at);
        }
        assert_eq!(memory("VmPin"), pinned);
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn a_receiver_that_cannot_pin_says_so_and_its_sender_is_not_left_waiting() {
    let guest = Guest::take();
    unprivileged(|| {
        let mut pair = Pair::new(guest.endpoint(), guest.endpoint());
        pair.a.send(pair.to_b, Tag(1), room(LARGE), 0).unwrap();
        pair.settle();
        set_limit(Resource::Memlock, 4096);
        pair.b.recv(None, Tag(1), room(LARGE), 0).unwrap();
        let failed = pair.at_b().ok().unwrap_err();
        assert_names(&failed.error, ErrorKind::OutOfResources, "ulimit -l");
        assert_eq!(error_kind(&pair.at_a()), ErrorKind::Disconnected);
        pair.exchange();
    });
}

#[test]
#[ignore = "needs a Soft-RoCE guest"]
fn running_out_of_descriptors_is_named_at_each_step_and_harms_no_endpoint() {
    let guest = Guest::take();
    let address = guest.address(7003);
    let _server = Child::echo(|| verbs().bind(address).unwrap());
    unprivileged(|| {
        let mut first = guest.endpoint();
        let open = descriptors() as u64;
        let second = (open - 1..open + 30).find_map(|limit| {
            set_limit(Resource::Nofile, limit);
            let name = |error: &_| assert_names(error, ErrorKind::OutOfResources, "open files");
            verbs().bind(guest.address(0)).inspect_err(name).ok()
        });
        assert!(second.is_some());
        let server = first.peer(address).unwrap();
        echo(&mut first, server, LARGE);
    });
}
