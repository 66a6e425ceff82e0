//! Packets: their order, joining, and a sender that has to wait.

use rxm_transport::{Idle, Link, Transport, TransportKind};

use super::Network;
use super::side::{MAX_PACKET, Pair, Seen, Side, eventually, pattern};

/// Queues from `packets[*sent..]` while there is room, then flushes.
fn send_some(side: &mut Side, link: Link, packets: &[Vec<u8>], sent: &mut usize, joinable: bool) {
    *sent += packets[*sent..]
        .iter()
        .take_while(|packet| side.queue(link, packet, joinable))
        .count();
    side.transport.flush(link);
}

fn received(side: &Side) -> impl Iterator<Item = &Vec<u8>> {
    side.log.packets.iter().map(|(_, packet)| packet)
}

pub(crate) fn every_size_arrives_in_order_both_ways(network: Network) {
    let (mut pair, ab, ba) = Pair::linked(network);
    let sizes = (1..300)
        .chain([1023, 1024, 4096, 8191])
        .chain(MAX_PACKET - 24..=MAX_PACKET);
    let packets: Vec<_> = sizes.map(|len| pattern(len, len)).collect();
    let (mut from_a, mut from_b) = (0, 0);
    pair.until(|pair| {
        send_some(&mut pair.a, ab, &packets, &mut from_a, false);
        send_some(&mut pair.b, ba, &packets, &mut from_b, false);
        pair.a.log.packets.len().min(pair.b.log.packets.len()) >= packets.len()
    });
    assert!(received(&pair.a).eq(&packets) && received(&pair.b).eq(&packets));
}

pub(crate) fn packets_sent_in_place_keep_their_order_past_a_slow_reader(network: Network) {
    let (mut pair, ab, _) = Pair::linked(network);
    let len = |number: usize| [MAX_PACKET, 64 + number, MAX_PACKET - number][number % 3];
    let packets = Vec::from_iter((0..1000).map(|number| pattern(number, len(number))));
    let halves = Vec::from_iter(packets.iter().map(|it| [&it[..64], &it[64..]]));
    let mut sent = 0;
    pair.until(|pair| {
        while sent < packets.len() {
            let run = &halves[sent..packets.len().min(sent + 1 + sent % 11)];
            sent += match pair.a.transport.send_in_place(ab, run, None) {
                0 if pair.a.queue(ab, &packets[sent], false) => 1,
                0 => break,
                taken => taken,
            };
        }
        pair.a.transport.flush(ab);
        pair.b.log.packets.len() >= packets.len()
    });
    assert!(received(&pair.b).eq(&packets));
}

pub(crate) fn postponed_packets_keep_their_order_and_their_reader_awake(network: Network) {
    let (mut pair, ab, ba) = Pair::linked(network);
    let (other_ab, other_ba) = pair.link();
    let packets = Vec::from_iter((0..300).map(|number| pattern(number, MAX_PACKET - number)));
    let (mut sent, mut other_sent) = (0, 0);
    pair.b.log.postpones = true;
    eventually(|| {
        send_some(&mut pair.a, ab, &packets, &mut sent, false);
        send_some(&mut pair.a, other_ab, &packets, &mut other_sent, false);
        pair.a.poll();
        let before = (pair.b.log.shown, pair.b.log.packets.len());
        pair.b.poll();
        if pair.b.log.shown > before.0 && pair.b.log.packets.len() == before.1 {
            assert_eq!(pair.b.transport.arm(), Idle::Busy);
            pair.b.kept_house = None;
        }
        (pair.b.log.packets.len() >= 2 * packets.len()).then_some(())
    });
    for link in [ba, other_ba] {
        let on_link = pair.b.log.packets.iter().filter(|it| it.0 == link);
        assert!(on_link.map(|it| &it.1).eq(&packets));
    }
    assert_eq!(pair.b.log.shown > 0, ba.kind() == TransportKind::Tcp);
}

