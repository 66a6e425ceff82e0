//! Who shares which initiator. There is no I/O here.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

/// What a connection is to do about its initiator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn<Q> {
    /// Make one, connect it, and hand it to [`Initiators::connected`].
    Connect,
    /// Nothing, until the connection before it has succeeded or left.
    Wait,
    /// Use this one.
    Share(Q),
}

/// What follows from a connection's leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure<C, Q> {
    /// Nothing: it had no part in a connected initiator, and nobody was waiting for it.
    Alone,
    /// It was connecting, and now this one is to.
    TurnPassed(C),
    /// Others still use the initiator.
    StillShared,
    /// It was the last to use this initiator, which is now the caller's to destroy.
    Last(Q),
}

#[derive(Debug)]
enum Entry<C, Q> {
    /// The first is connecting, and the others wait in order.
    Connecting(VecDeque<C>),
    Connected {
        initiator: Q,
        users: usize,
    },
}

/// One counted initiator `Q` for all connections `C` to a destination `D`.
///
/// ```
/// use rxm_verbs::xrc::{Departure, Initiators, Turn};
///
/// let mut initiators = Initiators::default();
/// assert_eq!(initiators.join("host", 1), Turn::Connect);
/// assert_eq!(initiators.join("host", 2), Turn::Wait);
/// assert_eq!(initiators.join("host", 3), Turn::Wait);
/// assert_eq!(initiators.leave(1), Departure::TurnPassed(2));
/// assert_eq!(initiators.connected(2, "queue pair"), Ok(vec![3]));
/// assert_eq!(initiators.leave(2), Departure::StillShared);
/// assert_eq!(initiators.leave(3), Departure::Last("queue pair"));
/// ```
#[derive(Debug)]
pub struct Initiators<D, C, Q> {
    entries: HashMap<D, Entry<C, Q>>,
    destinations: HashMap<C, D>,
}

impl<D, C, Q> Default for Initiators<D, C, Q> {
    fn default() -> Self {
        Self {
            entries: HashMap::new(),
            destinations: HashMap::new(),
        }
    }
}

impl<D: Copy + Eq + Hash, C: Copy + Eq + Hash, Q> Initiators<D, C, Q> {
    /// Adds a connection, and says what it is to do. One that has joined already keeps its
    /// destination and its place, and learns what it is to do now.
    pub fn join(&mut self, destination: D, connection: C) -> Turn<&Q> {
        let is_new = !self.destinations.contains_key(&connection);
        let destination = *self.destinations.entry(connection).or_insert(destination);
        match self
            .entries
            .entry(destination)
            .or_insert_with(|| Entry::Connecting(VecDeque::new()))
        {
            Entry::Connecting(queue) => {
                queue.extend(is_new.then_some(connection));
                if queue[0] == connection {
                    Turn::Connect
                } else {
                    Turn::Wait
                }
            }
            Entry::Connected { initiator, users } => {
                *users += usize::from(is_new);
                Turn::Share(initiator)
            }
        }
    }

    /// Whether a connection that joined now would have to wait.
    pub fn is_connecting(&self, destination: D) -> bool {
        matches!(self.entries.get(&destination), Some(Entry::Connecting(_)))
    }

    /// Takes over the initiator that `connection` has connected, and returns those who waited for
    /// it, in order. If it was not that connection's turn, the initiator comes back.
    pub fn connected(&mut self, connection: C, initiator: Q) -> Result<Vec<C>, Q> {
        let Some(entry) = self
            .destinations
            .get(&connection)
            .and_then(|destination| self.entries.get_mut(destination))
        else {
            return Err(initiator);
        };
        match entry {
            Entry::Connecting(queue) if queue[0] == connection => {
                let waiters = queue.iter().skip(1).copied().collect();
                *entry = Entry::Connected {
                    initiator,
                    users: queue.len(),
                };
                Ok(waiters)
            }
            _ => Err(initiator),
        }
    }

