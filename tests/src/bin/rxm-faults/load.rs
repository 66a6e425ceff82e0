//! Many messages, and many peers.

use std::time::{Duration, Instant};

use rxm::TransportKind;
use rxm_tests::scenarios::ping;
use rxm_tests::{Crowd, Peer, Usage};

use crate::contestant::{Contestant, Library};
use crate::{Cell, no_answer, show_time};

const FLOOD: usize = 10_000;
const FLOOD_LEN: usize = 16 << 10;
/// Long enough for an endpoint to free what idle connections do not need.
const REST: Duration = Duration::from_secs(3);

fn resident_kib(peer: &Peer) -> f64 {
    Usage::of(peer.id()).resident as f64 / 1024.0
}

/// Messages that nobody receives, and behind them one that somebody waits for.
pub(crate) fn flood(contestant: &Contestant, patience: Duration) -> Vec<Cell> {
    let (mut sender, mut receiver) = (contestant.at_home(0), contestant.at_home(0));
    ping(&mut sender, &mut receiver);
    let before = resident_kib(&receiver);
    let awaited = receiver.post("recv tag=2 len=8");
    for _ in 0..FLOOD {
        _ = sender.post_for(receiver.address, &format!("send tag=1 len={FLOOD_LEN}"));
    }
    _ = sender.post_for(receiver.address, "send tag=2 len=8");
    let since = Instant::now();
    let arrival = match receiver.answer_by(awaited, since + patience) {
        Some(answer) if answer.verb() == "done" => "arrives".into(),
        Some(_) => "fails".into(),
        None => no_answer(since, patience),
    };
    let growth = (resident_kib(&receiver) - before) / 1024.0;
    let flood = format!("{FLOOD} unexpected messages of {} KiB", FLOOD_LEN >> 10);
    vec![
        (
            format!("{flood}: the receiver grows by"),
            format!("{growth:.1} MiB"),
        ),
        ("An awaited message behind them".into(), arrival),
    ]
}

pub(crate) fn crowds(contestant: &Contestant) -> Vec<Cell> {
    [100, 1000]
        .into_iter()
        .flat_map(|count| crowd(contestant, count))
        .collect()
}

/// The peers are endpoints of one process. The time ends when the server has a message from each.
fn crowd(contestant: &Contestant, count: usize) -> [Cell; 2] {
    let (mut server, mut first) = (contestant.at_home(0), contestant.at_home(0));
    // What the first connection and the first receives set up once is not a cost of each.
    let warm_up: Vec<_> = (0..count)
        .map(|_| server.post("recv tag=1 len=8"))
        .collect();
    for receive in warm_up {
        _ = first.post_for(server.address, "send tag=1 len=8");
        server.done(receive);
    }
    let receives: Vec<_> = (0..count)
        .map(|_| server.post("recv tag=1 len=8"))
        .collect();
    server.call("sync");
    let before = resident_kib(&server);

    // Endpoints of `tcp;ofi_rxm` are too large for so many to fit, so ours stand in for them.
    let speaks_rxm = !matches!(
        contestant.library,
        Library::Libfabric {
            provider: "tcp",
            ..
        }
    );
    let mut ours = speaks_rxm.then(|| Crowd::new(TransportKind::Tcp, count, server.address));
    let mut theirs = ours.is_none().then(|| {
        let mut peer = contestant.at_home(0);
        peer.call(&format!("crowd count={count}"));
        peer
    });
    let since = Instant::now();
    ours.as_mut().map(Crowd::rush);
    _ = theirs
        .as_mut()
        .map(|peer| peer.post_for(server.address, "rush"));
    for receive in receives {
        server.done(receive);
    }
    let time = since.elapsed();
    std::thread::sleep(REST);
    let each = (resident_kib(&server) - before) / count as f64;
    [
        (format!("{count} peers connect at once"), show_time(time)),
        (
            format!("Resident memory for each of {count} idle connections"),
            format!("{each:.1} KiB"),
        ),
    ]
}
