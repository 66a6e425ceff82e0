//! The [`Fabric`] of a real device.

mod bind;
mod port;

use std::net::SocketAddrV4;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use rxm_buffers::Region;
use rxm_queues::Error;
use rxm_transport::device::{Pin, VerbsDevice, explain};
use rxm_transport::{Access, Domain};
use rxm_verbs::{Access as Rights, Completion, CompletionChannel, MemoryRegion, Poller};

pub(crate) use self::bind::ipv4;
pub(crate) use self::port::{PortFactory, VerbsPort};
use crate::connect::Manager;
use crate::fabric::{Command, Fabric, Notice, Opened};

pub(crate) struct Verbs {
    pub(crate) manager: Manager,
    completions: Poller,
    wake_ups: CompletionChannel,
    device: VerbsDevice,
    pub(crate) domain: Domain,
    pub(crate) address: SocketAddrV4,
    on_demand_paging: bool,
    is_iwarp: bool,
}

impl Verbs {
    /// Asks for a wake-up at the next completion. One that is already queued raises no event.
    pub(crate) fn arm(&self) -> Result<(), Error> {
        while self.wake_ups.take_event().map_err(explain)? {}
        self.completions.arm().map_err(explain)
    }

    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.wake_ups.as_fd(), self.manager.descriptor()]
    }

    /// Registers host memory without pinning it, if that is wanted and possible.
    ///
    /// # Safety
    /// As for [`rxm_verbs::ProtectionDomain::register`].
    unsafe fn unpinned(
        &self,
        region: &Region,
        part: Range<usize>,
        rights: Rights,
    ) -> Option<MemoryRegion> {
        if !self.on_demand_paging
            || region
                .block()
                .is_some_and(|block| block.dma_buf_fd().is_some())
        {
            return None;
        }
        let start = region.as_ptr().wrapping_add(part.start);
        // SAFETY: the caller's promise.
        unsafe {
            self.device
                .protection_domain()
                .register(start, part.len(), rights | Rights::ON_DEMAND)
        }
        .ok()
    }
}

impl Fabric for Verbs {
    type Port = VerbsPort;
    type Registration = Pin;

    #[inline]
    fn poll(&mut self, into: &mut [Completion]) -> Result<usize, Error> {
        self.completions.poll(into).map_err(explain)
    }

    fn local_key(
        &mut self,
        region: &Region,
        part: Range<usize>,
        device_writes: bool,
    ) -> Result<(u32, Option<Pin>), Error> {
        if device_writes && self.is_iwarp {
            // iWARP delivers what is read as a write by the peer.
            // SAFETY: the operation owns the writable memory until this registration has ended.
            let sink = unsafe { self.device.open_part(region, part, Access::Write) }?;
            return Ok((sink.lkey(), Some(sink.into())));
        }
        let rights = if device_writes {
            Rights::LOCAL_WRITE
        } else {
            Rights::empty()
        };
        // SAFETY: no remote right is given.
        if let Some(registration) = unsafe { self.unpinned(region, part.clone(), rights) } {
            return Ok((registration.lkey(), Some(registration.into())));
        }
        self.device
            .local_key(region, part, device_writes)
            .map(|key| (key.lkey, key.pin))
    }

    unsafe fn open_window(&mut self, region: &Region) -> Result<(u32, Pin), Error> {
        let whole = 0..region.len();
        // SAFETY: the caller's promise, and peers may only read.
        let registration = unsafe {
            match self.unpinned(region, whole.clone(), Rights::REMOTE_READ) {
                Some(registration) => registration,
                None => self.device.open_part(region, whole, Access::Read)?,
            }
        };
        Ok((registration.rkey(), registration.into()))
    }

    fn command(&mut self, command: Command) {
        self.manager.command(command);
    }

    fn next_opened(&mut self) -> Option<Opened<VerbsPort>> {
        let opened = self.manager.next_opened()?;
        self.completions.include(opened.port.completions());
        Some(opened)
    }

    fn take_notices(&mut self, into: &mut Vec<Notice>) {
        self.manager.take_notices(into);
    }
}
