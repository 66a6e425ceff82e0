//! What has come from the peer, and when to tell it so.

use std::time::Duration;

use rxm_wire::{Ack, Hello};

/// A delayed ack is sent once nothing has arrived for a whole period of this length.
pub(crate) const ACK_DELAY: Duration = Duration::from_millis(50);
/// The most periods by which an ack is delayed, so a ping-pong pays one packet a second.
const MOST_DELAYS: u8 = 20;
/// This many unacknowledged bytes are acknowledged at once, or twice as many if an answer is likely.
const ACK_BYTES: u64 = 256 << 10;
/// The same threshold at the end of a segmented message, after which the program may not poll for
/// long.
const PROMPT_ACK_BYTES: u64 = 64 << 10;
/// The same threshold ahead of a segmented message of our own, whose system call the ack shares.
const RIDING_ACK_BYTES: u64 = 16 << 10;

#[derive(Debug)]
pub(crate) struct Receipts {
    received: u64,
    /// The position at which [`plan_ack`](Self::plan_ack) is next needed.
    plan_at: u64,
    /// The peer's writes with remote data that we were told of, and its writes that we denied.
    written: u64,
    denied: u64,
    /// `received` and `written` as the peer last heard them.
    told: (u64, u64),
    /// What the peer sent before this position was first sent on an earlier link.
    replay_end: u64,
    /// Counts the links that have opened.
    links: u32,
    /// While the timer runs, the periods that have begun and what had come when the last did.
    timer: Option<(u8, u32)>,
    ack_due: bool,
    /// The low bits of our own position when the peer's latest segmented message ended.
    sent_by_then: Option<u32>,
    /// Such a message has ended since we last began one.
    has_heard_segments: bool,
    /// We have lately followed the peer's segmented messages with our own, which carry the acks.
    is_answering: bool,
}

impl Receipts {
    pub(super) fn new(acknowledges: bool) -> Self {
        Self {
            received: 0,
            plan_at: if acknowledges { 1 } else { u64::MAX },
            written: 0,
            denied: 0,
            told: (0, 0),
            replay_end: 0,
            links: 0,
            timer: None,
            ack_due: false,
            sent_by_then: None,
            has_heard_segments: false,
            is_answering: false,
        }
    }

    /// Counts `len` sequenced bytes, and says whether to call [`plan_ack`](Self::plan_ack).
    #[inline]
    pub(crate) fn count(&mut self, len: usize) -> bool {
        self.received += len as u64;
        self.received >= self.plan_at
    }

    /// Counts a write with remote data, and says the same.
    pub(crate) fn count_written(&mut self) -> bool {
        self.written += 1;
        self.plan_at != u64::MAX
    }

    pub(crate) fn denied(&self) -> u64 {
        self.denied
    }

    pub(crate) fn count_denied(&mut self) {
        self.denied += 1;
    }

    /// Plans the next acknowledgement. Says whether to call [`timer_expired`](Self::timer_expired)
    /// after [`ACK_DELAY`].
    #[must_use]
    pub(crate) fn plan_ack(&mut self) -> bool {
        self.plan_at = self.told.0 + (ACK_BYTES << u8::from(self.is_answering));
        let is_urgent = self.received >= self.plan_at;
        self.is_answering &= !is_urgent;
        self.ack_due |= is_urgent;
        let starts_timer = !is_urgent && !self.timer_runs();
        if starts_timer {
            self.timer = Some((1, self.progress()));
        }
        starts_timer
    }

    /// A number that changes with every arrival.
    fn progress(&self) -> u32 {
        (self.received + self.written) as u32
    }

    pub(crate) fn timer_runs(&self) -> bool {
        self.timer.is_some()
    }

    /// Says whether the timer is to run for another period.
    #[must_use]
    pub(crate) fn timer_expired(&mut self) -> bool {
        match self.timer.take() {
            Some((periods, seen)) if seen != self.progress() && periods < MOST_DELAYS => {
                self.timer = Some((periods + 1, self.progress()));
            }
            Some(_) => {
                self.ack_due |= self.is_behind();
                self.is_answering = false;
                self.plan_at = self.received + 1;
            }
            None => {}
        }
        self.timer_runs()
    }

