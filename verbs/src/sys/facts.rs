//! Everything that this crate believes about the C headers, in a form that a C compiler can check.

use super::{Layout, rdmacm, verbs, xrc};
use crate::cm::{PathRecord, PortSpace};
use crate::event::code;
use crate::{Access, Opcode, QpMask, QpState, SendFlags, Status};

const LAYOUTS: &[Layout] = &[
    verbs::Device::LAYOUT,
    verbs::Ops::LAYOUT,
    verbs::Context::LAYOUT,
    verbs::ExtendedContext::LAYOUT,
    verbs::DeviceAttr::LAYOUT,
    verbs::DeviceAttrEx::LAYOUT,
    verbs::PortAttr::LAYOUT,
    verbs::AsyncEvent::LAYOUT,
    verbs::Pd::LAYOUT,
    verbs::Mr::LAYOUT,
    verbs::Mw::LAYOUT,
    verbs::CompChannel::LAYOUT,
    verbs::Cq::LAYOUT,
    verbs::Srq::LAYOUT,
    verbs::SrqInitAttr::LAYOUT,
    verbs::Qp::LAYOUT,
    verbs::QpInitAttr::LAYOUT,
    xrc::Xrcd::LAYOUT,
    xrc::XrcdInitAttr::LAYOUT,
    xrc::SrqInitAttrEx::LAYOUT,
    xrc::QpInitAttrEx::LAYOUT,
    xrc::QpOpenAttr::LAYOUT,
    rdmacm::EventChannel::LAYOUT,
    rdmacm::Id::LAYOUT,
    rdmacm::ConnParam::LAYOUT,
    rdmacm::UdParam::LAYOUT,
    rdmacm::Event::LAYOUT,
    PathRecord::LAYOUT,
    crate::GlobalRoute::LAYOUT,
    crate::AddressVector::LAYOUT,
    crate::QpCapacity::LAYOUT,
    crate::QpAttributes::LAYOUT,
    crate::Sge::LAYOUT,
    crate::SendRequest::LAYOUT,
    crate::RecvRequest::LAYOUT,
    crate::Completion::LAYOUT,
];

/// Pairs constants with their C names, which are the same behind a prefix.
macro_rules! constants {
    ($facts:ident, $prefix:literal, $owner:ident $(.$field:tt)?: $first:ident $($rest:ident)*) => {
        $facts.push((concat!($prefix, stringify!($first)).into(), $owner::$first$(.$field)? as u64));
        constants!($facts, $prefix, $owner $(.$field)?: $($rest)*);
    };
    ($facts:ident, $prefix:literal, $owner:ident $(.$field:tt)?:) => {};
}

/// C source that compiles only if rdma-core's headers agree with every size, offset and constant
/// that this crate relies on. Give it to `cc -fsyntax-only` before trusting a new platform.
pub fn header_check() -> String {
    let assertions = facts().into_iter().map(|(expression, value)| {
        format!("_Static_assert(({expression}) == {value}, \"{expression} is not {value}\");\n")
    });
    let mut source = String::from("#include <stddef.h>\n#include <rdma/rdma_cma.h>\n");
    source.extend(assertions);
    source
}

/// C expressions, each with the value that this crate relies on.
fn facts() -> Vec<(String, u64)> {
    let mut facts: Vec<_> = LAYOUTS.iter().flat_map(layout_facts).collect();
    facts.extend(flag_facts::<Access>("IBV_ACCESS_"));
    facts.extend(flag_facts::<SendFlags>("IBV_SEND_"));
    facts.extend(flag_facts::<QpMask>("IBV_QP_"));
    constants!(facts, "IBV_", verbs: DEVICE_MEM_WINDOW_TYPE_2A DEVICE_MEM_WINDOW_TYPE_2B DEVICE_XRC
        ODP_SUPPORT TRANSPORT_IWARP PORT_ACTIVE LINK_LAYER_ETHERNET MW_TYPE_2 QPT_RC
        WC_RECV WC_WITH_IMM);
    constants!(facts, "IBV_", xrc: QPT_XRC_SEND QPT_XRC_RECV SRQT_XRC XRCD_INIT_ATTR_FD
        XRCD_INIT_ATTR_OFLAGS SRQ_INIT_ATTR_TYPE SRQ_INIT_ATTR_PD SRQ_INIT_ATTR_XRCD SRQ_INIT_ATTR_CQ
        QP_INIT_ATTR_PD QP_INIT_ATTR_XRCD QP_OPEN_ATTR_NUM QP_OPEN_ATTR_XRCD QP_OPEN_ATTR_TYPE);
    constants!(facts, "IBV_EVENT_", code: CQ_ERR QP_FATAL QP_REQ_ERR QP_ACCESS_ERR COMM_EST PATH_MIG
        DEVICE_FATAL PORT_ACTIVE PORT_ERR SRQ_ERR QP_LAST_WQE_REACHED);
    constants!(facts, "IBV_QPS_", QpState.0: RESET INIT RTR RTS ERR);
    constants!(facts, "IBV_WR_", Opcode.0: RDMA_WRITE RDMA_WRITE_WITH_IMM SEND SEND_WITH_IMM
        RDMA_READ LOCAL_INV BIND_MW);
    constants!(facts, "IBV_WC_", Status.0: SUCCESS LOC_LEN_ERR LOC_QP_OP_ERR LOC_PROT_ERR WR_FLUSH_ERR
        MW_BIND_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR RETRY_EXC_ERR RNR_RETRY_EXC_ERR);
    constants!(facts, "RDMA_", rdmacm: OPTION_ID OPTION_ID_TOS OPTION_ID_AFONLY
        OPTION_ID_ACK_TIMEOUT);
    constants!(facts, "RDMA_CM_EVENT_", rdmacm: ADDR_RESOLVED ADDR_ERROR ROUTE_RESOLVED ROUTE_ERROR
        CONNECT_REQUEST CONNECT_RESPONSE CONNECT_ERROR UNREACHABLE REJECTED ESTABLISHED DISCONNECTED
        DEVICE_REMOVAL ADDR_CHANGE TIMEWAIT_EXIT);
    facts.push(("RDMA_PS_TCP".into(), PortSpace::Tcp as u64));
    facts.push(("RDMA_PS_UDP".into(), PortSpace::Udp as u64));
    facts
}

fn flag_facts<F: bitflags::Flags<Bits = u32>>(prefix: &str) -> impl Iterator<Item = (String, u64)> {
    let fact = move |flag: &bitflags::Flag<F>| {
        (
            format!("{prefix}{}", flag.name()),
            flag.value().bits().into(),
        )
    };
    F::FLAGS.iter().map(fact)
}

fn layout_facts(layout: &Layout) -> Vec<(String, u64)> {
    let name = format!("struct {}", layout.name);
    let mut facts = Vec::new();
    let mut start = "0".to_owned();
    match layout.extent {
        "whole" => facts.push((format!("sizeof({name})"), layout.size as u64)),
        "suffix" => start = format!("(sizeof({name}) - {})", layout.size),
        _ => {}
    }
    for &(field, offset, size) in layout
        .fields
        .iter()
        .filter(|field| !field.0.starts_with('_'))
    {
        facts.push((
            format!("offsetof({name}, {field}) - {start}"),
            offset as u64,
        ));
        facts.push((format!("sizeof((({name} *)0)->{field})"), size as u64));
    }
    facts
}
