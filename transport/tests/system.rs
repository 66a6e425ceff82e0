//! Addresses, and what links cost the process. The tests take turns, since some look at or limit
//! the whole process.

#[expect(dead_code, unused_macros, reason = "only the harness is used here")]
mod contract;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rxm_transport::TransportKind::{self, Shm, Tcp};
use rxm_transport::{Access, Config, ErrorKind, Idle, System, Transport};

use crate::contract::Network;
use crate::contract::memory::{open_window, shareable};
use crate::contract::side::{Pair, Seen, Side, pattern};

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn at(kind: TransportKind, address: &str) -> Network {
    Network::new(kind, address.parse().unwrap())
}

#[test]
fn every_transport_listens_on_the_one_port() {
    let _turn = turn();
    let mut all = Side::new(System::bind(&Config::new("127.0.0.1:0".parse().unwrap())).unwrap());
    let address = all.transport.local_addr();
    assert_eq!(all.transport.kinds().first(), Some(&Shm));
    assert_eq!(all.transport.kinds().last(), Some(&Tcp));
    for kind in [Shm, Tcp] {
        let mut one = Side::new(at(kind, "127.0.0.1:0").bind());
        assert_eq!(one.transport.kinds(), [kind]);
        one.connect(address, b"").unwrap();
        let (link, _) = all.wait(|all| {
            one.poll();
            all.log.take_request()
        });
        assert_eq!(link.kind(), kind);
        let taken = System::bind(&Network::new(kind, address).config).unwrap_err();
        assert_eq!(taken.kind(), ErrorKind::AddressInUse);
    }
    drop(all);
    System::bind(&Config::new(address)).unwrap();
}

#[test]
fn requests_name_concrete_addresses() {
    let _turn = turn();
    for kind in [Shm, Tcp] {
        for (listener, connector, dialled, source) in [
            ("0.0.0.0:0", "0.0.0.0:0", "127.0.0.2", "127.0.0.1"),
            ("[::]:0", "127.0.0.3:0", "127.0.0.1", "127.0.0.3"),
            ("[::]:0", "[::1]:0", "::1", "::1"),
            ("[::1]:0", "[::]:0", "::1", "::1"),
        ] {
            let [mut a, mut b] =
                [connector, listener].map(|address| Side::new(at(kind, address).bind()));
            let dialled =
                SocketAddr::new(dialled.parse().unwrap(), b.transport.local_addr().port());
            a.connect(dialled, b"").unwrap();
            let (_, request) = b.wait(|b| {
                a.poll();
                b.log.take_request()
            });
            let Seen::Request { remote, local, .. } = request else {
                panic!("{request:?}");
            };
            assert_eq!(
                (remote.ip().to_string(), local),
                (source.to_owned(), dialled),
                "{kind}"
            );
        }
    }
}

fn descriptors() -> Vec<String> {
    let names = fs::read_dir("/proc/self/fdinfo").unwrap();
    names
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn descriptors_close_on_exec_and_with_their_link() {
    let _turn = turn();
    let inherited = descriptors();
    for kind in [Shm, Tcp] {
        let mut pair = Pair::new(at(kind, "127.0.0.1:0"));
        let unlinked = descriptors().len();
        let (ab, ba) = pair.link();
        for name in descriptors()
            .iter()
            .filter(|name| !inherited.contains(name))
        {
            let Ok(info) = fs::read_to_string(format!("/proc/self/fdinfo/{name}")) else {
                continue;
            };
            let flags = info
                .lines()
                .find_map(|line| line.strip_prefix("flags:\t"))
                .unwrap();
            assert_ne!(
                i32::from_str_radix(flags, 8).unwrap() & libc::O_CLOEXEC,
                0,
                "{info}"
            );
        }
        pair.a.transport.close(ab);
        pair.wait(|pair| pair.b.log.closed(ba));
        assert_eq!(descriptors().len(), unlinked);
        assert_eq!(resident_shared_kib(), 0);
    }
}

#[test]
fn running_out_of_descriptors_neither_spins_nor_loses_a_connection() {
    let _turn = turn();
    for kind in [Shm, Tcp] {
        let mut pair = Pair::new(at(kind, "127.0.0.1:0"));
        let address = pair.b.transport.local_addr();
        pair.a.connect(address, b"").unwrap();
        let usual = getrlimit(Resource::Nofile);
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(64),
                ..usual
            },
        )
        .unwrap();
        let hogs: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();

        let refusal = pair.a.connect(address, b"").map_err(|error| error.kind());
        pair.b.fall_asleep();
        let idle = pair.b.transport.arm();
        drop(hogs);
        setrlimit(Resource::Nofile, usual).unwrap();
        assert_eq!(refusal, Err(ErrorKind::OutOfResources));
        assert!(matches!(idle, Idle::Until(Some(_))), "{idle:?}");
        pair.wait(|pair| pair.b.log.take_request());
    }
}

/// What is resident of this process's segments, and of the blocks that peers lent to it.
fn resident_shared_kib() -> usize {
    let (mut counts, mut total) = (false, 0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Rss:", kib, _] if counts => total += kib.parse::<usize>().unwrap(),
            [_, rights, _, _, _, ..] if !line.starts_with("VmFlags") => {
                counts =
                    line.contains("rxm-link") || (line.contains("rxm-buffer") && rights == "r--s");
            }
            _ => {}
        }
    }
    total
}

#[test]
fn an_idle_link_gives_its_shared_memory_back() {
    let _turn = turn();
    let three_pages_each = 2 * 3 * rustix::param::page_size() / 1024;
    let mut network = at(Shm, "127.0.0.1:0");
    // Upkeep comes eight times within this.
    network.config.liveness = Duration::from_secs(1);
    network.config.cross_process_reads = false;
    let (mut pair, ab, ba) = Pair::linked(network);
    assert!(resident_shared_kib() <= three_pages_each);

    let bytes = pattern(1, 1 << 20);
    for (token, source) in [(1, bytes.clone().into()), (3, shareable(&bytes))] {
        let window = open_window(&mut pair, ba, token, source, Access::Read);
        pair.a
            .read(ab, token + 1, vec![0; bytes.len()], window.ranges);
        pair.expect(token + 1, &bytes);
    }
    assert!(resident_shared_kib() > 1024);
    pair.until(|pair| {
        pair.a.is_readable(Duration::from_millis(10));
        let rests = |side: &mut Side| {
            side.fall_asleep();
            side.transport.arm() == Idle::Until(None)
        };
        rests(&mut pair.b) & rests(&mut pair.a)
    });
    assert!(resident_shared_kib() <= three_pages_each);
    pair.b.send(ba, b"still here");
    assert_eq!(
        pair.wait(|pair| pair.a.log.packets.pop()),
        (ab, b"still here".to_vec())
    );
}

#[test]
fn the_source_of_a_connection_is_known_beforehand() {
    let _turn = turn();
    for (bound, peer, source) in [
        ("127.0.0.2:0", "127.0.0.1:9", "127.0.0.2"),
        ("0.0.0.0:0", "127.0.0.3:9", "127.0.0.1"),
        ("[::]:0", "[::ffff:127.0.0.1]:9", "127.0.0.1"),
    ] {
        let found = at(Tcp, bound).bind().source_for(peer.parse().unwrap());
        assert_eq!(found, source.parse().ok());
    }
}
