//! Counting the ways through the contract that the hosts of a network have taken.

/// Declares [`Path`] and the list of its variants, so that none can be left out of that.
macro_rules! paths {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// An answer or a report of a transport that leads its owner into code of its own.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Path {
            $($(#[$doc])* $name,)*
        }

        const ALL: &[Path] = &[$(Path::$name),*];
    };
}

paths! {
    /// A dial from a chosen listener.
    DialledFrom,
    /// `source_for` found no route.
    NoSource,
    /// A link on a host's second device.
    FurtherDevice,
    /// `key_on` found the grant.
    KeyIssued,
    /// `key_on` found none.
    KeyRefused,
    /// `stop_listening`.
    StoppedListening,
    /// `Event::Unproven`.
    Unproven,
    /// `Event::Reached`, for the second time.
    ReachedAgain,
    /// `Event::Rejected`.
    Rejected,
    /// The owner reset a link.
    Reset,
    /// A link that was to fail fast did.
    FailedFast,
    /// A link ended because its device was removed.
    DeviceRemoved,
    /// `Event::Finished`.
    Finished,
    /// `Event::Unacknowledged`.
    Unacknowledged,
    /// A link was paused.
    Paused,
    /// A device could not pause one.
    PauseRefused,
    /// A poll ended because its handler had enough.
    HadEnough,
    /// A poll ended because its handler postponed what came next.
    Postponed,
    /// A packet in shared memory.
    SharedPacket,
    /// A fast poll was all that was needed.
    FastPoll,
    /// `reserve` had no room.
    NoRoom,
    /// `Event::Ready`.
    Ready,
    /// `send_now` took a packet.
    SentNow,
    /// `send_in_place` queued packets for a socket.
    SentInPlace,
    /// `is_clear_for` said no.
    NotClear,
    /// `drain` said no.
    NotDrained,
    /// `transfer_parts` took a read.
    PartsRead,
    /// `transfer_parts` took a write.
    PartsWritten,
    /// A device declined `transfer_parts`.
    PartsDeclined,
    /// `Event::Written`.
    Written,
    /// `Event::Denied`.
    Denied,
    /// A device refused a transfer, and said so.
    Refused,
    /// A write with data was cancelled behind one that had failed on its own side.
    Cancelled,
    /// A rendezvous window could not be opened.
    WindowRefused,
    /// A rendezvous window was invalidated.
    Invalidated,
    /// Memory was leaked.
    Leaked,
    /// On iWARP, one of a link's first transfers waited for the one before.
    HeldOnTrial,
    /// On iWARP, the end of a link was blamed on one transfer.
    OneSuspect,
    /// On iWARP, it was blamed on several.
    ManySuspects,
    /// On iWARP, a write that needed no proof was done once it had left.
    Unproved,
}

/// How often each [`Path`] was taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Paths([u64; ALL.len()]);

impl Paths {
    /// Every path, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (Path, u64)> {
        ALL.iter().copied().zip(self.0)
    }

    pub(super) fn take(&mut self, path: Path) {
        self.0[path as usize] += 1;
    }

    /// Takes `path` if the `condition` holds, and returns that.
    pub(super) fn take_if(&mut self, path: Path, condition: bool) -> bool {
        self.0[path as usize] += u64::from(condition);
        condition
    }
}

impl Default for Paths {
    fn default() -> Self {
        Self([0; ALL.len()])
    }
}

impl std::ops::AddAssign for Paths {
    fn add_assign(&mut self, other: Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(count, more)| *count += more);
    }
}

impl std::fmt::Debug for Paths {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
