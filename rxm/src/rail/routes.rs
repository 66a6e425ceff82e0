//! The ways to one peer, and which of them to take.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rxm_transport::{Link, Listener, Transport};

use crate::TransportKind;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The longest pause between dials of a route that is expected back, and of any other.
const LONGEST_PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];
/// After this many failures in a row, a route that is not expected back is dialled only while there
/// is traffic.
const EAGER_DIALS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It has no rail, and may be dialled from this time on.
    Idle(Duration),
    /// A request is under way. If it is ours and has not reached the peer, it has a deadline.
    Opening(Link, u32, Option<Duration>),
    Up(Link, u32),
}

#[derive(Clone, Debug)]
pub(super) struct Route {
    pub(super) kind: TransportKind,
    /// What to dial from, unless the kernel is to choose.
    pub(super) own: Option<Listener>,
    /// Where the peer listens.
    pub(super) remote: SocketAddr,
    /// The peer's RDMA device there.
    pub(super) device: u8,
    /// A link on it has led to the peer.
    pub(super) is_proven: bool,
    /// The latest dial was refused, which waiting is unlikely to cure.
    pub(super) was_refused: bool,
    pub(super) state: State,
    /// The dials that have failed, or links that were lost, since it was last up.
    pub(super) failures: u32,
    pub(super) losses: u64,
    pub(super) bytes: u64,
}

impl Route {
    pub(super) fn new(kind: TransportKind, own: Option<Listener>, remote: SocketAddr) -> Self {
        Self {
            kind,
            own,
            remote,
            device: 0,
            is_proven: false,
            was_refused: false,
            state: State::Idle(Duration::ZERO),
            failures: 0,
            losses: 0,
            bytes: 0,
        }
    }

    pub(super) fn is(&self, kind: TransportKind, ip: IpAddr) -> bool {
        (self.kind, self.remote.ip()) == (kind, ip)
    }

    pub(super) fn source(&self, transport: &impl Transport) -> Option<IpAddr> {
        (self.own.map(|it| it.address.ip())).or_else(|| transport.source_for(self.remote))
    }

    /// Its link and the rail's number, in any state.
    pub(super) fn rail(&self) -> Option<(Link, u32)> {
        match self.state {
            State::Opening(link, number, _) | State::Up(link, number) => Some((link, number)),
            State::Idle(_) => None,
        }
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.state, State::Up(..))
    }

    fn is_expected_back(&self) -> bool {
        self.is_proven && !self.was_refused
    }

    /// It is not worth a dial now, and is looked at again when there is traffic.
    pub(super) fn skip(&mut self, now: Duration) {
        (self.state, self.failures) = (State::Idle(now + LONGEST_PAUSES[0]), 0);
    }

    pub(super) fn fail(&mut self, now: Duration) {
        let longest = LONGEST_PAUSES[usize::from(!self.is_expected_back())];
        let pause = FIRST_PAUSE.saturating_mul(1 << self.failures.min(16));
        self.losses += u64::from(self.is_up());
        (self.state, self.failures) = (
            State::Idle(now + pause.min(longest)),
            self.failures.saturating_add(1),
        );
    }

    /// When it needs attention although nothing happens.
    pub(super) fn deadline(&self) -> Option<Duration> {
        match self.state {
            State::Idle(due) => {
                let is_eager = self.failures <= EAGER_DIALS || self.is_expected_back();
                (self.failures > 0 && is_eager).then_some(due)
            }
            State::Opening(.., deadline) => deadline,
            State::Up(..) => None,
        }
    }
}

