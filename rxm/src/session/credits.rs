//! libfabric's credits, which pace a sender to the receives that its peer has posted.

/// The credits of a connection without flow control: so many that they never run out.
const UNLIMITED: u64 = 1 << 62;

/// Both directions of one connection. A credit stands for one posted receive.
#[derive(Debug)]
pub(crate) struct Credits {
    available: u64,
    owed: u64,
    update_at: u64,
}

impl Credits {
    /// `depth` is how many receives we have posted, if the two sides agreed on credits.
    pub(crate) fn new(depth: Option<u32>) -> Self {
        match depth.map(u64::from) {
            // Each side starts with one credit, which pays for its first credit update.
            Some(depth) => Self {
                available: 1,
                owed: depth - 1,
                update_at: depth / 2,
            },
            None => Self {
                available: UNLIMITED,
                owed: 0,
                update_at: u64::MAX,
            },
        }
    }

    pub(crate) fn in_use(&self) -> bool {
        self.update_at != u64::MAX
    }

    pub(crate) fn available(&self) -> Option<u64> {
        self.in_use().then_some(self.available)
    }

    /// The last credit is kept for a credit update; otherwise both sides could end at zero for good.
    #[inline]
    pub(crate) fn can_send(&self) -> bool {
        self.available > 1
    }

    #[inline]
    pub(crate) fn spend(&mut self) {
        self.available -= 1;
    }

    /// A packet used one of our receives.
    #[inline]
    pub(crate) fn receive_used(&mut self) {
        self.owed += 1;
    }

    #[inline]
    pub(crate) fn is_update_due(&self) -> bool {
        self.owed >= self.update_at
    }

    pub(crate) fn add(&mut self, granted: u64) {
        self.available = self.available.saturating_add(granted);
    }

    /// The credit update to send, if one is due and can be paid for.
    #[inline]
    pub(crate) fn update_due(&self) -> Option<u64> {
        (self.is_update_due() && self.available > 0).then_some(self.owed)
    }

    pub(crate) fn update_sent(&mut self) {
        self.spend();
        self.owed = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// One side, with the packets on their way to it. A credit update is `Some`.
    struct Side {
        credits: Credits,
        depth: u32,
        inbound: VecDeque<Option<u64>>,
    }

    impl Side {
        fn new(depth: u32) -> Self {
            Self {
                credits: Credits::new(Some(depth)),
                depth,
                inbound: VecDeque::new(),
            }
        }

        fn send_to(&mut self, other: &mut Self) {
            if self.credits.can_send() {
                self.credits.spend();
                other.inbound.push_back(None);
            }
        }

        fn update_to(&mut self, other: &mut Self) {
            if let Some(count) = self.credits.update_due() {
                self.credits.update_sent();
                other.inbound.push_back(Some(count));
            }
        }

        fn receive(&mut self) {
            if let Some(update) = self.inbound.pop_front() {
                self.credits.receive_used();
                self.credits.add(update.unwrap_or(0));
            }
        }

        fn accounted_for(&self, other: &Self) -> u64 {
            let granted: u64 = other.inbound.iter().flatten().sum();
            other.credits.available + self.inbound.len() as u64 + self.credits.owed + granted
        }
    }

    #[test]
    fn the_first_packet_is_an_update_of_all_but_one() {
        let credits = Credits::new(Some(128));
        assert!(!credits.can_send());
        assert_eq!(credits.update_due(), Some(127));
        assert_eq!(Credits::new(None).update_due(), None);
    }

    #[test]
    fn credits_that_are_off_stay_off_under_traffic() {
        let mut credits = Credits::new(None);
        for _ in 0..1000 {
            assert!(credits.can_send());
            credits.spend();
            credits.receive_used();
            assert!(!credits.is_update_due());
        }
        assert!(!credits.in_use());
        assert_eq!(credits.available(), None);
        assert_eq!(credits.update_due(), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_receive_is_overrun_or_lost_and_nobody_stalls(
            depths in (4..40u32, 4..40u32),
            steps in proptest::collection::vec((any::<bool>(), 0..4u8), 0..600),
        ) {
            let (mut a, mut b) = (Side::new(depths.0), Side::new(depths.1));
            for (first, step) in steps {
                let (us, them) = if first { (&mut a, &mut b) } else { (&mut b, &mut a) };
                match step {
                    0 => us.update_to(them),
                    1 => us.receive(),
                    _ => us.send_to(them),
                }
                prop_assert!(them.inbound.len() <= them.depth as usize);
                prop_assert_eq!(us.accounted_for(them), u64::from(us.depth));
            }
            for _ in 0..200 {
                a.receive();
                a.update_to(&mut b);
                b.receive();
                b.update_to(&mut a);
            }
            prop_assert!(a.inbound.is_empty() && b.inbound.is_empty());
            prop_assert!(a.credits.can_send() && b.credits.can_send());
        }
    }
}
