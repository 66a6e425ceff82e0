//! An open device and its events.

use std::collections::HashMap;
use std::fmt;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rxm_base::fork::Withheld;

use crate::backend::{self, Driver, lock, wait_readable};
use crate::machine::Counters;
use crate::ucm::Abi;
use crate::{Backend, Error, EventKind, Handle, Id, Link, Options, Result, Skipped};

/// The connection manager of one port.
///
/// Clones share it, and any thread may call it. It closes when it and its last [`Id`] are dropped.
/// Its descriptor ([`AsFd`]) is readable while [`poll_event`](Self::poll_event) may have an event.
///
/// It belongs to the process that opened it. A forked child can only drop it and its ids.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    inner: Mutex<Inner>,
    /// A duplicate of the driver's descriptor, so that waiting holds no lock.
    ready: Withheld<OwnedFd>,
    /// The process that opened it.
    process: u32,
    backend: Backend,
    skipped: Vec<Skipped>,
}

pub(crate) struct Inner {
    pub(crate) driver: Box<dyn Driver>,
    pub(crate) contexts: HashMap<Handle, u64>,
}

/// Something that happened to an [`Id`].
///
/// It owns everything that it tells, so there is nothing to acknowledge: drop it whenever you like,
/// before or after its id.
#[derive(Debug)]
#[non_exhaustive]
pub struct Event {
    /// The id that it happened to; for a request, the new id.
    pub handle: Handle,
    /// That id's context. A new id inherits its listener's.
    pub context: u64,
    /// What happened.
    pub kind: EventKind,
    /// The message's private data, padded with zeros to its [limit](crate::limits).
    pub private_data: Vec<u8>,
    /// The additional information of a REJ, APR or SIDR_REP. ucm pads it with zeros.
    pub info: Vec<u8>,
    /// For a request, the listener that it came to.
    pub listener: Option<Handle>,
    /// For a request, the id to answer with. Left here, it refuses the request when the event drops.
    pub new_id: Option<Id>,
}

impl Device {
    /// Opens port 1 of the RDMA device `name` with the first back end that works.
    pub fn open(name: &str) -> Result<Self> {
        Options::new(name).open()
    }

    /// Runs this crate's state machine over a link of your own.
    pub fn over_link(link: impl Link) -> Result<Self> {
        Self::new(
            Box::new(backend::Client::private(link)?),
            Backend::Link,
            Vec::new(),
        )
    }

    /// Uses a ucm node that is already open in non-blocking mode, such as one passed by a
    /// privileged parent.
    ///
    /// # Safety
    /// Commands hold addresses that are valid only during their `write`. So `node` must carry out
    /// each command within that call, unchanged, and touch no more memory than the ucm ABI says. A
    /// `File` of `/dev/infiniband/ucmN` does; a writer that buffers does not.
    #[expect(unsafe_code, reason = "the node is handed addresses to write to")]
    pub unsafe fn over_ucm(node: impl Write + AsFd + Send + 'static, abi: Abi) -> Result<Self> {
        Self::new(
            Box::new(backend::Ucm::new(node, abi)),
            Backend::Ucm,
            Vec::new(),
        )
    }

    pub(crate) fn new(
        driver: Box<dyn Driver>,
        backend: Backend,
        skipped: Vec<Skipped>,
    ) -> Result<Self> {
        let ready = Withheld::open(|| driver.as_fd().try_clone_to_owned())
            .map_err(Error::io("duplicate a descriptor"))?;
        let inner = Mutex::new(Inner {
            driver,
            contexts: HashMap::new(),
        });
        Ok(Self(Arc::new(Shared {
            inner,
            ready,
            process: std::process::id(),
            backend,
            skipped,
        })))
    }

    /// The back end in use.
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// The back ends that were tried first, and why they could not be used.
    pub fn skipped(&self) -> &[Skipped] {
        &self.0.skipped
    }

    /// What the port's state machine has seen; `None` when it is the kernel's.
    pub fn counters(&self) -> Option<Counters> {
        self.drive(|inner| Ok(inner.driver.counters())).ok()?
    }

    /// Makes an idle id whose events carry `context`.
    pub fn create_id(&self, context: u64) -> Result<Id> {
        self.drive(|inner| {
            let handle = inner.driver.create_id()?;
            inner.contexts.insert(handle, context);
            Ok(Id::new(self.clone(), handle))
        })
    }

    /// The next event, if there is one now.
    pub fn poll_event(&self) -> Result<Option<Event>> {
        self.drive(|inner| {
            let Some(report) = inner.driver.poll_event()? else {
                return Ok(None);
            };
            let owner = report.listener.unwrap_or(report.handle);
            let context = inner.contexts.get(&owner).copied().unwrap_or_default();
            let new_id = report.listener.map(|_| {
                inner.contexts.insert(report.handle, context);
                Id::new(self.clone(), report.handle)
            });
            Ok(Some(Event {
                handle: report.handle,
                context,
                kind: report.kind,
                private_data: report.private_data,
                info: report.info,
                listener: report.listener,
                new_id,
            }))
        })
    }

    /// The next event, or `None` after `timeout`. `Duration::MAX` waits for ever.
    pub fn wait_event(&self, timeout: Duration) -> Result<Option<Event>> {
        let deadline = Instant::now().checked_add(timeout);
        loop {
            let event = self.poll_event()?;
            if event.is_some() || deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Ok(event);
            }
            wait_readable([self.as_fd()], deadline)?;
        }
    }

    /// A forked child has no thread for the state machine, and may have inherited a lock held.
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.process != std::process::id()
    }

    /// Runs a call that reaches the back end.
    pub(crate) fn drive<T>(&self, work: impl FnOnce(&mut Inner) -> Result<T>) -> Result<T> {
        if self.is_inherited() {
            return Err(Error::Inherited);
        }
        self.with(work)
    }

    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Inner) -> T) -> T {
        work(&mut lock(&self.0.inner))
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.ready.as_fd()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.0.backend).finish()
    }
}
