//! States of verbs hosts that few seeds reach.

use std::time::Duration;

use rxm::{Access, Builder, ErrorKind, Operation, Tag, TransportKind};
use rxm_sim::cluster::{SimEndpoint, completions};
use rxm_transport::sim::{Conditions, Host, Network};

fn start(network: &Network, builder: Builder, host: Host) -> SimEndpoint {
    let builder = builder.seed(host.address.port().into());
    (builder.linger(Duration::ZERO).over(network.listen(host))).unwrap()
}

fn run(network: &Network, endpoints: &mut [SimEndpoint]) {
    for _ in 0..50 {
        endpoints.iter_mut().for_each(SimEndpoint::progress);
        network.advance_to(network.now() + Duration::from_millis(1));
    }
}

#[test]
fn a_refusal_on_tcp_is_believed_although_there_is_a_rail_on_iwarp() {
    let network = Network::new(1, Conditions::default());
    let mut both = [1, 2].map(|number| {
        let mut host = Host::new(([192, 0, 2, number], number.into()).into());
        (host.kinds, host.is_iwarp) = (vec![TransportKind::Tcp, TransportKind::Verbs], true);
        start(&network, Builder::default(), host)
    });
    let grant = both[1].grant(vec![0; 8], .., Access::Read).unwrap();
    let (mut key, target) = (grant.key(), both[1].local_addr());
    key.key ^= 1;
    let peer = both[0].peer(target).unwrap();
    both[0].read(peer, key, vec![0; 8], 1).unwrap();
    run(&network, &mut both);
    assert_eq!(both[0].rails(peer).len(), 2);
    let errors = completions(&mut both[0]).map(|it| it.error.unwrap().kind());
    assert_eq!(Vec::from_iter(errors), [ErrorKind::RemoteAccess]);
}

#[test]
fn a_message_to_itself_arrives_or_leaves_a_gap_report_without_extensions() {
    let mut gaps = 0;
    for seed in 0..32 {
        let network = Network::new(seed, Conditions::default());
        let mut host = Host::new(([192, 0, 2, 1], 1).into());
        host.kinds = vec![TransportKind::Verbs];
        let address = host.address;
        let mut alone = [start(&network, Builder::default().extensions(false), host)];
        let itself = alone[0].peer(address).unwrap();
        alone[0].connect(itself).unwrap();
        run(&network, &mut alone);
        alone[0].recv(None, Tag(1), vec![0], 1).unwrap();
        alone[0].inject(itself, Tag(1), &[7]).unwrap();
        assert!(network.reset_link(address));
        run(&network, &mut alone);
        let heard = Vec::from_iter(completions(&mut alone[0]).map(|it| it.operation));
        assert_ne!(heard, [], "seed {seed}");
        gaps += usize::from(heard == [Operation::Send]);
    }
    assert!(gaps > 0, "no reset lost the message");
}

#[test]
fn a_repeated_write_with_data_is_not_announced_behind_one_that_fails_on_the_new_link() {
    let mut failures = 0;
    for seed in 0..64 {
        let mut conditions = Conditions::default();
        let network = Network::new(seed, conditions);
        let mut both = [1, 2].map(|number| {
            let mut host = Host::new(([192, 0, 2, number], number.into()).into());
            (host.kinds, host.receive_depth) = (vec![TransportKind::Verbs], Some(4));
            start(&network, Builder::default(), host)
        });
        let grant = both[1].grant(vec![0; 8], .., Access::Write).unwrap();
        let target = both[1].local_addr();
        let peer = both[0].peer(target).unwrap();
        both[0].connect(peer).unwrap();
        run(&network, &mut both);
        for (context, data) in [(1, None), (2, Some(7_u32))] {
            (both[0].write_with_data(peer, grant.key(), vec![1; 8], data, context)).unwrap();
        }
        assert!(network.reset_link(target));
        conditions.failure_rate = 64;
        network.set_conditions(conditions);
        run(&network, &mut both);
        if completions(&mut both[0]).any(|it| it.context == 1 && it.error.is_some()) {
            failures += 1;
            assert_eq!(completions(&mut both[1]).count(), 0, "seed {seed}");
        }
    }
    assert!(failures > 0, "the first write never failed");
}
