use std::time::Duration;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn config(secret: &str) -> Config {
    let mut config = Config::new(target());
    config.key = Some(SharedKey::new(secret.repeat(16)).unwrap());
    config
}

fn target() -> SocketAddr {
    ([192, 0, 2, 1], 7471).into()
}

fn terms(secret: &str, kind: TransportKind) -> Terms {
    Terms::of(&config(secret), kind).unwrap()
}

fn data(byte: u8) -> PrivateData {
    PrivateData::new(&[byte; PrivateData::CAPACITY]).unwrap()
}

/// A verbs connector and its acceptor, with the step that the connector sends next.
struct Rounds {
    connector: Connector,
    step: Vec<u8>,
    terms: Terms,
}

impl Rounds {
    fn new() -> Self {
        let terms = terms("a", TransportKind::Verbs);
        let (connector, step) = Connector::new(&terms, Some(target()), *data(1).padded()).unwrap();
        Self {
            connector,
            step,
            terms,
        }
    }

    /// The acceptor's reply to the next step, and whether that has completed the proof.
    fn ask(&self, tickets: &mut Tickets) -> (Vec<u8>, bool) {
        match tickets.receive(&self.terms, target(), &self.step, SECOND) {
            Reception::Reject(reply, _) => (reply, false),
            Reception::Proven(acceptor, request) => {
                assert_eq!(&request, data(1).padded());
                (acceptor.answer(true, &data(2)).0, true)
            }
        }
    }

    /// The outcome, if the reply was the last.
    fn hear(&mut self, reply: &[u8]) -> Option<Heard> {
        match self.connector.hear(reply) {
            Heard::Say(step) => {
                self.step = step;
                None
            }
            end => Some(end),
        }
    }

    fn round(&mut self, tickets: &mut Tickets) -> Option<Heard> {
        let (reply, _) = self.ask(tickets);
        self.hear(&reply)
    }

    fn finish(mut self, tickets: &mut Tickets) -> Heard {
        (0..3).find_map(|_| self.round(tickets)).unwrap()
    }

    fn after(rounds: usize, tickets: &mut Tickets) -> Self {
        let mut it = Self::new();
        (0..rounds).for_each(|_| assert_eq!(it.round(tickets), None));
        it
    }
}

fn try_again() -> Heard {
    Heard::Rejected(Unproven::Dropped.reject())
}

#[test]
fn three_requests_that_fit_a_connection_manager_carry_the_longest_data() {
    let (mut rounds, mut tickets) = (Rounds::new(), Tickets::new(&config("a")));
    for outcome in [None, None, Some(Heard::Accepted(data(2)))] {
        assert!(rounds.step.len() <= PrivateData::CAPACITY);
        assert_eq!(rounds.connector.awaits_answer(), outcome.is_some());
        assert_eq!(rounds.round(&mut tickets), outcome);
    }
}

#[test]
fn a_change_to_any_byte_of_any_step_is_refused() {
    let mut tickets = Tickets::new(&config("a"));
    for round in 0..3 {
        let mut rounds = Rounds::after(round, &mut tickets);
        for at in 0..rounds.step.len() {
            rounds.step[at] ^= 0x10;
            let (reply, is_proven) = rounds.ask(&mut tickets);
            assert!(!is_proven && Reject::parse(&reply).detail.is_some());
            rounds.step[at] ^= 0x10;
        }
        let len = rounds.ask(&mut tickets).0.len();
        for at in 0..len {
            let mut rounds = Rounds::after(round, &mut tickets);
            let (mut reply, _) = rounds.ask(&mut tickets);
            reply[at] ^= 0x10;
            assert!(matches!(rounds.hear(&reply), Some(Heard::Rejected(_))));
        }
    }
}

#[test]
fn a_recording_proves_nothing_to_either_side() {
    let (mut rounds, mut tickets) = (Rounds::new(), Tickets::new(&config("a")));
    let recording = [(); 3].map(|()| {
        let (step, (reply, _)) = (rounds.step.clone(), rounds.ask(&mut tickets));
        rounds.hear(&reply);
        (step, reply)
    });
    // An acceptor that has restarted gives out the same ticket again.
    for mut tickets in [tickets, Tickets::new(&config("a"))] {
        for (step, _) in &recording {
            rounds.step = step.clone();
            assert!(!rounds.ask(&mut tickets).1);
        }
        for (round, (_, reply)) in recording.iter().enumerate() {
            let heard = Rounds::after(round, &mut tickets).hear(reply);
            assert_eq!(heard, Some(Heard::Rejected(Unproven::Forged.reject())));
        }
    }
}

