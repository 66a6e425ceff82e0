//! Reliable queue pairs and shared receive queues.

use std::fmt::Debug;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::check;
use crate::release::end_access;
use crate::sys::{Owned, verbs};
use crate::{CompletionQueue, Context, Error, ProtectionDomain, RecvRequest, SendRequest};
use crate::{QpAttributes, QpCapacity, QpMask, QpState};

/// A post that the driver refused. The requests before the refused one were accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the driver refused a work request: {}", std::io::Error::from_raw_os_error(*.errno))]
#[non_exhaustive]
pub struct PostError {
    /// The system's error number; `ENOMEM` when the queue is full.
    pub errno: i32,
    /// The `wr_id` of the first refused request, if the driver named one.
    pub wr_id: Option<u64>,
}

/// # Safety
/// `queue` is live, and the requests are as the public posts demand.
#[inline]
unsafe fn post<Queue, Request>(
    function: verbs::Post<Queue, Request>,
    queue: *mut Queue,
    first: *mut Request,
) -> Result<(), PostError> {
    let mut refused = ptr::null_mut();
    // SAFETY: the caller's promise.
    match unsafe { function(queue, first, &mut refused) } {
        0 => Ok(()),
        code => Err(PostError {
            errno: code.abs(),
            // SAFETY: null or one of the caller's requests; both kinds start with their id.
            wr_id: unsafe { refused.cast::<u64>().as_ref() }.copied(),
        }),
    }
}

/// A copy of what a [`QueuePair`] needs to post sends, to keep beside the caller's own hot state.
/// It keeps nothing alive. The default refuses every post.
#[derive(Clone, Copy, Debug)]
pub struct Poster {
    raw: *mut verbs::Qp,
    post: verbs::Post<verbs::Qp, SendRequest>,
}

// SAFETY: only an unsafe call uses the pointer, and the driver locks the queue.
unsafe impl Send for Poster {}
// SAFETY: as above.
unsafe impl Sync for Poster {}

impl Default for Poster {
    fn default() -> Self {
        extern "C" fn post(
            _: *mut verbs::Qp,
            _: *mut SendRequest,
            _: *mut *mut SendRequest,
        ) -> i32 {
            libc::EINVAL
        }
        let raw = ptr::null_mut();
        Self { raw, post }
    }
}

impl Poster {
    /// Like [`QueuePair::post_send`].
    ///
    /// # Safety
    /// The same, and the queue pair has not been dropped.
    #[inline]
    pub unsafe fn post(self, first: *mut SendRequest) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { post(self.post, self.raw, first) }
    }
}

/// Whatever must outlive an object.
type Parents = Box<dyn Debug + Send + Sync>;

/// Receive buffers that many queue pairs draw on. Clones share it.
#[derive(Clone, Debug)]
pub struct SharedReceiveQueue(Arc<SharedInner>);

#[derive(Debug)]
struct SharedInner {
    raw: Owned<verbs::Srq>,
    post: verbs::Post<verbs::Srq, RecvRequest>,
    _parents: Parents,
    context: Context,
}

impl SharedReceiveQueue {
    /// Creates a queue for `depth` requests of one piece each.
    pub fn new(domain: &ProtectionDomain, depth: u32) -> Result<Self, Error> {
        let context = domain.context();
        if context.limits().max_srq_wr == 0 {
            return Err(context.unsupported("shared receive queues"));
        }
        let mut sizes = verbs::SrqInitAttr {
            max_wr: depth,
            max_sge: 1,
            ..Default::default()
        };
        // SAFETY: the domain is live, and the result is ours.
        let raw = unsafe {
            let raw = (context.api().ibv_create_srq)(domain.raw(), &mut sizes);
            Owned::new("ibv_create_srq", raw, context.api().ibv_destroy_srq)
                .map_err(Error::pinning)?
        };
        Ok(Self::adopt(raw, domain, ()))
    }

    pub(crate) fn adopt(
        raw: Owned<verbs::Srq>,
        domain: &ProtectionDomain,
        others: impl Debug + Send + Sync + 'static,
    ) -> Self {
        let post = domain.context().ops().post_srq_recv;
        Self(Arc::new(SharedInner {
            raw,
            post,
            _parents: Box::new((others, domain.clone())),
            context: domain.context().clone(),
        }))
    }

    /// Posts a chain of receives.
    ///
    /// # Safety
    /// As for [`QueuePair::post_recv`]; the memory is the device's until this queue is destroyed.
    #[inline]
    pub unsafe fn post_recv(&self, first: *mut RecvRequest) -> Result<(), PostError> {
        // SAFETY: the queue is live, and the rest is the caller's promise.
        unsafe { post(self.0.post, self.0.raw.as_ptr(), first) }
    }

    /// What asynchronous events call this queue.
    pub fn id(&self) -> usize {
        self.0.raw.as_ptr() as usize
    }
}

