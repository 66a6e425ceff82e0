//! What a check found, for a person and for a script.

use std::net::SocketAddr;

use rxm_verbs::discovery::{self, Host, Make};
use rxm_verbs::{Context, Limits};
use serde_json::{Map, Value, json};

use super::trials::Outcome;
use crate::info::describe_locked_memory;
use crate::output::columns;

pub(super) struct Report {
    place: SocketAddr,
    peer: Option<SocketAddr>,
    device: Option<Device>,
    outcomes: Vec<Outcome>,
}

struct Device {
    name: String,
    port: u8,
    make: Make,
    limits: Vec<(&'static str, u64)>,
}

impl Report {
    pub(super) fn new(
        host: &Host,
        place: SocketAddr,
        peer: Option<SocketAddr>,
        outcomes: Vec<Outcome>,
    ) -> Self {
        let device = host.rdma_address(place.ip()).ok().map(|rdma| Device {
            name: rdma.device.clone(),
            port: rdma.port,
            make: Make::of(&rdma.device),
            limits: Context::open(&rdma.device).map_or(Vec::new(), |it| list(it.limits())),
        });
        Self {
            place,
            peer,
            device,
            outcomes,
        }
    }

    pub(super) fn passed(&self) -> bool {
        self.outcomes.iter().all(|it| verdict(it).0 == "pass")
    }

    pub(super) fn connected(&self) -> bool {
        self.outcomes
            .first()
            .is_some_and(|it| verdict(it).0 == "pass")
    }

    fn to_json(&self) -> Value {
        let check = |outcome: &Outcome| {
            let (result, detail) = verdict(outcome);
            let seconds = outcome.time.as_secs_f64();
            json!({"name": outcome.name, "result": result, "detail": detail, "seconds": seconds})
        };
        let device = self.device.as_ref();
        let limits =
            |it: &Device| Map::from_iter(it.limits.iter().map(|&(k, v)| (k.into(), v.into())));
        json!({
            "address": self.place.ip().to_string(),
            "peer": self.peer.map(|it| it.to_string()),
            "device": device.map(|it| &it.name),
            "port": device.map(|it| it.port),
            "driver": device.and_then(|it| it.make.driver.as_ref()),
            "firmware": device.and_then(|it| it.make.firmware.as_ref()),
            "limits": device.map(limits),
            "checks": self.outcomes.iter().map(check).collect::<Value>(),
        })
    }

    fn to_text(&self) -> String {
        let peer = self.peer.map_or("itself".into(), |it| it.to_string());
        let mut lines = vec![format!("{} to {peer}", self.place.ip())];
        if let Some(Device {
            name,
            port,
            make,
            limits,
        }) = &self.device
        {
            let [driver, firmware] =
                [&make.driver, &make.firmware].map(|it| it.as_deref().unwrap_or("unknown"));
            lines.push(format!(
                "  {name} port {port}: driver {driver}, firmware {firmware}"
            ));
            let limits =
                Vec::from_iter(limits.iter().map(|(name, value)| format!("{name} {value}")));
            lines.extend(
                limits
                    .chunks(4)
                    .map(|some| format!("  {}", some.join(", "))),
            );
        }
        let row = |outcome: &Outcome| {
            let (result, detail) = verdict(outcome);
            let time = format!("{:.0} ms", outcome.time.as_secs_f64() * 1e3);
            [
                format!("  {}", outcome.name),
                result.to_uppercase(),
                time,
                detail,
            ]
        };
        lines.push(columns(&Vec::from_iter(self.outcomes.iter().map(row))));
        lines.join("\n")
    }
}

fn verdict(outcome: &Outcome) -> (&'static str, String) {
    match &outcome.result {
        Some(Ok(tried)) => ("pass", tried.clone()),
        Some(Err(fault)) => ("fail", fault.to_string()),
        None => ("not run", String::new()),
    }
}

/// By their names in `ibv_devinfo -v`.
fn list(limits: &Limits) -> Vec<(&'static str, u64)> {
    vec![
        ("max_qp", limits.max_qp.into()),
        ("max_qp_wr", limits.max_qp_wr.into()),
        ("max_sge", limits.max_sge.into()),
        ("max_cqe", limits.max_cqe.into()),
        ("max_srq_wr", limits.max_srq_wr.into()),
        ("max_qp_rd_atom", limits.responder_resources.into()),
        ("max_mr_size", limits.max_mr_size),
    ]
}

pub(super) fn to_json(reports: &[Report]) -> Value {
    json!({
        "passed": reports.iter().all(Report::passed),
        "locked_memory_limit": discovery::locked_memory_limit(),
        "devices": reports.iter().map(Report::to_json).collect::<Value>(),
    })
}

pub(super) fn to_text(reports: &[Report]) -> String {
    let mut sections = Vec::from_iter(reports.iter().map(Report::to_text));
    let limit = describe_locked_memory(discovery::locked_memory_limit());
    sections.push(format!("locked-memory limit: {limit}"));
    sections.join("\n\n")
}
