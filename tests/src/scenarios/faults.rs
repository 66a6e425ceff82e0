//! Peers that die, refuse or disagree. The peer that is judged is always on rxm.

use super::{ONE_OF_EACH, ping, send};
use crate::{Line, Operation, Peer, Setup};

#[track_caller]
fn failure(peer: &mut Peer, operation: Operation, kind: &str) -> Line {
    let answer = peer.expect(operation, "failed");
    assert_eq!(answer.get::<String>("kind"), kind, "{answer:?}");
    answer
}

/// When `victim` dies, whatever waited on it fails, what it had sent is still delivered, and
/// another peer carries on. A new process at its address is then reached as before.
pub fn death(setup: &Setup, mut victim: Peer) {
    let [eager, segmented, rendezvous] = ONE_OF_EACH;
    let (mut survivor, mut bystander) = (setup.rxm(), setup.rxm());
    let address = victim.address;

    let unasked = [eager, if victim.is_old_tcp() { 8 } else { segmented }];
    let arrived = unasked.map(|len| send(&mut victim, &survivor, len, "tag=1").0);
    let (_, unmatched_send) = send(&mut survivor, &victim, rendezvous, "tag=2");
    let directed_receive = survivor.post_for(address, "recv tag=3 len=8");
    let (spared, spared_send) = send(&mut survivor, &bystander, rendezvous, "tag=4");
    ping(&mut victim, &mut survivor);
    ping(&mut survivor, &mut victim);
    drop(victim);

    failure(&mut survivor, unmatched_send, "Disconnected");
    failure(&mut survivor, directed_receive, "Disconnected");
    for payload in arrived {
        payload.assert_received(&survivor.call(&format!("recv tag=1 len={segmented}")));
    }
    spared.assert_received(&bystander.call(&format!("recv tag=4 len={rendezvous}")));
    survivor.done(spared_send);

    let mut successor = setup.rxm_on_port(address.port()).unwrap();
    ping(&mut survivor, &mut successor);
    survivor.assert_settled();
}

/// A receive that is in the middle of a rendezvous when the sender dies fails.
pub fn death_during_rendezvous(setup: &Setup, mut victim: Peer) {
    let mut survivor = setup.rxm();
    let len = ONE_OF_EACH[2];
    let _never_done = send(&mut victim, &survivor, len, "tag=1");
    ping(&mut victim, &mut survivor);
    // The survivor learns of the death only after it has matched the message.
    survivor.tell("pause");
    survivor.call("sync");
    drop(victim);
    let receive = survivor.post(&format!("recv tag=1 len={len}"));
    survivor.tell("resume");
    failure(&mut survivor, receive, "Disconnected");
    survivor.assert_settled();
}

/// `other` has the default eager limit. A peer with another one is refused, and told what to check.
pub fn another_eager_limit(setup: &Setup, other: &mut Peer) {
    let odd_setup = Setup {
        eager_limit: 8192,
        ..*setup
    };
    let mut odd = odd_setup.rxm();
    let (_, refused) = send(&mut odd, other, 8, "tag=1");
    let answer = failure(&mut odd, refused, "Refused");
    assert!(answer.0.contains("eager limit"), "{answer:?}");

    ping(&mut odd, &mut odd_setup.rxm());
    ping(&mut setup.rxm(), other);
    odd.assert_settled();
}

/// A send to an address where nothing listens any more fails.
pub fn nobody_listens(setup: &Setup) {
    let mut sender = Setup {
        connect_timeout: 1,
        ..*setup
    }
    .rxm();
    let gone = setup.rxm().address;
    let sent = sender.post_for(gone, "send len=8 seed=1");
    failure(&mut sender, sent, "Refused");
    sender.assert_settled();
}
