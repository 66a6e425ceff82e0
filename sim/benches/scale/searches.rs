//! Work that is quadratic unless each step finds its place without a walk.

use std::time::Duration;

use rxm::{Access, Endpoint, Tag, TransportKind};
use rxm_sim::cluster::{Cluster, completions, processor_time};
use rxm_sim::loads::{Load, RECEIVES, UNEXPECTED};

/// The newest is cancelled first, as when a vector of futures is popped.
pub(crate) const CANCELS: Load = Load {
    name: "cancelled receives",
    fill: RECEIVES.fill,
    drain: cancel_backwards,
};

/// The receives ignore a bit of the tag, as MPI's do, and come in the opposite order.
pub(crate) const MASKED: Load = Load {
    name: "masked receives",
    fill: UNEXPECTED.fill,
    drain: receive_masked_backwards,
};

fn cancel_backwards(cluster: &mut Cluster, count: u64) {
    cluster.on_server(|server| {
        (0..count)
            .rev()
            .for_each(|context| assert!(server.cancel(context)))
    });
    assert!(
        completions(&mut cluster.server)
            .map(|it| it.context)
            .eq((0..count).rev())
    );
}

fn receive_masked_backwards(cluster: &mut Cluster, count: u64) {
    cluster.on_server(|server| {
        for tag in (0..count).rev() {
            server
                .recv(None, Tag(tag).ignoring(1 << 40), vec![0; 8], 0)
                .unwrap();
            assert_eq!(server.next_completion().unwrap().tag, Some(Tag(tag)));
        }
    });
}

/// The simulated transport copies a list in one call, so this takes a real one.
pub(crate) fn read_into_list(parts: u64) -> Duration {
    const PART: usize = 512;
    let builder = Endpoint::builder().transport(TransportKind::Tcp);
    let mut endpoint = builder.bind("127.0.0.1:0").unwrap();
    let peer = endpoint.peer(endpoint.local_addr()).unwrap();
    let len = parts as usize * PART;
    let grant = endpoint.grant(vec![1; len], .., Access::Read).unwrap();
    let mut whole = rxm::Buffer::from(vec![2; len]);
    let list: Vec<_> = (0..parts).map(|_| whole.split_to(PART)).collect();
    let start = processor_time();
    endpoint.read(peer, grant.key(), list, 0).unwrap();
    let done = endpoint
        .wait(Duration::from_secs(600))
        .unwrap()
        .ok()
        .unwrap();
    assert_eq!(done.len, len);
    processor_time() - start
}
