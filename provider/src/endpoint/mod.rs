//! Endpoints: opening, binding, enabling and closing them.

mod atomic;
mod atomic_calls;
mod completion;
mod local;
mod messages;
mod options;
mod port;
mod post;
mod remote;
mod rma;
mod tagged;
mod untagged;

use std::ffi::{c_int, c_void};

pub(crate) use self::atomic::query_atomic;
pub(crate) use self::port::Port;
use crate::abi::*;
use crate::address_vector::AddressVector;
use crate::arguments::Out;
use crate::counter::Counter;
use crate::domain::{Domain, Member};
use crate::event_queue::EventQueue;
use crate::handle::{Handle, Object, Other, erase};
use crate::info::{self, Hints, RECEIVE_DEFAULTS, TRANSMIT_DEFAULTS};
use crate::queue::Queue;
use crate::state::{Outlet, State};
use crate::status::*;

const COUNTABLE: u64 = FI_SEND | FI_RECV | FI_READ | FI_WRITE;

pub(crate) struct Endpoint {
    pub(crate) member: Member,
}

impl Endpoint {
    fn with_port<R>(&self, work: impl FnOnce(&mut Port) -> R) -> R {
        self.member
            .domain
            .enter(|state| work(&mut state.ports[self.member.key]))
    }

    /// Reads or replaces the default flags of the side that `flags` names.
    fn default_flags(&self, flags: &mut u64, replace: bool) -> Result<()> {
        self.with_port(|port| {
            let (side, allowed) = match *flags & (FI_SEND | FI_RECV) {
                FI_SEND => (&mut port.routes.transmit, TRANSMIT_DEFAULTS),
                FI_RECV => (&mut port.routes.receive, RECEIVE_DEFAULTS),
                _ => return Err(INVALID),
            };
            if replace {
                check_flags(*flags, allowed | FI_SEND | FI_RECV)?;
                side.defaults = *flags & allowed;
                port.choose_short_cuts();
            } else {
                *flags = side.defaults;
            }
            Ok(())
        })
    }
}

impl State {
    fn bind_queue(&mut self, key: usize, queue: usize, flags: u64) -> Result<()> {
        check_flags(flags, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION)?;
        require(flags & (FI_SEND | FI_RECV) != 0, BAD_FLAGS)?;
        let port = &mut *self.ports[key];
        let sides = [
            (FI_SEND, &mut port.routes.transmit),
            (FI_RECV, &mut port.routes.receive),
        ];
        let named: Vec<_> = sides
            .into_iter()
            .filter(|(flag, _)| flags & flag != 0)
            .collect();
        require(named.iter().all(|(_, side)| side.queue.is_none()), INVALID)?;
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
    fn bind_counter(&mut self, key: usize, counter: usize, flags: u64) -> Result<()> {
        check_flags(flags, COUNTABLE | FI_REMOTE_READ | FI_REMOTE_WRITE)?;
        let port = &mut self.ports[key];
        require(
            port.counters
                .iter()
                .all(|(bound, _)| bound & flags & COUNTABLE == 0),
            INVALID,
        )?;
        port.counters
            .push((flags, self.counters[counter].counter.clone()));
        self.attach(key, Outlet::Counter(counter));
        Ok(())
    }

    fn attach(&mut self, key: usize, outlet: Outlet) {
        let ports = &mut self.feed(outlet).ports;
        if !ports.contains(&key) {
            ports.push(key);
        }
    }

    fn enable(&mut self, key: usize) -> Result<()> {
        let port = &mut self.ports[key];
        let table = &self.tables[port.table.ok_or(Errno(FI_ENOAV))?];
        let counted = port.counters.iter().fold(0, |all, (flags, _)| all | flags);
        let sides = [
            (FI_SEND | FI_READ | FI_WRITE, &port.routes.transmit),
            (FI_RECV, &port.routes.receive),
        ];
        let is_heard = |(caps, side): &(u64, &port::Side)| {
            port.caps & caps == 0 || side.queue.is_some() || counted & caps != 0
        };
        require(sides.iter().all(is_heard), Errno(FI_ENOCQ))?;
        for (flags, counter) in port.counters.clone() {
            port.count(flags, &counter);
        }
        port.enabled = true;
        port.choose_short_cuts();
        table
            .iter()
            .try_for_each(|(number, address)| port.name_peer(number, address))
    }

    fn remove_port(&mut self, key: usize) -> Box<Port> {
        let queues = self.queues.iter_mut().map(|(_, queue)| &mut queue.feed);
        for feed in queues.chain(
            self.counters
                .iter_mut()
                .map(|(_, counter)| &mut counter.feed),
        ) {
            feed.ports.retain(|&port| port != key);
        }
        let mut port = self.ports.remove(key);
        // What has completed is still reported. What closing cuts short is not, nor counted.
        port.defer_all(&mut self.queues);
        port.count(COUNTABLE, &rxm::Counter::new());
        port
    }
}

impl Object for Endpoint {
    type Head = FidEp;
    const CLASS: usize = FI_CLASS_EP;