pub(crate) fn joined_packets_keep_their_bytes_and_limit(network: Network) {
    let (mut pair, ab, _) = Pair::linked(network);
    let parts: Vec<_> = (0..2000).map(|number| pattern(number, 20)).collect();
    let mut sent = 0;
    pair.until(|pair| {
        send_some(&mut pair.a, ab, &parts, &mut sent, true);
        received(&pair.b).map(Vec::len).sum::<usize>() >= 2000 * 20
    });
    assert!(received(&pair.b).flatten().eq(parts.iter().flatten()));
    assert!(received(&pair.b).all(|packet| packet.len() <= MAX_PACKET && packet.len() % 20 == 0));

    pair.b.log.packets.clear();
    let apart = [(b"one", true), (b"two", false), (b"end", true)];
    for (packet, joinable) in apart {
        pair.until(|pair| pair.a.queue(ab, packet, joinable));
    }
    pair.a.transport.flush(ab);
    pair.until(|pair| received(&pair.b).any(|packet| packet.ends_with(b"end")));
    assert!(received(&pair.b).eq(apart.map(|(packet, _)| packet)));
}

/// Sends until there is no room, with no flush and no poll. Returns how many packets were taken.
pub(crate) fn fill(side: &mut Side, link: Link) -> usize {
    let turned_down =
        (0..100_000).find(|&number| !side.queue(link, &pattern(number, MAX_PACKET), false));
    turned_down.expect("the queue has no bound")
}

pub(crate) fn a_stalled_sender_is_told_when_to_go_on(network: Network) {
    let (mut pair, ab, _) = Pair::linked(network);
    let count = fill(&mut pair.a, ab);
    pair.until(|pair| pair.a.log.saw(ab, &Seen::Ready));
    pair.until(|pair| pair.a.queue(ab, &pattern(count, MAX_PACKET), false));
    pair.a.transport.flush(ab);
    pair.until(|pair| pair.b.log.packets.len() > count);
    assert!(
        received(&pair.b)
            .cloned()
            .eq((0..=count).map(|number| pattern(number, MAX_PACKET)))
    );
}

pub(crate) fn a_flush_that_ends_a_stall_is_followed_by_ready(network: Network) {
    let (mut pair, ab, _) = Pair::linked(network);
    pair.a.send(ab, b"first");
    pair.until(|pair| pair.b.log.packets.len() == 1);
    fill(&mut pair.a, ab);
    pair.b.poll();
    pair.a.transport.flush(ab);
    pair.until(|pair| pair.a.log.saw(ab, &Seen::Ready));
}

pub(crate) fn drained_packets_outlive_a_close(network: Network) {
    let (mut pair, ab, ba) = Pair::linked(network);
    // The closer leaves something unread and the other side goes on sending, which resets TCP.
    pair.a.send(ab, b"first");
    pair.until(|pair| pair.b.log.packets.len() == 1);
    pair.a.send(ab, b"last words");
    pair.a.wait(|a| {
        std::thread::yield_now();
        a.transport.drain(ab).then_some(())
    });
    pair.b.send(ba, b"unread");
    pair.a.transport.close(ab);
    for _ in 0..3 {
        pair.b.queue(ba, b"too late", false);
        pair.b.transport.flush(ba);
    }
    pair.wait(|pair| pair.b.log.closed(ba));
    assert!(received(&pair.b).eq([&b"first"[..], b"last words"]));
}

pub(crate) fn many_links_are_all_served(network: Network) {
    let mut pair = Pair::new(network);
    let links: Vec<_> = (0..20).map(|_| pair.link()).collect();
    for (number, &(ab, _)) in links.iter().enumerate().skip(1) {
        pair.a.send(ab, &[number as u8]);
    }
    // One link that never falls silent must not keep the others waiting.
    pair.until(|pair| {
        pair.a.queue(links[0].0, &[0], false);
        pair.a.transport.flush(links[0].0);
        pair.b.log.packets.retain(|(link, _)| *link != links[0].1);
        pair.b.log.packets.len() == links.len() - 1
    });
    for (link, packet) in &pair.b.log.packets {
        assert_eq!(*link, links[usize::from(packet[0])].1);
    }
}
