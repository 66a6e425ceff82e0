//! The private parsers, for the fuzz targets. Each function panics only if it has found a fault.

use crate::address::{decode, encode, nth_node, spell, unspell};
use crate::settings::{ENCRYPTS, KEY_FILE, Settings};

/// A socket address as C lays it out.
pub fn bytes(bytes: &[u8]) {
    if let Some(address) = decode(bytes) {
        assert_eq!(decode(&encode(address)), Some(address));
        let text = spell(address);
        let (_, port) = unspell(&text).expect("it is in the text form");
        assert_eq!(port.parse(), Ok(address.port()));
    }
}

/// The name of a node. Nothing is resolved.
pub fn text(text: &str) {
    _ = unspell(text);
    assert_eq!(nth_node(text, 0).as_deref(), Some(text));
    for step in [1, 1 << 32, usize::MAX] {
        assert_ne!(nth_node(text, step).as_deref(), Some(text));
    }
}

/// What the variables come to, given their values in the order in which they are defined.
/// Those for a key are left out: one names a file, and a simulated transport has no use for them.
pub fn settings<'a>(mut values: impl Iterator<Item = &'a str>) -> Option<rxm::Builder> {
    let settings = Settings::parse(|name| match [KEY_FILE, ENCRYPTS].contains(&name) {
        true => None,
        false => values.next().map(String::from),
    });
    Some(settings.ok()?.builder())
}
