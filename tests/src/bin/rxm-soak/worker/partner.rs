//! A worker's dealings with one other worker.

use std::collections::{BTreeMap, VecDeque};

use rxm::{
    Buffer, Completion, Endpoint, Error, Label, Operation, Options, Peer, RemoteKey, Select,
};
use rxm_tests::pattern;

use super::inbound::{Arrival, Inbound};
use super::message::{Name, Sizes, Stream};
use super::remote::Remote;
use super::{Tally, is_gap};

/// Fewer than a burst holds, so that messages are both expected and unexpected.
const RECEIVES: usize = 3;
const MOST_SENDS: usize = 32;

/// How a message is sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    /// From a vector.
    Heap,
    /// From one of the endpoint's own buffers.
    Native,
    Copied,
    /// From a vector, to complete only when it has been delivered.
    Confirmed,
}

struct Sending {
    name: Name,
    manner: Manner,
    /// The length of the memory that has to come back.
    lent: usize,
}

pub(super) struct Partner {
    pub(super) number: usize,
    pub(super) peer: Peer,
    own: usize,
    sizes: Sizes,
    pub(super) remote: Remote,

    next: Name,
    confirmed: Option<Name>,
    /// By tag, which is also the context.
    sending: BTreeMap<u64, Sending>,
    /// Whether this round's marker has yet to be delivered.
    pub(super) owed_a_marker: bool,

    inbound: Inbound,
    spare: Vec<Buffer>,
    /// The posted receives in order, from number `checked` on, each with its completion if any.
    receives: VecDeque<Option<Completion>>,
    checked: u64,
    /// The round of its latest marker.
    pub(super) marked: Option<u64>,
}

impl Partner {
    pub(super) fn new(number: usize, peer: Peer, own: usize, life: u16, sizes: Sizes) -> Self {
        Self {
            number,
            peer,
            own,
            sizes,
            remote: Remote::new(sizes),
            next: Name {
                stream: Stream { life, losses: 0 },
                ..Name::default()
            },
            confirmed: None,
            sending: BTreeMap::new(),
            owed_a_marker: false,
            inbound: Inbound::default(),
            spare: (0..RECEIVES)
                .map(|_| Buffer::new(sizes.largest()).expect("memory"))
                .collect(),
            receives: VecDeque::new(),
            checked: 0,
            marked: None,
        }
    }

    /// The session was reported lost, so later messages begin a new stream.
    pub(super) fn lose(&mut self) {
        self.next.stream.losses += 1;
        self.next.number = 0;
        self.remote.forget();
    }

    /// The operations that are under way, apart from receives.
    pub(super) fn unanswered(&self) -> usize {
        self.sending.len() + self.remote.unanswered()
    }

    pub(super) fn post_receives(&mut self, endpoint: &mut Endpoint) {
        for buffer in self.spare.drain(..) {
            let number = self.checked + self.receives.len() as u64;
            endpoint
                .recv(self.peer, Select::ANY_TAG, buffer, number)
                .expect("room for a receive");
            self.receives.push_back(None);
        }
    }

    pub(super) fn send(&mut self, endpoint: &mut Endpoint, manner: Manner) {
        if self.sending.len() < MOST_SENDS {
            let seed = self.next.seed(self.number);
            let len = self.sizes.length(seed);
            let mut buffer = match manner {
                Manner::Native => endpoint.buffer(len).expect("memory"),
                _ => vec![0; len].into(),
            };
            pattern::fill(&mut buffer, seed);
            self.post(endpoint, self.next, buffer, manner);
        }
    }

    pub(super) fn send_marker(&mut self, endpoint: &mut Endpoint, round: u64, key: RemoteKey) {
        let bytes = [&round.to_le_bytes()[..], &key.to_bytes()].concat();
        let name = Name {
            is_marker: true,
            ..self.next
        };
        self.post(endpoint, name, bytes.into(), Manner::Confirmed);
    }

    fn post(&mut self, endpoint: &mut Endpoint, name: Name, buffer: Buffer, manner: Manner) {
        let label = Label::new(Some(name.tag()), self.confirmed.map(|name| name.tag().0));
        let (context, lent) = (
            name.tag().0,
            if manner == Manner::Copied {
                0
            } else {
                buffer.len()
            },
        );
        let options = Options::new(context);
        let posted = match manner {
            Manner::Copied => endpoint.send_copy_with(self.peer, label, &buffer, options),
            Manner::Confirmed => endpoint
                .send(self.peer, label, buffer, options.delivered())
                .map_err(Into::into),
            _ => endpoint
                .send(self.peer, label, buffer, options)
                .map_err(Into::into),
        };
        if let Err(refusal) = posted {
            return self.check_refusal(&refusal);
        }
        self.next.number += 1;
        self.sending.insert(context, Sending { name, manner, lent });
    }

    /// Only the news of a gap refuses a post, and only after a loss.
    fn check_refusal(&self, refusal: &Error) {
        assert!(is_gap(refusal) && self.next.stream.losses > 0, "{refusal}");
    }

    pub(super) fn gap(&self, report: &Completion) {
        self.check_refusal(report.error.as_ref().expect("a gap is a failure"));
    }

    pub(super) fn sent(&mut self, send: &Completion) {
        let Some(Sending { name, manner, lent }) = self.sending.remove(&send.context) else {
            panic!("a send completed twice: {send:?}");
        };
        assert_eq!(
            send.memory.len(),
            lent,
            "the memory of {name:?} did not come back"
        );
        if manner == Manner::Confirmed && send.error.is_none() {
            self.confirmed = self.confirmed.max(Some(name));
            self.owed_a_marker &= !name.is_marker;
        }
    }

    /// Receives match in order but may complete in any, so each waits for those before it.
    pub(super) fn received(&mut self, receive: Completion, tally: &mut Tally) {
        let index = receive.context.checked_sub(self.checked);
        match index.and_then(|index| self.receives.get_mut(index as usize)) {
            Some(place @ None) => *place = Some(receive),
            _ => panic!("a receive completed twice: {receive:?}"),
        }
        while let Some(receive) = self.receives.front_mut().and_then(Option::take) {
            self.receives.pop_front();
            self.checked += 1;
            match self.inbound.check(&receive, self.own, self.sizes) {
                Arrival::Nothing => {}
                Arrival::Message => tally.add_message(receive.len),
                Arrival::Marker { round, key } => {
                    self.marked = Some(round);
                    self.remote.learn(key, self.own);
                }
            }
            self.spare
                .push(receive.memory.try_into().expect("the receive's buffer"));
        }
    }

    /// Checks that closing the endpoint has answered everything that was under way.
    pub(super) fn assert_answered(&self, completions: &[Completion]) {
        let ours = completions
            .iter()
            .filter(|completion| completion.peer == Some(self.peer));
        let ours = ours.filter(|completion| match completion.operation {
            Operation::Send => completion.context != 0,
            operation => operation != Operation::Written,
        });
        let receives = self.receives.iter().filter(|place| place.is_none()).count();
        assert_eq!(
            ours.count(),
            self.unanswered() + receives,
            "closing left some unanswered"
        );
    }
}
