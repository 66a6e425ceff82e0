//! Conversations with Linux's connection manager.
//!
//! `ucmatose`'s server sends a message, receives one and disconnects; its client does the reverse.
//! `udaddy` looks up a datagram service, or offers one.

use std::net::IpAddr;

use ibcm::*;

use super::losing;
use super::program::Program;
use super::queue_pair::{End, MESSAGE_LEN};
use crate::support::fixture::Fixture;
use crate::support::rxe;

const UCMATOSE: ServiceId = ServiceId::tcp(7471);
const UDADDY: ServiceId = ServiceId::udp(7174);

struct Hosts {
    f: Fixture,
    here: IpAddr,
    there: IpAddr,
}

impl Hosts {
    /// `family` ends the names of the address variables.
    fn new(device: Device, family: &str) -> Self {
        let here = rxe::ip(&format!("RXM_TEST_ADDR{family}"));
        Self {
            f: Fixture::new(device, here),
            here,
            there: rxe::ip(&format!("RXM_TEST_OTHER_ADDR{family}")),
        }
    }

    fn usual() -> Self {
        Self::new(rxe::fixture().device, "")
    }

    fn path(&self) -> Path {
        Path::roce(self.here, self.there)
    }

    fn listen(&self, service: ServiceId) -> Id {
        let listener = self.f.id();
        listener.listen(service).unwrap();
        listener
    }

    /// The next event, apart from the kernel's requests for more time.
    fn answer(&self, id: &Id) -> EventKind {
        let mut kinds = std::iter::repeat_with(|| self.f.next(id).kind);
        let answer = kinds.find(|kind| !matches!(kind, EventKind::MraReceived(_)));
        answer.unwrap()
    }

    fn request(&self, qpn: Qpn) -> (Id, EventKind) {
        let (id, mut req) = (self.f.id(), Req::new(UCMATOSE, self.path(), qpn));
        req.offer.starting_psn = Some(Psn(0xff_fffe));
        id.send_req(&req, b"").unwrap();
        let answer = self.answer(&id);
        (id, answer)
    }

    fn connect_to_ucmatose(&self) {
        let server = Program::serve(&ucmatose(), self.there);
        let end = End::new();
        let (id, answer) = self.request(end.qpn());
        assert!(
            matches!(answer, EventKind::RepReceived { .. }),
            "{answer:?}"
        );
        end.connect(&id);
        id.send_rtu(b"").unwrap();
        end.receive();
        end.send();
        self.f.expect(&id, EventKind::DreqReceived, b"");
        id.send_drep(b"").unwrap();
        server.ends(true, "disconnected");
    }

    fn accept_ucmatose(&self) {
        let listener = self.listen(UCMATOSE);
        let client = Program::start(&format!("{} -s {}", ucmatose(), self.here));
        let request = self.f.next(&listener);
        let EventKind::ReqReceived { req, .. } = request.kind else {
            panic!("{request:?}")
        };
        let ends = req.addresses.unwrap();
        assert_eq!(
            (ends.source.ip(), ends.destination),
            (self.there, self.here)
        );
        assert_eq!(req.path.destination, self.there.into());

        let (id, end) = (request.new_id.unwrap(), End::new());
        end.connect(&id);
        id.send_rep(&Rep::new(end.qpn()), b"").unwrap();
        self.f.expect(&id, EventKind::RtuReceived, b"");
        end.send();
        end.receive();
        id.send_dreq(b"").unwrap();
        self.f.expect(&id, EventKind::DrepReceived, b"");
        client.ends(true, "data transfers complete");
    }
}

fn ucmatose() -> String {
    format!("ucmatose -C 1 -S {MESSAGE_LEN}")
}

#[test]
#[ignore = "needs two guests"]
fn we_connect_move_data_and_are_disconnected() {
    for family in ["", "6"] {
        Hosts::new(rxe::fixture().device, family).connect_to_ucmatose();
    }
}

#[test]
#[ignore = "needs two guests"]
fn we_accept_move_data_and_disconnect() {
    for family in ["", "6"] {
        Hosts::new(rxe::fixture().device, family).accept_ucmatose();
    }
}

#[test]
#[ignore = "needs two guests"]
fn a_connector_recovers_from_a_lost_rep_and_rtu() {
    let hosts = Hosts::new(losing::device(), "");
    hosts.connect_to_ucmatose();
    // The kernel shows that it missed the RTU by repeating its REP.
    assert!(hosts.f.device.counters().unwrap().duplicates >= 1);
}

#[test]
#[ignore = "needs two guests"]
fn an_acceptor_recovers_from_a_lost_rep_and_rtu() {
    let hosts = Hosts::new(losing::device(), "");
    hosts.accept_ucmatose();
    assert!(hosts.f.device.counters().unwrap().retransmitted >= 2);
}

#[test]
#[ignore = "needs two guests"]
fn we_are_rejected_by_the_kernel_and_by_a_program() {
    let hosts = Hosts::usual();
    let is_rejected = |reason| {
        let (_, answer) = hosts.request(crate::support::fixture::fresh_qpn());
        assert_eq!(answer, EventKind::RejReceived(reason));
    };
    is_rejected(RejectReason::INVALID_SERVICE_ID);
    // The server expects one connection, and gives up when a second is asked for.
    let server = Program::serve("ucmatose", hosts.there);
    let _first = hosts.request(crate::support::fixture::fresh_qpn());
    is_rejected(RejectReason::CONSUMER);
    server.ends(false, "failing connection request");
}

#[test]
#[ignore = "needs two guests"]
fn we_reject_with_and_without_a_listener() {
    let hosts = Hosts::usual();
    let client = || Program::start(&format!("ucmatose -s {}", hosts.here));
    client().ends(false, "RDMA_CM_EVENT_REJECTED, error: 8");

    let (listener, client) = (hosts.listen(UCMATOSE), client());
    let id = hosts.f.next(&listener).new_id.unwrap();
    id.send_rej(RejectReason::NO_RESOURCES, b"", b"").unwrap();
    client.ends(false, "RDMA_CM_EVENT_REJECTED, error: 3");
}

#[test]
#[ignore = "needs two guests"]
fn a_look_up_is_resolved_in_both_directions() {
    let hosts = Hosts::usual();
    let (server, id) = (Program::serve("udaddy -C 0", hosts.there), hosts.f.id());
    let lookup = SidrReq::new(UDADDY, hosts.path());
    id.send_sidr_req(&lookup, b"").unwrap();
    let EventKind::SidrRepReceived(found) = hosts.answer(&id) else {
        panic!("no SIDR_REP")
    };
    assert_eq!(found, SidrRep::resolved(found.qpn, SidrRep::RDMA_CM_QKEY));
    assert_ne!(found.qpn, Qpn(0));
    server.ends(true, "return status 0");

    let listener = hosts.listen(UDADDY);
    let client = Program::start(&format!("udaddy -C 0 -s {}", hosts.here));
    let id = hosts.f.next(&listener).new_id.unwrap();
    id.send_sidr_rep(&found, b"", b"").unwrap();
    client.ends(true, "return status 0");
}
