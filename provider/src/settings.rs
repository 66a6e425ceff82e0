//! The `FI_RXMRS_*` variables.

use std::ffi::{CStr, CString};
use std::ops::RangeInclusive;
use std::sync::Once;
use std::time::Duration;

use rxm::{Builder, Encryption, Endpoint, ReceiveQueues, Rendezvous, SharedKey, TransportKind};

use crate::libfabric::{Libfabric, libfabric};
use crate::status::{Errno, INVALID, Refusal, Result};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) transport: Option<TransportKind>,
    pub(crate) interface: Option<String>,
    pub(crate) eager_limit: usize,
    pub(crate) inject_size: usize,
    pub(crate) queue_depth: usize,
    pub(crate) spin: Duration,
    pub(crate) yield_after: u32,
    /// Holds the settings that only rxm reads.
    builder: Builder,
}

type Parsed<T> = std::result::Result<T, String>;

/// A name, its help, and what a value does.
type Variable = (
    &'static CStr,
    &'static CStr,
    fn(&mut Settings, &str) -> Parsed<()>,
);

const STAND_IN: &CStr = c"stand_in";
pub(crate) const KEY_FILE: &CStr = c"key_file";
pub(crate) const ENCRYPTS: &CStr = c"encryption";

#[rustfmt::skip]
const VARIABLES: &[Variable] = &[
    (c"transport", c"auto or one of {transports}. auto takes the best that reaches each peer (default: auto)",
        |all, text| transport(text).map(|kind| all.transport = kind)),
    (c"iface", c"The interface to use: its name, the start of one, an RDMA device, an address or a subnet (default: the best)",
        |all, text| { all.interface = Some(text.into()); Ok(()) }),
    (STAND_IN, c"Whether to answer as tcp;ofi_rxm and verbs;ofi_rxm, in place of libfabric's own, and not as rxmrs (default: no)",
        |_, text| word(text, YES_OR_NO).map(drop)),
    // Only a path, since libfabric logs the value of every variable.
    (KEY_FILE, c"A file with the key that peers must prove, such as one from rxm keygen. An auth_key takes its place (default: none)",
        |all, text| all.build(Builder::key, SharedKey::read(text).map_err(|error| error.to_string()))),
    (ENCRYPTS, c"What is encrypted if there is a key: tcp, off, or required, which rules verbs out (default: tcp)",
        |all, text| all.build(Builder::encryption, word(text, ENCRYPTION))),
    (c"eager_limit", c"The longest message in one packet, 256 to 1M. Peers must agree, as on FI_OFI_RXM_BUFFER_SIZE (default: 16K)",
        |all, text| size_in(text, 256..=1 << 20).map(|bytes| all.eager_limit = bytes)),
    (c"segment_limit", c"The longest message that is sent before its receive is posted (default: 128K)",
        |all, text| all.build(Builder::segment_limit, size(text))),
    (c"inject_size", c"The inject size to report, unless the program asks for more (default: 64)",
        |all, text| size(text).map(|bytes| all.inject_size = bytes)),
    (c"queue_depth", c"The most posted receives, and the most operations on one peer (default: 1M)",
        |all, text| size_in(text, 1..=1 << 30).map(|depth| all.queue_depth = depth)),
    (c"unexpected_budget", c"The memory that one peer may fill with unexpected messages (default: 4M)",
        |all, text| all.build(Builder::unexpected_budget, size(text))),
    (c"unexpected_limit", c"The memory for all unexpected messages, at which senders are held back (default: 1G)",
        |all, text| all.build(Builder::unexpected_limit, size(text))),
    (c"rendezvous", c"How a large message moves: read or write. Use write if peers set FI_OFI_RXM_USE_RNDV_WRITE (default: read)",
        |all, text| all.build(Builder::rendezvous, word(text, RENDEZVOUS))),
    (c"receive_queues", c"Where an RDMA device puts packets: shared, per-peer or xrc (default: shared)",
        |all, text| all.build(Builder::receive_queues, word(text, RECEIVE_QUEUES))),
    (c"traffic_class", c"The traffic class of verbs packets, 0 to 255: four times the DSCP, plus the ECN bits (default: the kernel's)",
        |all, text| all.build(Builder::traffic_class, byte_to(text, u8::MAX))),
    (c"service_level", c"The service level of verbs packets, 0 to 15 (default: the path's)",
        |all, text| all.build(Builder::service_level, byte_to(text, 15))),
    (c"watch_sources", c"When a directed receive fails for its source: yes if that is lost in any way, deaths if it has died without closing, or no (default: deaths)",
        |all, text| all.build(watch, watched_sources(text))),
    (c"connect_timeout", c"How long to try a peer that is unreachable or not listening (default: 5s)",
        |all, text| all.build(Builder::connect_timeout, time(text))),
    (c"busy_timeout", c"How long to wait for a peer that listens but makes no progress yet (default: 10min)",
        |all, text| all.build(Builder::busy_timeout, time(text))),
    (c"liveness", c"How long a connected peer's host may be silent (default: 30s)",
        |all, text| all.build(Builder::liveness, time(text))),
    (c"linger", c"How long a closed endpoint goes on delivering what it had accepted. fi_close does not wait for that; the exit of the process does (default: 10min)",
        |all, text| all.build(Builder::linger, time(text))),
    (c"spin", c"How long a blocking call polls before it sleeps (default: 50us)",
        |all, text| time(text).map(|spin| all.spin = spin)),
    (c"yield_after", c"After this many reads in a row that find nothing, give the core to any process that waits for it; 0 means never (default: 256)",
        |all, text| size_in(text, 0..=1 << 30).map(|reads| all.yield_after = reads as u32)),
];

