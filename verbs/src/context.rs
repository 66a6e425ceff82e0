//! Opening a device and asking what it can do.

use std::ffi::CStr;
use std::mem::offset_of;
use std::ptr;
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};

use crate::error::check;
use crate::fork::{Entry, Withheld};
use crate::sys::{self, Owned, verbs};
use crate::{Error, Gid};

const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;

/// The names of the devices that libibverbs can open. An empty list is an error that says why.
pub fn device_names() -> Result<Vec<String>, Error> {
    Ok(DeviceList::get()?.devices().map(|(name, _)| name).collect())
}

struct DeviceList {
    api: &'static verbs::Api,
    list: *mut *mut verbs::Device,
    len: usize,
}

impl DeviceList {
    fn get() -> Result<Self, Error> {
        check_spare_descriptors()?;
        // A missing device is reported first: installing the library would not help then.
        let kernel_device = crate::discovery::first_kernel_device().ok_or(Error::NoDevice);
        let api = verbs::api().map_err(|error| kernel_device.clone().err().unwrap_or(error))?;
        let mut len = 0;
        // SAFETY: `len` is writable.
        let list = unsafe { (api.ibv_get_device_list)(&mut len) };
        let found = (!list.is_null()).then(|| Self {
            api,
            list,
            len: len as usize,
        });
        match found {
            Some(found) if found.len > 0 => Ok(found),
            _ => Err(Error::NoDriver(kernel_device?)),
        }
    }

    fn devices(&self) -> impl Iterator<Item = (String, *mut verbs::Device)> {
        // SAFETY: the list holds `len` devices, which live as long as it does.
        (0..self.len).map(|index| unsafe {
            let device = *self.list.add(index);
            (name_of(device), device)
        })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours; a device that was opened holds its own reference.
        unsafe { (self.api.ibv_free_device_list)(self.list) }
    }
}

/// Without descriptors, devices, libraries and drivers all look absent, and libibverbs never looks
/// for its drivers again.
fn check_spare_descriptors() -> Result<(), Error> {
    let spare = [(); 4].map(|()| eventfd(0, EventfdFlags::CLOEXEC));
    match spare.iter().find_map(|opened| opened.as_ref().err()) {
        Some(errno) => Err(Error::Call {
            call: "ibv_get_device_list",
            errno: errno.raw_os_error(),
        }),
        None => Ok(()),
    }
}

/// # Safety
/// `device` is live.
pub(crate) unsafe fn name_of(device: *const verbs::Device) -> String {
    // SAFETY: the library ends the name with a zero, and never changes it.
    unsafe { CStr::from_ptr((*device).name.as_ptr()) }
        .to_string_lossy()
        .into_owned()
}

/// What a device can do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The node's globally unique identifier.
    pub node_guid: u64,
    /// Ports, which are numbered from 1.
    pub ports: u8,
    /// Bytes in one registration.
    pub max_mr_size: u64,
    /// Queue pairs.
    pub max_qp: u32,
    /// Requests outstanding on one queue.
    pub max_qp_wr: u32,
    /// Entries in one request's list.
    pub max_sge: u32,
    /// Entries in one read's list.
    pub max_sge_rd: u32,
    /// Entries in one completion queue.
    pub max_cqe: u32,
    /// Requests in one shared receive queue; 0 when the device has none.
    pub max_srq_wr: u32,
    /// Reads that a queue pair can serve at once.
    pub responder_resources: u8,
    /// Reads that a queue pair can have outstanding.
    pub initiator_depth: u8,
    /// The longest delay of an acknowledgement: 4.096 µs times two to this power.
    pub ack_delay: u8,
    /// Whether it has type 2 memory windows.
    pub memory_windows: bool,
    /// Whether reliable connections can use memory that is paged in on demand.
    pub on_demand_paging: bool,
    /// Whether it has extended reliable connections.
    pub xrc: bool,
    /// Whether it speaks iWARP, which has no immediate data.
    pub iwarp: bool,
    /// Whether it is Soft-RoCE, the kernel's software device.
    pub soft_roce: bool,
}

