//! Sleeping on the descriptors.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rxm_transport::{Access, Idle, Transport};

use super::Network;
use super::memory::shareable;
use super::packets::fill;
use super::side::{Pair, Seen, Side, eventually, pattern};

impl Side {
    pub(crate) fn is_readable(&self, within: Duration) -> bool {
        let descriptors = self.transport.descriptors();
        let mut descriptors: Vec<_> = descriptors
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        rustix::event::poll(&mut descriptors, Some(&Timespec::try_from(within).unwrap())).unwrap()
            > 0
    }

    /// Polls until it may sleep and nothing is left that would wake it.
    pub(crate) fn fall_asleep(&mut self) {
        eventually(|| {
            self.poll();
            self.kept_house = None;
            (self.transport.arm() != Idle::Busy && !self.is_readable(Duration::ZERO)).then_some(())
        });
    }
}

/// Runs `a` until `check` holds, but `b` only when a descriptor wakes it. No timer does.
pub(super) fn while_b_sleeps(pair: &mut Pair, mut check: impl FnMut(&mut Pair) -> bool) {
    pair.b.fall_asleep();
    eventually(|| {
        pair.a.poll();
        std::thread::yield_now();
        if pair.b.is_readable(Duration::ZERO) {
            pair.b.fall_asleep();
        }
        check(pair).then_some(())
    });
}

pub(crate) fn a_sleeper_misses_nothing(network: Network) {
    let mut pair = Pair::new(network);
    pair.b.fall_asleep();
    let ab = pair.a.connect(pair.b.transport.local_addr(), b"").unwrap();
    while_b_sleeps(&mut pair, |pair| !pair.b.log.events.is_empty());
    let (ba, _) = pair.b.log.take_request().unwrap();
    pair.b.transport.accept(ba, b"");
    while_b_sleeps(&mut pair, |pair| {
        pair.a.log.is_up(ab) && pair.b.log.is_up(ba)
    });

    for count in 1..=3 {
        pair.a.send(ab, b"wake up");
        assert!(pair.b.is_readable(Duration::from_secs(60)));
        while_b_sleeps(&mut pair, |pair| pair.b.log.packets.len() == count);
    }

    let bytes = pattern(1, 1 << 20);
    for (token, source) in [(1, shareable(&bytes)), (3, bytes.clone().into())] {
        let window = pair
            .b
            .transport
            .open_window(ba, token, source, bytes.len(), Access::Read)
            .unwrap();
        pair.b.send(ba, b"opened");
        while_b_sleeps(&mut pair, |pair| pair.a.log.packets.pop().is_some());
        pair.a
            .read(ab, token + 1, vec![0; bytes.len()], window.ranges);
        while_b_sleeps(&mut pair, |pair| pair.a.log.done.contains_key(&(token + 1)));
        pair.expect(token + 1, &bytes);
    }

    pair.b.log.events.clear();
    fill(&mut pair.b, ba);
    while_b_sleeps(&mut pair, |pair| pair.b.log.saw(ba, &Seen::Ready));
    pair.a.transport.close(ab);
    while_b_sleeps(&mut pair, |pair| pair.b.log.closed(ba).is_some());
}
