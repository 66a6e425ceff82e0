//! One listener or connection of the connection manager.

use std::net::{IpAddr, SocketAddr};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::parameters::data_len;
use super::request::Request;
use super::{Channel, Parameters, PathRecord};
use crate::discovery::Host;
use crate::error::check;
use crate::event::code;
use crate::sys::address::{self, CAddress};
use crate::sys::{Owned, rdmacm};
use crate::{Error, QpAttributes, QpMask, QpState, QueuePair};

/// Which set of port numbers an id lives in. Neither is shared with sockets, except on iWARP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortSpace {
    /// Reliable connections.
    Tcp = 0x106,
    /// Look-ups of datagram services (SIDR).
    Udp = 0x111,
}

/// A listener or one end of a connection. Dropping it rejects or disconnects, as its state needs,
/// and discards its unread events.
#[derive(Debug)]
pub struct Id {
    // Declared first, so that the thread of a request on iWARP holds the last reference.
    pub(super) shared: Arc<Shared>,
    pub(super) request: Option<Request>,
    priority: super::Priority,
}

#[derive(Debug)]
pub(super) struct Shared {
    raw: Owned<rdmacm::Id>,
    pub(super) channel: Channel,
}

impl Shared {
    /// Connects an id that has a device, while other threads go on using the channel.
    pub(super) fn connect_unlocked(
        &self,
        parameters: &Parameters,
        data: &[u8],
    ) -> Result<(), Error> {
        let raw = parameters.to_c(data)?;
        // SAFETY: the id is live and `data` outlives the call. Only an event of this id would change
        // it, and the library has read what it needs before the request can cause one.
        let code = unsafe { (self.channel.api().rdma_connect)(self.raw.as_ptr(), &raw) };
        check("rdma_connect", code)
    }
}

