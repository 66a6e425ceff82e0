//! The RDMA devices of a wildcard endpoint besides its first, each a transport with a port of its own.
//!
//! Their links mostly carry reads and writes, which need nothing of the target. So a device is polled
//! only at housekeeping, unless it has work of ours or has been given packets.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rxm_buffers::Memory;
use rxm_verbs::discovery::{Host, locked_memory_limit};

use super::{Interfaces, not_in_use, sooner};
use crate::link::FURTHER_DEVICES;
use crate::{
    Access, Config, ConnectionManager, Error, ErrorKind, Event, Failure, Handler, Idle, Link,
    Listener, Parts, ReceiveQueues, RendezvousWindow, Transfer, Transport, TransportKind,
    VerbsTransport,
};

/// The locked-memory limit that each further device needs. Its packet buffers grow to half of that,
/// and it pins grants and messages once more.
const LOCKED_FOR_EACH: u64 = 64 << 20;

struct Device {
    /// Its number in the domain.
    number: u8,
    transport: VerbsTransport,
    /// Whether a link of its has sent a packet, and so may get some.
    has_packets: bool,
}

#[derive(Default)]
pub(super) struct Further {
    devices: Vec<Device>,
    /// Whether a device needs every poll.
    is_busy: bool,
}

/// The devices besides `first` that have an address which may carry a rail.
fn candidates(rails: &Interfaces, own: SocketAddr, first: Option<&str>) -> Vec<String> {
    let Ok(host) = Host::scan() else {
        return Vec::new();
    };
    let devices = rails.serving(&host, own).filter_map(|it| it.rdma.as_ref());
    let mut names = Vec::from_iter(devices.map(|it| it.device.clone()));
    names.retain(|name| Some(&**name) != first);
    names.sort();
    names.dedup();
    names
}

impl Device {
    fn open(name: &str, config: &Config, first: &VerbsTransport) -> Result<Self, Error> {
        let (number, device) = first.domain().further_device(name)?;
        let mut config = config.clone();
        config.address.set_port(0);
        (config.interface, config.connection_manager) = (None, ConnectionManager::RdmaCm);
        let mut transport = VerbsTransport::bind_on(&config, first.domain().clone(), device)?;
        // The owner asks these once for all verbs links.
        let habits = |it: &VerbsTransport| (it.is_iwarp(), it.receive_depth(TransportKind::Verbs));
        if habits(&transport) != habits(first) {
            let text = "it differs from the first device in its protocol or its receive queues";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        if !config.listens {
            transport.stop_listening();
        }
        Ok(Self {
            number,
            transport,
            has_packets: false,
        })
    }

    fn is_busy(&self) -> bool {
        self.has_packets || self.transport.is_busy()
    }
}

impl Further {
    /// Opens those that can be. XRC and ibcm stay with one device.
    pub(super) fn open(config: &Config, first: &VerbsTransport) -> Self {
        let mut further = Self::default();
        if !config.address.ip().is_unspecified()
            || config.receive_queues == ReceiveQueues::Xrc
            || config.connection_manager == ConnectionManager::Ibcm
        {
            return further;
        }
        let room = locked_memory_limit().map_or(u64::MAX, |limit| limit / LOCKED_FOR_EACH);
        for name in candidates(&config.rails, config.address, first.working_device()) {
            let opened = match further.devices.len() {
                FURTHER_DEVICES => Err(Error::new(ErrorKind::LimitExceeded, "there are too many")),
                count if count as u64 >= room => {
                    let text = "each further device needs 64 MiB of `ulimit -l`";
                    Err(Error::new(ErrorKind::OutOfResources, text))
                }
                _ => Device::open(&name, config, first),
            };
            match opened {
                Ok(device) => further.devices.push(device),
                Err(cause) => tracing::warn!(device = name, %cause, "an RDMA device is not used"),
            }
        }
        further
    }

    /// The number and the port of the device with this name, if it works.
    pub(super) fn find(&self, name: &str) -> Option<(u8, u16)> {
        let mut all = self.devices.iter();
        let device = all.find(|it| it.transport.working_device() == Some(name))?;
        Some((device.number, device.transport.local_addr().port()))
    }

    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    #[inline]
    pub(super) fn has_devices(&self) -> bool {
        !self.devices.is_empty()
    }

