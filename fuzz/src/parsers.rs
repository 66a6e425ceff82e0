//! Every parser of bytes from a peer or the kernel. What parses must come back the same when it is written.

use std::time::{Duration, Instant};

use ibcm::machine::Machine;
use ibcm::mad::{self, Datagram};
use ibcm::{Call, Gid, Guid, Path, Port, QpState, Qpn, Rep, ServiceId};
use rxm_wire::cm::{Accept, Connect, Reject, strip_length_byte};
use rxm_wire::key::Proof;
use rxm_wire::tcp::{Frame, FrameKind, Handshake};
use rxm_wire::{Packet, Record, rdm};
use zerocopy::FromBytes;

pub(crate) fn run(bytes: &[u8]) {
    let out = &mut vec![0xa5; bytes.len() + 256];
    packets(bytes, out);
    private_data(bytes);
    stream(bytes, out);
    ring_protocol(bytes, out);
    connection_manager(bytes);
    connection_requests(bytes);
    ibcm::fuzz::bytes(bytes);
    rxm_cli::fuzz::bytes(bytes);
    rxm_transport::fuzz::bytes(bytes);
    rxmrs_fi::fuzz::bytes(bytes);
}

/// For formats of one length, which a fuzzer would seldom hit.
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

fn packets(bytes: &[u8], out: &mut [u8]) {
    if let Ok(packet) = Packet::parse(bytes) {
        assert_eq!(packet.emit(out), packet.len());
        assert_eq!(Packet::parse(&out[..packet.len()]), Ok(packet));
    }
    if let Ok((record, rest)) = Record::parse(bytes) {
        let len = record.emit(out);
        assert_eq!([&out[..len], rest].concat(), bytes);
    }
    if let Some(key) = rxm::RemoteKey::from_bytes(bytes) {
        assert_eq!(key.to_bytes(), bytes);
    }
}

fn private_data(bytes: &[u8]) {
    if let Some(proof) = Proof::parse(bytes) {
        let mut out = [0xa5; Proof::MAX_LEN];
        let len = proof.emit(&mut out);
        assert_eq!(&out[..len], bytes);
    }
    if let Ok(data) = strip_length_byte(bytes) {
        assert_eq!(data.len(), usize::from(bytes[0]));
    }
    if let Ok(connect) = Connect::parse(bytes) {
        assert_eq!(Connect::parse(&connect.to_bytes()), Ok(connect));
    }
    if let Ok(accept) = Accept::parse(bytes) {
        assert_eq!(Accept::parse(&accept.to_bytes()), Ok(accept));
    }
    let reject = Reject::parse(bytes);
    assert_eq!(Reject::parse(&reject.to_bytes()), reject);
}

fn stream(bytes: &[u8], out: &mut [u8]) {
    if let Ok(Some(handshake)) = Handshake::parse(bytes) {
        let len = handshake.emit(out);
        assert_eq!(Handshake::parse(&out[..len]), Ok(Some(handshake)));
    }
    let parsed = Frame::parse(bytes);
    if let Ok(Some((frame, _))) = parsed {
        let len = frame.emit(0, out);
        assert_eq!(Frame::parse(&out[..len]), Ok(Some((frame, len))));
    }
    if let Some(payload) = Frame::plain_packet(bytes) {
        let frame = Frame::new(FrameKind::Packet, payload.len() as u64);
        assert_eq!(
            parsed,
            Ok(Some((frame, Frame::MIN_HEADER_LEN))),
            "the short cut disagrees"
        );
    }
}

fn ring_protocol(bytes: &[u8], out: &mut [u8]) {
    if let Ok(hello) = rdm::Hello::parse(bytes) {
        assert_eq!(rdm::Hello::parse(&hello.to_bytes()), Ok(hello));
    }
    if let Some(refusal) = rdm::Refusal::parse(bytes) {
        assert_eq!(rdm::Refusal::parse(&refusal.to_bytes()), Some(refusal));
    }
    let header = rdm::SlotHeader::from_bytes(padded(bytes));
    assert_eq!(rdm::SlotHeader::from_bytes(header.to_bytes()), header);
    if let Ok(packet) = rdm::Packet::parse(&padded(bytes), bytes.len()) {
        packet.emit(out);
        assert_eq!(
            rdm::Packet::parse(&padded(out), packet.wire_len()),
            Ok(packet)
        );
    }
}

fn connection_manager(bytes: &[u8]) {
    for bytes in [bytes, &padded::<{ mad::LEN }>(bytes)] {
        if let Ok(datagram) = Datagram::parse(bytes) {
            assert_eq!(Datagram::parse(&datagram.emit()), Ok(datagram));
        }
    }
    if let Ok((event, _)) = ibcm::ucm::Event::read_from_prefix(&padded::<512>(bytes)) {
        _ = event.decode();
    }
    if let Ok((response, _)) = ibcm::ucm::QpAttr::read_from_prefix(&padded::<512>(bytes)) {
        _ = ibcm::QpAttr::from(response);
    }
}

/// Only a listener reads a request's paths and IP header. This one accepts whatever it can.
fn connection_requests(bytes: &[u8]) {
    let (now, from) = (Instant::now(), Path::default());
    let mut machine = Machine::new(Port::new(Guid(1), Gid::default()), 0);
    let mut ids = vec![machine.create_id()];
    machine.listen(ids[0], ServiceId(0), 1 << 63).unwrap();
    for chunk in bytes.chunks(mad::LEN) {
        let mut datagram = padded::<{ mad::LEN }>(chunk);
        // The versions, class and method, and one of the eleven attributes.
        datagram[..4].copy_from_slice(&[1, 7, 2, 3]);
        (datagram[16], datagram[17]) = (0, 0x10 + datagram[17] % 11);
        machine.handle_datagram(&from, &datagram, now);
        while let Some(report) = machine.poll_event() {
            ids.extend(report.listener.map(|_| report.handle));
            _ = machine.qp_attr(report.handle, QpState::Rtr);
            _ = machine.send(report.handle, Call::Rep(&Rep::new(Qpn(1))), &[], now);
        }
    }
    for id in ids {
        machine.destroy_id(id, now).unwrap();
    }
    machine.handle_timeout(now + Duration::from_secs(86_400));
    assert!(machine.is_empty(), "an id outlived the longest time-wait");
}