    /// Removes a connection that has failed or closed, in any state.
    pub fn leave(&mut self, connection: C) -> Departure<C, Q> {
        let destination = self.destinations.remove(&connection);
        let Some((destination, entry)) =
            destination.and_then(|destination| self.entries.remove_entry(&destination))
        else {
            return Departure::Alone;
        };
        let (rest, departure) = match entry {
            Entry::Connected {
                initiator,
                users: 1,
            } => return Departure::Last(initiator),
            Entry::Connected { initiator, users } => (
                Entry::Connected {
                    initiator,
                    users: users - 1,
                },
                Departure::StillShared,
            ),
            Entry::Connecting(queue) if queue.len() == 1 => return Departure::Alone,
            Entry::Connecting(mut queue) => {
                let next = (queue[0] == connection).then(|| queue[1]);
                queue.retain(|&other| other != connection);
                (
                    Entry::Connecting(queue),
                    next.map_or(Departure::Alone, Departure::TurnPassed),
                )
            }
        };
        self.entries.insert(destination, rest);
        departure
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Every member in the order of joining, with its destination and its initiator if it has one.
    #[derive(Default)]
    struct Model(Vec<(u8, u8, Option<usize>)>);

    impl Model {
        fn sharers(&self, connection: u8) -> Vec<(u8, u8, Option<usize>)> {
            let destination = self
                .0
                .iter()
                .find(|member| member.0 == connection)
                .map(|member| member.1);
            self.0
                .iter()
                .copied()
                .filter(|member| Some(member.1) == destination)
                .collect()
        }

        fn join(&mut self, destination: u8, connection: u8) -> Turn<usize> {
            if self.sharers(connection).is_empty() {
                let initiator = self
                    .0
                    .iter()
                    .find(|member| member.1 == destination)
                    .and_then(|member| member.2);
                self.0.push((connection, destination, initiator));
            }
            match self.sharers(connection)[0] {
                (_, _, Some(initiator)) => Turn::Share(initiator),
                (first, ..) if first == connection => Turn::Connect,
                _ => Turn::Wait,
            }
        }

        fn connected(&mut self, connection: u8, initiator: usize) -> Result<Vec<u8>, usize> {
            match self.sharers(connection)[..] {
                [(first, destination, None), ref waiters @ ..] if first == connection => {
                    self.0
                        .iter_mut()
                        .filter(|member| member.1 == destination)
                        .for_each(|member| member.2 = Some(initiator));
                    Ok(waiters.iter().map(|member| member.0).collect())
                }
                _ => Err(initiator),
            }
        }

        fn leave(&mut self, connection: u8) -> Departure<u8, usize> {
            let sharers = self.sharers(connection);
            self.0.retain(|member| member.0 != connection);
            match sharers[..] {
                [(_, _, Some(initiator))] => Departure::Last(initiator),
                [(_, _, Some(_)), ..] => Departure::StillShared,
                [(first, ..), (next, ..), ..] if first == connection => Departure::TurnPassed(next),
                _ => Departure::Alone,
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(8),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_follows_the_model_and_destroys_each_initiator_once(
            steps in prop::collection::vec((0..4u8, 0..8u8, 0..2u8), 0..120),
        ) {
            let (mut table, mut model) = (Initiators::default(), Model::default());
            let (mut made, mut destroyed) = (Vec::new(), Vec::new());
            let all_leave = (0..8).map(|connection| (3, connection, 0));
            for (number, (step, connection, destination)) in steps.into_iter().chain(all_leave).enumerate() {
                match step {
                    0 | 1 => match (table.join(destination, connection), model.join(destination, connection)) {
                        (Turn::Share(ours), Turn::Share(expected)) => prop_assert_eq!(*ours, expected),
                        (Turn::Connect, Turn::Connect) | (Turn::Wait, Turn::Wait) => {}
                        differing => prop_assert!(false, "{differing:?}"),
                    },
                    2 => {
                        let outcome = table.connected(connection, number);
                        made.extend(outcome.is_ok().then_some(number));
                        prop_assert_eq!(outcome, model.connected(connection, number));
                    }
                    _ => {
                        let departure = table.leave(connection);
                        if let Departure::Last(initiator) = departure {
                            destroyed.push(initiator);
                        }
                        prop_assert_eq!(departure, model.leave(connection));
                    }
                }
                let connecting = model.0.iter().any(|member| member.1 == destination && member.2.is_none());
                prop_assert_eq!(table.is_connecting(destination), connecting);
            }
            destroyed.sort_unstable();
            prop_assert_eq!(made, destroyed);
            prop_assert!(table.entries.is_empty() && table.destinations.is_empty());
        }
    }
}
