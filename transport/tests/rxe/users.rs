//! Shared memory between two users. It needs no device, only the guest's root.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketType};
use rustix::process::Uid;
use rxm_transport::{ErrorKind, Transport, TransportKind};

use crate::contract::Network;
use crate::contract::side::Side;

/// A socket of another user, and the name at which root's endpoint with this address listens.
fn as_another_user(address: std::net::SocketAddr, act: fn(&OwnedFd, &SocketAddrUnix)) -> OwnedFd {
    let name = SocketAddrUnix::new_abstract_name(format!("rxm1/0/{address}").as_bytes()).unwrap();
    let thread = std::thread::spawn(move || {
        let nobody = Uid::from_raw(65534);
        rustix::thread::set_thread_res_uid(nobody, nobody, nobody).unwrap();
        let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        act(&socket, &name);
        socket
    });
    thread.join().unwrap()
}

#[test]
#[ignore = "needs root"]
fn another_user_is_neither_admitted_nor_given_a_segment() {
    let mut network = Network::new(TransportKind::Shm, ([127, 0, 0, 1], 0).into());
    let mut side = Side::new(network.bind());
    let caller = as_another_user(side.transport.local_addr(), |socket, name| {
        net::connect(socket, name).unwrap()
    });
    side.wait(|_| {
        (net::recv(&caller, &mut [0], RecvFlags::DONTWAIT) != Err(Errno::AGAIN)).then_some(())
    });
    assert_eq!(side.log.events, []);

    let address = network.vacant_address();
    let _impostor = as_another_user(address, |socket, name| {
        net::bind(socket, name)
            .and_then(|()| net::listen(socket, 1))
            .unwrap();
    });
    let error = side.connect(address, b"").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.to_string().contains("user 65534"), "{error}");
}
