//! Every input in every state, against the table in `transitions.txt`.

use crate::support::{Map, host};
use rxm_cmap::{Action, Config, Reason};
use std::fmt::Write;
use std::time::Duration;

const NOW: Duration = Duration::ZERO;
/// The link that the state was built on, the accepted end of a self-connection, and a new link.
const OWN: u32 = 1;
const LOOPBACK: u32 = 2;
const NEW: u32 = 3;
const LIFE: u32 = 7;

/// An input. The peer is always in slot 0.
type Step = fn(&mut Map) -> Option<Result<u32, Reason>>;

/// A request from host 2, to us as host `local`.
fn request(map: &mut Map, link: u32, local: u8, incarnation: u32) -> Option<Result<u32, Reason>> {
    Some(map.request(link, host(2), host(local), incarnation, NOW))
}

fn event(deliver: impl FnOnce()) -> Option<Result<u32, Reason>> {
    deliver();
    None
}

const CONNECT: Step = |map| event(|| map.connect(0, NOW));
const DIALLED: Step = |map| event(|| map.dialled(0, OWN));
const REACHED: Step = |map| event(|| map.reached(OWN));
const CLOSED: Step = |map| event(|| map.closed(OWN, "reset", NOW));
const ESTABLISHED: Step = |map| event(|| map.established(OWN, LIFE));
const ACCEPT: Step = |map| request(map, OWN, 1, LIFE);
const ACCEPT_EARLIER_LIFE: Step = |map| request(map, 9, 1, LIFE + 1);
const ACCEPT_SELF: Step = |map| request(map, LOOPBACK, 2, LIFE);
const SHUTDOWN: Step = |map| event(|| map.shutdown());

const STATES: &[(&str, &[Step])] = &[
    ("idle", &[]),
    ("dialling", &[CONNECT, DIALLED]),
    ("reached", &[CONNECT, DIALLED, REACHED]),
    ("backing off", &[CONNECT, DIALLED, CLOSED]),
    ("accepting", &[ACCEPT]),
    ("accepting, wanted", &[ACCEPT, CONNECT]),
    ("connected", &[CONNECT, DIALLED, ESTABLISHED]),
    (
        "connected, having replaced the other life",
        &[ACCEPT_EARLIER_LIFE, ACCEPT, ESTABLISHED],
    ),
    ("dialling self", &[CONNECT, DIALLED, ACCEPT_SELF]),
    (
        "connected to self",
        &[CONNECT, DIALLED, ACCEPT_SELF, ESTABLISHED],
    ),
    ("shut down", &[SHUTDOWN]),
];

const INPUTS: &[(&str, Step)] = &[
    ("connect", CONNECT),
    ("request, peer higher", |map| request(map, NEW, 1, LIFE)),
    ("request, peer lower", |map| request(map, NEW, 3, LIFE)),
    ("request, self", |map| request(map, NEW, 2, LIFE)),
    ("request, other life", |map| request(map, NEW, 1, LIFE + 1)),
    ("request, no life", |map| request(map, NEW, 1, 0)),
    ("reached", REACHED),
    ("established", ESTABLISHED),
    ("rejected for now", |map| {
        event(|| map.rejected(OWN, Reason::AlreadyConnecting, "crossed", NOW))
    }),
    ("rejected for good", |map| {
        event(|| map.rejected(OWN, Reason::Refused, "no", NOW))
    }),
    ("closed", CLOSED),
    ("loopback closed", |map| {
        event(|| map.closed(LOOPBACK, "reset", NOW))
    }),
    ("disconnect", |map| event(|| map.disconnect(0, "ours"))),
    ("next deadline", |map| {
        event(|| map.timeout(map.next_deadline().unwrap_or(NOW)))
    }),
    ("shutdown", SHUTDOWN),
];

fn build(steps: &[Step]) -> Map {
    let mut map = Map::new(Config::default());
    map.addresses_mut().insert(host(2)).unwrap();
    for step in steps {
        step(&mut map);
        while map.poll_action().is_some() {}
    }
    map
}

fn describe(mut map: Map, input: Step) -> String {
    let before = map.status(0);
    let mut words = Vec::from_iter(input(&mut map).map(|verdict| match verdict {
        Ok(_) => "accept".to_owned(),
        Err(reason) => format!("reject {reason:?}"),
    }));
    words.extend(
        std::iter::from_fn(|| map.poll_action()).map(|action| match action {
            Action::Dial { .. } => "dial".to_owned(),
            Action::Close { link } => format!("close {link}"),
            Action::Connected { link, .. } => format!("connected on {link}"),
            Action::Lost { cause, .. } => format!("lost {cause:?}"),
        }),
    );
    if map.status(0) != before {
        words.push(format!("now {:?}", map.status(0)));
    }
    if words.is_empty() {
        "-".to_owned()
    } else {
        words.join(", ")
    }
}

#[test]
fn every_state_and_input_does_what_the_table_says() {
    let mut table = String::new();
    for (state, steps) in STATES {
        writeln!(table, "{state}").unwrap();
        for (name, input) in INPUTS {
            writeln!(table, "  {name:22}{}", describe(build(steps), *input)).unwrap();
        }
    }
    assert!(
        table == include_str!("transitions.txt"),
        "the table is now:\n{table}"
    );
}

#[test]
fn events_for_unknown_links_change_nothing() {
    for (state, steps) in STATES {
        let outcome = describe(build(steps), |map| {
            map.reached(NEW);
            map.established(NEW, LIFE);
            map.rejected(NEW, Reason::Refused, "no", NOW);
            event(|| map.closed(NEW, "reset", NOW))
        });
        assert_eq!(outcome, "-", "{state}");
    }
}

#[test]
fn the_tie_break_compares_addresses_as_numbers_and_then_ports() {
    for (lower, higher) in [
        ("10.0.0.255:9000", "10.0.1.0:1"),
        ("10.0.0.1:255", "10.0.0.1:256"),
        ("[::ffff:10.0.0.1]:9", "10.0.0.2:9"),
        ("[2001:db8::ff]:9", "[2001:db8::100]:9"),
        ("[fe80::1%9]:1", "[fe80::1%2]:2"),
    ] {
        let accepts = |peer: &str, local: &str| {
            let (peer, local) = (peer.parse().unwrap(), local.parse().unwrap());
            let mut map = Map::new(Config::default());
            map.addresses_mut().insert(peer).unwrap();
            map.connect(0, NOW);
            map.request(NEW, peer, local, LIFE, NOW).is_ok()
        };
        assert!(
            accepts(higher, lower) && !accepts(lower, higher),
            "{lower} and {higher}"
        );
    }
}
