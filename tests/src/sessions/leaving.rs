//! What an endpoint has accepted still arrives after it is dropped, or its process has ended.

use std::time::Duration;

use rxm::Endpoint;

use super::{DATA, bind, builder, greet, receive_patterns};
use crate::{Setup, pattern};

const LEN: usize = 1 << 10;
/// How long the receivers compute while their senders leave.
const COMPUTING: Duration = Duration::from_secs(3);

/// Senders leave in each way while their receivers compute. `copies` is how many messages those
/// send that get no completions.
pub fn loses_nothing(setups: &[Setup], copies: u64) {
    std::thread::scope(|scope| {
        let mut receivers = Vec::new();
        for setup in setups {
            for has_polled in [false, true] {
                receivers.push((drop_after_copies(setup, copies, has_polled), copies));
            }
            receivers.push((drop_after_completions(setup, 255), 255));

            let (receiver, mut process) = (bind(setup, builder(setup)), setup.rxm());
            for seed in 0..copies {
                let command = format!("inject tag={} len={LEN} seed={seed}", DATA.0);
                _ = process.post_for(receiver.local_addr(), &command);
            }
            scope.spawn(move || process.finish());
            receivers.push((receiver, copies));
        }
        std::thread::sleep(COMPUTING);
        for (mut receiver, count) in receivers {
            receive_patterns(&mut receiver, count, LEN);
            // The sender waits for its last acknowledgement.
            assert!(receiver.close(crate::peer::PATIENCE).unconfirmed.is_empty());
        }
    });
}

/// Returns the receiver. This thread owns it, so a drop that waited for it would never return.
fn drop_after_copies(setup: &Setup, count: u64, has_polled: bool) -> Endpoint {
    let [mut sender, mut receiver] = [(); 2].map(|()| bind(setup, builder(setup)));
    let peer = sender.peer(receiver.local_addr()).unwrap();
    if has_polled {
        greet(&mut sender, peer, &mut receiver);
    }
    for seed in 0..count {
        sender
            .send_copy(peer, DATA, &pattern::bytes(seed, LEN))
            .unwrap();
    }
    receiver
}

/// Likewise, after as many sends have completed as can without the receiver.
fn drop_after_completions(setup: &Setup, count: u64) -> Endpoint {
    let [mut sender, mut receiver] = [(); 2].map(|()| bind(setup, builder(setup)));
    let peer = sender.peer(receiver.local_addr()).unwrap();
    greet(&mut sender, peer, &mut receiver);
    for seed in 0..count {
        sender
            .send(peer, DATA, pattern::bytes(seed, LEN), seed)
            .unwrap();
    }
    sender.wait(crate::peer::PATIENCE).unwrap().ok().unwrap();
    while let Ok(sent) = sender.wait(Duration::from_millis(100)) {
        sent.ok().unwrap();
    }
    receiver
}