impl Id {
    /// Creates an id whose events arrive on `channel` and carry `token`.
    pub fn new(channel: &Channel, space: PortSpace, token: u64) -> Result<Self, Error> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live, and the new id is ours.
        unsafe {
            check(
                "rdma_create_id",
                (channel.api().rdma_create_id)(channel.raw(), &mut raw, token, space as u32),
            )?;
            Self::adopt(channel, raw)
        }
    }

    /// # Safety
    /// `raw` is a live id of `channel` that nothing else owns.
    pub(super) unsafe fn adopt(channel: &Channel, raw: *mut rdmacm::Id) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        let raw = unsafe { Owned::new("rdma_create_id", raw, channel.api().rdma_destroy_id) }?;
        let channel = channel.clone();
        Ok(Self {
            shared: Arc::new(Shared { raw, channel }),
            request: None,
            priority: Default::default(),
        })
    }

    /// Changes the token that later events carry.
    pub fn set_token(&mut self, token: u64) {
        let _guard = self.shared.channel.lock();
        // SAFETY: the id is live, and the lock keeps the library from reading it.
        unsafe { (*self.shared.raw.as_ptr()).context = token };
    }

    fn read<T>(&self, read: impl FnOnce(&rdmacm::Id) -> T) -> T {
        let _guard = self.shared.channel.lock();
        // SAFETY: the id is live, and the lock keeps the library from changing it.
        read(unsafe { &*self.shared.raw.as_ptr() })
    }

    fn call(
        &self,
        name: &'static str,
        call: impl FnOnce(&rdmacm::Api, *mut rdmacm::Id) -> i32,
    ) -> Result<(), Error> {
        let _guard = self.shared.channel.lock();
        check(
            name,
            call(self.shared.channel.api(), self.shared.raw.as_ptr()),
        )
    }

    /// The name and port of the id's device, once it has one.
    pub fn device(&self) -> Option<(String, u8)> {
        self.read(|id| {
            // SAFETY: the library keeps an id's context, and so its device, live.
            let name = unsafe { crate::devices::name_of(id.verbs.as_ref()?.device) };
            Some((name, id.port_num))
        })
    }

    /// Our address, once bound or resolved.
    pub fn local_address(&self) -> Option<SocketAddr> {
        // SAFETY: the storage has room for any family.
        self.read(|id| unsafe { address::from_c((&raw const id.source).cast()) })
    }

    /// The peer's address, once resolved or requested.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        // SAFETY: the storage has room for any family.
        self.read(|id| unsafe { address::from_c((&raw const id.destination).cast()) })
    }

    /// The primary path, once resolved or requested.
    pub fn path(&self) -> Option<PathRecord> {
        self.read(|id| {
            // SAFETY: the pointer is null or leads to `paths` records.
            unsafe { id.path.as_ref() }
                .filter(|_| id.paths > 0)
                .copied()
        })
    }

    fn set_option<T>(&self, option: i32, value: T) -> Result<(), Error> {
        // SAFETY: the id is live, and the value has the size given.
        self.call("rdma_set_option", |api, id| unsafe {
            (api.rdma_set_option)(
                id,
                rdmacm::OPTION_ID,
                option,
                (&raw const value).cast(),
                size_of::<T>(),
            )
        })
    }

    /// Whether an IPv6 wildcard listener turns IPv4 peers away. Call it before binding.
    pub fn set_only_own_family(&self, only: bool) -> Result<(), Error> {
        self.set_option(rdmacm::OPTION_ID_AFONLY, i32::from(only))
    }

    /// Sets the queue pair's wait for an acknowledgement: 4.096 µs times two to this power.
    pub fn set_ack_timeout(&self, exponent: u8) -> Result<(), Error> {
        self.set_option(rdmacm::OPTION_ID_ACK_TIMEOUT, exponent)
    }

    /// Sets the priority of the connection's packets. Call it before resolving the route, accepting
    /// or listening.
    pub fn set_priority(&mut self, priority: super::Priority) -> Result<(), Error> {
        self.priority = priority;
        let set = |class: u8| self.set_option(rdmacm::OPTION_ID_TOS, class);
        priority.traffic_class.map_or(Ok(()), set)
    }

    /// Sets the [ack time-out](Self::set_ack_timeout) and the [priority](Self::set_priority) of a
    /// connection, as far as the kernel allows.
    pub fn tune(&mut self, ack_timeout: u8, priority: super::Priority) {
        // A kernel from before 2019 lacks the option, and then keeps its own time-out.
        _ = self.set_ack_timeout(ack_timeout);
        // This fails only on a device that is gone, which the next step reports.
        _ = self.set_priority(priority);
    }

    /// Takes a local address. Port 0 picks a free one. A wildcard or loopback address binds to no
    /// device.
    pub fn bind(&self, local: SocketAddr) -> Result<(), Error> {
        let address = CAddress::new(local);
        // SAFETY: the id is live and the address is whole.
        self.call("rdma_bind_addr", |api, id| unsafe {
            (api.rdma_bind_addr)(id, address.as_ptr())
        })
        .map_err(|error| match error.errno() {
            libc::ENODEV => Error::NoDeviceAt(local.ip()),
            // The kernel says this of a port that is taken, if either address is a wildcard.
            libc::EADDRNOTAVAIL if local.port() != 0 && is_ours(local.ip()) => Error::Call {
                call: "rdma_bind_addr",
                errno: libc::EADDRINUSE,
            },
            _ => error,
        })
    }

    /// Starts listening. Requests past `backlog` unread ones are turned away.
    pub fn listen(&self, backlog: u16) -> Result<(), Error> {
        // SAFETY: the id is live.
        self.call("rdma_listen", |api, id| unsafe {
            (api.rdma_listen)(id, backlog.into())
        })
    }

    /// Starts finding the device that reaches `peer`, from `local` if given.
    pub fn resolve_address(
        &self,
        local: Option<SocketAddr>,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<(), Error> {
        let (local, peer) = (local.map(CAddress::new), CAddress::new(peer));
        let local = local.as_ref().map_or(ptr::null(), CAddress::as_ptr);
        // SAFETY: the id is live and the addresses are null or whole.
        self.call("rdma_resolve_addr", |api, id| unsafe {
            (api.rdma_resolve_addr)(id, local, peer.as_ptr(), milliseconds(timeout))
        })
    }

    /// Starts finding a path to the resolved address.
    pub fn resolve_route(&self, timeout: Duration) -> Result<(), Error> {
        self.require_device("rdma_resolve_route")?;
        // SAFETY: the id is live and has a device.
        self.call("rdma_resolve_route", |api, id| unsafe {
            (api.rdma_resolve_route)(id, milliseconds(timeout))
        })
    }

    /// The library follows the id's device pointer without checking it.
    pub(super) fn require_device(&self, call: &'static str) -> Result<(), Error> {
        match self.read(|id| id.verbs.is_null()) {
            true => Err(Error::Call {
                call,
                errno: libc::EINVAL,
            }),
            false => Ok(()),
        }
    }

    /// Sends a request with at most 56 bytes of data (180 in the UDP port space).
    pub fn connect(&self, parameters: &Parameters, data: &[u8]) -> Result<(), Error> {
        self.require_device("rdma_connect")?;
        let _guard = self.shared.channel.lock();
        self.shared.connect_unlocked(parameters, data)
    }

    /// Accepts a request with at most 196 bytes of data (136 in the UDP port space).
    pub fn accept(&self, parameters: &Parameters, data: &[u8]) -> Result<(), Error> {
        self.require_device("rdma_accept")?;
        let raw = parameters.to_c(data)?;
        // SAFETY: the id is live and has a device, and `data` outlives the call.
        self.call("rdma_accept", |api, id| unsafe {
            (api.rdma_accept)(id, &raw)
        })
    }

    /// Refuses a request or a response with at most 148 bytes of data (136 in the UDP port space).
    pub fn reject(&self, data: &[u8]) -> Result<(), Error> {
        let len = data_len(data)?;
        // SAFETY: the id is live and `data` has that length.
        self.call("rdma_reject", |api, id| unsafe {
            (api.rdma_reject)(id, data.as_ptr(), len)
        })
    }

    /// Completes the connector's handshake, once its queue pair is ready to send.
    pub fn establish(&self) -> Result<(), Error> {
        // SAFETY: the id is live.
        self.call("rdma_establish", |api, id| unsafe {
            (api.rdma_establish)(id)
        })
    }

    /// Tells the acceptor's handshake that data has arrived, in case its last message was lost.
    pub fn notify_established(&self) -> Result<(), Error> {
        // SAFETY: the id is live.
        self.call("rdma_notify", |api, id| unsafe {
            (api.rdma_notify)(id, code::COMM_EST)
        })
    }

    /// Asks the peer to disconnect, or answers its request to. The queue pair is left as it is.
    pub fn disconnect(&self) -> Result<(), Error> {
        self.require_device("rdma_disconnect")?;
        // SAFETY: the id is live and has a device.
        self.call("rdma_disconnect", |api, id| unsafe {
            (api.rdma_disconnect)(id)
        })
    }

    /// The attributes that take this connection's queue pair to `state`.
    pub fn qp_attributes(&self, state: QpState) -> Result<(QpAttributes, QpMask), Error> {
        let (mut attributes, mut mask) = (QpAttributes::for_state(state), 0);
        // SAFETY: the id is live and both results are writable.
        self.call("rdma_init_qp_attr", |api, id| unsafe {
            (api.rdma_init_qp_attr)(id, &mut attributes, &mut mask)
        })?;
        // Some kernels set bits of their own, which `ibv_modify_qp` refuses.
        let mask = QpMask::from_bits_truncate(mask as u32);
        Ok((self.priority.applied_to(attributes), mask))
    }

    /// Moves a new queue pair to the state in which receives can be posted.
    pub fn prepare(&self, queue_pair: &QueuePair) -> Result<(), Error> {
        let (attributes, mask) = self.qp_attributes(QpState::INIT)?;
        queue_pair.modify(&attributes, mask)
    }

    /// Makes a prepared queue pair ready to send, with the read depths of `agreed`: our parameters
    /// [`limited_by`](Parameters::limited_by) those of the peer's request or response.
    pub fn activate(&self, queue_pair: &QueuePair, agreed: &Parameters) -> Result<(), Error> {
        for state in Parameters::ACTIVATION {
            let (attributes, mask) = self.qp_attributes(state)?;
            queue_pair.modify(&agreed.applied_to(attributes), mask)?;
        }
        Ok(())
    }
}

fn is_ours(ip: IpAddr) -> bool {
    let has_it = |host: Host| host.addresses().iter().any(|address| address.ip == ip);
    ip.is_unspecified() || Host::scan().is_ok_and(has_it)
}

fn milliseconds(timeout: Duration) -> i32 {
    i32::try_from(timeout.as_millis())
        .unwrap_or(i32::MAX)
        .max(1)
}
