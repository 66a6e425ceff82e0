//! What the provider can do, cut down to what a program asked for.

use rxm::TransportKind;

use super::{Hints, Location};
use crate::abi::{self, *};
use crate::arguments::MAX_SIZE;
use crate::settings::Settings;

/// The most parts in a list, local or remote. libfabric's packets fix it.
pub(crate) const MAX_PARTS: usize = 4;
pub(crate) const ERROR_TEXT_SIZE: usize = 512;

/// The flags that an endpoint may have as its defaults.
pub(crate) const TRANSMIT_DEFAULTS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
pub(crate) const RECEIVE_DEFAULTS: u64 = FI_COMPLETION | FI_MULTI_RECV;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const TARGET: u64 = FI_REMOTE_READ | FI_REMOTE_WRITE;
pub(super) const TRANSMIT_CAPS: u64 =
    MESSAGES | ONE_SIDED | FI_SEND | FI_READ | FI_WRITE | FI_FENCE;
pub(super) const RECEIVE_CAPS: u64 = MESSAGES
    | ONE_SIDED
    | FI_RECV
    | TARGET
    | FI_DIRECTED_RECV
    | FI_SOURCE
    | FI_MULTI_RECV
    | FI_RMA_EVENT;
pub(super) const DOMAIN_CAPS: u64 = REACH | newer::FI_AV_USER_ID;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;

/// A device's read may see a later write. Atomics are done in software, one after the other.
const ORDER: u64 = FI_ORDER_SAS
    | (FI_ORDER_SAW | FI_ORDER_RAS | FI_ORDER_WAS)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW)
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);
/// These would also order a device's reads and writes behind atomics, which they can overtake.
const ORDER_WITHOUT_ATOMICS: u64 = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW;

/// How an RDMA device names memory.
const DEVICE_MODES: u32 = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

/// Programs size their own tables by the queues' size, so the whole depth is shown only on request.
const USUAL_QUEUE_SIZE: usize = 2048;
/// Only memory and descriptors limit the objects of a domain.
const MANY: usize = 1 << 16;
/// Every tag bit is a field of its own.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// The error names what cannot be offered.
pub(super) type Checked<T> = Result<T, &'static str>;

pub(super) struct Offer {
    pub(super) caps: u64,
    pub(super) tx: TxAttr,
    pub(super) rx: RxAttr,
    pub(super) ep: EpAttr,
    pub(super) domain: DomainAttr,
}

pub(super) fn within(bits: u64, allowed: u64) -> bool {
    bits & !allowed == 0
}

fn or<T: Default + PartialEq>(asked: T, usual: T) -> T {
    if asked == T::default() { usual } else { asked }
}

pub(super) fn order(caps: u64) -> u64 {
    match caps & FI_ATOMIC {
        0 => ORDER | ORDER_WITHOUT_ATOMICS,
        _ => ORDER,
    }
}

/// With a write, `verbs;ofi_rxm` takes only the 32 bits that a device carries. So on a device a
/// program gets more only on request.
fn data_size(caps: u64, on_device: bool, asked: usize) -> usize {
    if on_device && caps & FI_RMA != 0 && asked <= 4 {
        4
    } else {
        8
    }
}

/// Whether a domain with these capabilities and registration modes can live on an RDMA device.
pub(crate) fn device_may_choose_keys(caps: u64, modes: u32) -> bool {
    !is_target(caps) || modes == FI_MR_BASIC || modes & DEVICE_MODES == DEVICE_MODES
}

fn is_target(caps: u64) -> bool {
    with_directions(caps) & TARGET != 0
}

/// A kind of operation that was asked for without a direction goes every way.
fn with_directions(mut caps: u64) -> u64 {
    for (kinds, directions) in [
        (MESSAGES, FI_SEND | FI_RECV),
        (ONE_SIDED, FI_READ | FI_WRITE | TARGET),
    ] {
        if caps & kinds != 0 && caps & directions == 0 {
            caps |= directions;
        }
    }
    caps
}

/// What a program gets that named no kind of operation: all that fits the rest of its hints.
fn every_kind(hints: &Hints) -> u64 {
    let mut kinds = MESSAGES | ONE_SIDED;
    if !within(hints.tx.msg_order | hints.rx.msg_order, ORDER) {
        kinds &= !FI_ATOMIC;
    }

    kinds
}

fn registration_modes(version: u32, hints: &Hints, on_device: bool) -> Checked<u32> {
    let modes = hints.domain.mr_mode;
    match modes {
        FI_MR_BASIC | FI_MR_SCALABLE => Ok(modes),
        0 if version < abi::version(1, 5) => Ok(if on_device {
            FI_MR_BASIC
        } else {
            FI_MR_SCALABLE
        }),
        _ if version < abi::version(1, 5) => Err("registration mode bits before API 1.5"),
        _ if on_device && !hints.has_domain => Ok(DEVICE_MODES),
        // A program that is able to register its buffers saves a registration per large message.
        _ if on_device && modes & DEVICE_MODES == DEVICE_MODES => {
            Ok(DEVICE_MODES | modes & FI_MR_LOCAL)
        }
        // As on `tcp;ofi_rxm`, so that a program on either addresses the other's memory alike.
        _ => Ok(modes & FI_MR_ALLOCATED),
    }
}

