//! The device's XRC objects.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use crate::error::check;
use crate::queue_pair::with_largest_inline;
use crate::sys::{Owned, verbs, xrc};
use crate::{CompletionQueue, Context, Error, ProtectionDomain};
use crate::{QpCapacity, QpMask, QueuePair, SharedReceiveQueue};

/// The scope in which targets reach receive queues. Clones share it.
#[derive(Clone, Debug)]
pub struct XrcDomain(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    raw: Owned<xrc::Xrcd>,
    calls: xrc::Calls,
    context: Context,
}

impl XrcDomain {
    /// Joins the domain that all who open the same `file` on this device share, or without a file
    /// makes a private one.
    pub fn open(context: &Context, file: Option<BorrowedFd<'_>>) -> Result<Self, Error> {
        // SAFETY: `extended` vouches for the table.
        let calls = crate::context::extended(context.raw())
            .and_then(|table| unsafe { xrc::Calls::of(table) });
        let calls = calls
            .filter(|_| context.limits().xrc)
            .ok_or_else(|| context.unsupported("XRC"))?;
        let mut init = xrc::XrcdInitAttr {
            comp_mask: xrc::XRCD_INIT_ATTR_FD | xrc::XRCD_INIT_ATTR_OFLAGS,
            fd: file.map_or(-1, |file| file.as_raw_fd()),
            oflags: libc::O_CREAT,
        };
        // SAFETY: the context is live, and the result is ours.
        let raw = unsafe {
            Owned::new(
                "ibv_open_xrcd",
                (calls.open_xrcd)(context.raw(), &mut init),
                calls.close_xrcd,
            )
        }?;
        Ok(Self(Arc::new(Inner {
            raw,
            calls,
            context: context.clone(),
        })))
    }

    /// Creates a queue for `depth` receives of one piece each, which complete on `completions`.
    /// Returns it with the number that senders must name.
    pub fn receive_queue(
        &self,
        domain: &ProtectionDomain,
        completions: &CompletionQueue,
        depth: u32,
    ) -> Result<(SharedReceiveQueue, u32), Error> {
        let Inner {
            raw,
            calls,
            context,
        } = &*self.0;
        context.check_owns(
            "ibv_create_srq_ex",
            [domain.context(), completions.context()],
        )?;
        let mut init = xrc::SrqInitAttrEx {
            max_wr: depth,
            max_sge: 1,
            comp_mask: xrc::SRQ_INIT_ATTR_TYPE
                | xrc::SRQ_INIT_ATTR_PD
                | xrc::SRQ_INIT_ATTR_XRCD
                | xrc::SRQ_INIT_ATTR_CQ,
            srq_type: xrc::SRQT_XRC,
            pd: domain.raw(),
            xrcd: raw.as_ptr(),
            cq: completions.raw(),
            ..Default::default()
        };
        let mut number = 0;
        // SAFETY: all that `init` names is live, and the result is ours.
        let queue = unsafe {
            let queue = (calls.create_srq_ex)(context.raw(), &mut init);
            let queue = Owned::new("ibv_create_srq_ex", queue, context.api().ibv_destroy_srq)
                .map_err(Error::pinning)?;
            check(
                "ibv_get_srq_num",
                (calls.get_srq_num)(queue.as_ptr(), &mut number),
            )?;
            queue
        };
        Ok((
            SharedReceiveQueue::adopt(queue, domain, (self.clone(), completions.clone())),
            number,
        ))
    }

    /// Creates a queue pair that only sends. Its `modify` leaves out the receiver's attributes.
    pub fn initiator(
        &self,
        domain: &ProtectionDomain,
        completions: &CompletionQueue,
        capacity: QpCapacity,
    ) -> Result<QueuePair, Error> {
        let makers = [domain.context(), completions.context()];
        self.0.context.check_owns("ibv_create_qp_ex", makers)?;
        let capacity = QpCapacity {
            max_recv_wr: 0,
            max_recv_sge: 0,
            ..capacity
        };
        let (raw, capacity) = with_largest_inline(&self.0.context, capacity, |cap| {
            self.create(xrc::QpInitAttrEx {
                send_cq: completions.raw(),
                cap,
                qp_type: xrc::QPT_XRC_SEND,
                comp_mask: xrc::QP_INIT_ATTR_PD,
                pd: domain.raw(),
                ..Default::default()
            })
        })?;
        let queue_pair = QueuePair::adopt(
            raw,
            capacity,
            &self.0.context,
            (domain.clone(), completions.clone()),
        );
        Ok(queue_pair.without(QpMask::MAX_DEST_RD_ATOMIC | QpMask::MIN_RNR_TIMER))
    }

    /// Creates a queue pair that only receives, and takes no posts. Its `modify` leaves out the
    /// sender's attributes. It lives until every process that [opened](Self::open_target) it has let go.
    pub fn target(&self) -> Result<QueuePair, Error> {
        let (raw, _) = self.create(xrc::QpInitAttrEx {
            qp_type: xrc::QPT_XRC_RECV,
            comp_mask: xrc::QP_INIT_ATTR_XRCD,
            xrcd: self.0.raw.as_ptr(),
            ..Default::default()
        })?;
        Ok(self.adopt_target(raw))
    }

    /// Takes a share in a target of this domain, which may be another process's.
    pub fn open_target(&self, number: u32) -> Result<QueuePair, Error> {
        let Inner {
            raw,
            calls,
            context,
        } = &*self.0;
        let mut open = xrc::QpOpenAttr {
            comp_mask: xrc::QP_OPEN_ATTR_NUM | xrc::QP_OPEN_ATTR_XRCD | xrc::QP_OPEN_ATTR_TYPE,
            qp_num: number,
            xrcd: raw.as_ptr(),
            qp_context: 0,
            qp_type: xrc::QPT_XRC_RECV,
        };
        // SAFETY: the context and domain are live, and the result is ours.
        let raw = unsafe {
            Owned::new(
                "ibv_open_qp",
                (calls.open_qp)(context.raw(), &mut open),
                context.api().ibv_destroy_qp,
            )
        }?;
        Ok(self.adopt_target(raw))
    }

    fn adopt_target(&self, raw: Owned<verbs::Qp>) -> QueuePair {
        QueuePair::adopt(raw, QpCapacity::default(), &self.0.context, self.clone())
            .without(QpMask::RETRY_CNT | QpMask::RNR_RETRY | QpMask::MAX_QP_RD_ATOMIC)
    }

    fn create(&self, mut init: xrc::QpInitAttrEx) -> Result<(Owned<verbs::Qp>, QpCapacity), Error> {
        let Inner { calls, context, .. } = &*self.0;
        // SAFETY: the callers name only live objects in `init`, and the result is ours.
        let raw = unsafe {
            Owned::new(
                "ibv_create_qp_ex",
                (calls.create_qp_ex)(context.raw(), &mut init),
                context.api().ibv_destroy_qp,
            )
        };
        Ok((raw?, init.cap))
    }
}
