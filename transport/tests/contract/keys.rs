//! What a transport with a shared key lets a stranger do.

use rxm_buffers::Buffer;
use rxm_transport::{Access, Encryption, SharedKey, System, Transport, TransportKind};

use super::Network;
use super::side::{Seen, Side, eventually};

fn with_key(mut network: Network) -> Network {
    network.config.key = Some(SharedKey::new([1; 16]).unwrap());
    network
}

/// The stranger accepts the first step, and reads a grant whose key it knows if its link comes up.
pub(crate) fn a_stranger_that_accepts_reaches_nothing(mut network: Network) {
    network.config.key = None;
    let mut stranger = Side::new(network.bind());
    let mut ours = Side::new(with_key(network).bind());
    let memory = Buffer::from(vec![7; 64]);
    let grant = ours
        .transport
        .domain()
        .grant(memory, .., Access::Read)
        .unwrap();
    let link = ours
        .connect(stranger.transport.local_addr(), b"our request")
        .unwrap();
    let (theirs, request) = eventually(|| {
        ours.poll();
        stranger.poll();
        stranger.log.take_request()
    });
    let shows_request = |data: &[u8]| data.windows(7).any(|it| it == b"request");
    assert!(matches!(request, Seen::Request { data, .. } if !shows_request(&data)));

    stranger.transport.accept(theirs, b"");
    let mut has_read = false;
    eventually(|| {
        stranger.poll();
        if stranger.log.is_up(theirs) && !std::mem::replace(&mut has_read, true) {
            stranger.read(theirs, 1, vec![0; 64], grant.key().into());
        }
        ours.poll();
        (stranger.log.is_over(theirs) && ours.log.is_over(link)).then_some(())
    });
    assert!(matches!(ours.log.events[..], [(_, Seen::Rejected(_))]));
    assert!(stranger.log.done.values().all(|done| done.0.is_err()));
}

pub(crate) fn private_data_travels_under_seal(network: Network) {
    let config = with_key(network).config;
    let network = || {
        let mut network = Network::new(config.transport.unwrap(), config.address);
        network.config = config.clone();
        network
    };
    super::links::private_data_and_addresses_arrive(network());
    super::links::a_reject_carries_its_data(network());
    super::links::an_abandoned_request_ends(network());
}

pub(crate) fn required_encryption_leaves_verbs_out(network: Network) {
    let mut config = with_key(network).config;
    (config.transport, config.encryption) = (None, Encryption::Required);
    let system = System::bind(&config).unwrap();
    assert_eq!(system.kinds(), [TransportKind::Shm, TransportKind::Tcp]);
}
