//! Finding the address at which a named host answers.
//!
//! The addresses are dialled in order. Each has a head start over the next, unless it fails, and the
//! first session to open wins.

use std::collections::VecDeque;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use rxm_base::address::resolve;
use rxm_transport::Transport;

use crate::error::no_address;
use crate::{Endpoint, Error, ErrorKind, Peer};

/// A dial that is refused goes on trying, so this is also what a wrong first address costs.
const HEAD_START: Duration = Duration::from_millis(100);

/// What all of an endpoint's searches know of one peer.
#[derive(Debug)]
struct Trial {
    searches: usize,
    /// Only searches have named it, so the last one removes it.
    is_provisional: bool,
    failure: Option<Error>,
}

#[derive(Debug, Default)]
pub(crate) struct Searches {
    trials: HashMap<Peer, Trial>,
    changes: u64,
}

impl Searches {
    /// It grows whenever the state of a search may have changed.
    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    pub(crate) fn note_connected(&mut self) {
        self.changes += 1;
    }

    pub(crate) fn note_lost(&mut self, peer: Peer, error: &Error) {
        if let Some(trial) = self.trials.get_mut(&peer) {
            trial.failure = Some(error.clone());
            self.changes += 1;
        }
    }

    /// The program has the handle now.
    pub(crate) fn keep(&mut self, peer: Peer) {
        if let Some(trial) = self.trials.get_mut(&peer) {
            trial.is_provisional = false;
        }
    }
}

#[derive(Debug)]
pub(crate) struct Search {
    untried: VecDeque<SocketAddr>,
    tried: Vec<Peer>,
    /// Why some addresses could not even be dialled.
    failures: Vec<Error>,
    latest: Instant,
}

impl Search {
    pub(crate) fn new(addresses: impl Iterator<Item = SocketAddr>) -> Self {
        Self {
            untried: addresses.collect(),
            tried: Vec::new(),
            failures: Vec::new(),
            latest: Instant::now(),
        }
    }

    /// How long until the next address is due, if there is one.
    pub(crate) fn patience(&self) -> Option<Duration> {
        (!self.untried.is_empty()).then(|| HEAD_START.saturating_sub(self.latest.elapsed()))
    }
}

impl<T: Transport> Endpoint<T> {
    /// Connects to a peer by name, such as `"storage.example:7471"`, and returns the handle of the
    /// first of its addresses that answers. It blocks, and fails once every address has.
    ///
    /// The handle is as from [`peer`](Self::peer): it stands for whoever listens at that address, and
    /// reconnects by itself. Call this again if the name may have moved.
    pub fn connect_to(&mut self, name: impl ToSocketAddrs) -> Result<Peer, Error> {
        let mut search = Search::new(resolve(name)?);
        let found = loop {
            self.try_next_address(&mut search);
            let patience = search.patience().unwrap_or(Duration::MAX);
            if let Ok(Some(found)) = self.wait_for(patience, |it| it.search_step(&search)) {
                break found;
            }
        };
        self.end_search(&search, found.as_ref().ok().copied());
        found
    }

    pub(crate) fn try_next_address(&mut self, search: &mut Search) {
        search.latest = Instant::now();
        if let Some(address) = search.untried.pop_front()
            && let Err(error) = self.try_address(address, &mut search.tried)
        {
            search.failures.push(error);
        }
    }

    fn try_address(&mut self, address: SocketAddr, tried: &mut Vec<Peer>) -> Result<(), Error> {
        let was_named = self.lookup(address).is_some_and(|it| self.is_inserted(it));
        let peer = self.insert_peer(address)?;
        if tried.contains(&peer) {
            return Ok(());
        }
        tried.push(peer);
        let trial = self.core.searches.trials.entry(peer).or_insert(Trial {
            searches: 0,
            is_provisional: !was_named,
            failure: None,
        });
        (trial.searches, trial.failure) = (trial.searches + 1, None);
        (self.connect(peer)).inspect_err(|error| self.core.searches.note_lost(peer, error))
    }

    /// `None` while the search has to wait, `Some(None)` when the next address is due, and
    /// otherwise its outcome.
    pub(crate) fn search_step(&self, search: &Search) -> Option<Option<Result<Peer, Error>>> {
        if self.core.closing.is_some() {
            return Some(Some(Err(ErrorKind::Closed.into())));
        }
        let mut tried = search.tried.iter().copied();
        if let Some(peer) = tried.find(|&peer| self.transport_to(peer).is_some()) {
            return Some(Some(Ok(peer)));
        }
        let failure = |peer: &Peer| self.core.searches.trials[peer].failure.as_ref();
        if !search.tried.iter().all(|peer| failure(peer).is_some()) {
            return None;
        }
        let failures = search.tried.iter().filter_map(failure);
        let all = || Err(summarize(failures.chain(&search.failures).collect()));
        Some(search.untried.is_empty().then(all))
    }

    /// Forgets the addresses that lost.
    pub(crate) fn end_search(&mut self, search: &Search, found: Option<Peer>) {
        found.inspect(|&peer| self.core.searches.keep(peer));
        for &peer in &search.tried {
            let trials = &mut self.core.searches.trials;
            trials.entry(peer).and_modify(|trial| trial.searches -= 1);
            if trials[&peer].searches == 0
                && trials.remove(&peer).is_some_and(|it| it.is_provisional)
            {
                self.forget_address(peer);
            }
        }
    }

    fn forget_address(&mut self, peer: Peer) {
        let Ok(slot) = self.core.check_peer(peer) else {
            return;
        };
        let state = &mut self.core.peers[slot];
        if !state.session.exists() && state.pending() == 0 {
            state.handles.wanted = false;
            self.core.stop_dialling(slot);
            self.service_links();
        }
        _ = self.remove_peer(peer);
    }
}

/// One error with the causes of all. A refusal says most, since that host at least was reached.
fn summarize(mut failures: Vec<&Error>) -> Error {
    failures.dedup();
    let kinds = || failures.iter().map(|it| it.kind());
    let kind = kinds().find(|&it| it == ErrorKind::Refused);
    match kind.or(kinds().next()) {
        None => no_address(),
        Some(kind) => {
            let causes = Vec::from_iter(failures.iter().map(ToString::to_string));
            Error::new(kind, causes.join("; and "))
        }
    }
}
