//! Completion queues, their entries, and the channel that wakes a sleeper.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{fmt, ptr};

use rxm_base::fork::{Entry, Withheld};

use crate::error::check;
use crate::sys::{self, Owned, c_struct, verbs};
use crate::{Context, Error};

/// How a work request ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(pub u32);

impl Status {
    /// It succeeded.
    pub const SUCCESS: Self = Self(0);
    /// The message did not fit the receive.
    pub const LOC_LEN_ERR: Self = Self(1);
    /// The device could not carry it out. Soft-RoCE says this when it has no route.
    pub const LOC_QP_OP_ERR: Self = Self(2);
    /// The local key does not cover the memory.
    pub const LOC_PROT_ERR: Self = Self(4);
    /// The queue pair broke before its turn.
    pub const WR_FLUSH_ERR: Self = Self(5);
    /// The window could not be bound.
    pub const MW_BIND_ERR: Self = Self(6);
    /// The peer found the request invalid, or too long for its receive.
    pub const REM_INV_REQ_ERR: Self = Self(9);
    /// The peer refused the key, range or right.
    pub const REM_ACCESS_ERR: Self = Self(10);
    /// The peer could not carry the request out.
    pub const REM_OP_ERR: Self = Self(11);
    /// The peer never acknowledged it.
    pub const RETRY_EXC_ERR: Self = Self(12);
    /// The peer never posted a receive.
    pub const RNR_RETRY_EXC_ERR: Self = Self(13);

    /// The meaning, in words.
    pub fn describe(self) -> &'static str {
        match self {
            Self::SUCCESS => "success",
            Self::LOC_LEN_ERR => "a message did not fit its receive buffer",
            Self::LOC_QP_OP_ERR => "the device could not send; its link may be down",
            Self::LOC_PROT_ERR => "local memory is not registered for this use",
            Self::WR_FLUSH_ERR => "the queue pair broke",
            Self::MW_BIND_ERR => "a memory window could not be bound",
            Self::REM_INV_REQ_ERR => "the peer's device found a request invalid or too long",
            Self::REM_ACCESS_ERR => "the peer refused the key, range or access right",
            Self::REM_OP_ERR => "the peer's device could not carry out a request",
            Self::RETRY_EXC_ERR => "the peer's device does not answer",
            Self::RNR_RETRY_EXC_ERR => "the peer posts no receive buffer",
            _ => "the device failed a work request",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (status {})", self.describe(), self.0)
    }
}

c_struct! {
    /// The end of a work request. After a failure only `wr_id`, `status`, `vendor_err` and `qp_num`
    /// mean anything.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Completion = whole "ibv_wc" {
        /// The request's `wr_id`.
        pub wr_id: u64,
        /// How it ended.
        pub status: Status,
        opcode: u32,
        /// The device's own code for a failure.
        pub vendor_err: u32,
        /// Bytes received.
        pub byte_len: u32,
        imm_data: u32,
        /// Our queue pair.
        pub qp_num: u32,
        src_qp: u32,
        wc_flags: u32,
        _path: [u16; 3],
    }
}

impl Completion {
    /// Whether a send filled this receive. A write with an immediate value leaves its memory untouched.
    #[inline]
    pub fn is_message(&self) -> bool {
        self.opcode == verbs::WC_RECV
    }

    /// Whether it succeeded and [is a message](Self::is_message), in one comparison.
    #[inline]
    pub fn is_good_message(&self) -> bool {
        u64::from(self.opcode) << 32 | u64::from(self.status.0) == u64::from(verbs::WC_RECV) << 32
    }

    /// The immediate value that came with a receive.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        (self.wc_flags & verbs::WC_WITH_IMM != 0).then_some(u32::from_be(self.imm_data))
    }
}

/// # Safety
/// `poll` is the function for `queue`, which is live.
#[inline]
pub(crate) unsafe fn poll_through(
    poll: verbs::PollCq,
    queue: *mut verbs::Cq,
    into: &mut [Completion],
) -> Result<usize, Error> {
    let room = into.len().min(i32::MAX as usize) as i32;
    // SAFETY: the caller's promise, and the function writes at most `room` entries.
    let count = unsafe { poll(queue, room, into.as_mut_ptr()) };
    usize::try_from(count).map_err(|_| Error::Call {
        call: "ibv_poll_cq",
        errno: libc::EIO,
    })
}

/// A descriptor that becomes readable when an armed completion queue gains an entry. Clones share it.
#[derive(Clone, Debug)]
pub struct CompletionChannel(Arc<ChannelInner>);

#[derive(Debug)]
struct ChannelInner {
    raw: Withheld<Owned<verbs::CompChannel>>,
    context: Context,
}

