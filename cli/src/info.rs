//! `rxm info`: what this host has, and what an endpoint would make of it.

use std::net::{Ipv4Addr, SocketAddr};

use rxm::{AcceptPolicy, Endpoint, TransportKind};
use rxm_verbs::LinkLayer;
use rxm_verbs::discovery::{self, Address, DevicePort, Host};
use serde_json::{Value, json};

use crate::fault::Result;
use crate::output::{self, columns};
use crate::quantity::show_size;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rxm info\n  rxm info --json | jq .addresses")]
pub(crate) struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Nothing, or why a transport is unusable.
type Usable = std::result::Result<(), String>;

struct Survey {
    host: Host,
    verbs: Usable,
    rdma_cm: Usable,
    shm: Usable,
    locked_memory: Option<u64>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let host = Host::scan()?;
    // First, because it may have the kernel load `ib_cm`, which skips a port that ibcm holds.
    let rdma_cm = rxm_verbs::cm::Channel::new().map(drop);
    let has_ibcm = || host.ports().iter().any(|port| open_ibcm(port).is_ok());
    let manager = (rdma_cm.clone()).or_else(|cause| has_ibcm().then_some(()).ok_or(cause));
    let survey = Survey {
        verbs: (discovery::check_usable().and(manager)).map_err(|cause| cause.to_string()),
        rdma_cm: rdma_cm.map_err(|cause| cause.to_string()),
        host,
        shm: try_to_listen(TransportKind::Shm, (Ipv4Addr::LOCALHOST, 0).into()),
        locked_memory: discovery::locked_memory_limit(),
    };
    match options.json {
        true => output::line(survey.to_json()),
        false => output::line(survey.to_text()),
    }
}

/// Only a real endpoint meets every limit that a program would. This one accepts nobody.
fn try_to_listen(kind: TransportKind, address: SocketAddr) -> Usable {
    let builder = Endpoint::builder().accept(AcceptPolicy::Inserted);
    let bound = builder.transport(kind).bind(address);
    bound.map(drop).map_err(|cause| cause.to_string())
}

fn open_ibcm(port: &DevicePort) -> ibcm::Result<ibcm::Device> {
    ibcm::Options::new(&port.device).port(port.port).open()
}

/// The back end that `ibcm` chooses for `port`, if one works, and why it passed over each other.
fn ibcm_choice(port: &DevicePort) -> (Option<String>, Vec<[String; 2]>) {
    let reasons = |skipped: &[ibcm::Skipped]| {
        let words = |it: &ibcm::Skipped| [it.backend.to_string(), it.reason.to_string()];
        skipped.iter().map(words).collect()
    };
    match open_ibcm(port) {
        Ok(device) => (
            Some(device.backend().to_string()),
            reasons(device.skipped()),
        ),
        Err(ibcm::Error::NoBackend(skipped)) => (None, reasons(&skipped)),
        Err(cause) => (None, vec![["any".into(), cause.to_string()]]),
    }
}

impl Survey {
    /// What an endpoint at `address` uses for peers on other hosts, and why.
    fn choice(&self, address: &Address) -> (TransportKind, String) {
        let tcp = |why| (TransportKind::Tcp, why);
        let Some(rdma) = &address.rdma else {
            return tcp(match self.host.rdma_address(address.ip) {
                Err(cause @ rxm_verbs::Error::Unsupported { .. }) => cause.to_string(),
                _ => "no RDMA device has this address".into(),
            });
        };
        let port = format!("{} port {}", rdma.device, rdma.port);
        if !rdma.active {
            return tcp(format!("{port} is down; check its link"));
        }
        let (gid, protocol) = (rdma.gid_index, rdma.protocol);
        match try_to_listen(TransportKind::Verbs, address.with_port(0)) {
            Ok(()) => (
                TransportKind::Verbs,
                format!("{port}, GID {gid}, {protocol}"),
            ),
            Err(cause) => tcp(format!("{port} is unusable: {cause}")),
        }
    }

