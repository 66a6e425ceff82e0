//! The kernel's connection manager through its `ucm` device.
//!
//! The kernel counts the events that it hands out, and libibcm made destroying an id wait for that
//! many acknowledgements, because its events pointed at the id. Ours are copies, so nothing waits.

mod send;

use std::collections::HashMap;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;

use rustix::io::Errno;
use zerocopy::FromZeros;

use super::Driver;
use crate::error::check_written;
use crate::sysfs::{self, Location, Node};
use crate::ucm::{self, Abi, Command};
use crate::{
    Attributes, Backend, Call, Error, EventKind, Handle, Notification, QpAttr, QpState, Report,
    Result, ServiceId, limits,
};

pub(crate) struct Ucm<N> {
    node: N,
    abi: Abi,
    /// The kernel reuses its numbers at once, so ours are separate. A handle is also the id's `uid`.
    numbers: HashMap<Handle, u32>,
    handles: HashMap<u32, Handle>,
    last_handle: Handle,
}

impl Ucm<Node> {
    pub(crate) fn open(location: &Location) -> Result<Self> {
        // `ib_cm` makes the class directory too, so only this file shows that ucm is there.
        let version = sysfs::read(&location.sysfs.join("class/infiniband_cm/abi_version"));
        let abi = version
            .ok_or(Error::Absent(
                "this kernel has no ucm device (Linux 5.3 removed it)",
            ))?
            .parse()?;
        let path = location.find_node("infiniband_cm", "ucm");
        Ok(Self::new(
            Node::open(&path.ok_or(Error::Absent("ucm does not serve this device"))?)?,
            abi,
        ))
    }
}

/// An address for the kernel to read from, or 0 if there is nothing to read.
fn source<T: ?Sized>(value: &T) -> u64 {
    if size_of_val(value) == 0 {
        0
    } else {
        ptr::from_ref(value).expose_provenance() as u64
    }
}

/// An address for the kernel to write to. The value must stay in place until the command returns.
fn target<T>(value: &mut T) -> u64 {
    ptr::from_mut(value).expose_provenance() as u64
}

fn errno_of(error: &Error) -> Option<Errno> {
    match error {
        Error::Io { cause, .. } => Errno::from_io_error(cause),
        _ => None,
    }
}

impl<N: Write> Ucm<N> {
    pub(crate) fn new(node: N, abi: Abi) -> Self {
        Self {
            node,
            abi,
            numbers: HashMap::new(),
            handles: HashMap::new(),
            last_handle: Handle(0),
        }
    }

    fn number(&self, handle: Handle) -> Result<u32> {
        self.numbers.get(&handle).copied().ok_or(Error::UnknownId)
    }

    fn adopt(&mut self, handle: Handle, number: u32) -> Handle {
        self.numbers.insert(handle, number);
        self.handles.insert(number, handle);
        handle
    }

    fn write(&mut self, call: &'static str, command: impl Command) -> Result<()> {
        let bytes = command.encode();
        let cause = match self.node.write(&bytes) {
            Ok(written) => return check_written(written, bytes.len()),
            Err(cause) => cause,
        };
        Err(match Errno::from_io_error(&cause) {
            // Sizes and ranges were checked before, which leaves the state.
            Some(Errno::INVAL | Errno::ISCONN) => Error::WrongState { call, state: None },
            Some(Errno::NOENT) => Error::UnknownId,
            Some(Errno::ACCESS) => Error::CredentialsChanged,
            _ => Error::Io {
                action: format!("{call} through ucm"),
                cause,
            },
        })
    }

    /// Writes the command that `build` makes around the address of its response.
    fn query<C: Command>(
        &mut self,
        call: &'static str,
        build: impl FnOnce(u64) -> C,
    ) -> Result<C::Response> {
        let mut response = C::Response::new_zeroed();
        self.write(call, build(target(&mut response)))?;
        Ok(response)
    }
}

impl<N: Write + AsFd + Send> Ucm<N> {
    fn report(
        &mut self,
        handle: Handle,
        event: &ucm::Event,
        data: &[u8],
        info: &[u8],
    ) -> Result<Report> {
        let (mut kind, len) = event.decode()?;
        if let EventKind::ReqReceived { req, .. } = &mut kind {
            req.service = self.attributes(handle)?.service;
        }
        let present = |flag, len| if event.present & flag == 0 { 0 } else { len };
        Ok(Report {
            listener: event.is_request().then_some(Handle(event.uid)),
            info: info[..present(ucm::Event::HAS_INFO, limits::INFO)].into(),
            ..Report::new(handle, kind, &data[..present(ucm::Event::HAS_DATA, len)])
        })
    }
}

