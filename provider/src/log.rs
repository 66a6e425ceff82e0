//! Passes our logs and rxm's to libfabric's, so that they follow `FI_LOG_LEVEL`.

use std::ffi::{CString, c_int};
use std::fmt::{Debug, Write};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

use crate::abi::*;
use crate::libfabric::libfabric;

/// The library has its own copy of `tracing`, so this does not touch a Rust program's logs.
pub(crate) fn forward() {
    // It fails only if libfabric starts us a second time.
    _ = tracing::subscriber::set_global_default(Forwarder);
}

struct Forwarder;

/// libfabric's release builds cannot show `debug`, so rxm's news of connections goes to `info`.
fn level(metadata: &Metadata<'_>) -> c_int {
    match *metadata.level() {
        Level::ERROR | Level::WARN => FI_LOG_WARN,
        Level::INFO | Level::DEBUG => FI_LOG_INFO,
        Level::TRACE => FI_LOG_DEBUG,
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace(char::is_control, " ")).unwrap_or_default()
}

impl Subscriber for Forwarder {
    /// A program can replace libfabric's logger at any time.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && libfabric().logs(level(metadata))
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            }
        });
        let metadata = event.metadata();
        let (module, line) = (c_string(metadata.target()), metadata.line().unwrap_or(0));
        libfabric().log(level(metadata), &module, line as c_int, &c_string(&text));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
