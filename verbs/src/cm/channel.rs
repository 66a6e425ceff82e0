//! The event channel.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rxm_base::fork::{Entry, Withheld};

use super::{Id, Parameters, PortSpace};
use crate::sys::{self, Owned, rdmacm};
use crate::{AddressVector, Error};

/// Where the events of a set of [`Id`]s arrive. Clones share it.
#[derive(Clone, Debug)]
pub struct Channel(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    /// The kernel ends our connections when this is closed, so no child may keep it open.
    raw: Withheld<Owned<rdmacm::EventChannel>>,
    api: &'static rdmacm::Api,
    /// Reading an event updates its id's fields, so it excludes every call on an id.
    lock: Mutex<()>,
}

/// Something that happened to an [`Id`]. It is already acknowledged.
#[derive(Debug)]
#[non_exhaustive]
pub struct Event {
    /// The token of the id, or for a request that of the listener.
    pub token: u64,
    /// What happened.
    pub kind: EventKind,
    /// A negative error number, or the reason of a rejection, or 0.
    pub status: i32,
    /// The peer's private data. InfiniBand and RoCE pad it with zeros.
    pub data: Vec<u8>,
    /// What the peer asked for, with the two read depths already turned to our point of view.
    pub parameters: Parameters,
    /// The answer to a request in the UDP port space.
    pub datagram: Option<Datagram>,
}

/// How to reach a datagram service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Datagram {
    /// The path.
    pub address: AddressVector,
    /// The service's queue pair.
    pub qp_num: u32,
    /// Its queue key.
    pub qkey: u32,
}

/// The kinds of [`Event`].
#[derive(Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// The id now has a device.
    AddressResolved,
    /// The peer's address cannot be reached from any device.
    AddressError,
    /// The id now has a path, and can connect.
    RouteResolved,
    /// There is no path.
    RouteError,
    /// A peer wants to connect. The new id has its listener's token; dropping it rejects.
    Request(Id),
    /// The peer accepted.
    Response,
    /// The handshake failed.
    ConnectError,
    /// The peer did not answer.
    Unreachable,
    /// The peer, or its kernel, refused.
    Rejected,
    /// The handshake is complete.
    Established,
    /// One of the two sides disconnected.
    Disconnected,
    /// The device is going away. Drop the id.
    DeviceRemoved,
    /// The interface's hardware address changed.
    AddressChanged,
    /// The queue pair's number can be used again.
    TimeWaitExit,
    /// Anything else, by its `rdma_cm_event_type`.
    Other(u32),
}

impl Channel {
    /// Loads librdmacm and opens the kernel's connection manager.
    pub fn new() -> Result<Self, Error> {
        crate::device_names()?;
        let api = rdmacm::api()?;
        // SAFETY: the call has no preconditions, and the result is ours with its descriptor.
        let open = || unsafe {
            let raw = Owned::new(
                "rdma_create_event_channel",
                (api.rdma_create_event_channel)(),
                destroy,
            )
            .map_err(|error| match error.errno() {
                libc::EMFILE | libc::ENFILE | libc::ENOMEM => error,
                errno => Error::NoConnectionManager { errno },
            })?;
            sys::set_nonblocking((*raw.as_ptr()).fd)?;
            Ok::<_, Error>(raw)
        };
        // SAFETY: the channel is live, and keeps this descriptor open until it is destroyed.
        let raw = unsafe { Withheld::new(open, |raw| Entry::Descriptor((*raw.as_ptr()).fd)) }?;
        Ok(Self(Arc::new(Inner {
            raw,
            api,
            lock: Mutex::new(()),
        })))
    }

    /// Takes the next event without waiting. [`AsFd`] gives the descriptor to wait on.
    pub fn next_event(&self) -> Result<Option<Event>, Error> {
        let _guard = self.lock();
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live and `raw` is writable.
        let code = unsafe { (self.api().rdma_get_cm_event)(self.raw(), &mut raw) };
        if !sys::got_event("rdma_get_cm_event", code)? {
            return Ok(None);
        }
        // SAFETY: the event and its id are live until this one acknowledgement.
        unsafe {
            let event = self.copy_event(&*raw);
            (self.api().rdma_ack_cm_event)(raw);
            event.map(Some)
        }
    }

    /// # Safety
    /// The event is not yet acknowledged, and is copied only once.
    unsafe fn copy_event(&self, raw: &rdmacm::Event) -> Result<Event, Error> {
        // SAFETY: the id is live; the library zeroes the union and both its forms are plain data.
        let (id, conn, ud) = unsafe { (&*raw.id, raw.param.conn, raw.param.ud) };
        let data = match conn.private_data.is_null() {
            true => Vec::new(),
            // SAFETY: the event holds that many bytes.
            false => unsafe {
                std::slice::from_raw_parts(conn.private_data, conn.private_data_len.into())
            }
            .to_vec(),
        };
        let datagrams = id.ps == PortSpace::Udp as u32;
        let kind = match raw.event {
            rdmacm::ADDR_RESOLVED => EventKind::AddressResolved,
            rdmacm::ADDR_ERROR => EventKind::AddressError,
            rdmacm::ROUTE_RESOLVED => EventKind::RouteResolved,
            rdmacm::ROUTE_ERROR => EventKind::RouteError,
            // SAFETY: a request's id is new, and passes to whoever reads the event.
            rdmacm::CONNECT_REQUEST => EventKind::Request(unsafe { Id::adopt(self, raw.id) }?),
            rdmacm::CONNECT_RESPONSE => EventKind::Response,
            rdmacm::CONNECT_ERROR => EventKind::ConnectError,
            rdmacm::UNREACHABLE => EventKind::Unreachable,
            rdmacm::REJECTED => EventKind::Rejected,
            rdmacm::ESTABLISHED => EventKind::Established,
            rdmacm::DISCONNECTED => EventKind::Disconnected,
            rdmacm::DEVICE_REMOVAL => EventKind::DeviceRemoved,
            rdmacm::ADDR_CHANGE => EventKind::AddressChanged,
            rdmacm::TIMEWAIT_EXIT => EventKind::TimeWaitExit,
            other => EventKind::Other(other),
        };
        let answer = Datagram {
            address: ud.ah_attr,
            qp_num: ud.qp_num,
            qkey: ud.qkey,
        };
        Ok(Event {
            token: id.context,
            kind,
            status: raw.status,
            data,
            parameters: if datagrams {
                Parameters::default()
            } else {
                Parameters::from_c(&conn)
            },
            datagram: (datagrams && raw.event == rdmacm::ESTABLISHED).then_some(answer),
        })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ()> {
        self.0.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn api(&self) -> &'static rdmacm::Api {
        self.0.api
    }

    pub(super) fn raw(&self) -> *mut rdmacm::EventChannel {
        self.0.raw.as_ptr()
    }
}

/// Adapts the library's destructor, which returns nothing, to return a status like the others.
unsafe extern "C" fn destroy(channel: *mut rdmacm::EventChannel) -> i32 {
    if let Ok(api) = rdmacm::api() {
        // SAFETY: `Owned` passes a live channel, once.
        unsafe { (api.rdma_destroy_event_channel)(channel) };
    }
    0
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).fd) }
    }
}
