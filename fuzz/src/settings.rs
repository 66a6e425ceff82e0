//! The provider's variables. Whatever they accept, an endpoint must be able to live with.

use std::time::Duration;

use rxm::{Builder, Tag};
use rxm_transport::sim::{Conditions, Host, Network};

/// The text holds the variables' values, with a comma after each.
pub(crate) fn run(text: &str) {
    // Endpoints are slow beside parsers, so only the inputs that ask for it go there.
    if let Some(values) = text.strip_prefix(',')
        && let Some(builder) = rxmrs_fi::fuzz::settings(values.split(','))
    {
        converse(&builder);
    }
}

/// Two simulated endpoints send to each other, and each operation must end, if only by the close.
fn converse(builder: &Builder) {
    let network = Network::new(0, Conditions::default());
    let address = |number| ([192, 0, 2, number], 1).into();
    let mut endpoints = [(1, 2), (2, 1)].map(|(own, other)| {
        let mut host = Host::new(address(own));
        host.max_packet = 2 << 20;
        let builder = builder.clone().seed(own.into());
        let mut endpoint = builder.over(network.listen(host)).expect("it was accepted");
        let peer = endpoint
            .peer(address(other))
            .expect("there is room for one");
        let sent = endpoint.send(peer, Tag(0), vec![0; 300], 0).is_ok();
        let posted = endpoint.recv(peer, Tag(0), vec![0; 300], 0).is_ok();
        (endpoint, usize::from(sent) + usize::from(posted))
    });
    for _ in 0..8 {
        network.advance_to(network.now() + Duration::from_millis(1));
        for (endpoint, pending) in &mut endpoints {
            _ = endpoint.arm();
            *pending -= std::iter::from_fn(|| endpoint.poll()).count();
        }
    }
    for (endpoint, pending) in endpoints {
        assert_eq!(endpoint.close(Duration::ZERO).completions.len(), pending);
    }
}
