//! All that one domain holds. It knows nothing of the objects through which C reaches it.

mod addresses;
mod backlog;
mod binding;
mod completion;
mod counting;
mod exported;
mod feed;
mod port;
mod read;
mod registration;
mod sleepers;
mod table;
mod wakeup;

use slab::Slab;

pub(crate) use self::addresses::unknown_address;
pub(crate) use self::backlog::{Backlog, Entry, Fault, Reader};
pub(crate) use self::completion::received;
pub(crate) use self::counting::{Counting, Counts};
pub(crate) use self::exported::Exported;
use self::feed::Feed;
pub(crate) use self::feed::{Outlet, Polled};
pub(crate) use self::port::{Port, Side};
pub(crate) use self::registration::{ALWAYS_COPIED, Registration, block_for};
use self::sleepers::Sleepers;
pub(crate) use self::sleepers::Watch;
pub(crate) use self::table::Table;
pub(crate) use self::wakeup::Wakeup;
use crate::status::{BUSY, Result, require};

#[derive(Default)]
pub(crate) struct State {
    pub(crate) ports: Slab<Box<Port>>,
    pub(crate) queues: Slab<Backlog>,
    pub(crate) counters: Slab<Counting>,
    pub(crate) tables: Slab<Table>,
    pub(crate) regions: Slab<Registration>,
    pub(crate) poll_sets: Slab<Vec<Polled>>,
    pub(crate) sleepers: Sleepers,
}

impl State {
    pub(crate) fn is_empty(&self) -> bool {
        self.ports.is_empty()
            && self.queues.is_empty()
            && self.counters.is_empty()
            && self.tables.is_empty()
            && self.regions.is_empty()
            && self.poll_sets.is_empty()
    }

    pub(crate) fn feed(&mut self, outlet: Outlet) -> &mut Feed {
        match outlet {
            Outlet::Queue(key) => &mut self.queues[key].feed,
            Outlet::Counter(key) => &mut self.counters[key].feed,
        }
    }

    /// Whether endpoints that are not bound to the outlet can change it too.
    pub(crate) fn is_fed_by_all(&self, outlet: Outlet) -> bool {
        matches!(outlet, Outlet::Counter(key) if self.counters[key].regions > 0)
    }

    /// Makes progress on the outlet's endpoints, and moves their completions to their queues.
    pub(crate) fn advance(&mut self, outlet: Outlet) {
        if self.is_fed_by_all(outlet) {
            return self.advance_all();
        }
        for index in 0..self.feed(outlet).ports.len() {
            let key = self.feed(outlet).ports[index];
            self.ports[key].advance(&mut self.queues);
        }
    }

    pub(crate) fn advance_all(&mut self) {
        for (_, port) in &mut self.ports {
            port.advance(&mut self.queues);
        }
    }

    /// Removes a queue or a counter, unless an endpoint, a region or a poll set has it.
    pub(crate) fn remove(&mut self, outlet: Outlet) -> Result<()> {
        let mut polled = self.poll_sets.iter().flat_map(|(_, members)| members);
        require(
            !polled.any(|member| member.outlet == outlet),
            BUSY,
            "the queue or counter is still in a poll set",
        )?;
        require(
            self.feed(outlet).ports.is_empty(),
            BUSY,
            "the queue or counter is still bound to an endpoint",
        )?;
        require(
            !self.is_fed_by_all(outlet),
            BUSY,
            "the counter is still bound to a region",
        )?;
        match outlet {
            Outlet::Queue(key) => drop(self.queues.remove(key)),
            Outlet::Counter(key) => drop(self.counters.remove(key)),
        }
        Ok(())
    }
}