impl CompletionChannel {
    /// Creates a channel on a device.
    pub fn new(context: &Context) -> Result<Self, Error> {
        let api = context.api();
        // SAFETY: the context is live, and the result is ours with its descriptor.
        let open = || unsafe {
            let raw = (api.ibv_create_comp_channel)(context.raw());
            let raw = Owned::new("ibv_create_comp_channel", raw, api.ibv_destroy_comp_channel)?;
            sys::set_nonblocking((*raw.as_ptr()).fd)?;
            Ok::<_, Error>(raw)
        };
        // SAFETY: the channel is live, and keeps this descriptor open until it is destroyed.
        let raw = unsafe { Withheld::new(open, |raw| Entry::Descriptor((*raw.as_ptr()).fd)) }?;
        Ok(Self(Arc::new(ChannelInner {
            raw,
            context: context.clone(),
        })))
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    /// Takes one wake-up without waiting, and says whether there was one. Its queue is disarmed.
    pub fn take_event(&self) -> Result<bool, Error> {
        let api = self.0.context.api();
        let (mut queue, mut unused) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live and both results are writable.
        let code = unsafe { (api.ibv_get_cq_event)(self.0.raw.as_ptr(), &mut queue, &mut unused) };
        let woken = sys::got_event("ibv_get_cq_event", code)?;
        if woken {
            // SAFETY: the queue's destruction waits for this acknowledgement.
            unsafe { (api.ibv_ack_cq_events)(queue, 1) };
        }
        Ok(woken)
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.0.raw.as_ptr()).fd) }
    }
}

/// Where finished work is reported. Clones share it. Overflowing it breaks it and its queue pairs.
#[derive(Clone, Debug)]
pub struct CompletionQueue {
    // Copies of what `inner` leads to, so that a poll follows no pointer of ours.
    raw: *mut verbs::Cq,
    poll: verbs::PollCq,
    inner: Arc<QueueInner>,
}

#[derive(Debug)]
struct QueueInner {
    _owned: Owned<verbs::Cq>,
    _channel: Option<CompletionChannel>,
    context: Context,
}

// SAFETY: `raw` is the pointer that `inner` owns, and the driver locks the queue.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    /// Creates a queue of at least `entries`, which may be at most [`max_cqe`](crate::Limits::max_cqe).
    pub fn new(
        context: &Context,
        entries: u32,
        channel: Option<&CompletionChannel>,
    ) -> Result<Self, Error> {
        let api = context.api();
        context.check_owns("ibv_create_cq", channel.map(|channel| &channel.0.context))?;
        let wake = channel.map_or(ptr::null_mut(), |channel| channel.0.raw.as_ptr());
        // SAFETY: the context and channel are live, and the result is ours.
        let owned = unsafe {
            let raw = (api.ibv_create_cq)(context.raw(), entries as i32, ptr::null_mut(), wake, 0);
            Owned::new("ibv_create_cq", raw, api.ibv_destroy_cq).map_err(Error::pinning)?
        };
        Ok(Self {
            raw: owned.as_ptr(),
            poll: context.ops().poll_cq,
            inner: Arc::new(QueueInner {
                _owned: owned,
                _channel: channel.cloned(),
                context: context.clone(),
            }),
        })
    }

    /// Takes up to `into.len()` completions, oldest first, and says how many.
    #[inline]
    pub fn poll(&self, into: &mut [Completion]) -> Result<usize, Error> {
        // SAFETY: the queue is live, and the function is its driver's.
        unsafe { poll_through(self.poll, self.raw, into) }
    }

    /// Asks for one wake-up on the channel at the next new entry. Poll again before sleeping: an
    /// entry that is already there wakes nobody.
    pub fn arm(&self) -> Result<(), Error> {
        // SAFETY: the queue is live.
        check("ibv_req_notify_cq", unsafe {
            (self.inner.context.ops().req_notify_cq)(self.raw, 0)
        })
    }

    /// Changes the size to at least `entries`, keeping what the queue holds. Not every device can.
    pub fn resize(&self, entries: u32) -> Result<(), Error> {
        // SAFETY: the queue is live, and the driver locks out polls while it swaps the memory.
        let code = unsafe { (self.inner.context.api().ibv_resize_cq)(self.raw, entries as i32) };
        check("ibv_resize_cq", code).map_err(Error::pinning)
    }

    /// What asynchronous events call this queue.
    pub fn id(&self) -> usize {
        self.raw as usize
    }

    pub(crate) fn context(&self) -> &Context {
        &self.inner.context
    }

    pub(crate) fn raw(&self) -> *mut verbs::Cq {
        self.raw
    }
}
