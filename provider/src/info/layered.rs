//! Answering under the names of libfabric's own `ofi_rxm`, for programs that know no other.
//!
//! The provider is then registered as `ofi_rxm`, and each entry names a core provider, to which
//! libfabric appends `;ofi_rxm`.

use super::{Hints, Location};

/// The entries to offer at `location`, best first. As in libfabric, `verbs` has the RDMA device
/// and is named after it, and `tcp` has none, so that either addresses memory like its namesake.
pub(super) fn locations(location: Location, hints: &Hints) -> Vec<Location> {
    let verbs = location.device.clone().map(|device| Location {
        core: Some("verbs"),
        domain: hints.domain_name.clone().unwrap_or(device),
        ..location.clone()
    });
    let tcp = Location {
        core: Some("tcp"),
        device: None,
        ..location
    };
    let names = hints.provider_name.as_deref().unwrap_or_default();
    let is_wanted = |location: &Location| location.core.is_some_and(|core| admits(names, core));
    verbs.into_iter().chain([tcp]).filter(is_wanted).collect()
}

/// Whether a `prov_name` such as `tcp;ofi_rxm`, `ofi_rxm` or `^verbs` leaves room for `core`.
fn admits(names: &str, core: &str) -> bool {
    names.split(';').all(|name| match name.strip_prefix('^') {
        Some(excluded) => !excluded.eq_ignore_ascii_case(core),
        None => ["", "ofi_rxm", core]
            .iter()
            .any(|known| name.eq_ignore_ascii_case(known)),
    })
}