const RENDEZVOUS: &[(&str, Rendezvous)] =
    &[("read", Rendezvous::Read), ("write", Rendezvous::Write)];
const ENCRYPTION: &[(&str, Encryption)] = &[
    ("tcp", Encryption::Tcp),
    ("off", Encryption::Off),
    ("required", Encryption::Required),
];
const RECEIVE_QUEUES: &[(&str, ReceiveQueues)] = &[
    ("shared", ReceiveQueues::Shared),
    ("per-peer", ReceiveQueues::PerPeer),
    ("xrc", ReceiveQueues::Xrc),
];
#[rustfmt::skip]
const YES_OR_NO: &[(&str, bool)] = &[
    ("yes", true), ("no", false), ("1", true), ("0", false),
    ("on", true), ("off", false), ("true", true), ("false", false),
];

/// Tells libfabric of the variables, so that `fi_info -e` lists them.
pub(crate) fn define(libfabric: &Libfabric) {
    let transports = Vec::from_iter(TransportKind::ALL.iter().map(|kind| kind.name())).join(", ");
    for (name, help, _) in VARIABLES {
        let help = help.to_string_lossy().replace("{transports}", &transports);
        libfabric.define_setting(name, &CString::new(help).expect("no name has a NUL"));
    }
}

/// It is read once, when libfabric loads the library. A wrong value is reported with the others.
pub(crate) fn stands_in() -> bool {
    let value = libfabric().setting(STAND_IN);
    value.is_some_and(|text| word(text.trim(), YES_OR_NO) == Ok(true))
}

impl Settings {
    /// Reads the environment, which a program may have changed since it was last read.
    pub(crate) fn read() -> Result<Self> {
        Self::parse(|name| libfabric().setting(name)).map_err(|problem| complain(INVALID, &problem))
    }

    /// Asks `value_of` for each variable.
    pub(crate) fn parse(mut value_of: impl FnMut(&'static CStr) -> Option<String>) -> Parsed<Self> {
        let mut settings = Self {
            transport: None,
            interface: None,
            eager_limit: 16 << 10,
            inject_size: 64,
            queue_depth: 1 << 20,
            spin: Duration::from_micros(50),
            yield_after: 256,
            // libfabric's directed receives outlive a source that closes, and programs count on it.
            // Servers follow the context of every error entry, also when a client has died.
            builder: watch(Endpoint::builder(), None).queue_gaps_of_departed(false),
        };
        for (name, _, apply) in VARIABLES {
            let value = value_of(name).unwrap_or_default();
            if !value.trim().is_empty()
                && let Err(problem) = apply(&mut settings, value.trim())
            {
                // The key file's setting is not quoted, since it may hold a key by mistake. Its
                // error names the file otherwise.
                let value = (*name != KEY_FILE).then(|| format!("={value:?}"));
                let (name, value) = (
                    name.to_string_lossy().to_uppercase(),
                    value.unwrap_or_default(),
                );
                return Err(format!("FI_RXMRS_{name}{value}: {problem}"));
            }
        }
        Ok(settings)
    }

    pub(crate) fn builder(&self) -> Builder {
        let builder = self.builder.clone().transport(self.transport);
        builder
            .eager_limit(self.eager_limit)
            .queue_depth(self.queue_depth)
    }

    pub(crate) fn set_key(&mut self, key: SharedKey) {
        self.builder = self.builder.clone().key(key);
    }

    fn build<T>(&mut self, set: fn(Builder, T) -> Builder, value: Parsed<T>) -> Parsed<()> {
        self.builder = set(self.builder.clone(), value?);
        Ok(())
    }
}

/// Reports a wrong setting. By default libfabric logs nothing, and says only that it has no data.
pub(crate) fn complain(refusal: Refusal, problem: &str) -> Errno {
    static FIRST: Once = Once::new();
    FIRST.call_once(|| eprintln!("rxmrs: {problem}"));
    refusal.because(problem)
}

fn transport(text: &str) -> Parsed<Option<TransportKind>> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    let kind = text.parse().map_err(|error| format!("{error}, or auto"))?;
    Ok(Some(kind))
}

/// `None` watches only the sources that have died.
fn watch(builder: Builder, all: Option<bool>) -> Builder {
    builder
        .watch_sources(all == Some(true))
        .watch_dead_sources(all.is_none())
}

fn watched_sources(text: &str) -> Parsed<Option<bool>> {
    if text.eq_ignore_ascii_case("deaths") {
        return Ok(None);
    }
    word(text, YES_OR_NO)
        .map(Some)
        .map_err(|error| format!("{error}, deaths"))
}

fn word<T: Copy>(text: &str, words: &[(&str, T)]) -> Parsed<T> {
    let text = text.replace('_', "-");
    let found = words
        .iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(&text));
    found.map(|&(_, meaning)| meaning).ok_or_else(|| {
        let known: Vec<_> = words.iter().map(|&(word, _)| word).collect();
        format!("it must be one of {}", known.join(", "))
    })
}

fn size(text: &str) -> Parsed<usize> {
    let bytes = rxm_quantity::size(text).and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or_else(|| "it must be a size, such as 4096, 16K or 1GiB".into())
}

fn size_in(text: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    let outside = || format!("it must be from {} to {}", range.start(), range.end());
    Some(size(text)?)
        .filter(|size| range.contains(size))
        .ok_or_else(outside)
}

fn byte_to(text: &str, most: u8) -> Parsed<u8> {
    let byte = rxm_quantity::byte(text).filter(|&byte| byte <= most);
    byte.ok_or_else(|| format!("it must be from 0 to {most}"))
}

fn time(text: &str) -> Parsed<Duration> {
    let time = rxm_quantity::duration(text);
    time.ok_or_else(|| "it must be a time, such as 50us, 200ms, 5s or 10min".into())
}
