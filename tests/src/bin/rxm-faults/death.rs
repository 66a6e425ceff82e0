//! Peers that die, are cut off, or come back.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use rxm_tests::scenarios::{Waiting, ping};
use rxm_tests::{Condition, Network, Operation, Peer};

use crate::contestant::Contestant;
use crate::{Cell, no_answer, show_time};

/// Long enough for socket buffers to fill, and for everything else to be acknowledged.
const SETTLING: Duration = Duration::from_secs(1);

/// A survivor on one host that waits for a victim on the other.
struct Vigil {
    waiting: Waiting,
    survivor: Peer,
    victim: Peer,
    operation: Operation,
}

fn keep_vigils(contestant: &Contestant, network: &Network) -> [Vigil; 3] {
    let vigils = Waiting::ALL.map(|waiting| {
        let start = |host| network.start(host, &contestant.command(network.address(host), 0));
        let (mut survivor, mut victim) = (start(0), start(1));
        ping(&mut victim, &mut survivor);
        ping(&mut survivor, &mut victim);
        victim.tell("pause");
        victim.call("sync");
        let operation = waiting.begin(&mut survivor, victim.address);
        Vigil {
            waiting,
            survivor,
            victim,
            operation,
        }
    });
    std::thread::sleep(SETTLING);
    vigils
}

impl Vigil {
    fn outcome(mut self, fault: &str, since: Instant, patience: Duration) -> Cell {
        let figure = match self.survivor.answer_by(self.operation, since + patience) {
            Some(answer) if answer.verb() == "failed" => {
                format!("error after {}", show_time(since.elapsed()))
            }
            Some(_) => format!("**success** after {}", show_time(since.elapsed())),
            None => no_answer(patience),
        };
        (format!("{fault}: {}", self.waiting), figure)
    }
}

pub(crate) fn kill(contestant: &Contestant, network: &Network, patience: Duration) -> Vec<Cell> {
    let kill = |vigil: Vigil| {
        let since = Instant::now();
        vigil.victim.signal(Signal::KILL);
        vigil.outcome("Peer killed", since, patience)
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
            |vigil: Vigil| scope.spawn(move || vigil.outcome("Host cut off", since, patience));
        vigils.map(watch).map(|thread| thread.join().unwrap())
    });
    network.set(1, Condition::Sound);
    cells.into()
}

/// From the moment that the successor listens, a message is sent again after each error.
pub(crate) fn restart(contestant: &Contestant, patience: Duration) -> Vec<Cell> {
    let (mut survivor, mut victim) = (contestant.on_loopback(0), contestant.on_loopback(0));
    ping(&mut survivor, &mut victim);
    let address = victim.address;
    drop(victim);
    let mut successor = contestant.on_loopback(address.port());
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
        None => no_answer(patience),
    };
    vec![("Peer restarted: a message reaches it".into(), figure)]
}
