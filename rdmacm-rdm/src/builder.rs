//! An endpoint's settings, as the user gives them.

use std::net::ToSocketAddrs;
use std::time::Duration;

use rxm_buffers::ring::Geometry;
use rxm_wire::rdm::{HEADER_LEN, MAX_HEADER_LEN};

use crate::connect::Timeouts;
use crate::device::Verbs;
use crate::settings::Settings;
use crate::{Domain, Eager, Endpoint, Error, ErrorKind};

/// libfabric's defaults, which leave the last quarter of a slot unused.
const SLOT_SIZE: usize = 16384;
const INJECT_LIMIT: usize = 12264;
const MAX_SEGMENT: usize = 1 << 30;

/// Settings for an [`Endpoint`]. The defaults are those of libfabric 1.5 wherever both ends have
/// to agree. Wrong values are reported by [`bind`](Self::bind).
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    slots: usize,
    slot_size: usize,
    inject_limit: Option<usize>,
    domain: Option<Domain>,
    /// All that can be stored unchecked.
    settings: Settings,
}

impl Default for Builder {
    fn default() -> Self {
        let geometry = Geometry::new(8, SLOT_SIZE).expect("the default geometry is valid");
        let settings = Settings {
            geometry,
            eager: Eager::Send,
            inject_limit: INJECT_LIMIT,
            segment_size: MAX_SEGMENT,
            queue_depth: 1 << 20,
            unexpected_limit: 1 << 30,
            max_peers: 4096,
            timeouts: Timeouts {
                connect: Duration::from_secs(5),
                busy: Duration::from_secs(600),
            },
            liveness: Duration::from_secs(30),
            priority: Default::default(),
            spin: Duration::from_micros(50),
            linger: Duration::from_secs(1),
            connection_thread: false,
            on_demand_paging: false,
            iwarp_reads: None,
            distrusts_reads: false,
        };
        Self {
            slots: geometry.slots(),
            slot_size: SLOT_SIZE,
            inject_limit: None,
            domain: None,
            settings,
        }
    }
}

impl Builder {
    /// The slots in each ring: a power of two up to 1,024, and the same at both ends. A sender
    /// waits for a round trip after this many packets. The default is 8.
    pub fn slots(mut self, count: usize) -> Self {
        self.slots = count;
        self
    }

    /// The bytes in a slot: a multiple of 64 from 128 to 16 MiB, and the same at both ends. The
    /// default is 16,384. Each connection pins three rings.
    pub fn slot_size(mut self, bytes: usize) -> Self {
        self.slot_size = bytes;
        self
    }

    /// The longest [inject](Endpoint::inject). Sends of up to 16 bytes less go through the ring,
    /// and longer ones by rendezvous. The default is 12,264 for the default slot size, and
    /// otherwise all that a slot holds, which is 24 bytes less than its size.
    pub fn inject_limit(mut self, bytes: usize) -> Self {
        self.inject_limit = Some(bytes);
        self
    }

    /// The most bytes in one RDMA read or write; longer transfers are split. The default and the
    /// most is 1 GiB, and the device's own limit applies as well.
    pub fn segment_size(mut self, bytes: usize) -> Self {
        self.settings.segment_size = bytes;
        self
    }

    /// How packets travel. The default is [`Eager::Send`].
    pub fn eager(mut self, eager: Eager) -> Self {
        self.settings.eager = eager;
        self
    }

    /// Shares registrations and grants with the other endpoints of `domain`, which has to be on
    /// the device of the address.
    pub fn domain(mut self, domain: &Domain) -> Self {
        self.domain = Some(domain.clone());
        self
    }

    /// Whether a thread of its own accepts and opens connections while the program computes.
    /// Without it (the default) they advance inside polls. Messages always need polls.
    pub fn connection_thread(mut self, run: bool) -> Self {
        self.settings.connection_thread = run;
        self
    }

    /// Whether large transfers leave their memory unpinned, on a device with on-demand paging.
    /// Other devices pin it regardless. The default is to pin.
    pub fn on_demand_paging(mut self, allow: bool) -> Self {
        self.settings.on_demand_paging = allow;
        self
    }

    /// The most receives that may be posted, and the most operations for one peer that may be
    /// pending or unread. Posts beyond it fail with `QueueFull`. The default is 1,048,576.
    pub fn queue_depth(mut self, operations: usize) -> Self {
        self.settings.queue_depth = operations;
        self
    }

    /// Once all unexpected messages hold this much memory, a peer that adds to them is disconnected
    /// with `LimitExceeded`, unless it holds less than its share among the
    /// [most peers](Self::max_peers). The default is 1 GiB.
    pub fn unexpected_limit(mut self, bytes: usize) -> Self {
        self.settings.unexpected_limit = bytes;
        self
    }

