//! Printing what arrives, for the replay of a seed.

use rxm_wire::cm::{Accept, Connect, Reject};
use rxm_wire::{Packet, Record};

use super::state::{Port, State};
use super::wire::Frame;

impl State {
    pub(super) fn trace(&self, port: Port, frame: &Frame) {
        let text = match frame {
            Frame::Packet { bytes, .. } if Record::starts(bytes) => {
                format!("{} bytes of records", bytes.len())
            }
            Frame::Packet { bytes, .. } => format!("{:?}", Packet::parse(bytes)),
            Frame::Request { data, .. } => {
                format!("Request {:?}", Connect::parse(data).map(|it| it.offer))
            }
            Frame::Accept(data) => format!("Accept {:?}", Accept::parse(data).map(|it| it.offer)),
            Frame::Reject(data) => format!("{:?}", Reject::parse(data)),
            frame => format!("{frame:?}"),
        };
        let (now, address) = (self.now.as_secs_f64(), self.nodes[port.node].host.address);
        eprintln!("{now:12.6}      {address} {:?}: {text:.200}", port.link);
    }
}