    fn to_json(&self) -> Value {
        let address = |address: &Address| {
            let (transport, reason) = self.choice(address);
            let rdma = address.rdma.as_ref();
            json!({
                "interface": address.interface,
                "address": address.ip.to_string(),
                "transport": transport.name(),
                "reason": reason,
                "device": rdma.map(|rdma| &rdma.device),
                "port": rdma.map(|rdma| rdma.port),
                "gid_index": rdma.map(|rdma| rdma.gid_index),
            })
        };
        let usable = |it: &Usable| json!({"usable": it.is_ok(), "problem": it.as_ref().err()});
        json!({
            "addresses": self.host.addresses().iter().map(address).collect::<Value>(),
            "devices": self.host.ports().iter().map(port_to_json).collect::<Value>(),
            "locked_memory_limit": self.locked_memory,
            "rdma_cm": usable(&self.rdma_cm),
            "shm": usable(&self.shm),
            "verbs": usable(&self.verbs),
        })
    }

    fn to_text(&self) -> String {
        let mut addresses = vec![["INTERFACE", "ADDRESS", "TRANSPORT", "WHY"].map(String::from)];
        addresses.extend(self.host.addresses().iter().map(|address| {
            let (transport, why) = self.choice(address);
            let (interface, ip) = (address.interface.clone(), address.ip.to_string());
            [interface, ip, transport.to_string(), why]
        }));
        let state = |usable: &Usable, fine: &str| match usable {
            Ok(()) => fine.to_owned(),
            Err(cause) => format!("unusable: {cause}"),
        };
        let shm = "usable; `auto` takes it for rxm peers of this user on this host";
        let limit = describe_locked_memory(self.locked_memory);
        let summary = [
            ["shared memory:".into(), state(&self.shm, shm)],
            ["verbs:".into(), state(&self.verbs, "usable")],
            ["rdma_cm:".into(), state(&self.rdma_cm, "usable")],
            ["locked-memory limit:".into(), limit],
        ];
        let mut sections = vec![columns(&addresses)];
        sections.extend(self.host.ports().iter().map(port_to_text));
        sections.push(columns(&summary));
        sections.join("\n\n")
    }
}

pub(crate) fn describe_locked_memory(limit: Option<u64>) -> String {
    let Some(limit) = limit else {
        return "unlimited".into();
    };
    let (limit, pinned) = (
        show_size(limit),
        show_size(discovery::message_allowance(limit)),
    );
    format!("{limit}; on verbs, messages past {pinned} in flight are copied, which is only slower")
}

/// Scripts rely on the words, so they do not follow the type's names.
fn link_layer(port: &DevicePort) -> &'static str {
    match port.link_layer {
        LinkLayer::InfiniBand => "InfiniBand",
        LinkLayer::Ethernet => "Ethernet",
        _ => "unknown",
    }
}

fn port_to_json(port: &DevicePort) -> Value {
    let gids = port.gids.iter().map(|entry| {
        json!({
            "index": entry.index,
            "gid": entry.gid.to_string(),
            "protocol": entry.protocol.to_string(),
            "interface": entry.interface,
        })
    });
    let (backend, skipped) = ibcm_choice(port);
    let skipped = (skipped.iter()).map(|[name, why]| json!({"backend": name, "reason": why}));
    json!({
        "device": port.device,
        "port": port.port,
        "active": port.active,
        "reliable_connections": port.reliable,
        "link_layer": link_layer(port),
        "gids": gids.collect::<Value>(),
        "ibcm": {"backend": backend, "skipped": skipped.collect::<Value>()},
    })
}

fn port_to_text(port: &DevicePort) -> String {
    let gids = port.gids.iter().map(|entry| {
        [
            format!("  GID {}", entry.index),
            entry.gid.to_string(),
            entry.protocol.to_string(),
            entry.interface.clone().unwrap_or_default(),
        ]
    });
    let state = match (port.reliable, port.active) {
        (false, _) => "unusable, since it has no reliable-connected queue pairs",
        (_, true) => "active",
        (_, false) => "down",
    };
    let (device, number, link) = (&port.device, port.port, link_layer(port));
    let gids = columns(&gids.collect::<Vec<_>>());
    let (backend, skipped) = ibcm_choice(port);
    let ibcm = backend.map_or("unusable".into(), |backend| format!("over {backend}"));
    let mut lines = vec![format!(
        "{device} port {number}: {state}, {link}\n{gids}\n  ibcm: {ibcm}"
    )];
    lines.extend((skipped.iter()).map(|[name, why]| format!("    not {name}: {why}")));
    lines.join("\n")
}
