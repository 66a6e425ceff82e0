//! A model of the kernel's ucm device, with a state machine that is looped back to itself.
//!
//! It takes the bytes of each `write` and follows the addresses in them, as the kernel does. Every
//! offset is its own: it shares no layout with the crate.

mod memory;
mod requests;
mod responses;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use ibcm::machine::Machine;
use ibcm::{Error, Guid, Handle, Notification, Port, QpState, Report, ServiceId};
use memory::{Bytes, copy_out};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

/// The sizes of each command and its response.
const SIZES: [(u16, u16); 18] = [
    (16, 4),
    (16, 4),
    (16, 24),
    (24, 0),
    (8, 0),
    (64, 0),
    (40, 0),
    (16, 0),
    (16, 0),
    (16, 0),
    (32, 0),
    (16, 0),
    (24, 0),
    (32, 0),
    (40, 0),
    (40, 0),
    (32, 192),
    (16, 144),
];

struct Context {
    handle: Handle,
    uid: u64,
}

pub(crate) struct Kernel {
    abi: u8,
    machine: Machine,
    now: Instant,
    contexts: BTreeMap<u32, Context>,
    events: VecDeque<Report>,
    /// The private data of the last command that had any.
    pub(crate) last_data: Vec<u8>,
    /// What the next write returns in place of doing its work.
    pub(crate) fault: Option<io::Result<usize>>,
}

#[derive(Clone)]
pub(crate) struct Node {
    kernel: Arc<Mutex<Kernel>>,
    readable: Arc<OwnedFd>,
}

impl Node {
    pub(crate) fn new(abi: u8) -> Self {
        let kernel = Kernel {
            abi,
            machine: Machine::new(Port::new(Guid(0x0102_0304_0506_0708), crate::IP.into()), 1),
            now: Instant::now(),
            contexts: BTreeMap::new(),
            events: VecDeque::new(),
            last_data: Vec::new(),
            fault: None,
        };
        Self {
            kernel: Arc::new(Mutex::new(kernel)),
            readable: Arc::new(eventfd(0, EventfdFlags::NONBLOCK).unwrap()),
        }
    }

    pub(crate) fn kernel(&self) -> MutexGuard<'_, Kernel> {
        self.kernel
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Moves the clock on until there is an event.
    pub(crate) fn pass_time(&self) {
        let kernel = &mut *self.kernel();
        while kernel.events.is_empty() {
            kernel.now = kernel.machine.deadline().expect("something left to happen");
            kernel.machine.handle_timeout(kernel.now);
            self.settle(kernel);
        }
    }

    fn settle(&self, kernel: &mut Kernel) {
        while let Some(sent) = kernel.machine.poll_transmit() {
            kernel.machine.handle_datagram(
                &sent.path.reversed(),
                &sent.datagram.emit(),
                kernel.now,
            );
        }
        kernel
            .events
            .extend(std::iter::from_fn(|| kernel.machine.poll_event()));
        rustix::io::read(&self.readable, &mut [0; 8]).ok();
        rustix::io::write(&self.readable, &(kernel.events.len() as u64).to_ne_bytes()).unwrap();
    }
}

impl Write for Node {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let kernel = &mut *self.kernel();
        if let Some(fault) = kernel.fault.take() {
            return fault;
        }
        let (header, body) = (Bytes(bytes), Bytes(&bytes[8..]));
        let code = header.u32(0) as usize;
        let sizes = if (code, kernel.abi) == (4, 4) {
            (4, 0)
        } else {
            SIZES[code]
        };
        assert_eq!((header.u16(4), header.u16(6)), sizes, "command {code}");
        assert_eq!(body.0.len(), sizes.0.into(), "command {code}");
        let result = kernel.execute(code, body);
        self.settle(kernel);
        Ok(result.map(|()| bytes.len())?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Node {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.readable.as_fd()
    }
}

fn errno(error: Error) -> Errno {
    if matches!(error, Error::ServiceInUse(_)) {
        Errno::BUSY
    } else {
        Errno::INVAL
    }
}

impl Kernel {
    pub(crate) fn open_ids(&self) -> usize {
        self.contexts.len()
    }

    fn handle(&self, id: u32) -> Result<Handle, Errno> {
        self.contexts
            .get(&id)
            .map(|context| context.handle)
            .ok_or(Errno::NOENT)
    }

    /// Takes the lowest free number, so that numbers are reused as in the kernel.
    fn number(&mut self, handle: Handle, uid: u64) -> u32 {
        let id = (0..).find(|id| !self.contexts.contains_key(id)).unwrap();
        self.contexts.insert(id, Context { handle, uid });
        id
    }

    fn execute(&mut self, code: usize, c: Bytes<'_>) -> Result<(), Errno> {
        match code {
            0 => {
                let handle = self.machine.create_id();
                copy_out(c.u64(8), &self.number(handle, c.u64(0)).to_ne_bytes());
            }
            1 => {
                self.destroy(self.handle(c.u32(8))?);
                copy_out(c.u64(0), &[0; 4]);
            }
            2 => {
                let attributes = self
                    .machine
                    .attributes(self.handle(c.u32(8))?)
                    .map_err(errno)?;
                copy_out(c.u64(0), &responses::attributes(&attributes));
            }
            3 => drop(
                self.machine
                    .listen(self.handle(c.u32(16))?, ServiceId(c.be64(0)), c.be64(8))
                    .map_err(errno)?,
            ),
            4 => {
                let notification = match if self.abi == 4 { 4 } else { c.u32(4) } {
                    4 => Notification::Established,
                    6 => Notification::PathMigrated,
                    _ => return Err(Errno::INVAL),
                };
                self.machine
                    .notify(self.handle(c.u32(0))?, notification)
                    .map_err(errno)?;
            }
            16 => self.event(c)?,
            17 => {
                let state = [QpState::Init, QpState::Rtr, QpState::Rts][c.u32(12) as usize - 1];
                let attr = self
                    .machine
                    .qp_attr(self.handle(c.u32(8))?, state)
                    .map_err(errno)?;
                copy_out(c.u64(0), &responses::qp_attr(&attr));
            }
            _ => self.send(code, c)?,
        }
        Ok(())
    }

    fn destroy(&mut self, handle: Handle) {
        self.contexts.retain(|_, context| context.handle != handle);
        self.machine.destroy_id(handle, self.now).unwrap();
        self.events.retain(|event| event.handle != handle);
        while let Some(request) = self
            .events
            .iter()
            .find(|event| event.listener == Some(handle))
        {
            self.destroy(request.handle);
        }
    }

    fn event(&mut self, c: Bytes<'_>) -> Result<(), Errno> {
        let report = self.events.pop_front().ok_or(Errno::AGAIN)?;
        let owner = report.listener.unwrap_or(report.handle);
        let (&id, &Context { uid, .. }) = self
            .contexts
            .iter()
            .find(|(_, context)| context.handle == owner)
            .unwrap();
        // A request has its listener's uid and a new number, whose own uid is 0 until its REP.
        let id = if report.listener.is_some() {
            self.number(report.handle, 0)
        } else {
            id
        };
        assert!(
            report.private_data.len() <= c.u8(24).into() && report.info.len() <= c.u8(25).into()
        );
        copy_out(c.u64(0), &responses::event(uid, id, &report));
        copy_out(c.u64(8), &report.private_data);
        copy_out(c.u64(16), &report.info);
        Ok(())
    }
}
