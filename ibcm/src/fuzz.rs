//! The private parsers, for the fuzz targets. Each function panics only if it has found a fault.

use zerocopy::FromBytes;

use crate::sysfs::parse_hex;
use crate::{Addresses, QpAttr, ServiceId, ucm};

/// The IP header in a request's private data, and the responses of ucm.
pub fn bytes(bytes: &[u8]) {
    let service = ServiceId::tcp(1);
    let (addresses, rest) = Addresses::split(service, bytes);
    let again = Addresses::prefix(addresses, rest);
    assert_eq!(again.len(), bytes.len());
    assert_eq!(Addresses::split(service, &again), (addresses, rest));

    // A fuzzer would seldom hit their one length.
    let padded = [bytes, &[0; size_of::<ucm::Event>()]].concat();
    if let Ok((event, _)) = ucm::Event::read_from_prefix(&padded) {
        _ = event.decode();
    }
    if let Ok((response, _)) = ucm::QpAttr::read_from_prefix(&padded) {
        _ = QpAttr::from(response);
    }
}

/// A number in sysfs.
pub fn text(text: &str) {
    if let Some(number) = parse_hex(text) {
        assert_eq!(parse_hex(&format!("{number:#x}")), Some(number));
    }
}