impl<N: Write + AsFd + Send> Driver for Ucm<N> {
    fn create_id(&mut self) -> Result<Handle> {
        let handle = self.last_handle.advance();
        let created = self.query("create_id", |response| ucm::CreateId {
            uid: handle.0,
            response,
        })?;
        Ok(self.adopt(handle, created.id))
    }

    fn destroy_id(&mut self, handle: Handle) -> Result<()> {
        let id = self.numbers.remove(&handle).ok_or(Error::UnknownId)?;
        self.handles.remove(&id);
        self.query("destroy_id", |response| ucm::DestroyId {
            response,
            id,
            ..Default::default()
        })
        .map(drop)
    }

    fn attributes(&mut self, handle: Handle) -> Result<Attributes> {
        let id = self.number(handle)?;
        Ok(self
            .query("attributes", |response| ucm::AttrId {
                response,
                id,
                ..Default::default()
            })?
            .into())
    }

    fn listen(&mut self, handle: Handle, service: ServiceId, mask: u64) -> Result<ServiceId> {
        if service.ip_port().is_some() || service.0 >> 16 == 1 {
            return Err(Error::Unsupported {
                backend: Backend::Ucm,
                what: "listeners on rdma_cm's or SDP's service ids",
            });
        }
        let (service_id, service_mask) = (service.0.into(), mask.into());
        match self.write(
            "listen",
            ucm::Listen {
                service_id,
                service_mask,
                id: self.number(handle)?,
                ..Default::default()
            },
        ) {
            Err(error) if errno_of(&error) == Some(Errno::BUSY) => {
                Err(Error::ServiceInUse(service))
            }
            listening => listening.and_then(|()| Ok(self.attributes(handle)?.service)),
        }
    }

    fn send(&mut self, handle: Handle, call: Call<'_>, private_data: &[u8]) -> Result<()> {
        self.send_call(handle, call, private_data)
    }

    fn notify(&mut self, handle: Handle, notification: Notification) -> Result<()> {
        let id = self.number(handle)?;
        match (self.abi, notification) {
            (Abi::V5, _) => self.write(
                "notify",
                ucm::Notify {
                    id,
                    event: notification as u32,
                },
            ),
            (Abi::V4, Notification::Established) => self.write("notify", ucm::Establish { id }),
            (Abi::V4, Notification::PathMigrated) => Err(Error::Unsupported {
                backend: Backend::Ucm,
                what: "path migration in ABI 4",
            }),
        }
    }

    fn qp_attr(&mut self, handle: Handle, target: QpState) -> Result<QpAttr> {
        let (id, qp_state) = (self.number(handle)?, target as u32);
        Ok(self
            .query("qp_attr", |response| ucm::InitQpAttr {
                response,
                id,
                qp_state,
            })?
            .into())
    }

    fn poll_event(&mut self) -> Result<Option<Report>> {
        const ROOM: u8 = u8::MAX;
        let (mut data, mut info) = ([0u8; ROOM as usize], [0u8; ROOM as usize]);
        let command = ucm::GetEvent {
            data: target(&mut data),
            info: target(&mut info),
            data_len: ROOM,
            info_len: ROOM,
            ..Default::default()
        };
        let event = match self.query("poll_event", |response| ucm::GetEvent {
            response,
            ..command
        }) {
            Err(error) if errno_of(&error) == Some(Errno::AGAIN) => return Ok(None),
            event => event?,
        };
        if !event.is_request() {
            // Not by `uid`, which is 0 for a request's id until it has sent its REP.
            let handle = self.handles.get(&event.id).ok_or(Error::BadResponse {
                what: "id",
                value: event.id,
            })?;
            return self.report(*handle, &event, &data, &info).map(Some);
        }
        let handle = self.last_handle.advance();
        self.adopt(handle, event.id);
        match self.report(handle, &event, &data, &info) {
            Ok(report) => Ok(Some(report)),
            // A peer's odd request is refused; it is not the listener's failure.
            Err(error) => {
                tracing::debug!(%error, "refused a request");
                self.destroy_id(handle).map(|()| None)
            }
        }
    }
}

impl<N: AsFd> AsFd for Ucm<N> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.node.as_fd()
    }
}
