//! Handles, slots and limits.

use crate::support::{Map, host, seeded};
use proptest::prelude::*;
use rxm_cmap::{Action, AddressVector, Config, Peer, Reason};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const NOW: Duration = Duration::ZERO;

#[test]
fn spellings_of_one_address_share_a_handle() {
    let mut vector = AddressVector::default();
    let mut insert = |text: &str| vector.insert(text.parse().unwrap()).unwrap();
    assert_eq!(insert("192.0.2.1:9"), insert("[::ffff:192.0.2.1]:9"));
    assert_eq!(insert("[2001:db8::1%3]:9"), insert("[2001:db8::1]:9"));
    assert_ne!(insert("[fe80::1%3]:9"), insert("[fe80::1%4]:9"));
    assert_ne!(insert("192.0.2.1:9"), insert("192.0.2.1:10"));
}

#[test]
fn a_peer_that_connects_first_keeps_slot_and_connection_through_insert_and_remove() {
    let mut map = Map::new(Config::default());
    let slot = map.request(1, host(2), host(1), 5, NOW).unwrap();
    map.established(1, 0);
    let first = map.addresses().peer_at(slot).unwrap();
    assert!(!map.addresses().is_inserted(slot));
    assert_eq!(map.addresses_mut().insert(host(2)), Ok(first));
    assert!(map.addresses_mut().remove(first));

    let second = map.addresses_mut().insert(host(2)).unwrap();
    assert!(!map.addresses().contains(first));
    assert_eq!((second.slot(), map.link(slot)), (slot, Some(1)));
}

#[test]
fn the_slot_of_a_lost_stranger_lasts_while_its_loss_is_handled() {
    let mut map = Map::new(Config::default());
    let slot = map.request(1, host(2), host(1), 5, NOW).unwrap();
    map.established(1, 0);
    map.closed(1, "reset", NOW);
    while !matches!(map.poll_action().unwrap(), Action::Lost { .. }) {}
    assert_eq!(map.addresses().address_at(slot), Some(host(2)));
    assert_eq!(map.poll_action(), None);
    assert!(map.addresses().is_empty());
}

#[test]
fn requests_past_a_limit_are_rejected_and_leave_nothing_behind() {
    let mut map = Map::new(Config::default().max_peers(2).max_half_open(1));
    map.request(1, host(2), host(1), 5, NOW).unwrap();
    assert_eq!(
        map.request(2, host(3), host(1), 5, NOW),
        Err(Reason::TooManyHalfOpen)
    );
    assert_eq!(map.addresses().len(), 1);
    map.established(1, 0);
    map.request(3, host(3), host(1), 5, NOW).unwrap();
    assert_eq!(
        map.request(4, host(4), host(1), 5, NOW),
        Err(Reason::TooManyPeers)
    );
    assert_eq!(map.addresses_mut().insert(host(4)).unwrap_err().limit, 2);
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn the_vector_agrees_with_a_naive_model(steps in prop::collection::vec((0..4u8, 0..5u8), 0..80)) {
        let mut vector = AddressVector::default();
        let mut model = BTreeMap::<u8, (Peer, bool, u32)>::new();
        let mut issued = BTreeSet::new();
        for (step, number) in steps {
            match (step, model.get_mut(&number)) {
                (0, Some((peer, inserted, _))) => {
                    prop_assert_eq!(vector.insert(host(number)), Ok(*peer));
                    *inserted = true;
                }
                (1, Some((peer, _, holds))) => {
                    vector.hold(peer.slot());
                    *holds += 1;
                }
                (2, Some((peer, _, holds @ 1..))) => {
                    vector.release(peer.slot());
                    *holds -= 1;
                }
                (3, Some((peer, inserted, _))) => {
                    prop_assert!(vector.remove(*peer) && !vector.remove(*peer));
                    *inserted = false;
                    if let Some(next) = vector.peer_at(peer.slot()) {
                        prop_assert!(issued.insert(next));
                        *peer = next;
                    }
                }
                (0 | 1, None) => {
                    let add = [AddressVector::insert, AddressVector::hold_address][step as usize];
                    let peer = add(&mut vector, host(number)).unwrap();
                    prop_assert!(issued.insert(peer) && peer.slot() < 5);
                    model.insert(number, (peer, step == 0, step.into()));
                }
                _ => {}
            }
            model.retain(|_, (_, inserted, holds)| *inserted || *holds > 0);
            prop_assert_eq!(vector.iter().count(), model.len());
            for &peer in &issued {
                let owner = model.iter().find(|(_, entry)| entry.0 == peer);
                prop_assert_eq!(vector.address(peer), owner.map(|(&number, _)| host(number)));
                prop_assert_eq!(Peer::from_bits(peer.to_bits()), Some(peer));
            }
        }
    }
}
