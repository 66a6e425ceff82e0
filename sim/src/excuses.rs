//! Which faults excuse which failures. Between all other endpoints nothing may fail or vanish,
//! also when their links break.

use std::time::Duration;

use crate::book::{Op, Work};
use crate::node::MAX_NODES;
use crate::world::World;

/// A link that ended in silence has to be replaced within half a second. From behind NAT only one
/// side can dial, so its program has to poll well within that.
const NAT_GRACE: Duration = Duration::from_millis(200);
/// The half second is counted in eight ticks, and a fault in each may keep every new link from
/// opening. A silent one can cost two, and a pause between two counts as one.
const TICK: Duration = Duration::from_millis(60);
const MOST_TICKS_WITH_FAULTS: u32 = 4;

/// On iWARP, a read or write that was under way at so many ends of links counts as refused.
pub(crate) const STRIKES: u64 = 3;

/// What has happened to a node in this round.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mishaps {
    /// It died, closed, was cut off or ran out of resources.
    pub(crate) disturbed: bool,
    /// Its driver may have leaked memory, which ends a session in the middle of a poll.
    pub(crate) leaks: bool,
    /// When one of its links first broke.
    shaken: Option<Duration>,
    /// In how many ticks one broke, and when the latest of those ends.
    ticks_with_faults: (u32, Duration),
    /// More than [`NAT_GRACE`] has passed since, in which some programs may not have polled.
    neglected: bool,
    /// By node: it called `disconnect`, and it used a wrong key.
    pub(crate) parted: [bool; MAX_NODES],
    pub(crate) trespassed: [bool; MAX_NODES],
}

impl Mishaps {
    pub(crate) fn note_broken_link(&mut self, now: Duration) {
        self.shaken.get_or_insert(now);
        let (count, end) = self.ticks_with_faults;
        if now >= end {
            self.ticks_with_faults = (count + 1, now + TICK);
        }
    }
}

impl World {
    /// Whether a fault may have ended a session between the two.
    pub(crate) fn may_lose(&self, one: usize, other: usize) -> bool {
        self.may_end(one, other) || self.may_end(other, one)
    }

    fn may_end(&self, node: usize, peer: usize) -> bool {
        let (ours, theirs) = (&self.nodes[node], &self.nodes[peer]);
        let mishaps = ours.mishaps;
        let one_way = ours.site.nat.is_some() != theirs.site.nat.is_some();
        let ticks = mishaps
            .ticks_with_faults
            .0
            .max(theirs.mishaps.ticks_with_faults.0);
        let is_cut_off = ticks > MOST_TICKS_WITH_FAULTS || (one_way && mishaps.neglected);
        if ours.is_disturbed() || mishaps.parted[peer] || is_cut_off {
            return true;
        }
        let (ours, theirs) = (ours.traits, theirs.traits);
        // With libfabric's protocol a session is one link, and on verbs only credits can hold its
        // sender back.
        let overruns = ours.has_low_limit && ours.has_verbs && theirs.has_verbs;
        let overruns = overruns && !(ours.has_credits && theirs.has_credits);
        !(ours.extensions && theirs.extensions)
            && (mishaps.shaken.is_some() || mishaps.trespassed[peer] || overruns)
    }

    /// A link that breaks around a denied write leaves it open which write that was.
    pub(crate) fn may_doubt_writes(&self, node: usize, peer: usize) -> bool {
        let shaken = |node: usize| self.nodes[node].mishaps.shaken.is_some();
        self.nodes[node].mishaps.trespassed[peer] && (shaken(node) || shaken(peer))
    }

    /// With libfabric's protocol on verbs, a credit that crosses the peer's close goes unacknowledged,
    /// and the transport cannot say that it was no message.
    pub(crate) fn may_doubt_close(&self, node: usize, peer: usize) -> bool {
        let (ours, theirs) = (self.nodes[node].traits, self.nodes[peer].traits);
        self.nodes[peer].is_leaving()
            && !(ours.extensions && theirs.extensions)
            && [ours, theirs].iter().all(|it| it.has_verbs)
            && (ours.has_credits || theirs.has_credits)
    }

    /// Whether iWARP may have made a good key look wrong.
    pub(crate) fn may_be_suspected(&self, op: &Op) -> bool {
        let ends = self.network.suspicious_ends(self.address(op.node)) - op.suspicious_ends;
        let has_ids = |node: usize| !self.nodes[node].traits.met_libfabric;
        matches!(op.work, Work::Read { .. } | Work::Write { .. })
            && ends >= if has_ids(op.node) { STRIKES } else { 1 }
    }

    /// Called after each step of a storm.
    pub(crate) fn note_neglect(&mut self) {
        let now = self.network.now();
        for Mishaps {
            shaken, neglected, ..
        } in self.nodes.iter_mut().map(|node| &mut node.mishaps)
        {
            *neglected = shaken.is_some_and(|since| now > since + NAT_GRACE);
        }
    }
}
