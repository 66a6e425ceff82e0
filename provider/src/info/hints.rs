//! An `fi_info` from the program, copied out of its pointers.

use std::ffi::{c_char, c_void};
use std::net::SocketAddr;

use rxm::SharedKey;

use super::decline;
use super::offer::{RECEIVE_CAPS, TRANSMIT_CAPS};
use crate::abi::{self, *};
use crate::address;
use crate::arguments::string;
use crate::domain::Domain;
use crate::fabric::Fabric;
use crate::handle::Other;
use crate::libfabric::libfabric;
use crate::status::Result;

/// Whatever the program left out is zero, which asks for nothing.
#[derive(Default)]
pub(crate) struct Hints {
    /// Those of the whole, and those of each side that can mean something there.
    pub(crate) caps: u64,
    pub(crate) format: u32,
    pub(crate) source: Option<SocketAddr>,
    pub(crate) destination: Option<SocketAddr>,
    pub(crate) tx: TxAttr,
    pub(crate) rx: RxAttr,
    pub(crate) ep: EpAttr,
    pub(crate) domain: DomainAttr,
    /// Whether the program said which registration modes it can live with.
    pub(crate) has_domain: bool,
    pub(crate) domain_name: Option<String>,
    pub(crate) fabric_name: Option<String>,
    pub(crate) provider_name: Option<String>,
    pub(crate) open_fabric: *mut Fid,
    /// Asks for peer groups, or for several authorisation keys on one endpoint.
    pub(crate) wants_groups: bool,
    pub(crate) domain_key: Option<AuthKey>,
    pub(crate) endpoint_key: Option<AuthKey>,
}

/// An `auth_key`.
pub(crate) struct AuthKey {
    pub(crate) bytes: Vec<u8>,
    pub(crate) parsed: SharedKey,
}

impl AuthKey {
    /// # Safety
    /// `at` is null, or `len` bytes are readable there.
    unsafe fn read(at: *const u8, len: usize) -> Result<Option<Self>> {
        if len == 0 {
            return Ok(None);
        }
        // The greatest size is `FI_AV_AUTH_KEY`.
        if at.is_null() || len == usize::MAX {
            return Err(decline("an auth_key_size without an auth_key"));
        }
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(at, len) }.to_vec();
        let parsed =
            SharedKey::new(&bytes).map_err(|it| decline(&format!("that auth_key: {it}")))?;
        Ok(Some(Self { bytes, parsed }))
    }
}

impl Hints {
    /// # Safety
    /// Each pointer in `info` is null or valid.
    pub(crate) unsafe fn read(info: Option<&Info>) -> Result<Self> {
        let Some(info) = info else {
            return Ok(Self::default());
        };
        // SAFETY: the caller's promise. libfabric has widened the attributes to its own version's.
        unsafe {
            let (tx, rx, ep) = (copy(info.tx_attr), copy(info.rx_attr), copy(info.ep_attr));
            let (domain, fabric) = (copy(info.domain_attr), copy(info.fabric_attr));
            let newer = (libfabric().version() >= abi::version(2, 5))
                .then(|| info.domain_attr.cast::<NewerDomainAttr>().as_ref());
            let mut hints = Self {
                caps: info.caps | tx.caps & TRANSMIT_CAPS | rx.caps & RECEIVE_CAPS,
                format: info.addr_format,
                source: socket_address(info.src_addr, info.src_addrlen)?,
                destination: socket_address(info.dest_addr, info.dest_addrlen)?,
                tx,
                rx,
                ep,
                domain,
                has_domain: !info.domain_attr.is_null(),
                domain_name: name(domain.name),
                fabric_name: name(fabric.name),
                provider_name: name(fabric.prov_name),
                open_fabric: fabric.fabric,
                wants_groups: newer
                    .flatten()
                    .is_some_and(|newer| newer.max_group_id > 0 || newer.max_ep_auth_key > 0),
                domain_key: AuthKey::read(domain.auth_key, domain.auth_key_size)?,
                endpoint_key: AuthKey::read(ep.auth_key, ep.auth_key_size)?,
            };
            hints.narrow_to_open_objects()?;
            Ok(hints)
        }
    }

    /// # Safety
    /// The fabric and the domain are null or open.
    unsafe fn narrow_to_open_objects(&mut self) -> Result<()> {
        // SAFETY: the caller's promise.
        let (fabric, domain) =
            unsafe { (Other::new(self.open_fabric), Other::new(self.domain.domain)) };
        let foreign = || decline("another provider's open fabric or domain");
        if !self.open_fabric.is_null() {
            self.fabric_name = Some(fabric.get::<Fabric>().ok_or_else(foreign)?.name.clone());
        }
        if !self.domain.domain.is_null() {
            self.domain_name = Some(domain.get::<Domain>().ok_or_else(foreign)?.name.clone());
        }
        Ok(())
    }
}

unsafe fn copy<T: Copy + Default>(attributes: *const T) -> T {
    // SAFETY: the caller's promise.
    unsafe { attributes.as_ref() }.copied().unwrap_or_default()
}

unsafe fn name(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    Some(unsafe { string(text) }?.to_string_lossy().into_owned())
}

unsafe fn socket_address(at: *const c_void, len: usize) -> Result<Option<SocketAddr>> {
    // SAFETY: the caller's promise.
    let address = (!at.is_null()).then(|| unsafe { address::load(at.cast(), len) });
    address
        .transpose()
        .map_err(|_| decline("an address that is neither IPv4 nor IPv6"))
}
