//! The exchange of verbs, between two real sides and a meddler.

use std::time::Duration;

use rxm_wire::cm::PrivateData;

use super::{Connector, Heard, Reception, SharedKey, Terms, Tickets};
use crate::{Config, TransportKind};

/// `meddle` gets each step, and returns what arrives in its place. Whatever that is, a side may
/// accept only the other's own bytes, and must accept them if nothing was changed.
pub fn proof(mut meddle: impl FnMut(&[u8]) -> Vec<u8>) {
    let mut config = Config::new(([192, 0, 2, 1], 1).into());
    (config.key, config.max_half_open) = (SharedKey::new([1; 16]).ok(), 2);
    let terms = Terms::of(&config, TransportKind::Verbs).expect("this build has keys");
    let mut tickets = Tickets::new(&config);
    // Several, so that the steps of one can be replayed in another.
    for number in 0..3 {
        let data = PrivateData::new(&[number; 55]).expect("it fits");
        let (mut connector, mut step) =
            Connector::new(&terms, Some(config.address), *data.padded())
                .expect("there is randomness");
        let mut is_untouched = true;
        let mut pass = |bytes: &[u8]| {
            let passed = meddle(bytes);
            is_untouched &= passed == bytes;
            passed
        };
        let outcome = loop {
            let reply = match tickets.receive(&terms, config.address, &pass(&step), Duration::ZERO)
            {
                Reception::Reject(reply, _) => reply,
                Reception::Proven(acceptor, request) => {
                    let request = PrivateData::from_padded(&request).expect("it was sent so");
                    assert!(request[0] <= number && *request == [request[0]; 55]);
                    acceptor.answer(true, &request).0
                }
            };
            match connector.hear(&pass(&reply)) {
                Heard::Say(next) => step = next,
                outcome => break outcome,
            }
        };
        match outcome {
            Heard::Accepted(answer) => assert_eq!(answer, data),
            _ => assert!(!is_untouched),
        }
    }
}