/// One end of a reliable connection. Once it is [released](crate::release), the device touches none
/// of its requests' memory, and completions that were not yet polled may never appear.
#[derive(Debug)]
pub struct QueuePair {
    /// A copy of what `lifetime` owns, so that a post follows no pointer of ours.
    raw: *mut verbs::Qp,
    post_send: verbs::Post<verbs::Qp, SendRequest>,
    number: u32,
    capacity: QpCapacity,
    shared_receives: bool,
    /// The attributes that its kind does not have.
    absent: QpMask,
    /// Whether it is on Soft-RoCE, and connected to another address than its own.
    needs_arp: AtomicBool,
    has_timed_out: AtomicBool,
    lifetime: Arc<Lifetime>,
    context: Context,
}

// SAFETY: `raw` is the pointer that `lifetime` owns, and the driver locks the queues.
unsafe impl Send for QueuePair {}
// SAFETY: as above.
unsafe impl Sync for QueuePair {}

/// Keeps a queue pair from being destroyed, as an unanswered request on iWARP has to.
#[derive(Debug)]
pub struct Lifetime {
    raw: Owned<verbs::Qp>,
    parents: Option<Parents>,
    pub(crate) context: Context,
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        if !end_access(&mut self.raw, "ibv_destroy_qp", &self.context) {
            std::mem::forget(self.parents.take());
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        if Arc::strong_count(&self.lifetime) > 1 {
            // It has never been connected, and this flushes its receives and sees that it never is.
            _ = self.set_error();
        } else if self.may_have_stuck_packets()
            && self.reset().is_ok()
            && let Some(lifetime) = Arc::get_mut(&mut self.lifetime)
        {
            self.context.reaper().destroy(Lifetime {
                raw: lifetime.raw.take(),
                parents: lifetime.parents.take(),
                context: self.context.clone(),
            });
        }
    }
}

impl QueuePair {
    /// Creates a queue pair in the reset state. Only requests flagged as signalled report success.
    ///
    /// Devices do not tell their inline limit, so `max_inline_data` is lowered until one is accepted.
    /// [`capacity`](Self::capacity) has the sizes that were granted.
    pub fn new(
        domain: &ProtectionDomain,
        send: &CompletionQueue,
        receive: &CompletionQueue,
        shared: Option<&SharedReceiveQueue>,
        capacity: QpCapacity,
    ) -> Result<Self, Error> {
        let makers = [send.context(), receive.context()];
        let makers = makers
            .into_iter()
            .chain(shared.map(|shared| &shared.0.context));
        domain.context().check_owns("ibv_create_qp", makers)?;
        let api = domain.context().api();
        let (raw, capacity) = with_largest_inline(domain.context(), capacity, |cap| {
            let mut init = verbs::QpInitAttr {
                qp_context: 0,
                send_cq: send.raw(),
                recv_cq: receive.raw(),
                srq: shared.map_or(ptr::null_mut(), |shared| shared.0.raw.as_ptr()),
                cap,
                qp_type: verbs::QPT_RC,
                sq_sig_all: 0,
            };
            // SAFETY: all that `init` names is live, and the result is ours.
            let raw = unsafe {
                Owned::new(
                    "ibv_create_qp",
                    (api.ibv_create_qp)(domain.raw(), &mut init),
                    api.ibv_destroy_qp,
                )
            };
            Ok((raw?, init.cap))
        })?;
        let parents = (
            shared.cloned(),
            send.clone(),
            receive.clone(),
            domain.clone(),
        );
        let mut queue_pair = Self::adopt(raw, capacity, domain.context(), parents);
        queue_pair.shared_receives = shared.is_some();
        Ok(queue_pair)
    }

    pub(crate) fn adopt(
        raw: Owned<verbs::Qp>,
        capacity: QpCapacity,
        context: &Context,
        parents: impl Debug + Send + Sync + 'static,
    ) -> Self {
        Self {
            // SAFETY: the queue pair is live and its number is fixed.
            number: unsafe { (*raw.as_ptr()).qp_num },
            raw: raw.as_ptr(),
            post_send: context.ops().post_send,
            capacity,
            shared_receives: false,
            absent: QpMask::empty(),
            needs_arp: false.into(),
            has_timed_out: false.into(),
            lifetime: Arc::new(Lifetime {
                raw,
                parents: Some(Box::new(parents)),
                context: context.clone(),
            }),
            context: context.clone(),
        }
    }

    pub(crate) fn without(mut self, absent: QpMask) -> Self {
        self.absent = absent;
        self
    }

    /// Keeps the queue pair alive for [`Id::send_request`](crate::cm::Id::send_request). Drop it
    /// once the request is answered.
    pub fn lifetime(&self) -> Arc<Lifetime> {
        self.lifetime.clone()
    }