impl Offer {
    /// The entries for one address, of hints that have passed [`check`](super::check::check).
    pub(super) fn all(
        version: u32,
        hints: &Hints,
        location: &Location,
        settings: &Settings,
    ) -> Checked<Vec<Self>> {
        let local_only =
            location.local_only || settings.transport.is_some_and(TransportKind::is_host_local);
        // A loopback address or shared memory that the user chose is taken to be all the network.
        let wants_remote = (hints.caps | hints.domain.caps) & FI_REMOTE_COMM != 0;
        if location.local_only && wants_remote {
            return Err("FI_REMOTE_COMM on a loopback address");
        }
        let reach = if local_only && !wants_remote {
            FI_LOCAL_COMM
        } else {
            REACH
        };
        let on_device = location.device.is_some();
        let modes = registration_modes(version, hints, on_device)?;
        let named = hints.caps & (MESSAGES | ONE_SIDED);
        let mut caps =
            with_directions(hints.caps | or(named, every_kind(hints))) | reach | FI_MULTI_RECV;
        if on_device && !device_may_choose_keys(caps, modes) {
            if !is_target(hints.caps) {
                caps &= !TARGET;
            } else if settings.transport.is_some() {
                return Err(
                    "remote access on verbs without FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and FI_MR_PROV_KEY",
                );
            }
        }
        // With `FI_DIRECTED_RECV` a receive's source begins to count, so the first entry has it
        // only on request.
        let extras = (hints.caps == 0).then_some(FI_DIRECTED_RECV | FI_SOURCE);
        let offer = |extra| Self::new(caps | extra, modes, on_device, hints, settings);
        Ok([0].into_iter().chain(extras).map(offer).collect())
    }

    fn new(caps: u64, modes: u32, on_device: bool, hints: &Hints, settings: &Settings) -> Self {
        let queue_size = |asked: usize| asked.max(USUAL_QUEUE_SIZE).min(settings.queue_depth);
        let inject_size = hints.tx.inject_size.max(settings.inject_size);
        Self {
            caps,
            tx: TxAttr {
                caps: caps & TRANSMIT_CAPS,
                op_flags: hints.tx.op_flags,
                msg_order: order(caps),
                inject_size: inject_size.min(settings.eager_limit),
                size: queue_size(hints.tx.size),
                iov_limit: MAX_PARTS,
                rma_iov_limit: MAX_PARTS,
                ..TxAttr::default()
            },
            rx: RxAttr {
                caps: caps & RECEIVE_CAPS,
                op_flags: hints.rx.op_flags,
                msg_order: order(caps),
                size: queue_size(hints.rx.size),
                iov_limit: MAX_PARTS,
                ..RxAttr::default()
            },
            ep: endpoint_attributes(caps, &hints.ep),
            domain: domain_attributes(caps, modes, on_device, &hints.domain),
        }
    }
}

fn endpoint_attributes(caps: u64, asked: &EpAttr) -> EpAttr {
    EpAttr {
        r#type: FI_EP_RDM,
        protocol: FI_PROTO_RXM,
        protocol_version: 1,
        // No memory is longer than `MAX_SIZE`, so any higher limit holds too.
        max_msg_size: asked.max_msg_size.max(MAX_SIZE),
        max_order_raw_size: asked.max_order_raw_size.max(MAX_SIZE),
        // A read may see a later write, whatever their sizes. Atomics alone keep that order.
        max_order_war_size: if caps & FI_RMA == 0 {
            asked.max_order_war_size.max(MAX_SIZE)
        } else {
            0
        },
        max_order_waw_size: asked.max_order_waw_size.max(MAX_SIZE),
        mem_tag_format: or(asked.mem_tag_format, ANY_TAG_FORMAT),
        tx_ctx_cnt: 1,
        rx_ctx_cnt: 1,
        ..EpAttr::default()
    }
}

fn domain_attributes(caps: u64, mr_mode: u32, on_device: bool, asked: &DomainAttr) -> DomainAttr {
    DomainAttr {
        domain: asked.domain,
        threading: or(asked.threading, FI_THREAD_SAFE),
        // Every control call has finished when it returns.
        control_progress: or(asked.control_progress, FI_PROGRESS_AUTO),
        data_progress: or(asked.data_progress, FI_PROGRESS_MANUAL),
        resource_mgmt: FI_RM_ENABLED,
        // Unspecified means either. Some programs take a table for a promise about its numbers.
        av_type: asked.av_type,
        mr_mode,
        mr_key_size: 8,
        cq_data_size: data_size(caps, on_device, asked.cq_data_size),
        cq_cnt: asked.cq_cnt.max(MANY),
        ep_cnt: asked.ep_cnt.max(MANY),
        tx_ctx_cnt: asked.tx_ctx_cnt.max(MANY),
        rx_ctx_cnt: asked.rx_ctx_cnt.max(MANY),
        max_ep_tx_ctx: 1,
        max_ep_rx_ctx: 1,
        cntr_cnt: asked.cntr_cnt.max(MANY),
        mr_iov_limit: 1,
        caps: caps & DOMAIN_CAPS | asked.caps,
        max_err_data: ERROR_TEXT_SIZE,
        mr_cnt: asked.mr_cnt.max(MANY),
        ..DomainAttr::default()
    }
}