    /// The most peers, named or not. The default is 4,096; the size of the device's completion
    /// queues may allow fewer to be connected.
    pub fn max_peers(mut self, peers: usize) -> Self {
        self.settings.max_peers = peers;
        self
    }

    /// How long to keep trying a peer that is unreachable or not listening. The default is 5 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeouts.connect = timeout;
        self
    }

    /// How long to wait for a peer that does not answer a request to connect, as one does that
    /// has not polled. The default is 10 minutes.
    pub fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeouts.busy = timeout;
        self
    }

    /// How long a connected peer's host may be silent before the peer counts as lost. A peer that
    /// is only busy or stopped is never silent. The default is 30 s.
    pub fn liveness(mut self, timeout: Duration) -> Self {
        self.settings.liveness = timeout;
        self
    }

    /// The traffic class of its packets: four times the DSCP, plus the ECN bits. The default is the
    /// kernel's.
    pub fn traffic_class(mut self, class: u8) -> Self {
        self.settings.priority.traffic_class = Some(class);
        self
    }

    /// The service level of its packets, from 0 to 15. The default is the path's.
    pub fn service_level(mut self, level: u8) -> Self {
        self.settings.priority.service_level = Some(level);
        self
    }

    /// How long a wait keeps polling before it sleeps. The default is 50 µs.
    pub fn spin(mut self, time: Duration) -> Self {
        self.settings.spin = time;
        self
    }

    /// How long dropping the endpoint may wait for what was sent to arrive. The default is 1 s.
    pub fn linger(mut self, time: Duration) -> Self {
        self.settings.linger = time;
        self
    }

    /// Listens at `address`, an IPv4 address of an RDMA device. Port 0 picks a free one. Peers
    /// know an endpoint by one address, so `0.0.0.0` stands for the host's best such address.
    pub fn bind(self, address: impl ToSocketAddrs) -> Result<Endpoint, Error> {
        let mut settings = self.check()?;
        let verbs = Verbs::bind(address, self.domain, &mut settings)?;
        Ok(Endpoint::new(verbs, settings))
    }

    pub(crate) fn check(&self) -> Result<Settings, Error> {
        let geometry = Geometry::new(self.slots, self.slot_size)
            .map_err(|why| Error::new(ErrorKind::InvalidInput, why))?;
        let room = geometry.max_packet() - HEADER_LEN;
        let default_limit = if self.slot_size == SLOT_SIZE {
            INJECT_LIMIT
        } else {
            room
        };
        let settings = Settings {
            geometry,
            inject_limit: self.inject_limit.unwrap_or(default_limit),
            ..self.settings
        };
        for (name, value, allowed) in [
            (
                "inject limit for this slot size",
                settings.inject_limit,
                MAX_HEADER_LEN + 1..=room,
            ),
            ("segment size", settings.segment_size, 1..=MAX_SEGMENT),
            ("queue depth", settings.queue_depth, 1..=1 << 30),
            ("most peers", settings.max_peers, 1..=1 << 24),
        ] {
            if !allowed.contains(&value) {
                let text = format_args!(
                    "the {name} must be from {} to {}, not {value}",
                    allowed.start(),
                    allowed.end()
                );
                return Err(Error::new(ErrorKind::InvalidInput, text));
            }
        }
        if let Some(problem) = settings.priority.problem() {
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        if settings.liveness.is_zero() {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "the liveness limit must not be zero",
            ));
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_values_are_named_before_any_device_is_needed() {
        for (builder, text) in [
            (
                Builder::default().slots(0),
                "slot count must be a power of two from 1 to 1024, not 0",
            ),
            (Builder::default().slots(6), "slot count"),
            (
                Builder::default().slot_size(100),
                "slot size must be a multiple of 64",
            ),
            (
                Builder::default().inject_limit(48),
                "from 49 to 16360, not 48",
            ),
            (
                Builder::default().slot_size(4096).inject_limit(4073),
                "from 49 to 4072",
            ),
            (Builder::default().segment_size(0), "segment size"),
            (Builder::default().queue_depth(0), "queue depth"),
            (Builder::default().max_peers(0), "most peers"),
            (Builder::default().liveness(Duration::ZERO), "liveness"),
            (Builder::default().service_level(16), "service level"),
        ] {
            let error = builder.bind("127.0.0.1:0").unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(text), "{error}");
        }
        let error = Builder::default().bind("[::1]:0").unwrap_err();
        assert!(error.to_string().contains("IPv4"), "{error}");
    }

    #[test]
    fn the_default_thresholds_are_libfabrics() {
        let settings = Builder::default().check().unwrap();
        assert_eq!(
            (settings.eager_limit(), settings.inject_limit),
            (12248, 12264)
        );
    }
}
