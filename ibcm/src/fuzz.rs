//! The private parsers, for the fuzz targets. Each function panics only if it has found a fault.

use crate::sysfs::parse_hex;
use crate::{Addresses, ServiceId};

/// The IP header in a request's private data.
pub fn bytes(bytes: &[u8]) {
    let service = ServiceId::tcp(1);
    let (addresses, rest) = Addresses::split(service, bytes);
    let again = Addresses::prefix(addresses, rest);
    assert_eq!(again.len(), bytes.len());
    assert_eq!(Addresses::split(service, &again), (addresses, rest));
}

/// A number in sysfs.
pub fn text(text: &str) {
    if let Some(number) = parse_hex(text) {
        assert_eq!(parse_hex(&format!("{number:#x}")), Some(number));
    }
}
