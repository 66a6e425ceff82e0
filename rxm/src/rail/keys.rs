//! The keys of a peer's grants on its further RDMA devices.
//!
//! A [`RemoteKey`](crate::RemoteKey) has room for the first device's key only. The peer registers a
//! grant with another device when it is first asked for that key.

use std::collections::HashMap;

use rxm_wire::RailControl;

/// Beyond these, keys are forgotten and requests wait.
const MOST_KEYS: usize = 16 << 10;
const MOST_REQUESTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    Known(u64),
    /// The answer will mark the peer.
    Asked,
    Refused,
}

#[derive(Debug, Default)]
pub(super) struct Keys {
    known: HashMap<(u8, u64), Lookup>,
    asked: usize,
}

impl Keys {
    /// Also returns the request to send, if one is needed.
    pub(super) fn look_up(&mut self, device: u8, key: u64) -> (Lookup, Option<RailControl>) {
        match self.known.get(&(device, key)) {
            Some(&lookup) => return (lookup, None),
            None if self.asked == MOST_REQUESTS => return (Lookup::Asked, None),
            None if self.known.len() >= MOST_KEYS => {
                self.known.retain(|_, it| *it == Lookup::Asked)
            }
            None => {}
        }
        self.known.insert((device, key), Lookup::Asked);
        self.asked += 1;
        (Lookup::Asked, Some(RailControl::KeyRequest { device, key }))
    }

    /// Records the peer's answer, and says whether we had asked for that key.
    pub(super) fn hear(&mut self, device: u8, key: u64, rkey: Option<u32>) -> bool {
        let entry = self.known.get_mut(&(device, key));
        let Some(entry) = entry.filter(|it| **it == Lookup::Asked) else {
            return false;
        };
        *entry = rkey.map_or(Lookup::Refused, |rkey| Lookup::Known(rkey.into()));
        self.asked -= 1;
        true
    }
}
