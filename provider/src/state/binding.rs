//! Tying an endpoint to its queues, counters and addresses, and untying it.

use super::port::{Port, Side};
use super::{Outlet, State};
use crate::abi::*;
use crate::status::*;

const COUNTABLE: u64 = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

impl State {
    pub(crate) fn bind_queue(&mut self, key: usize, queue: usize, flags: u64) -> Result<()> {
        check_flags(
            "binding a queue",
            flags,
            FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION,
        )?;
        if flags & (FI_SEND | FI_RECV) == 0 {
            return Ok(());
        }
        let port = &mut *self.ports[key];
        let sides = [
            (FI_SEND, &mut port.routes.transmit),
            (FI_RECV, &mut port.routes.receive),
        ];
        let named: Vec<_> = sides
            .into_iter()
            .filter(|(flag, _)| flags & flag != 0)
            .collect();
        require(
            named.iter().all(|(_, side)| side.queue.is_none()),
            INVALID,
            "that side of the endpoint already has a queue",
        )?;
        for (_, side) in named {
            side.queue = Some(queue);
            side.forced = if flags & FI_SELECTIVE_COMPLETION == 0 {
                FI_COMPLETION
            } else {
                0
            };
        }
        self.attach(key, Outlet::Queue(queue));
        Ok(())
    }

    /// The remote flags count nothing without `FI_RMA_EVENT`, but programs give them regardless.
    pub(crate) fn bind_counter(&mut self, key: usize, counter: usize, flags: u64) -> Result<()> {
        check_flags("binding a counter", flags, COUNTABLE)?;
        let port = &mut self.ports[key];
        let flags = match port.caps & FI_RMA_EVENT {
            0 => flags & !(FI_REMOTE_READ | FI_REMOTE_WRITE),
            _ => flags,
        };
        let is_free = port.counted() & flags == 0;
        require(
            is_free,
            INVALID,
            "the endpoint already has a counter for one of those flags",
        )?;
        port.count(flags, &self.counters[counter].counter);
        self.attach(key, Outlet::Counter(counter));
        Ok(())
    }

    fn attach(&mut self, key: usize, outlet: Outlet) {
        let ports = &mut self.feed(outlet).ports;
        if !ports.contains(&key) {
            ports.push(key);
        }
    }

    pub(crate) fn enable(&mut self, key: usize) -> Result<()> {
        let port = &mut self.ports[key];
        let table = &self.tables[port
            .table
            .ok_or_else(|| Refusal(FI_ENOAV).because("the endpoint has no address vector"))?];
        let counted = port.counted();
        let sides = [
            (FI_SEND | FI_READ | FI_WRITE, &port.routes.transmit),
            (FI_RECV, &port.routes.receive),
        ];
        let is_heard = |(caps, side): &(u64, &Side)| {
            port.caps & caps == 0 || side.queue.is_some() || counted & caps != 0
        };
        require(
            sides.iter().all(is_heard),
            NO_QUEUE,
            "a side of the endpoint has neither a queue nor a counter",
        )?;
        port.enabled = true;
        table.iter().try_for_each(|name| port.name_peer(name))
    }

    pub(crate) fn remove_port(&mut self, key: usize) -> Box<Port> {
        let queues = self.queues.iter_mut().map(|(_, queue)| &mut queue.feed);
        for feed in queues.chain(
            self.counters
                .iter_mut()
                .map(|(_, counter)| &mut counter.feed),
        ) {
            feed.ports.retain(|&port| port != key);
        }
        let mut port = self.ports.remove(key);
        // Report what has completed. Operations that the close aborts are neither reported nor counted.
        port.defer_all(&mut self.queues);
        port.count(COUNTABLE, &rxm::Counter::new());
        port
    }
}
