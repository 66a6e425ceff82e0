//! Legal packets at moments that libfabric's own receiver gets wrong, over TCP.

use rxm_wire::tcp::FrameKind;
use rxm_wire::{Message, Packet, RemoteBuffer, SegmentKind};

use super::malformed::{atomic_read_of, segment};
use super::{ONE_OF_EACH, Payload, ping};
use crate::puppet::Puppet;
use crate::{Operation, Peer, Setup};

/// Two peers give their messages the same id, and finish in the other order. `setup` has the
/// sender write.
pub fn equal_message_ids(setup: &Setup) {
    let mut judged = setup.rxm();
    let (conn_id, msg_id) = (0, 1);
    let transfers = [(); 2].map(|()| {
        let (mut puppet, payload) = (Puppet::connect(&judged), Payload::new(1000));
        let receive = judged.post_for(puppet.address(), "recv tag=1 len=1000");
        let (addr, len, key) = (0, 1000, 1);
        puppet.send(Packet::Rendezvous {
            message: puppet.message(1, payload.len),
            msg_id,
            buffers: RemoteBuffer { addr, len, key }.into(),
        });
        match Packet::parse(&puppet.receive()).unwrap() {
            Packet::WriteTargets { buffers, .. } => (puppet, payload, receive, buffers),
            other => panic!("{other:?} asks for no write"),
        }
    });
    for (mut puppet, payload, receive, targets) in transfers.into_iter().rev() {
        assert!(puppet.send_frame(FrameKind::Write(targets), &payload.bytes()));
        puppet.send(Packet::WriteDone { conn_id, msg_id });
        payload.assert_received(&judged.done(receive));
    }
    judged.assert_settled();
}

/// A packet that bears another connection's index still counts as its sender's.
pub fn another_connections_index(setup: &Setup) {
    let mut judged = setup.rxm();
    let (other, mut sender) = (Puppet::connect(&judged), Puppet::connect(&judged));
    for conn_id in [other.conn_id, u32::MAX] {
        let receive = judged.post_for(sender.address(), "recv tag=1 len=8");
        let (payload, message) = (Payload::new(8), sender.message(1, 8));
        let message = Message { conn_id, ..message };
        sender.send(Packet::Eager(message, &payload.bytes()));
        payload.assert_received(&judged.done(receive));
    }
}

/// A rendezvous is announced without leftovers of earlier packets, and answered only once.
pub fn a_second_reply(setup: &Setup) {
    let mut judged = setup.rxm();
    let mut puppet = Puppet::connect(&judged);
    let mut send = |len: usize| {
        let command = format!("send tag=7 data=7 {}", Payload::new(len));
        (
            judged.post_for(puppet.address(), &command),
            puppet.receive(),
        )
    };
    let ((small, _), (large, announcement)) = (send(1000), send(ONE_OF_EACH[2]));
    let Ok(Packet::Rendezvous { msg_id, .. }) = Packet::parse(&announcement) else {
        panic!("a large message was not announced");
    };
    let conn_id = puppet.conn_id;
    puppet.send(Packet::ReadDone { conn_id, msg_id });
    judged.done(small);
    judged.done(large);

    let waiting = watch(&mut judged, &puppet);
    puppet.send(Packet::ReadDone { conn_id, msg_id });
    judged.fails(waiting, "Protocol", "no announced message");
    judged.assert_settled();
}

/// A message whose sender goes between two segments fails its receive, posted before or after.
pub fn loss_between_segments(setup: &Setup) {
    let mut judged = setup.rxm();
    for posted_first in [true, false] {
        let mut puppet = Puppet::connect(&judged);
        let early = posted_first.then(|| judged.post("recv tag=1 len=8"));
        let waiting = watch(&mut judged, &puppet);
        assert!(puppet.send_frame(FrameKind::Packet, &segment(SegmentKind::First, 4)));
        drop(puppet);
        judged.fails(waiting, "Disconnected", "");
        let receive = early.unwrap_or_else(|| judged.post("recv tag=1 len=8"));
        judged.fails(receive, "Disconnected", "");
    }
    judged.assert_settled();
}

/// A peer that keeps asking and never reads the answers is dropped.
pub fn unread_answers(setup: &Setup) {
    const LEN: u64 = 16000;
    let mut judged = setup.rxm();
    let grant = judged.call(&format!("grant len={LEN} seed=1"));
    let (addr, len, key) = (grant.get("address"), LEN, grant.get("key"));
    let request = atomic_read_of(RemoteBuffer { addr, len, key }.into());
    let mut puppet = Puppet::connect(&judged);
    let waiting = watch(&mut judged, &puppet);
    // Twice the limit, since the sockets hold some.
    for _ in 0..(128 << 20) / LEN {
        if !puppet.send_frame(FrameKind::Packet, &request) {
            break;
        }
    }
    judged.fails(waiting, "LimitExceeded", "unread");
    ping(&mut setup.rxm(), &mut judged);
}

/// Posts a receive that only the loss of the connection will complete.
pub(super) fn watch(judged: &mut Peer, puppet: &Puppet) -> Operation {
    let receive = judged.post_for(puppet.address(), "recv tag=2 len=8");
    judged.call("sync");
    receive
}
