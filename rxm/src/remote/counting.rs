//! Counting peers' reads and writes at their target.
//!
//! A device does them unseen, so their origin reports them, if the target's offer asked for that.
//! A report leaves when its operation has succeeded. That of a write from a copy follows the write
//! on the link instead, since its caller may never poll again.

use rxm_wire::{Accessed, Packet, RemoteBuffer};

use crate::endpoint::Core;
use crate::error::violation;
use crate::operation::Reply;
use crate::peer_state::PeerState;
use crate::{Access, Error, Operation, RemoteKey};

impl PeerState {
    #[inline]
    pub(super) fn reports_access(&self) -> bool {
        self.session.partner().is_some_and(|it| it.counts_access())
    }

    /// Queues a report for each grant in `ranges`, if the peer wants them.
    #[inline]
    pub(crate) fn report_access(&mut self, access: Access, ranges: &[RemoteKey]) {
        if self.reports_access() {
            let is_write = access != Access::Read;
            for (is_first, RemoteKey { address, len, key }) in one_for_each_grant(ranges) {
                let range = RemoteBuffer {
                    addr: address,
                    len,
                    key,
                };
                let accessed = Accessed {
                    range,
                    is_write,
                    is_first,
                };
                self.ops.reply(Reply::Notice(Packet::Accessed(accessed)));
            }
        }
    }
}

impl Core {
    pub(crate) fn on_accessed(&mut self, accessed: Accessed) -> Result<(), Error> {
        if !self.settings.count_remote_access {
            return Err(violation("it reported a read or write unasked"));
        }
        let RemoteBuffer { addr, len, key } = accessed.range;
        let range = RemoteKey {
            address: addr,
            len,
            key,
        };
        let access = if accessed.is_write {
            Access::Write
        } else {
            Access::Read
        };
        self.count_access(range, access, accessed.is_first);
        Ok(())
    }

    /// The target does atomics itself, so they need no report.
    pub(super) fn count_atomic(&mut self, ranges: &[RemoteKey], access: Access) {
        if self.settings.count_remote_access {
            for (is_first, range) in one_for_each_grant(ranges) {
                self.count_access(range, access, is_first);
            }
        }
    }

    /// What the grant does not allow was denied, and so does not count.
    fn count_access(&mut self, range: RemoteKey, access: Access, is_first: bool) {
        if self.domain.count_access(range, access) && is_first {
            self.matching.completions.count_success(match access {
                Access::Read => Operation::RemoteRead,
                _ => Operation::RemoteWrite,
            });
        }
    }
}

/// The first range with each key, and whether it is the first of all.
fn one_for_each_grant(ranges: &[RemoteKey]) -> impl Iterator<Item = (bool, RemoteKey)> {
    let is_new = |&(index, range): &(usize, &RemoteKey)| {
        ranges[..index].iter().all(|it| it.key != range.key)
    };
    let firsts = ranges.iter().enumerate().filter(is_new);
    firsts.map(|(index, &range)| (index == 0, range))
}
