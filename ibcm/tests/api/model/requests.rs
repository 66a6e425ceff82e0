//! The commands that send a message.

use std::time::Duration;

use ibcm::*;
use rustix::io::Errno;

use super::memory::{Bytes, copy_in};
use super::{Kernel, errno};

/// Where each command from 5 on has its id, its private data's address, and that data's length.
const COMMON: [(usize, usize, usize); 11] = [
    (0, 24, 48),
    (16, 8, 28),
    (8, 0, 12),
    (8, 0, 12),
    (8, 0, 12),
    (0, 16, 25),
    (8, 0, 12),
    (16, 8, 20),
    (0, 16, 25),
    (0, 16, 34),
    (0, 24, 33),
];

impl Kernel {
    pub(super) fn send(&mut self, code: usize, c: Bytes<'_>) -> std::result::Result<(), Errno> {
        let (id, data, len) = COMMON[code - 5];
        let handle = self.handle(c.u32(id))?;
        self.last_data = copy_in(c.u64(data), c.u8(len));
        if code == 6 {
            self.contexts.get_mut(&c.u32(id)).unwrap().uid = c.u64(0);
        }
        let mut send = |call: Call<'_>| {
            self.machine
                .send(handle, call, &self.last_data, self.now)
                .map_err(errno)
        };
        match code {
            5 => send(Call::Req(&req(c))),
            6 => send(Call::Rep(&rep(c))),
            7 => send(Call::Rtu),
            8 => send(Call::Dreq),
            9 => send(Call::Drep),
            10 => send(Call::Rej(
                RejectReason(c.u32(4) as u16),
                &copy_in(c.u64(8), c.u8(24)),
            )),
            11 => send(Call::Mra(Mra {
                service_timeout: TimeCode(c.u8(13) & 0x1F),
                deferred: c.u8(13) & 0x80 != 0,
            })),
            12 => send(Call::Lap(&path(c.u64(0)))),
            13 => send(Call::Apr(
                AprStatus(c.u32(4) as u8),
                &copy_in(c.u64(8), c.u8(24)),
            )),
            14 => {
                let mut req = SidrReq::new(ServiceId(c.be64(8)), path(c.u64(24)));
                (req.timeout, req.max_retries) = (Duration::from_millis(c.u32(4).into()), c.u8(35));
                send(Call::SidrReq(&req))
            }
            _ => {
                let mut rep = SidrRep::resolved(Qpn(c.u32(4)), c.u32(8));
                rep.status = SidrStatus(c.u32(12) as u8);
                send(Call::SidrRep(&rep, &copy_in(c.u64(16), c.u8(32))))
            }
        }
    }
}

fn path(address: u64) -> Path {
    let bytes = copy_in(address, 64);
    let p = Bytes(&bytes);
    let be16 = |at| u16::from_be_bytes(p.array(at));
    let mut path = Path::infiniband((Gid(p.array(16)), be16(34)), (Gid(p.array(0)), be16(32)));
    (path.flow_label, path.mtu) = (
        u32::from_be_bytes(p.array(40)),
        Mtu::from_code(p.u32(48)).unwrap(),
    );
    (path.pkey, path.hop_limit, path.traffic_class) = (be16(52), p.u8(54), p.u8(55));
    (path.service_level, path.rate, path.packet_lifetime) =
        (p.u8(57), p.u8(60), TimeCode(p.u8(62)));
    path
}

/// `at` has the offsets of the QPN, PSN, responder resources, flow control, RNR retry count and SRQ flag.
fn offer(c: Bytes<'_>, at: [usize; 6]) -> Offer {
    let mut offer = Offer::new(Qpn(c.u32(at[0])));
    offer.starting_psn = Some(Psn(c.u32(at[1])));
    (offer.responder_resources, offer.initiator_depth) = (c.u8(at[2]), c.u8(at[2] + 1));
    (offer.flow_control, offer.rnr_retry_count, offer.srq) =
        (c.u8(at[3]) != 0, c.u8(at[4]), c.u8(at[5]) != 0);
    offer
}

fn req(c: Bytes<'_>) -> Req {
    assert_eq!(c.u8(49), 0, "peer_to_peer");
    let mut req = Req::new(ServiceId(c.be64(16)), path(c.u64(32)), Qpn(0));
    req.alternate_path = (c.u64(40) != 0).then(|| path(c.u64(40)));
    (req.qp_type, req.offer) = (
        QpType::from_code(c.u32(8)).unwrap(),
        offer(c, [4, 12, 50, 53, 56, 58]),
    );
    (req.remote_response_timeout, req.local_response_timeout) =
        (TimeCode(c.u8(52)), TimeCode(c.u8(54)));
    (req.retry_count, req.max_retries) = (c.u8(55), c.u8(57));
    req
}

fn rep(c: Bytes<'_>) -> Rep {
    let mut rep = Rep::new(Qpn(0));
    (rep.offer, rep.failover) = (offer(c, [20, 24, 29, 33, 34, 35]), c.u8(32));
    rep
}