#[test]
fn a_request_that_is_delivered_twice_does_no_harm() {
    let mut tickets = Tickets::new(&config("a"));
    for round in 0..2 {
        let rounds = Rounds::after(round, &mut tickets);
        rounds.ask(&mut tickets);
        assert_eq!(rounds.finish(&mut tickets), Heard::Accepted(data(2)));
    }
}

#[test]
fn a_proof_is_good_for_one_key_transport_and_target() {
    let Rounds { step, .. } = Rounds::new();
    let refusal = |secret, kind, target: &str| {
        Acceptor::new(&terms(secret, kind), target.parse().ok(), 0, &step).err()
    };
    let (verbs, wrong) = (TransportKind::Verbs, Some(Unproven::WrongKey));
    assert_eq!(refusal("a", verbs, "[::ffff:192.0.2.1]:7471"), None);
    assert_eq!(refusal("b", verbs, "192.0.2.1:7471"), wrong);
    assert_eq!(refusal("a", verbs, "192.0.2.2:7471"), wrong);
    assert_eq!(refusal("a", verbs, "192.0.2.1:7472"), wrong);
    assert_eq!(refusal("a", TransportKind::Tcp, "192.0.2.1:7471"), wrong);
}

#[test]
fn proofs_under_way_are_bounded_in_number_and_time() {
    let mut config = config("a");
    config.max_half_open = 2;
    let mut tickets = Tickets::new(&config);
    let [oldest, older, newest] = [(); 3].map(|()| Rounds::after(1, &mut tickets));
    assert_eq!(oldest.finish(&mut tickets), try_again());
    tickets.expire(config.proof_timeout);
    assert_eq!(older.finish(&mut tickets), Heard::Accepted(data(2)));
    assert_eq!(tickets.deadline(), Some(SECOND + config.proof_timeout));
    tickets.expire(SECOND + config.proof_timeout);
    assert_eq!(tickets.deadline(), None);
    assert_eq!(newest.finish(&mut tickets), try_again());
}

#[test]
fn a_reject_in_the_clear_says_nothing_about_a_session() {
    let reject = |detail| {
        let (reason, detail) = (RejectReason::Refused, Some(detail));
        Reject { reason, detail }.to_bytes()
    };
    let heard = Rounds::new().hear(&reject(RejectDetail::NoSession(Default::default())));
    assert_eq!(heard, Some(Heard::Rejected(reject(RejectDetail::NoKey))));
}

#[test]
fn records_outlast_a_change_of_keys_and_open_only_once() {
    let terms = terms("a", TransportKind::Tcp);
    let (mut connector, first) = Connector::new(&terms, None, *data(1).padded()).unwrap();
    let (acceptor, challenge) = Acceptor::new(&terms, None, 0, &first).unwrap();
    connector.hear(&challenge);
    let mut ours = connector.into_cipher().unwrap();
    let mut theirs = acceptor.answer(true, &data(2)).1.unwrap();
    let (mut record, mut plain) = ([0; 20], [0; 20]);
    for number in 0..66_000_u32 {
        ours.seal(&number.to_le_bytes(), &mut record);
        assert_eq!(theirs.open(&record, &mut plain), Some(4));
        assert_eq!(plain[..4], number.to_le_bytes());
    }
    assert_eq!(theirs.open(&record, &mut plain), None);
}

/// The value is from Python's `hmac`.
#[test]
fn the_pre_shared_key_is_as_specified() {
    let key = SharedKey::new("0123456789abcdef\n").unwrap();
    let hex = key.bytes().map(|byte| format!("{byte:02x}")).concat();
    assert_eq!(
        hex,
        "be66a922104f0df81eba41d3c703d7f23d660ff535efa0074264a6267a196eec"
    );
}
