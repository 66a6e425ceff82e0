//! Every parser of text. What parses must come back the same when it is shown.

use std::sync::LazyLock;

use rxm::TransportKind;
use rxm_verbs::discovery::Host;

use crate::address::Address;
use crate::quantity;

static HOST: LazyLock<Host> = LazyLock::new(|| Host::scan().expect("interfaces can be listed"));

pub(crate) fn run(bytes: &[u8]) {
    // Files are slow, so only the inputs that ask for it go there.
    #[cfg(fuzzing)]
    if let [0, rest @ ..] = bytes {
        return crate::sysfs::run(rest);
    }
    let text = &*String::from_utf8_lossy(bytes);
    quantities(text);
    names(text);
}

fn quantities(text: &str) {
    // Larger numbers are not exact in floating point.
    if let Ok(size @ ..0x20_0000_0000_0000) = quantity::size(text) {
        assert_eq!(quantity::size(&quantity::show_size(size)), Ok(size));
    }
    assert_ne!(quantity::count(text), Ok(0));
    assert!(!quantity::duration(text).is_ok_and(|time| time.is_zero()));
}

/// Nothing here is resolved or dialled.
fn names(text: &str) {
    if let Ok(address) = text.parse::<Address>() {
        _ = address.to_string().parse::<Address>();
    }
    if let Ok(kind) = text.parse::<TransportKind>() {
        assert_eq!(kind.name().parse(), Ok(kind));
    }
    _ = text.parse::<ibcm::ucm::Abi>();
    _ = HOST.choose(text);
}
