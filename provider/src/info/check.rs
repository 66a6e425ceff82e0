//! Whether a request asks for more than the provider can do.

use super::Hints;
use super::offer::*;
use crate::abi::*;
use crate::settings::Settings;

fn first_unmet<const N: usize>(conditions: [(bool, &'static str); N]) -> Checked<()> {
    let unmet = conditions.into_iter().find(|(met, _)| !met);
    unmet.map_or(Ok(()), |(_, what)| Err(what))
}

/// Checks all that does not depend on the address. Limits that libfabric's `ofi_rxm` does not
/// check either are left to the program, which finds the true ones in the entry.
#[rustfmt::skip]
pub(super) fn check(hints: &Hints, settings: &Settings) -> Checked<()> {
    let Hints { tx, rx, ep, domain, .. } = hints;
    let formats = [FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6, newer::FI_SOCKADDR_IP];
    let atomics = hints.caps & FI_ATOMIC;
    first_unmet([
        ([0, FI_EP_RDM].contains(&ep.r#type), "that type of endpoint"),
        ([0, FI_PROTO_RXM].contains(&ep.protocol) && ep.protocol_version <= 1, "that protocol"),
        (formats.contains(&hints.format), "that address format"),
        (within(hints.caps, TRANSMIT_CAPS | RECEIVE_CAPS | DOMAIN_CAPS), "those capabilities"),
        (within(domain.caps, DOMAIN_CAPS), "those capabilities of a domain"),
        (within(tx.op_flags, TRANSMIT_DEFAULTS) && within(rx.op_flags, RECEIVE_DEFAULTS), "those default flags"),
        (within(tx.msg_order | rx.msg_order, order(atomics)), "that order of operations"),
        (tx.comp_order | rx.comp_order == 0, "ordered completions"),
        (tx.inject_size <= settings.eager_limit, "injects above FI_RXMRS_EAGER_LIMIT"),
        (tx.size.max(rx.size) <= settings.queue_depth, "queues above FI_RXMRS_QUEUE_DEPTH"),
        (tx.iov_limit.max(tx.rma_iov_limit).max(rx.iov_limit) <= MAX_PARTS, "lists of more than 4 parts"),
        (ep.tx_ctx_cnt.max(ep.rx_ctx_cnt) <= 1, "scalable endpoints or shared contexts"),
        (!hints.wants_groups, "several authorisation keys or peer groups"),
        (domain.threading <= FI_THREAD_ENDPOINT, "that threading model"),
        (domain.data_progress.max(domain.control_progress) <= newer::FI_PROGRESS_CONTROL_UNIFIED, "that progress model"),
        (domain.resource_mgmt <= FI_RM_ENABLED, "that kind of resource management"),
        (domain.av_type <= FI_AV_TABLE, "that type of address vector"),
        (domain.mr_iov_limit <= 1, "regions of several parts"),
        (domain.cq_data_size <= 8, "more remote data than 8 bytes"),
        (domain.max_err_data <= ERROR_TEXT_SIZE, "that much error data"),
    ])
}
