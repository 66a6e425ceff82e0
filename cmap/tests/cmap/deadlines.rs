//! Routes, pauses and the two time limits.

use crate::support::{Map, host};
use rxm_cmap::{Action, Config, Loss, Reason, Status};
use std::time::Duration;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A map that wants slot 0, with a connect timeout of 6 s and a busy timeout of 600 s.
fn connecting(routes: u8, seed: u64) -> Map {
    let mut map = Map::new(
        Config::default()
            .routes(routes)
            .connect_timeout(seconds(6))
            .seed(seed),
    );
    map.addresses_mut().insert(host(2)).unwrap();
    map.connect(0, Duration::ZERO);
    map
}

/// The time and route of each dial, and when and why the map gave up.
type History = (Vec<(Duration, u8)>, Duration, Loss<&'static str>);

/// Runs from `now` until the loss, letting `answer` react to each dial's link and route.
fn run(mut map: Map, mut now: Duration, answer: impl Fn(&mut Map, u32, u8, Duration)) -> History {
    let mut dials = Vec::new();
    loop {
        match map.poll_action() {
            Some(Action::Dial { route, .. }) => {
                dials.push((now, route));
                let link = 100 + dials.len() as u32;
                map.dialled(0, link);
                answer(&mut map, link, route, now);
            }
            Some(Action::Lost { cause, .. }) => return (dials, now, cause),
            Some(_) => {}
            None => {
                now = map
                    .next_deadline()
                    .expect("an attempt always has a deadline");
                map.timeout(now);
            }
        }
    }
}

fn nobody_listens(map: &mut Map, link: u32, route: u8, now: Duration) {
    map.closed(
        link,
        ["no segment", "no device", "refused"][route as usize],
        now,
    );
}

/// Answers the first dial with link 1.
fn dialled(mut map: Map) -> Map {
    assert!(matches!(map.poll_action(), Some(Action::Dial { .. })));
    map.dialled(0, 1);
    map
}

#[test]
fn refusals_walk_the_routes_at_once_and_back_off_until_the_deadline() {
    let (dials, end, loss) = run(connecting(3, 0), Duration::ZERO, nobody_listens);
    assert_eq!(
        (end, loss),
        (seconds(6), Loss::Unreachable(Some("refused")))
    );
    let mut ceiling = Duration::from_millis(4);
    for (round, next) in dials.chunks(3).zip(dials.chunks(3).skip(1)) {
        let began = round[0].0;
        assert_eq!(round, [(began, 0), (began, 1), (began, 2)]);
        assert!((ceiling / 2..=ceiling).contains(&(next[0].0 - began)));
        ceiling = (ceiling * 2).min(Duration::from_millis(250));
    }
}

#[test]
fn the_seed_decides_the_pauses() {
    let dials = |seed| run(connecting(1, seed), Duration::ZERO, nobody_listens).0;
    assert_eq!(dials(1), dials(1));
    assert_ne!(dials(1), dials(2));
}

#[test]
fn silent_routes_share_the_deadline() {
    let (dials, end, loss) = run(connecting(3, 0), Duration::ZERO, |_, _, _, _| {});
    assert_eq!(dials, [(seconds(0), 0), (seconds(2), 1), (seconds(4), 2)]);
    assert_eq!((end, loss), (seconds(6), Loss::Unreachable(None)));
}

#[test]
fn a_listener_that_does_not_poll_gets_the_long_limit() {
    let history = run(connecting(3, 0), Duration::ZERO, |map, link, _, _| {
        map.reached(link)
    });
    assert_eq!(
        history,
        (vec![(seconds(0), 0)], seconds(600), Loss::Unanswered)
    );
}

#[test]
fn time_spent_waiting_for_a_busy_listener_is_not_charged() {
    let mut map = dialled(connecting(1, 0));
    map.reached(1);
    map.rejected(1, Reason::AlreadyConnecting, "crossed", seconds(100));
    let (_, end, _) = run(map, seconds(100), nobody_listens);
    assert_eq!(end, seconds(106));
}

#[test]
fn a_peer_that_always_says_already_connecting_ends_in_an_error() {
    let (_, end, loss) = run(connecting(1, 0), Duration::ZERO, |map, link, _, now| {
        map.reached(link);
        map.rejected(link, Reason::AlreadyConnecting, "crossed", now);
    });
    assert_eq!(
        (end, loss),
        (seconds(6), Loss::Unreachable(Some("crossed")))
    );
}

#[test]
fn a_program_that_seldom_polls_gets_sixteen_polls_and_then_its_error() {
    let mut map = dialled(connecting(1, 0));
    for poll in 1..=16 {
        assert_eq!(map.status(0), Status::Dialling);
        map.timeout(seconds(10 * poll));
    }
    assert_eq!(map.status(0), Status::Idle);
}

#[test]
fn the_other_routes_get_their_turn_after_our_absence() {
    let mut map = dialled(connecting(2, 0));
    map.closed(1, "no segment", seconds(60));
    let (dials, end, _) = run(map, seconds(60), |_, _, _, _| {});
    assert_eq!(dials, [(seconds(60), 1)]);
    assert_eq!(end, seconds(66) - seconds(6) / 16);
}

#[test]
fn endless_timeouts_do_not_overflow() {
    let mut map = Map::new(Config::default().routes(2).connect_timeout(Duration::MAX));
    map.addresses_mut().insert(host(2)).unwrap();
    map.connect(0, seconds(1));
    map.dial_failed(0, "no segment", seconds(2));
    assert_eq!(map.status(0), Status::Dialling);
    assert!(map.next_deadline() > Some(seconds(1 << 50)));
}

#[test]
fn a_connected_peer_that_keeps_asking_gets_a_new_connection() {
    let accepted_at = |times: &[u64]| {
        let mut map = Map::new(Config::default());
        let slot = map
            .request(1, host(2), host(1), 77, Duration::ZERO)
            .unwrap();
        map.established(1, 0);
        let mut requests = times.iter().zip(2..);
        let (&at, _) = requests.find(|&(&at, link)| {
            map.request(link, host(2), host(1), 77, Duration::from_millis(at))
                .is_ok()
        })?;
        let cause = Loss::Abandoned;
        let actions: Vec<_> = std::iter::from_fn(|| map.poll_action()).collect();
        assert!(actions.ends_with(&[Action::Close { link: 1 }, Action::Lost { slot, cause }]));
        Some(at)
    };
    assert_eq!(accepted_at(&[100, 110, 130, 200, 400, 600, 850]), Some(600));
    assert_eq!(accepted_at(&[100, 9_000, 60_000]), None, "a few stragglers");
    assert_eq!(accepted_at(&[9_000; 20]), None, "many, from a queue");
}

#[test]
fn only_silence_outlasts_the_connect_timeout() {
    let refusing_from = |start: Duration| {
        let config = Config::default().connect_timeout(seconds(6));
        let mut map = Map::new(config.silence_timeout(seconds(20)));
        map.addresses_mut().insert(host(2)).unwrap();
        map.connect(0, Duration::ZERO);
        let (_, end, _) = run(map, Duration::ZERO, |map, link, _, now| {
            if now >= start {
                map.closed(link, "refused", now);
            }
        });
        end.as_secs()
    };
    assert_eq!([0, 10, 99].map(seconds).map(refusing_from), [6, 12, 20]);
}
