//! Multi-receive, claim and discard.

use super::{ONE_OF_EACH, ping, send};
use crate::Peer;

/// One buffer takes a message of each protocol, and comes back once less than its minimum is free.
pub fn multi_receive(from: &mut Peer, to: &mut Peer) {
    let lens = [&[8], &ONE_OF_EACH[..], &[64]].concat();
    let room = lens.iter().sum::<usize>() + 63;
    let buffer = to.post(&format!("multi len={room}"));
    to.call("sync");
    for len in lens {
        let (payload, sent) = send(from, to, len, "");
        payload.assert_received(&to.expect(buffer, "part"));
        from.done(sent);
    }
    to.done(buffer);
    // It would have fitted.
    let (payload, sent) = send(from, to, 8, "");
    payload.assert_received(&to.call("recv len=8"));
    from.done(sent);
}

/// A message that a peek claimed is received whole.
pub fn claim(from: &mut Peer, to: &mut Peer) {
    let [eager, segmented, rendezvous] = ONE_OF_EACH;
    // libfabric 1.17 claims only the first segment.
    let segmented = (!to.is_old_libfabric()).then_some(segmented);
    for len in [eager, rendezvous].into_iter().chain(segmented) {
        let (payload, sent) = send(from, to, len, "tag=4");
        payload.assert_received(&to.call(&format!("claim tag=4 len={len}")));
        from.done(sent);
    }
}

/// A discarded message lets its sender finish, and the next with its tag arrives in its place.
pub fn discard(from: &mut Peer, to: &mut Peer) {
    // libfabric answers no rendezvous that it discards, and mishandles discarded segments.
    let protocols = if to.is_libfabric() { 1 } else { 3 };
    for &len in &ONE_OF_EACH[..protocols] {
        let (_, unwanted) = send(from, to, len, "tag=5");
        let (payload, wanted) = send(from, to, len, "tag=5");
        to.call("discard tag=5 len=0");
        from.done(unwanted);
        payload.assert_received(&to.call(&format!("recv tag=5 len={len}")));
        from.done(wanted);
    }
    ping(from, to);
}
