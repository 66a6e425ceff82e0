//! The private parsers, for the fuzz targets. Each function panics only if it has found a fault.

use crate::address::Address;
use crate::bench::plan::Round;
use crate::output::printable;
use crate::quantity;

/// What one command tells another: a round of the benchmark with its first message, or a sentence,
/// such as the answer to a greeting.
pub fn bytes(bytes: &[u8]) {
    assert!(!printable(bytes).contains(char::is_control));
    let (control, message) = bytes.split_at(bytes.len().min(5 * size_of::<u64>()));
    if let Ok(round) = Round::from_bytes(control) {
        assert_eq!(round.to_bytes(), control);
        for window in round.windows().take(2) {
            assert!(!window.is_empty());
            round.holds(message, window.start);
        }
    }
}

/// An argument. Nothing is resolved or dialled.
pub fn text(text: &str) {
    // Larger numbers are not exact in floating point.
    if let Ok(size @ ..0x20_0000_0000_0000) = quantity::size(text) {
        assert_eq!(quantity::size(&quantity::show_size(size)), Ok(size));
    }
    assert_ne!(quantity::count(text), Ok(0));
    assert!(!quantity::duration(text).is_ok_and(|time| time.is_zero()));
    if let Ok(address) = text.parse::<Address>() {
        _ = address.to_string().parse::<Address>();
    }
}
