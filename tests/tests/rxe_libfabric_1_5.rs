//! The ring endpoint against libfabric 1.5's own RDM endpoint, in both eager modes.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use rdmacm_rdm::{Endpoint, Label, Peer, Select, Tag, Untagged};
use rxm_tests::suites::ring;
use rxm_tests::{Libfabric, Setup};
use rxm_wire::rdm::Hello;

const PATIENCE: Duration = Duration::from_secs(120);
/// More than two laps.
const ROUNDS: usize = 20;

#[test]
#[ignore = "needs an RDMA device and RXM_LIBFABRIC_1_5"]
fn messages_reads_and_writes_cross_whoever_connects() {
    Setup::rings().into_iter().for_each(ring::with_libfabric);
}

#[test]
#[ignore = "needs an RDMA device and RXM_LIBFABRIC_1_5"]
fn fi_pingpong_plays_with_us_as_client_and_as_server() {
    for setup in Setup::rings() {
        for we_serve in [true, false] {
            // It injects what is under 12,264 bytes, and offers the rest.
            let (small, large) = if we_serve {
                (64, 12_264)
            } else {
                (12_263, 100_000)
            };
            for (tag, size) in [(None, small), (Some(Tag(1234)), large)] {
                Game {
                    we_serve,
                    tag,
                    size,
                }
                .play(setup);
            }
        }
    }
}

/// One run of `fi_pingpong`, with us in the other part.
#[derive(Clone, Copy, Debug)]
struct Game {
    we_serve: bool,
    tag: Option<Tag>,
    size: usize,
}

impl Game {
    fn play(self, setup: Setup) {
        eprintln!("{self:?} by {:?}", setup.ring);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let meeting = listener.local_addr().unwrap();
        let listener = self.we_serve.then_some(listener);
        let mut program = self.command(setup, meeting.port()).spawn().unwrap();
        let start = Instant::now();
        listener
            .iter()
            .for_each(|listener| listener.set_nonblocking(true).unwrap());
        let mut control = loop {
            let met = match &listener {
                Some(listener) => listener.accept().map(|(stream, _)| stream),
                None => TcpStream::connect(meeting),
            };
            match met {
                Ok(stream) => break stream,
                Err(error) => assert!(start.elapsed() < PATIENCE, "{error}"),
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        control.set_read_timeout(Some(PATIENCE)).unwrap();

        let builder = Endpoint::builder().eager(setup.ring.unwrap());
        let mut endpoint = builder.bind((setup.host, 0)).unwrap();
        let peer = self.swap_names(&mut control, &mut endpoint);
        self.converse(&mut control, b"q\0", b"a\0");
        (0..ROUNDS).for_each(|round| self.rally(&mut endpoint, peer, &self.ball(round)));
        self.converse(
            &mut control,
            format!("{ROUNDS:\0<10}").as_bytes(),
            b"cnt ok\0",
        );
        self.send(&mut endpoint, peer, b"fin\0");
        self.expect(&mut endpoint, peer, b"fin\0");
        // It has to leave first: a disconnect makes it forget its receives, the last one too.
        let status = loop {
            _ = endpoint.wait(Duration::from_millis(10));
            if let Some(status) = program.try_wait().unwrap() {
                break status;
            }
        };
        assert!(status.success(), "{status}");
    }

    /// It checks the bytes that it gets, and ends by itself if the test does not finish.
    fn command(self, setup: Setup, port: u16) -> Command {
        let mut command = Command::new("timeout");
        command.arg(PATIENCE.as_secs().to_string());
        command.arg(Libfabric::version_1_5().program("fi_pingpong"));
        let mode = self.tag.map_or("msg", |_| "tagged");
        let role = match self.we_serve {
            true => format!("-P {port} 127.0.0.1"),
            false => format!("-B {port}"),
        };
        let size = self.size;
        command
            .args(format!("-p verbs -e rdm -c -m {mode} -I {ROUNDS} -S {size} {role}").split(' '));
        command.envs(setup.ring.map(ring::eager_variable));
        command
    }

    /// The server speaks first. A name is its length and a `sockaddr_in`, as in the private data.
    fn swap_names(self, control: &mut TcpStream, endpoint: &mut Endpoint) -> Peer {
        let address = endpoint.local_addr().to_string().parse().unwrap();
        let hello = Hello {
            address,
            keys: None,
            layout: None,
        };
        let (ours, mut theirs) = (
            [&16u32.to_be_bytes(), &hello.to_bytes()[..16]].concat(),
            [0; 20],
        );
        for our_turn in [self.we_serve, !self.we_serve] {
            match our_turn {
                true => control.write_all(&ours).unwrap(),
                false => control.read_exact(&mut theirs).unwrap(),
            }
        }
        let address = Hello::parse(&theirs[4..]).unwrap().address;
        endpoint.peer(address.into()).unwrap()
    }

    fn converse(self, control: &mut TcpStream, question: &[u8], answer: &[u8]) {
        for (text, our_turn) in [(question, !self.we_serve), (answer, self.we_serve)] {
            let mut heard = text.to_vec();
            match our_turn {
                true => control.write_all(text).unwrap(),
                false => control.read_exact(&mut heard).unwrap(),
            }
            assert_eq!(heard, text);
        }
    }

    /// What the program sends and expects: digits and letters, from seven further on each round.
    fn ball(self, round: usize) -> Vec<u8> {
        let alphabet = (b'0'..=b'9').chain(b'a'..=b'z').chain(b'A'..=b'Z');
        alphabet.cycle().skip(7 * round).take(self.size).collect()
    }

    fn rally(self, endpoint: &mut Endpoint, peer: Peer, ball: &[u8]) {
        for our_turn in [!self.we_serve, self.we_serve] {
            match our_turn {
                true => self.send(endpoint, peer, ball),
                false => self.expect(endpoint, peer, ball),
            }
        }
    }

    fn send(self, endpoint: &mut Endpoint, peer: Peer, bytes: &[u8]) {
        let label = Label::new(self.tag, None);
        endpoint.send(peer, label, bytes.to_vec(), 0).unwrap();
        endpoint.wait(PATIENCE).unwrap().ok().unwrap();
    }

    fn expect(self, endpoint: &mut Endpoint, peer: Peer, bytes: &[u8]) {
        let select = self.tag.map_or(Untagged.into(), Select::from);
        endpoint
            .recv(None, select, vec![0; bytes.len()], 0)
            .unwrap();
        let message = endpoint.wait(PATIENCE).unwrap();
        assert_eq!(message.peer, Some(peer));
        assert!(message.into_buffer().unwrap()[..] == *bytes, "wrong bytes");
    }
}
