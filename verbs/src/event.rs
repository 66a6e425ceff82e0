//! What a device reports outside completion queues.

use std::os::fd::{AsFd, BorrowedFd};

use crate::sys::{self, verbs};
use crate::{Context, Error};

pub(crate) mod code {
    pub(crate) const CQ_ERR: u32 = 0;
    pub(crate) const QP_FATAL: u32 = 1;
    pub(crate) const QP_REQ_ERR: u32 = 2;
    pub(crate) const QP_ACCESS_ERR: u32 = 3;
    pub(crate) const COMM_EST: u32 = 4;
    pub(crate) const PATH_MIG: u32 = 6;
    pub(crate) const DEVICE_FATAL: u32 = 8;
    pub(crate) const PORT_ACTIVE: u32 = 9;
    pub(crate) const PORT_ERR: u32 = 10;
    pub(crate) const SRQ_ERR: u32 = 14;
    pub(crate) const QP_LAST_WQE_REACHED: u32 = 16;
}

/// An asynchronous event, already acknowledged. Queue pairs and ports are named by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AsyncEvent {
    /// A queue pair broke, by its own fault or by a peer's bad request or access.
    QueuePairFailed(u32),
    /// A queue pair that was only ready to receive got its first packet.
    CommunicationEstablished(u32),
    /// A queue pair moved to its alternate path.
    PathMigrated(u32),
    /// A broken queue pair will take nothing more from its shared receive queue.
    LastReceiveReached(u32),
    /// The completion queue with this [`id`](crate::CompletionQueue::id) overflowed.
    CompletionQueueFailed(usize),
    /// The shared receive queue with this [`id`](crate::SharedReceiveQueue::id) broke.
    SharedReceiveQueueFailed(usize),
    /// A port's link came up.
    PortActive(u8),
    /// A port's link went down.
    PortDown(u8),
    /// The device failed or was removed. Nothing made on it works any more.
    DeviceFailed,
    /// Anything else, by its `ibv_event_type`.
    Other(u32),
}

impl Context {
    /// Takes the next asynchronous event without waiting. [`AsFd`] gives the descriptor to wait on.
    pub fn next_event(&self) -> Result<Option<AsyncEvent>, Error> {
        let mut raw = verbs::AsyncEvent::default();
        // SAFETY: the context is live and `raw` is writable.
        let code = unsafe { (self.api().ibv_get_async_event)(self.raw(), &mut raw) };
        if !sys::got_event("ibv_get_async_event", code)? {
            return Ok(None);
        }
        // SAFETY: called only for events of a queue pair, whose destruction waits for the
        // acknowledgement below.
        let number = || unsafe { (*(raw.element as *const verbs::Qp)).qp_num };
        let port = || {
            let [a, b, c, d, ..] = raw.element.to_ne_bytes();
            u32::from_ne_bytes([a, b, c, d]) as u8
        };
        let event = match raw.event_type {
            code::QP_FATAL | code::QP_REQ_ERR | code::QP_ACCESS_ERR => {
                AsyncEvent::QueuePairFailed(number())
            }
            code::COMM_EST => AsyncEvent::CommunicationEstablished(number()),
            code::PATH_MIG => AsyncEvent::PathMigrated(number()),
            code::QP_LAST_WQE_REACHED => AsyncEvent::LastReceiveReached(number()),
            code::CQ_ERR => AsyncEvent::CompletionQueueFailed(raw.element),
            code::SRQ_ERR => AsyncEvent::SharedReceiveQueueFailed(raw.element),
            code::PORT_ACTIVE => AsyncEvent::PortActive(port()),
            code::PORT_ERR => AsyncEvent::PortDown(port()),
            code::DEVICE_FATAL => AsyncEvent::DeviceFailed,
            other => AsyncEvent::Other(other),
        };
        // SAFETY: the event was just read, and is acknowledged once.
        unsafe { (self.api().ibv_ack_async_event)(&mut raw) };
        Ok(Some(event))
    }
}

impl AsFd for Context {
    /// Readable when [`Context::next_event`] has something.
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the context is.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).async_fd) }
    }
}
