//! Links that send and do not receive.

use rxm_transport::{Link, Transport, TransportKind};

use super::Network;
use super::packets::fill;
use super::side::{MAX_PACKET, Pair, Seen, pattern};

/// A link that `b` has paused with a packet unread, unless the transport says that it cannot.
fn paused(network: Network) -> Option<(Pair, Link, Link)> {
    let (mut pair, ab, ba) = Pair::linked(network);
    let can = pair.b.transport.pause(ba, true);
    assert_eq!(can, ba.kind() != TransportKind::Verbs);
    pair.a.send(ab, b"unread");
    can.then_some((pair, ab, ba))
}

pub(crate) fn a_paused_link_holds_its_peer_back(network: Network) {
    let Some((mut pair, ab, ba)) = paused(network) else {
        return;
    };
    let count = fill(&mut pair.a, ab);
    pair.b.fall_asleep();
    assert!(pair.b.log.packets.is_empty());
    assert!(pair.b.transport.pause(ba, false));
    pair.until(|pair| pair.b.log.packets.len() > count);
    let received = pair.b.log.packets.drain(1..).map(|(_, packet)| packet);
    assert!(received.eq((0..count).map(|number| pattern(number, MAX_PACKET))));
}

pub(crate) fn a_paused_link_sends_and_sleeps(network: Network) {
    let Some((mut pair, _, ba)) = paused(network) else {
        return;
    };
    let count = fill(&mut pair.b, ba);
    super::sleep::while_b_sleeps(&mut pair, |pair| {
        pair.b.log.saw(ba, &Seen::Ready) && pair.a.log.packets.len() == count
    });
    assert!(pair.b.log.packets.is_empty());
}

pub(crate) fn a_hang_up_waits_behind_a_pause(network: Network) {
    let Some((mut pair, ab, ba)) = paused(network) else {
        return;
    };
    pair.a.transport.close(ab);
    pair.b.fall_asleep();
    assert!(pair.b.log.is_up(ba) && pair.b.log.packets.is_empty());
    pair.b.transport.pause(ba, false);
    pair.wait(|pair| pair.b.log.closed(ba));
    assert_eq!(pair.b.log.packets, [(ba, b"unread".to_vec())]);
}

pub(crate) fn a_failed_send_ends_a_paused_link(network: Network) {
    let Some((mut pair, ab, ba)) = paused(network) else {
        return;
    };
    pair.a.transport.close(ab);
    pair.wait(|pair| {
        pair.b.queue(ba, b"anyone?", false);
        pair.b.transport.flush(ba);
        pair.b.log.closed(ba)
    });
    assert_eq!(pair.b.log.packets, [(ba, b"unread".to_vec())]);
}
