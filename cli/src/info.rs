//! `rxm info`: what this host has, and what an endpoint would make of it.

use std::net::{Ipv4Addr, SocketAddr};

use rxm::{AcceptPolicy, Endpoint, TransportKind};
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
    shm: Usable,
    locked_memory: Option<u64>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let verbs = discovery::check_usable().and_then(|()| rxm_verbs::cm::Channel::new().map(drop));
    let survey = Survey {
        host: Host::scan()?,
        verbs: verbs.map_err(|cause| cause.to_string()),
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

impl Survey {
    /// What an endpoint at `address` uses for peers on other hosts, and why.
    fn choice(&self, address: &Address) -> (TransportKind, String) {
        let tcp = |why| (TransportKind::Tcp, why);
        let Some(rdma) = &address.rdma else {
            return tcp("no RDMA device has this address".into());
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
        let limit = self.locked_memory.map_or("unlimited".into(), show_size);
        let summary = [
            ["shared memory:".into(), state(&self.shm, shm)],
            ["verbs:".into(), state(&self.verbs, "usable")],
            ["locked-memory limit:".into(), limit],
        ];
        let mut sections = vec![columns(&addresses)];
        sections.extend(self.host.ports().iter().map(port_to_text));
        sections.push(columns(&summary));
        sections.join("\n\n")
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
    json!({
        "device": port.device,
        "port": port.port,
        "active": port.active,
        "link_layer": format!("{:?}", port.link_layer),
        "gids": gids.collect::<Value>(),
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
    let state = if port.active { "active" } else { "down" };
    let (device, number, link) = (&port.device, port.port, port.link_layer);
    let gids = columns(&gids.collect::<Vec<_>>());
    format!("{device} port {number}: {state}, {link:?}\n{gids}")
}
