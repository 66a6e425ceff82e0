//! Peers that die, are cut off, or come back.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use rxm_tests::scenarios::{Vigil, Waiting, ping};
use rxm_tests::{Condition, Network};

use crate::contestant::Contestant;
use crate::{Cell, no_answer, show_time};

/// Long enough for socket buffers to fill, and for everything else to be acknowledged.
const SETTLING: Duration = Duration::from_secs(1);
const EMULATED_SETTLING: Duration = Duration::from_secs(10);

/// Survivors on one host, that wait in every way for victims on the other.
fn keep_vigils(contestant: &Contestant, network: &Network) -> [Vigil; 3] {
    let vigils = Waiting::ALL.map(|waiting| {
        let start = |host| network.start(host, &contestant.command(network.address(host), 0));
        let (mut survivor, mut victim) = (start(0), start(1));
        ping(&mut victim, &mut survivor);
        ping(&mut survivor, &mut victim);
        Vigil::new(waiting, survivor, victim)
    });
    std::thread::sleep(match contestant.on_verbs {
        true => EMULATED_SETTLING,
        false => SETTLING,
    });
    vigils
}

fn outcome(mut vigil: Vigil, fault: &str, since: Instant, patience: Duration) -> Cell {
    let figure = match vigil.survivor.answer_by(vigil.operation, since + patience) {
        Some(answer) if answer.verb() == "failed" => {
            format!("error after {}", show_time(since.elapsed()))
        }
        Some(_) => format!("**success** after {}", show_time(since.elapsed())),
        None => no_answer(since, patience),
    };
    (format!("{fault}: {}", vigil.waiting), figure)
}

pub(crate) fn kill(contestant: &Contestant, network: &Network, patience: Duration) -> Vec<Cell> {
    let kill = |vigil: Vigil| {
        let since = Instant::now();
        vigil.other.signal(Signal::KILL);
        outcome(vigil, "Peer killed", since, patience)
    };
    keep_vigils(contestant, network).map(kill).into()
}

pub(crate) fn partition(
    contestant: &Contestant,
    network: &mut Network,
    patience: Duration,
) -> Vec<Cell> {
    let vigils = keep_vigils(contestant, network);
    network.set(1, Condition::Losing(100));
    let since = Instant::now();
    let cells = std::thread::scope(|scope| {
        let watch =
            |vigil: Vigil| scope.spawn(move || outcome(vigil, "Host cut off", since, patience));
        vigils.map(watch).map(|thread| thread.join().unwrap())
    });
    network.set(1, Condition::Sound);
    cells.into()
}

/// From the moment that the successor listens, a message is sent again after each error.
pub(crate) fn restart(contestant: &Contestant, patience: Duration) -> Vec<Cell> {
    let (mut survivor, mut victim) = (contestant.at_home(0), contestant.at_home(0));
    ping(&mut survivor, &mut victim);
    let address = victim.address;
    drop(victim);
    let mut successor = contestant.at_home(address.port());
    let receive = successor.post("recv tag=1 len=8");
    let since = Instant::now();
    let deadline = since + patience;
    let mut send = || {
        let send = survivor.post_for(address, "send tag=1 len=8");
        survivor.answer_by(send, deadline)
    };
    while Instant::now() < deadline && send().is_some_and(|answer| answer.verb() == "failed") {}
    let figure = match successor.answer_by(receive, deadline) {
        Some(_) => show_time(since.elapsed()),
        None => no_answer(since, patience),
    };
    vec![("Peer restarted: a message reaches it".into(), figure)]
}
