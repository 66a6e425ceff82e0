//! Settings that cannot work, and resources that run out.

use rustix::process::Resource;
use rxm::{Error, ErrorKind, ReceiveQueues, TransportKind};
use rxm_verbs::cm::{Channel, Id, PortSpace};

use super::guest::{Guest, verbs};
use super::process::{Child, LARGE, descriptors, echo, in_child, set_limit, unprivileged};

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