    /// The 24-bit number that the peer and completions know it by.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The sizes that the device granted.
    pub fn capacity(&self) -> QpCapacity {
        self.capacity
    }

    /// Whether it receives through a shared queue.
    pub(crate) fn has_shared_receives(&self) -> bool {
        self.shared_receives
    }

    /// The device.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Applies the attributes that `mask` names.
    pub fn modify(&self, attributes: &QpAttributes, mask: QpMask) -> Result<(), Error> {
        let mask = mask - self.absent;
        if mask.contains(QpMask::AV) && self.context.limits().soft_roce {
            let route = attributes.ah_attr.grh;
            let own = self.context.gid(1, route.sgid_index.into());
            self.needs_arp.store(own != Ok(route.dgid), Relaxed);
        }
        let (modify, mut attributes) = (self.context().api().ibv_modify_qp, *attributes);
        // SAFETY: the queue pair is live, and the kernel checks the values.
        check("ibv_modify_qp", unsafe {
            modify(self.raw, &mut attributes, mask.bits() as i32)
        })
    }

    /// Breaks the connection, which flushes the posted work.
    pub fn set_error(&self) -> Result<(), Error> {
        self.modify(&QpAttributes::for_state(QpState::ERR), QpMask::STATE)
    }

    /// Ends all access to memory, without a wait. In Linux 6.1 that races with a packet which is
    /// arriving on Soft-RoCE, so it is only for a queue pair that is cut off.
    fn reset(&self) -> Result<(), Error> {
        self.set_error()?;
        self.modify(&QpAttributes::for_state(QpState::RESET), QpMask::STATE)
    }

    /// Notes that the peer's device has stopped answering. On Soft-RoCE the drop then only resets the
    /// queue pair, as it does without a carrier, and a thread destroys it once ARP has given up.
    pub fn note_timeout(&self) {
        self.has_timed_out.store(true, Relaxed);
    }

    fn may_have_stuck_packets(&self) -> bool {
        self.needs_arp.load(Relaxed)
            && self.lifetime.raw.is_ours()
            && (self.has_timed_out.load(Relaxed) || self.context.port(1).is_ok_and(|it| !it.active))
    }

    /// Posts a chain of send requests. The requests and their lists can be reused on return.
    ///
    /// # Safety
    /// The chain and its lists are valid. Unless a request is inline, its memory stays registered,
    /// and is neither freed nor changed (nor, for a read, looked at) until it or a later request
    /// completes, or the queue pair is dropped. A bind gives the peer rights as
    /// [`register`](ProtectionDomain::register) does. This is not an XRC target.
    #[inline]
    pub unsafe fn post_send(&self, first: *mut SendRequest) -> Result<(), PostError> {
        // SAFETY: the queue pair is live, and the rest is the caller's promise.
        unsafe { self.poster().post(first) }
    }

    /// What posts its sends.
    #[inline]
    pub fn poster(&self) -> Poster {
        let (raw, post) = (self.raw, self.post_send);
        Poster { raw, post }
    }

    /// Posts a chain of receives. The requests and their lists can be reused on return.
    ///
    /// # Safety
    /// The chain and its lists are valid. Each request's memory stays registered and untouched until
    /// it completes or the queue pair is dropped. This is no XRC queue pair.
    #[inline]
    pub unsafe fn post_recv(&self, first: *mut RecvRequest) -> Result<(), PostError> {
        // SAFETY: the queue pair is live, and the rest is the caller's promise.
        unsafe { post(self.context().ops().post_recv, self.raw, first) }
    }
}

/// Inline sizes to fall back on. bnxt_re, erdma and irdma take 96 bytes, siw 80, and older Intel
/// cards 48.
const INLINE_SIZES: [u32; 7] = [512, 256, 128, 96, 80, 48, 0];

/// Any failure may be due to the inline size: bnxt_re refuses one without setting `errno`.
pub(crate) fn with_largest_inline<T>(
    context: &Context,
    mut capacity: QpCapacity,
    mut create: impl FnMut(QpCapacity) -> Result<(T, QpCapacity), Error>,
) -> Result<(T, QpCapacity), Error> {
    let most = if context.limits().inline { u32::MAX } else { 0 };
    capacity.max_inline_data = capacity.max_inline_data.min(most);
    loop {
        // SAFETY: the location is this thread's own.
        unsafe { *libc::__errno_location() = libc::EINVAL };
        let mut smaller = INLINE_SIZES.into_iter();
        let smaller = smaller.find(|&size| size < capacity.max_inline_data);
        match (create(capacity).map_err(Error::pinning), smaller) {
            (Ok((created, mut granted)), _) => {
                granted.max_inline_data = granted.max_inline_data.min(most);
                return Ok((created, granted));
            }
            (Err(error), Some(size)) if !matches!(error, Error::LockedMemory { .. }) => {
                capacity.max_inline_data = size;
            }
            (Err(error), _) => return Err(error),
        }
    }
}
