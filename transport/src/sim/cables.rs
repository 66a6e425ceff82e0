//! Hosts with two networks, and cables that are pulled and put back.

use std::net::IpAddr;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::state::{Port, State};
use super::wire::Frame;
use super::{Host, Path};
use crate::{ErrorKind, Listener};

/// How long a device, or a socket that fails fast, repeats what is not acknowledged.
const PATIENCE: Duration = Duration::from_millis(600);

#[derive(Default)]
pub(super) struct Cables {
    pulled: HashSet<IpAddr>,
    /// What waits for a cable. It arrives once that is back, also if its sender has given up.
    delayed: Vec<(Port, Frame)>,
    /// The grants' keys, by those that hosts have issued for their second device.
    pub(super) keys: HashMap<(usize, u64), u64>,
}

impl Host {
    pub(super) fn listeners(&self) -> Vec<Listener> {
        let ips = [self.address.ip()].into_iter().chain(self.alias);
        let on_address = |(ip, interface)| {
            let kinds = self.kinds.iter().filter(|it| !it.is_host_local());
            kinds.map(move |&kind| Listener {
                address: (ip, self.address.port()).into(),
                prefix_len: 24,
                interface,
                device: kind.is_rdma().then_some(self.device_at(ip)),
            })
        };
        ips.zip(0..).flat_map(on_address).collect()
    }

    pub(super) fn device_at(&self, ip: IpAddr) -> u8 {
        u8::from(self.has_second_device && Some(ip) == self.alias)
    }
}

impl State {
    pub(super) fn is_pulled(&self, ips: [IpAddr; 2]) -> bool {
        ips.iter().any(|ip| self.cables.pulled.contains(ip))
    }

    fn crosses_pulled_cable(&mut self, port: Port) -> bool {
        let ips = self.end(port).and_then(|end| end.ips);
        port.can_break() && ips.is_some_and(|ips| self.is_pulled(ips))
    }

    pub(super) fn set_pulled(&mut self, ip: IpAddr, pulled: bool) {
        if pulled {
            self.cables.pulled.insert(ip);
        } else if self.cables.pulled.remove(&ip) {
            for (port, frame) in std::mem::take(&mut self.cables.delayed) {
                self.arrive(port, frame);
            }
        }
    }

    /// Returns the frame if it gets through now.
    pub(super) fn pass_cable(&mut self, port: Port, frame: Frame) -> Option<Frame> {
        let is_cut = self.crosses_pulled_cable(port);
        match frame {
            Frame::Overdue => {
                let end = self.end(port).filter(|_| is_cut)?;
                if port.is_device() {
                    return Some(Frame::Silence);
                }
                let timed_out = end.fails_fast.then_some(Frame::Hangup(ErrorKind::TimedOut));
                timed_out.inspect(|_| self.paths.take(Path::FailedFast))
            }
            Frame::Room | Frame::Invalidated(_) | Frame::Silence => Some(frame),
            _ if is_cut => {
                self.cables.delayed.push((port, frame));
                let sender = self.end(port)?.peer?;
                self.launch(self.now + PATIENCE, sender, Frame::Overdue);
                None
            }
            _ => Some(frame),
        }
    }
}