/// What a port's cable speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkLayer {
    /// InfiniBand.
    InfiniBand,
    /// Ethernet: RoCE or iWARP.
    Ethernet,
}

/// A port's present state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Whether it can carry traffic.
    pub active: bool,
    /// What its cable speaks.
    pub link_layer: LinkLayer,
    /// Its local identifier, on InfiniBand.
    pub lid: u16,
    /// Its MTU, coded as [`QpAttributes::path_mtu`](crate::QpAttributes::path_mtu) is.
    pub active_mtu: u32,
    /// Bytes in one work request.
    pub max_message: u32,
    /// Slots in its GID table.
    pub gid_table_len: u32,
}

/// An open device. Clones share it.
#[derive(Clone, Debug)]
pub struct Context(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    raw: Withheld<Owned<verbs::Context>>,
    api: &'static verbs::Api,
    name: String,
    limits: Limits,
}

impl Context {
    /// Opens a device by name. Each call gives a separate context, with its own events.
    pub fn open(name: &str) -> Result<Self, Error> {
        let list = DeviceList::get()?;
        let Some((name, device)) = list.devices().find(|device| device.0 == name) else {
            let known = list.devices().map(|device| device.0).collect();
            return Err(Error::UnknownDevice {
                name: name.into(),
                known,
            });
        };
        let api = list.api;
        // SAFETY: the list keeps the device live, and the new context is ours with its descriptor.
        let open = || unsafe {
            let raw = Owned::new(
                "ibv_open_device",
                (api.ibv_open_device)(device),
                api.ibv_close_device,
            )
            .map_err(Error::pinning)?;
            sys::set_nonblocking((*raw.as_ptr()).async_fd)?;
            Ok::<_, Error>(raw)
        };
        // SAFETY: the context is live, and its descriptors are fixed.
        let raw = Withheld::new(open, |raw| unsafe {
            Entry::Device {
                commands: (*raw.as_ptr()).cmd_fd,
                events: (*raw.as_ptr()).async_fd,
            }
        })?;
        let limits = query_limits(api, &raw)?;
        Ok(Self(Arc::new(Inner {
            raw,
            api,
            name,
            limits,
        })))
    }

    /// The device's name, such as `mlx5_0`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What the device can do.
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// The present state of a port. Ports are numbered from 1.
    pub fn port(&self, port: u8) -> Result<Port, Error> {
        let mut raw = verbs::PortAttr::default();
        // SAFETY: the context is live and `raw` is as large as this symbol's version writes.
        check("ibv_query_port", unsafe {
            (self.api().ibv_query_port)(self.raw(), port, &mut raw)
        })?;
        Ok(Port {
            active: raw.state == verbs::PORT_ACTIVE,
            link_layer: match raw.link_layer {
                verbs::LINK_LAYER_ETHERNET => LinkLayer::Ethernet,
                _ => LinkLayer::InfiniBand,
            },
            lid: raw.lid,
            active_mtu: raw.active_mtu,
            max_message: raw.max_msg_sz,
            gid_table_len: raw.gid_tbl_len,
        })
    }

    /// One slot of a port's GID table; all zero when empty. [`discovery`](crate::discovery) lists
    /// the whole table with each entry's interface and RoCE version.
    pub fn gid(&self, port: u8, index: u16) -> Result<Gid, Error> {
        let mut gid = Gid::default();
        // SAFETY: the context is live and `gid` is writable.
        let code = unsafe { (self.api().ibv_query_gid)(self.raw(), port, index.into(), &mut gid) };
        check("ibv_query_gid", code).map(|()| gid)
    }

    /// One slot of a port's partition-key table.
    pub fn pkey(&self, port: u8, index: u16) -> Result<u16, Error> {
        let mut key = 0;
        // SAFETY: the context is live and `key` is writable.
        let code = unsafe { (self.api().ibv_query_pkey)(self.raw(), port, index.into(), &mut key) };
        check("ibv_query_pkey", code).map(|()| u16::from_be(key))
    }

    pub(crate) fn raw(&self) -> *mut verbs::Context {
        self.0.raw.as_ptr()
    }

