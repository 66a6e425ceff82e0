//! A domain's grants, by key.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, PoisonError, RwLock};

use hashbrown::HashMap;
use rxm_base::Counter;

use super::further::FurtherKeys;
use crate::{Access, RemoteKey};

#[derive(Default)]
pub(super) struct Grants {
    pub(super) by_key: HashMap<u64, Granted>,
    issued: u64,
    secret: RandomState,
}

pub(crate) struct Granted {
    pub(super) range: RemoteKey,
    pub(super) access: Access,
    /// Zero for device memory, which software must not touch.
    pub(super) host_address: usize,
    pub(super) turns: Arc<Turns>,
    pub(super) writes: Option<Counter>,
    pub(super) further: FurtherKeys,
}

impl Granted {
    /// The first byte of `range`, if that is inside the grant.
    #[inline]
    pub(crate) fn find(&self, range: RemoteKey) -> Option<*mut u8> {
        let address = self.host_address + self.range.offset_of(range)? as usize;
        Some(std::ptr::with_exposed_provenance_mut(address))
    }
}

/// Keeps this process's threads from writing a grant's bytes while another uses them, which would
/// be a data race. It is the last lock to be taken.
#[derive(Default)]
pub(super) struct Turns(RwLock<()>);

impl Turns {
    pub(super) fn take<R>(&self, access: Access, touch: impl FnOnce() -> R) -> R {
        let (_shared, _sole);
        match access {
            Access::Read => _shared = self.0.read().unwrap_or_else(PoisonError::into_inner),
            _ => _sole = self.0.write().unwrap_or_else(PoisonError::into_inner),
        }
        touch()
    }
}

/// The top byte of the keys that TCP and shared memory give to rendezvous windows. No grant has it.
pub(crate) const WINDOW_KEYS: u64 = 0xfe << 56;

#[inline]
pub(crate) fn is_window_key(key: u64) -> bool {
    key >> 56 == WINDOW_KEYS >> 56
}

/// Whether a domain chose this key for a grant, so that it works on every link. No window has
/// one.
#[inline]
pub fn is_issued_key(key: u64) -> bool {
    (1..1 << 31).contains(&(key >> 32))
}

impl Grants {
    pub(super) fn unused_key(&mut self, rkey: Option<u32>) -> u64 {
        loop {
            self.issued += 1;
            let random = self.secret.hash_one(self.issued) >> 1;
            let key = rkey.map_or(random, |rkey| random >> 32 << 32 | u64::from(rkey));
            if is_issued_key(key) && !self.by_key.contains_key(&key) {
                return key;
            }
        }
    }
}
