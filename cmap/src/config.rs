//! Deadlines and limits of a connection map.

use std::time::Duration;

/// Settings of a [`ConnectionMap`](crate::ConnectionMap).
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) routes: u8,
    pub(crate) connect_timeout: Duration,
    pub(crate) silence_timeout: Duration,
    pub(crate) busy_timeout: Duration,
    pub(crate) max_peers: usize,
    pub(crate) max_half_open: usize,
    pub(crate) seed: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            routes: 1,
            connect_timeout: Duration::from_secs(5),
            silence_timeout: Duration::ZERO,
            busy_timeout: Duration::from_secs(600),
            max_peers: 1 << 20,
            max_half_open: 1 << 14,
            seed: 0,
        }
    }
}

impl Config {
    /// How many transports there are to try, route 0 first. The default and the least is 1.
    pub fn routes(mut self, routes: u8) -> Self {
        self.routes = routes.max(1);
        self
    }

    /// How long to keep trying a peer that is unreachable or not listening. The default is 5 s.
    ///
    /// Time by which [`timeout`](crate::ConnectionMap::timeout) is called late does not count, so
    /// a program that seldom polls still gets at least 16 polls to connect in.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// How long to keep trying while the last route gets no answer at all, as from a listener
    /// whose queue is full. The default and the least is the connect timeout.
    pub fn silence_timeout(mut self, timeout: Duration) -> Self {
        self.silence_timeout = timeout;
        self
    }

    /// How long to wait for a peer whose host answers, but whose program has not polled. The
    /// default is 10 minutes, and the connect timeout is the least.
    pub fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.busy_timeout = timeout;
        self
    }

    /// The most peers, inserted or not. The default is 1,048,576.
    pub fn max_peers(mut self, peers: usize) -> Self {
        self.max_peers = peers;
        self
    }

    /// The most connections that are accepted but not yet established. The default is 16,384.
    pub fn max_half_open(mut self, connections: usize) -> Self {
        self.max_half_open = connections;
        self
    }

    /// Seeds the jitter. Give each map its own, so that peers do not retry in step.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    pub(crate) fn long_limit(&self) -> Duration {
        self.busy_timeout.max(self.connect_timeout)
    }

    pub(crate) fn is_last(&self, route: u8) -> bool {
        route + 1 == self.routes
    }
}
