//! Connects two queue pairs of one RoCE device, and writes from one to the other.
//!
//! `cargo run -p ibcm --example connect -- IP`, with the device's IP address.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use ibcm::{Device, Event, EventKind, Path, Qpn, Rep, Req, ServiceId};
use rxm_verbs::discovery::Host;
use rxm_verbs::{Completion, CompletionQueue, Context, ProtectionDomain, QpCapacity, QueuePair};
use rxm_verbs::{SendFlags, SendRequest, Status};

fn main() -> Result<(), Box<dyn Error>> {
    let ip = std::env::args().nth(1).ok_or("usage: connect IP")?;
    connect(ip.parse()?)
}

pub(crate) fn connect(ip: IpAddr) -> Result<(), Box<dyn Error>> {
    let rdma = Host::scan()?.rdma_address(ip)?.clone();
    let context = Context::open(&rdma.device)?;
    let domain = ProtectionDomain::new(&context)?;
    let queue = CompletionQueue::new(&context, 4, None)?;
    let capacity = QpCapacity {
        max_send_wr: 1,
        ..QpCapacity::default()
    };
    let client_qp = QueuePair::new(&domain, &queue, &queue, None, capacity)?;
    let server_qp = QueuePair::new(&domain, &queue, &queue, None, capacity)?;

    let device = ibcm::Options::new(&rdma.device).port(rdma.port).open()?;
    let (listener, client) = (device.create_id(0)?, device.create_id(0)?);
    let service = listener.listen(ServiceId::ASSIGN)?;
    let req = Req::new(service, Path::roce(ip, ip), Qpn(client_qp.number()));
    client.send_req(&req, b"hello")?;

    let request = next(&device, |kind| {
        matches!(kind, EventKind::ReqReceived { .. })
    })?;
    let server = request.new_id.ok_or("a request brings an id")?;
    server.connect_qp(&server_qp)?;
    server.send_rep(&Rep::new(Qpn(server_qp.number())), b"welcome")?;

    next(&device, |kind| {
        matches!(kind, EventKind::RepReceived { .. })
    })?;
    client.connect_qp(&client_qp)?;
    client.send_rtu(b"")?;
    next(&device, |kind| *kind == EventKind::RtuReceived)?;

    // A write of no bytes completes only if the other queue pair acknowledges it.
    let (mut write, mut done) = (SendRequest::default(), [Completion::default()]);
    write.send_flags = SendFlags::SIGNALED;
    // SAFETY: the request names no memory.
    unsafe { client_qp.post_send(&mut write) }?;
    while queue.poll(&mut done)? == 0 {}
    if done[0].status != Status::SUCCESS {
        return Err(done[0].status.describe().into());
    }
    println!("connected through {}", device.backend());
    Ok(())
}

fn next(device: &Device, wanted: fn(&EventKind) -> bool) -> Result<Event, Box<dyn Error>> {
    match device.wait_event(Duration::from_secs(60))? {
        Some(event) if wanted(&event.kind) => Ok(event),
        other => Err(format!("the handshake failed: {other:?}").into()),
    }
}