/// The routes between two hosts' listeners. `home` is the pair of addresses of the first link.
///
/// Each interface is in one pair only, since a second link through it would add nothing. Apart from
/// TCP at the home address, a route stays on a network to which both ends are attached.
pub(super) fn pair_up(
    ours: &[Listener],
    theirs: &[Listener],
    home: (Option<IpAddr>, IpAddr),
) -> Vec<Route> {
    let interface_of = |all: &[Listener], ip| {
        let listener = all.iter().find(|it| Some(it.address.ip()) == ip);
        listener.map(|it| it.interface)
    };
    let mut taken = vec![(
        interface_of(ours, home.0),
        interface_of(theirs, Some(home.1)),
    )];
    let (mut pairs, mut routes) = (vec![home], Vec::new());
    let mut theirs = Vec::from_iter(
        theirs
            .iter()
            .filter(|it| interface_of(ours, Some(it.address.ip())).is_none()),
    );
    theirs.sort_by_key(|it| {
        (
            it.device.is_none(),
            it.address.is_ipv4() != home.1.is_ipv4(),
        )
    });
    for far in theirs {
        let (kind, far_ip) = (TransportKind::of(*far), far.address.ip());
        let fits = |own: &&Listener| {
            let pair = (Some(own.address.ip()), far_ip);
            let is_attached = own.is_attached_to(far_ip) && far.is_attached_to(own.address.ip());
            let is_free = |it: &(_, _)| it.0 != Some(own.interface) && it.1 != Some(far.interface);
            TransportKind::of(**own) == kind
                && (is_attached || (pair == home && kind.is_ip_stream()))
                && (pairs.contains(&pair) || taken.iter().all(is_free))
        };
        if let Some(&own) = ours.iter().find(fits) {
            pairs.push((Some(own.address.ip()), far_ip));
            taken.push((Some(own.interface), Some(far.interface)));
            let device = far.device.unwrap_or(0);
            routes.push(Route {
                device,
                ..Route::new(kind, Some(own), far.address)
            });
        }
    }
    routes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From entries such as `10.0.0.1/24 0`, with a `v` behind them for verbs too.
    fn listeners(list: &[&str]) -> Vec<Listener> {
        let parse = |entry: &&str| {
            let words = Vec::from_iter(entry.split(['/', ' ']));
            let tcp = Listener {
                address: (words[0].parse::<IpAddr>().unwrap(), 1).into(),
                prefix_len: words[1].parse().unwrap(),
                interface: words[2].parse().unwrap(),
                device: None,
            };
            let verbs = words.get(3).map(|_| Listener {
                device: Some(0),
                ..tcp
            });
            verbs.into_iter().chain([tcp])
        };
        list.iter().flat_map(parse).collect()
    }

    /// The first entries are the home pair.
    fn routes(ours: &[&str], theirs: &[&str]) -> Vec<String> {
        let (ours, theirs) = (listeners(ours), listeners(theirs));
        let home = (Some(ours[0].address.ip()), theirs[0].address.ip());
        let show = |it: &Route| {
            format!(
                "{} {} {}",
                it.kind,
                it.own.unwrap().address.ip(),
                it.remote.ip()
            )
        };
        pair_up(&ours, &theirs, home).iter().map(show).collect()
    }

    #[test]
    fn only_common_networks_are_paired_and_each_interface_once() {
        let found = routes(
            &[
                "10.0.0.1/24 0",
                "fd00::1/64 0",
                "10.1.0.1/24 1",
                "fd01::1/64 1",
                "172.17.0.1/16 2",
                "10.8.0.1/8 3",
            ],
            &[
                "10.0.0.2/24 0",
                "fd00::2/64 0",
                "fd01::2/64 1",
                "10.1.0.2/24 1",
                "172.17.0.1/16 2",
                "10.9.0.2/24 3",
            ],
        );
        assert_eq!(found, ["tcp 10.0.0.1 10.0.0.2", "tcp 10.1.0.1 10.1.0.2"]);
    }

    #[test]
    fn cards_on_one_subnet_are_paired_in_order() {
        let found = routes(
            &["10.0.0.1/24 0 v", "10.0.0.2/24 1 v", "10.0.0.3/24 2"],
            &["10.0.0.12/24 1 v", "10.0.0.11/24 0 v"],
        );
        let expected = [
            "verbs 10.0.0.1 10.0.0.12",
            "verbs 10.0.0.2 10.0.0.11",
            "tcp 10.0.0.1 10.0.0.12",
            "tcp 10.0.0.2 10.0.0.11",
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn across_a_router_only_tcp_at_the_home_address_is_left() {
        let found = routes(
            &["10.0.0.1/24 0 v", "10.1.0.1/24 1"],
            &["10.5.0.2/24 0 v", "10.6.0.2/24 1"],
        );
        assert_eq!(found, ["tcp 10.0.0.1 10.5.0.2"]);
    }
}