    pub(crate) fn api(&self) -> &'static verbs::Api {
        self.0.api
    }

    pub(crate) fn ops(&self) -> &verbs::Ops {
        // SAFETY: the table lives as long as the context and is fixed once that is open.
        unsafe { &(*self.raw()).ops }
    }

    /// A driver takes every object that it is given for one of its own, without a check.
    pub(crate) fn check_owns<'a>(
        &self,
        call: &'static str,
        makers: impl IntoIterator<Item = &'a Self>,
    ) -> Result<(), Error> {
        let all = makers
            .into_iter()
            .all(|maker| Arc::ptr_eq(&maker.0, &self.0));
        all.then_some(()).ok_or(Error::MixedContexts(call))
    }

    pub(crate) fn unsupported(&self, feature: &'static str) -> Error {
        Error::Unsupported {
            device: self.name().into(),
            feature,
        }
    }
}

/// The table of newer entry points, if the driver has all of it that we declare.
pub(crate) fn extended(context: *mut verbs::Context) -> Option<*const verbs::ExtendedContext> {
    let table = context.wrapping_byte_sub(offset_of!(verbs::ExtendedContext, context));
    let table = table.cast::<verbs::ExtendedContext>().cast_const();
    // SAFETY: callers pass a live context; an all-ones `abi_compat` says that `sz` precedes it.
    let whole = unsafe {
        (*context).abi_compat == usize::MAX && (*table).sz >= size_of::<verbs::ExtendedContext>()
    };
    whole.then_some(table)
}

fn query_limits(api: &verbs::Api, context: &Owned<verbs::Context>) -> Result<Limits, Error> {
    let mut raw = verbs::DeviceAttr::default();
    // SAFETY: the context is live and `raw` is writable.
    check("ibv_query_device", unsafe {
        (api.ibv_query_device)(context.as_ptr(), &mut raw)
    })?;
    let windows = verbs::DEVICE_MEM_WINDOW_TYPE_2A | verbs::DEVICE_MEM_WINDOW_TYPE_2B;
    let byte = |value: u32| u8::try_from(value).unwrap_or(u8::MAX);
    Ok(Limits {
        node_guid: u64::from_be_bytes(raw.node_guid),
        ports: raw.phys_port_cnt,
        max_mr_size: raw.max_mr_size,
        max_qp: raw.max_qp,
        max_qp_wr: raw.max_qp_wr,
        max_sge: raw.max_sge,
        max_sge_rd: raw.max_sge_rd,
        max_cqe: raw.max_cqe,
        max_srq_wr: if raw.max_srq > 0 { raw.max_srq_wr } else { 0 },
        responder_resources: byte(raw.max_qp_rd_atom),
        initiator_depth: byte(raw.max_qp_init_rd_atom),
        ack_delay: raw.local_ca_ack_delay,
        memory_windows: raw.max_mw > 0 && raw.device_cap_flags & windows != 0,
        on_demand_paging: has_on_demand_paging(context),
        xrc: raw.device_cap_flags & verbs::DEVICE_XRC != 0,
        // SAFETY: an open context keeps its device live.
        iwarp: unsafe { (*(*context.as_ptr()).device).transport_type } == verbs::TRANSPORT_IWARP,
        soft_roce: raw.vendor_id == SOFT_ROCE_VENDOR,
    })
}

fn has_on_demand_paging(context: &Owned<verbs::Context>) -> bool {
    let mut raw = verbs::DeviceAttrEx::default();
    // SAFETY: `extended` vouches for the table, and the driver writes at most the size it is told.
    let answered = unsafe {
        extended(context.as_ptr())
            .and_then(|table| (*table).query_device_ex)
            .is_some_and(|query| {
                query(context.as_ptr(), ptr::null(), &mut raw, size_of_val(&raw)) == 0
            })
    };
    answered
        && raw.odp_caps & verbs::ODP_SUPPORT != 0
        && raw.rc_odp_caps & verbs::ODP_RC_TRANSFERS == verbs::ODP_RC_TRANSFERS
}