    /// It may linger, so it is dropped without the lock.
    fn close(&self) -> Result<()> {
        drop(
            self.member
                .domain
                .enter(|state| state.remove_port(self.member.key)),
        );
        Ok(())
    }

    fn bind(&self, other: Other<'_>, flags: u64) -> Result<()> {
        let Member { domain, key } = &self.member;
        domain.enter(|state| {
            require(!state.ports[*key].enabled, BAD_STATE)?;
            if let Some(queue) = other.get::<Queue>() {
                state.bind_queue(*key, queue.member.key_in(domain)?, flags)
            } else if let Some(counter) = other.get::<Counter>() {
                state.bind_counter(*key, counter.member.key_in(domain)?, flags)
            } else if let Some(vector) = other.get::<AddressVector>() {
                check_flags(flags, 0)?;
                require(state.ports[*key].table.is_none(), INVALID)?;
                state.ports[*key].table = Some(vector.member.key_in(domain)?);
                Ok(())
            } else {
                // Without connections, an endpoint has no events.
                other.get::<EventQueue>().map(drop).ok_or(INVALID)
            }
        })
    }

    unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result<()> {
        match command {
            FI_ENABLE => self
                .member
                .domain
                .enter(|state| state.enable(self.member.key)),
            FI_GETOPSFLAG | FI_SETOPSFLAG => {
                // SAFETY: the caller's promise; both commands take flags.
                let flags = unsafe { argument.cast::<u64>().as_mut() }.ok_or(INVALID)?;
                self.default_flags(flags, command == FI_SETOPSFLAG)
            }
            _ => Err(NOT_OFFERED),
        }
    }
}

table!(COLLECTIVE_OPS: CollectiveOps {
    ; barrier broadcast alltoall allreduce allgather reduce_scatter reduce scatter gather msg
});

pub(crate) unsafe extern "C" fn open(
    domain: &Handle<Domain>,
    info: Option<&Info>,
    out: Out<'_, *mut Fid>,
    context: Context,
) -> c_int {
    status(|| {
        let (info, out) = info.zip(out).ok_or(INVALID)?;
        // SAFETY: the caller's promise.
        let info = unsafe { Hints::read(Some(info)) }?;
        info::check(&info, &domain.shared.settings)?;
        let port = Box::new(Port::new(&domain.shared, &info)?);
        let head = FidEp {
            fid: Handle::<Endpoint>::fid(context),
            ops: erase(&options::OPS),
            cm: erase(&options::NAME_OPS),
            msg: erase(&untagged::OPS),
            rma: erase(&rma::OPS),
            tagged: erase(&tagged::OPS),
            atomic: erase(&atomic_calls::OPS),
            collective: erase(&COLLECTIVE_OPS),
        };
        let member = domain.add(|state| state.ports.insert(port));
        Handle::publish(head, Endpoint { member }, out);
        Ok(())
    })
}
