//! What the runs of a batch share.

use std::ops::Range;

use rxm_transport::Part;

use super::Plan;
use crate::{Memory, Pool};

/// A batch's pools, and its parts in them.
#[derive(Clone, Debug)]
pub(crate) struct Pages {
    pools: Vec<Pool>,
    plan: Plan,
}

impl Pages {
    pub(crate) fn new(pool: &Pool) -> Self {
        Self {
            pools: vec![pool.clone()],
            plan: Plan::default(),
        }
    }

    #[inline]
    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
    }

    #[inline]
    pub(crate) fn pools(&self) -> &[Pool] {
        &self.pools
    }

    /// Returns the pool's index.
    pub(crate) fn add_pool(&mut self, pool: &Pool) -> usize {
        self.pools.push(pool.clone());
        self.pools.len() - 1
    }

    /// See [`Plan::appender`].
    #[inline]
    pub(crate) fn appender(&mut self, pool: usize, key: u64) -> impl FnMut(Part) {
        self.plan.appender(pool, key)
    }

    /// Removes all parts, and the pools before the one with this index.
    pub(crate) fn clear(&mut self, first_kept: usize) {
        self.pools.drain(..first_kept);
        self.plan.clear();
    }

    /// A handle to `bytes` of the pool with this index, or to all of it.
    pub(crate) fn lend(&self, pool: usize, bytes: Option<Range<usize>>) -> Memory {
        let pool = &self.pools[pool];
        let part = pool.part(bytes.unwrap_or(0..pool.len()));
        part.expect("a part is checked when it is pushed")
    }
}
