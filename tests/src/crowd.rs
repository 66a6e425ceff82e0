//! Many endpoints in the test's own process, each a peer like any other to the one that is judged.

use std::net::SocketAddr;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rxm::{Endpoint, Tag, TransportKind};

const PATIENCE: Duration = Duration::from_secs(60);

/// Endpoints on loopback, each with its handle for one server.
pub struct Crowd(pub Vec<(Endpoint, rxm::Peer)>);

impl Crowd {
    /// Lets this process, and those that it starts from now on, open all the descriptors they may.
    pub fn allow_descriptors() {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum;
        setrlimit(Resource::Nofile, Rlimit { current, maximum })
            .expect("a limit within the maximum");
    }

    /// `count` endpoints that have not connected yet.
    pub fn new(transport: TransportKind, count: usize, server: SocketAddr) -> Self {
        let member = |_| {
            let builder = Endpoint::builder()
                .transport(transport)
                .linger(Duration::ZERO);
            let mut endpoint = builder.bind("127.0.0.1:0").expect("one more endpoint");
            let server = endpoint.peer(server).expect("the server's address");
            (endpoint, server)
        };
        Self((0..count).map(member).collect())
    }

    /// All connect at once, and each sends eight bytes with tag 1.
    pub fn rush(&mut self) {
        for (endpoint, server) in &mut self.0 {
            endpoint
                .send(*server, Tag(1), vec![0; 8], 0)
                .expect("room for a send");
        }
        for (endpoint, _) in &mut self.0 {
            endpoint
                .wait(PATIENCE)
                .expect("an answer")
                .ok()
                .expect("a connection");
        }
    }
}