    /// Whether the peer has yet to hear of something that we received.
    pub(crate) fn is_behind(&self) -> bool {
        self.told != (self.received, self.written)
    }

    /// A segmented message has ended, and we have `sent` so much. If the one before it was answered,
    /// this one is likely to be too, and an ack of its own would only delay that.
    pub(crate) fn end_segments(&mut self, sent: u64) {
        let is_answered =
            (self.sent_by_then.replace(sent as u32)).is_some_and(|it| it != sent as u32);
        self.has_heard_segments = true;
        self.ack_due |=
            !(is_answered || self.is_answering) && self.received - self.told.0 >= PROMPT_ACK_BYTES;
    }

    /// A segmented message of ours is about to leave.
    pub(crate) fn begin_answer(&mut self) {
        self.is_answering |= std::mem::take(&mut self.has_heard_segments);
        self.ack_due |= self.received - self.told.0 >= RIDING_ACK_BYTES;
    }

    #[inline]
    pub(crate) fn is_answering(&self) -> bool {
        self.is_answering
    }

    pub(crate) fn demand_ack(&mut self) {
        self.ack_due = true;
    }

    #[inline]
    pub(crate) fn is_ack_due(&self) -> bool {
        self.ack_due
    }

    pub(super) fn ack(&self) -> Ack {
        Ack {
            received: self.received,
            written: self.written,
            ..Ack::default()
        }
    }

    pub(crate) fn ack_sent(&mut self) {
        (self.told, self.ack_due) = ((self.received, self.written), false);
        self.plan_at = self.received + 1;
    }

    pub(super) fn hello(&self, sent: u64) -> Hello {
        Hello {
            received: self.received,
            sent,
            written: self.written,
            denied: self.denied,
        }
    }

    pub(crate) fn received(&self) -> u64 {
        self.received
    }

    pub(super) fn open_link(&mut self, replay_end: u64) {
        self.replay_end = replay_end;
        self.links = self.links.wrapping_add(1);
    }

    /// Whether more is to come that the peer first sent on an earlier link.
    #[inline]
    pub(crate) fn is_catching_up(&self) -> bool {
        self.received < self.replay_end
    }

    /// Names the link on which the packet that was counted last was first sent, if that is the
    /// present one. Keys in a packet work only on that link.
    pub(crate) fn link_of_latest(&self) -> Option<u32> {
        (self.received > self.replay_end).then_some(self.links)
    }

    pub(crate) fn present_link(&self) -> u32 {
        self.links
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The period after which an ack is due, if a packet comes in each of the first `busy`.
    fn periods_until_ack(busy: usize) -> usize {
        let mut receipts = Receipts::new(true);
        assert!(receipts.count(20));
        assert!(receipts.plan_ack());
        let is_due = |&period: &usize| {
            receipts.count(if period <= busy { 20 } else { 0 });
            !receipts.timer_expired() && receipts.is_ack_due()
        };
        (1..100).find(is_due).unwrap()
    }

    #[test]
    fn a_long_message_is_acknowledged_at_once_unless_an_answer_is_likely() {
        let mut receipts = Receipts::new(true);
        // Our position, and whether a segmented message follows.
        let mut is_prompt = |(sent, answers): (u64, bool)| {
            if receipts.count(100_000) {
                _ = receipts.plan_ack();
            }
            receipts.end_segments(sent);
            let is_prompt = receipts.is_ack_due();
            if answers {
                receipts.begin_answer();
                assert!(receipts.is_ack_due());
            }
            if receipts.is_ack_due() {
                receipts.ack_sent();
            }
            is_prompt
        };
        let short_answers = [0, 0, 10, 20, 20].map(|sent| is_prompt((sent, false)));
        assert_eq!(short_answers, [true, true, false, false, true]);
        assert_eq!([(20, true), (30, true)].map(&mut is_prompt), [true, false]);
        let unanswered = [(40, false); 7].map(is_prompt);
        assert_eq!(unanswered, [false, false, false, false, false, true, true]);
    }

    #[test]
    fn an_ack_waits_for_a_pause_but_not_for_ever() {
        assert_eq!([0, 1, 5, 50].map(periods_until_ack), [1, 2, 6, 20]);
    }
}
