//! An open device and its ports.

use std::mem::offset_of;
use std::sync::Arc;

use rxm_base::fork::{Entry, Withheld};

use crate::devices::DeviceList;
use crate::error::check;
use crate::reaper::Reaper;
use crate::sys::{self, Owned, verbs};
use crate::{Error, Gid, Limits};

/// For a driver that states no longest message, as mana does not. Longer transfers are cut up, so
/// a low guess costs little.
const UNSTATED_MAX_MESSAGE: u32 = 16 << 20;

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
    /// Entries in its GID table.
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
    reaper: Reaper,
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
        // SAFETY: the context is live, and keeps these descriptors open until it is closed.
        let raw = unsafe {
            Withheld::new(open, |raw| Entry::Device {
                commands: (*raw.as_ptr()).cmd_fd,
                events: (*raw.as_ptr()).async_fd,
            })
        }?;
        let limits = crate::limits::query(api, &raw)?;
        Ok(Self(Arc::new(Inner {
            raw,
            api,
            name,
            limits,
            reaper: Reaper::default(),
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

    pub(crate) fn reaper(&self) -> &Reaper {
        &self.0.reaper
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
            max_message: match raw.max_msg_sz {
                0 => UNSTATED_MAX_MESSAGE,
                stated => stated,
            },
            gid_table_len: raw.gid_tbl_len,
        })
    }

    /// One entry of a port's GID table; all zero when empty. [`discovery`](crate::discovery) lists
    /// the whole table with each entry's interface and RoCE version.
    pub fn gid(&self, port: u8, index: u16) -> Result<Gid, Error> {
        let mut gid = Gid::default();
        // SAFETY: the context is live and `gid` is writable.
        let code = unsafe { (self.api().ibv_query_gid)(self.raw(), port, index.into(), &mut gid) };
        check("ibv_query_gid", code).map(|()| gid)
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

    /// Drivers do not check that an object belongs to their context, so we do.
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
