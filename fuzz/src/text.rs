//! Every parser of text. What parses must come back the same when it is shown.

use std::sync::LazyLock;

use rxm::TransportKind;
use rxm_verbs::discovery::Host;

static HOST: LazyLock<Host> = LazyLock::new(|| Host::scan().expect("interfaces can be listed"));

pub(crate) fn run(bytes: &[u8]) {
    // Files are slow and stay behind, so only the fuzzer's inputs that ask for it go there.
    if cfg!(fuzzing)
        && let [0, rest @ ..] = bytes
    {
        return crate::sysfs::run(rest);
    }
    let text = &*String::from_utf8_lossy(bytes);
    names(text);
    ibcm::fuzz::text(text);
    rxm_cli::fuzz::text(text);
    rxmrs_fi::fuzz::text(text);
    crate::settings::run(text);
}

/// Nothing here is resolved or dialled.
fn names(text: &str) {
    if let Ok(kind) = text.parse::<TransportKind>() {
        assert_eq!(kind.name().parse(), Ok(kind));
    }
    _ = text.parse::<ibcm::ucm::Abi>();
    _ = HOST.choose(text);
}