    pub(super) fn has_links(&self) -> bool {
        self.devices.iter().any(|it| it.transport.has_links())
    }

    pub(super) fn stop_listening(&mut self) {
        (self.devices.iter_mut()).for_each(|it| it.transport.stop_listening());
    }

    pub(super) fn connect_from(
        &mut self,
        own: Listener,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error> {
        let place = (self.devices.iter()).position(|it| Some(it.number) == own.device);
        let place = place.ok_or_else(|| not_in_use(TransportKind::Verbs))?;
        self.is_busy = true;
        let link = self.devices[place]
            .transport
            .connect_from(own, peer, data)?;
        Ok(link.on_further(place))
    }

    /// The device that has `link`, and its own name for it.
    fn device_of(&mut self, link: Link) -> (&mut Device, Link) {
        let (place, link) = link.split_further();
        self.is_busy = true;
        (&mut self.devices[place], link)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn reserve(&mut self, link: Link, len: usize, joinable: bool) -> Option<&mut [u8]> {
        let (device, link) = self.device_of(link);
        device.has_packets = true;
        device.transport.reserve(link, len, joinable)
    }

    #[inline(never)]
    pub(super) fn poll(&mut self, now: Duration, housekeeping: bool, owner: &mut dyn Handler) {
        self.is_busy = false;
        for (place, device) in self.devices.iter_mut().enumerate() {
            if housekeeping || device.is_busy() {
                (device.transport).poll(now, housekeeping, &mut Renamer { place, owner });
                device.has_packets &= device.transport.has_links();
                self.is_busy |= device.is_busy();
            }
        }
    }

    pub(super) fn arm(&mut self) -> Idle {
        let all = self.devices.iter_mut().map(|it| it.transport.arm());
        all.fold(Idle::Until(None), sooner)
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.devices
            .iter()
            .flat_map(|it| it.transport.descriptors())
    }
}

/// Passes calls of [`Transport`] on to the device that has the link. They are kept out of line, so
/// that they add nothing to the paths of the other links.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        impl Further {$(
            #[cold]
            #[inline(never)]
            pub(super) fn $name(&mut self, link: Link, $($argument: $type),*) $(-> $result)? {
                let (device, link) = self.device_of(link);
                device.transport.$name(link, $($argument),*)
            }
        )*}
    };
}

forward! {
    fn accept(data: &[u8]);
    fn reject(data: &[u8]);
    fn close();
    fn reset();
    fn fail_fast();
    fn pause(paused: bool) -> bool;
    fn flush() -> bool;
    fn is_clear_for(len: usize) -> bool;
    fn drain() -> bool;
    fn read(transfer: Transfer);
    fn write(transfer: Transfer, data: Option<u32>);
    fn transfer_parts(purpose: (u64, Access), memory: Memory, remote: Parts<'_>) -> Result<(), Memory>;
    fn open_window(token: u64, memory: Memory, len: usize, access: Access) -> Result<RendezvousWindow, Failure>;
    fn invalidate(window: u32);
}

/// Gives the owner its own names for the links of the device at `place`.
struct Renamer<'a> {
    place: usize,
    owner: &'a mut dyn Handler,
}

impl Handler for Renamer<'_> {
    fn packet(&mut self, link: Link, packet: &[u8]) {
        self.owner.packet(link.on_further(self.place), packet);
    }

    fn done(&mut self, token: u64, result: Result<(), Error>, memory: Memory) {
        self.owner.done(token, result, memory);
    }

    fn event(&mut self, link: Link, event: Event<'_>) {
        self.owner.event(link.on_further(self.place), event);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn links_of_all_devices_have_ordinals_of_their_own() {
        let mut ordinals = HashSet::new();
        for own in (0..40).map(|index| Link::new(TransportKind::Verbs, index, u32::MAX - index)) {
            assert!(ordinals.insert(own.ordinal()) && !own.is_on_further_device());
            for place in 0..FURTHER_DEVICES {
                let link = own.on_further(place);
                assert!(ordinals.insert(link.ordinal()) && link.is_on_further_device());
                assert_eq!(
                    (link.kind(), link.split_further()),
                    (own.kind(), (place, own))
                );
            }
        }
    }
}
