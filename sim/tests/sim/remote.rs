//! What a target learns of reads and writes stays exact when links break and posts fail.

use std::time::Duration;

use rxm::{Access, Builder, Counter, Operation, TransportKind};
use rxm_sim::cluster::{Cluster, completions};
use rxm_transport::sim::Conditions;

const WRITES: u64 = 60;

/// Its upper half changes with every third.
fn data(number: u64) -> u64 {
    (number / 3) << 40 | number
}

#[test]
fn wide_data_and_counts_are_exact_across_broken_links() {
    for (kind, break_every) in [TransportKind::Tcp, TransportKind::Verbs]
        .into_iter()
        .flat_map(|kind| (3..12).map(move |every| (kind, every)))
    {
        let mut cluster = Cluster::new(Builder::default().count_remote_access(true));
        let grant = cluster
            .server
            .grant(vec![0; 8], .., Access::ReadWrite)
            .unwrap();
        let (reads, writes) = (Counter::new(), Counter::new());
        cluster.server.count(Operation::RemoteRead, &reads);
        grant.count_writes(&writes);
        let server = cluster.add_client_on(kind, Builder::default()).to_server;
        cluster.clients[0].endpoint.connect(server).unwrap();
        cluster.settle();

        for number in 0..WRITES {
            let (client, key) = (&mut cluster.clients[0].endpoint, grant.key());
            let data = Some(data(number));
            match number % 2 {
                0 => client
                    .write_with_wide_data(server, key, vec![1; 8], data, 0)
                    .unwrap(),
                _ => client
                    .write_copy_with_wide_data(server, key, &[1; 8], data, 0)
                    .unwrap(),
            }
            client.read(server, key, vec![0; 8], 0).unwrap();
            client.progress();
            let (network, address) = (&cluster.network, cluster.server.local_addr());
            network.advance_to(network.now() + Duration::from_micros(200));
            if number % break_every == 0 {
                network.break_link(address);
            }
            cluster.server.progress();
        }
        cluster.rest();

        let done = completions(&mut cluster.clients[0].endpoint);
        assert_eq!(
            done.filter(|it| it.error.is_none()).count() as u64,
            2 * WRITES
        );
        assert!(
            completions(&mut cluster.server)
                .map(|it| it.data.unwrap())
                .eq((0..WRITES).map(data))
        );
        assert_eq!((reads.successes(), writes.successes()), (WRITES, WRITES));
        assert!(cluster.server.statistics().connections > 1);
    }
}

#[test]
fn a_write_that_cannot_start_is_not_counted() {
    let mut cluster = Cluster::new(Builder::default().count_remote_access(true));
    let grant = cluster.server.grant(vec![0; 8], .., Access::Write).unwrap();
    let counted = Counter::new();
    cluster.server.count(Operation::RemoteWrite, &counted);
    let server = cluster
        .add_client_on(TransportKind::Verbs, Builder::default())
        .to_server;
    cluster.clients[0].endpoint.connect(server).unwrap();
    cluster.settle();

    let mut conditions = Conditions::default();
    conditions.failure_rate = 128;
    cluster.network.set_conditions(conditions);
    for _ in 0..WRITES {
        let client = &mut cluster.clients[0].endpoint;
        client.write(server, grant.key(), vec![1; 8], 0).unwrap();
    }
    cluster.settle();

    let done = completions(&mut cluster.clients[0].endpoint);
    let succeeded = done.filter(|it| it.error.is_none()).count() as u64;
    assert!((1..WRITES).contains(&succeeded));
    assert_eq!(counted.successes(), succeeded);
}
