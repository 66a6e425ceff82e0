//! The domain, and the one door to all that it holds.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::abi::*;
use crate::address_vector::open as av_open;
use crate::arguments::Out;
use crate::counter::open as cntr_open;
use crate::endpoint::{open as endpoint, query_atomic};
use crate::event_queue::EventQueue;
use crate::fabric::Fabric;
use crate::handle::{Handle, Object, Other, erase};
use crate::info::{self, Hints};
use crate::lock::Lock;
use crate::poll_set::open as poll_open;
use crate::progress::ProgressThread;
use crate::queue::open as cq_open;
use crate::region;
use crate::settings::Settings;
use crate::state::State;
use crate::status::{BUSY, INVALID, Refusal, Result, given, require, status};

/// What the objects of one domain share.
pub(crate) struct Shared {
    /// Even `FI_THREAD_DOMAIN` needs it, since control calls may come from any thread.
    lock: Lock,
    state: UnsafeCell<State>,
    /// Reads that found nothing, since the last that did or the last yield.
    idle_reads: AtomicU32,
    pub(crate) settings: Settings,
    pub(crate) memory: rxm::Domain,
    pub(crate) address: SocketAddr,
    pub(crate) registration_modes: u32,
    pub(crate) api_version: u32,
}

// SAFETY: `state` is reached only by `enter_quietly`, which holds the lock.
unsafe impl Sync for Shared {}

impl Shared {
    /// Works on the state, and then wakes all sleepers: any work may have undone their arming.
    #[inline(always)]
    pub(crate) fn enter<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        self.enter_quietly(
            #[inline(always)]
            move |state| {
                let outcome = work(state);
                state.sleepers.wake_all();
                outcome
            },
        )
    }

    /// For those who sleep themselves, and so see to the sleepers. `work` must not enter again.
    #[inline(always)]
    pub(crate) fn enter_quietly<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        let _held = self.lock.hold();
        // SAFETY: the lock keeps other threads out, and nothing that holds the state enters again.
        work(unsafe { &mut *self.state.get() })
    }

    /// MPI polls without pause. With more ranks than cores, the rank that it waits for would
    /// otherwise run only when this one's time slice ends.
    #[inline(always)]
    pub(crate) fn note_read(&self, found: bool) {
        let idle = if found {
            0
        } else {
            self.idle_reads.load(Ordering::Relaxed).wrapping_add(1)
        };
        let yields = !found && idle >= self.settings.yield_after && self.settings.yield_after > 0;
        self.idle_reads
            .store(if yields { 0 } else { idle }, Ordering::Relaxed);
        if yields {
            std::thread::yield_now();
        }
    }
}

/// An object's place in its domain's state.
pub(crate) struct Member {
    pub(crate) domain: Arc<Shared>,
    pub(crate) key: usize,
}

impl Member {
    /// The key, for use in `domain`.
    pub(crate) fn key_in(&self, domain: &Arc<Shared>) -> Result<usize> {
        require(
            Arc::ptr_eq(&self.domain, domain),
            Refusal(FI_EDOMAIN),
            "the two objects belong to different domains",
        )?;
        Ok(self.key)
    }
}

pub(crate) struct Domain {
    pub(crate) name: String,
    pub(crate) shared: Arc<Shared>,
    _thread: Option<ProgressThread>,
    _fabric: Arc<()>,
}

impl Domain {
    /// Adds an object, whose key `insert` returns.
    pub(crate) fn add(&self, insert: impl FnOnce(&mut State) -> usize) -> Member {
        Member {
            key: self.shared.enter(insert),
            domain: self.shared.clone(),
        }
    }

    fn new(fabric: &Handle<Fabric>, info: &Hints) -> Result<Self> {
        let mut settings = Settings::read()?;
        info::check(info, &settings)?;
        if let Some(key) = &info.domain_key {
            settings.set_key(key.parsed.clone());
        }
        let location = info::locate(info, &settings)?;
        let automatic = info.domain.data_progress == FI_PROGRESS_AUTO;

        let shared = Arc::new(Shared {
            lock: if automatic {
                Lock::plain()
            } else {
                Lock::biased()
            },
            state: UnsafeCell::default(),
            idle_reads: AtomicU32::new(0),
            memory: open_memory(location.source, location.device.is_some(), info, &settings)?,
            settings,
            address: location.source,
            registration_modes: info.domain.mr_mode,
            api_version: fabric.head.api_version,
        });
        Ok(Self {
            name: location.domain,
            _thread: automatic
                .then(|| ProgressThread::start(&shared))
                .transpose()?,
            shared,
            _fabric: fabric.users.clone(),
        })
    }
}

/// Endpoints use verbs only if their domain has the device.
fn open_memory(
    address: SocketAddr,
    rdma: bool,
    info: &Hints,
    settings: &Settings,
) -> Result<rxm::Domain> {
    if !rdma {
        return Ok(rxm::Domain::new());
    }
    let opened = if info::device_may_choose_keys(info.caps, info.domain.mr_mode) {
        rxm::Domain::open(address.ip(), None)
    } else {
        let text = "remote access needs FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and FI_MR_PROV_KEY";
        Err(rxm::Error::new(rxm::ErrorKind::Unsupported, text))
    };
    match opened {
        Err(error) if settings.transport.is_none() => {
            tracing::warn!("not using verbs at {}: {error}", address.ip());
            Ok(rxm::Domain::new())
        }
        opened => Ok(opened?),
    }
}

impl Object for Domain {
    type Head = FidDomain;
    const CLASS: usize = FI_CLASS_DOMAIN;

    fn close(&self) -> Result<()> {
        self.shared
            .enter(|state| require(state.is_empty(), BUSY, "the domain still has open objects"))
    }

    /// A domain has nothing to report, since registrations finish within their call.
    fn bind(&self, other: Other<'_>, _: u64) -> Result<()> {
        let is_queue = other.get::<EventQueue>().is_some();
        require(
            is_queue,
            INVALID,
            "only an event queue can be bound to a domain",
        )
    }
}

table!(OPS: DomainOps {
    av_open cq_open endpoint cntr_open poll_open query_atomic;
    scalable_ep stx_ctx srx_ctx query_collective
});

pub(crate) unsafe extern "C" fn open(
    fabric: &Handle<Fabric>,
    info: Option<&Info>,
    out: Out<'_, *mut Fid>,
    context: Context,
) -> c_int {
    status(|| {
        let (info, out) = given(info.zip(out))?;
        // SAFETY: the caller's promise.
        let domain = Domain::new(fabric, &unsafe { Hints::read(Some(info)) }?)?;
        let head = FidDomain {
            fid: Handle::<Domain>::fid(context),
            ops: erase(&OPS),
            mr: erase(&region::OPS),
        };
        Handle::publish(head, domain, out);
        Ok(())
    })
}
