//! Requests that get no answer. A peer that is busy is waited for; a host that is silent is not.

use std::time::Duration;

use rxm_queues::{Error, ErrorKind};
use rxm_verbs::cm::{self, Knock};

use super::connector::Connector;
use super::machine::Event;

/// Set in an attempt's token, it gives that of its knock.
pub(super) const KNOCK: u64 = 1 << 63;

/// Nothing has been heard from the host since a request left.
pub(super) struct Silence {
    /// When to knock, or after that when to give up.
    until: Duration,
    knock: Option<Knock>,
}

impl Connector {
    pub(super) fn await_answer(&mut self, token: u64) {
        self.extend_silence(token, Knock::AFTER, None);
    }

    fn extend_silence(&mut self, token: u64, time: Duration, knock: Option<Knock>) {
        let until = self.now().saturating_add(time);
        if let Some(attempt) = self.attempts.get_mut(&token) {
            attempt.silence = Some(Silence { until, knock });
            self.wake_by(Some(until));
        }
    }

    pub(super) fn on_knock(&mut self, event: &cm::Event) {
        if let Some(attempt) = self.attempts.get_mut(&(event.token & !KNOCK)) {
            let answered = |knock: &Knock| knock.advance(&event.kind);
            (attempt.silence).take_if(|silence| silence.knock.as_ref().is_some_and(answered));
        }
    }

    pub(super) fn judge_silences(&mut self, now: Duration) {
        let silent = self.attempts.iter().filter_map(|(&token, attempt)| {
            let Silence { until, knock } = attempt.silence.as_ref()?;
            Some((token, attempt.address, *until, knock.is_some()))
        });
        for (token, address, until, knocked) in silent.collect::<Vec<_>>() {
            if until > now {
                self.wake_by(Some(until));
            } else if knocked {
                let text = "the peer's RDMA device does not answer";
                let cause = Error::new(ErrorKind::Unreachable, text);
                self.feed(address, Event::Fatal(cause), None);
            } else {
                let (local, peer) = (self.address.into(), address.into());
                let knock = Knock::start(&self.channel, token | KNOCK, local, peer).ok();
                let patience = self.settings.timeouts.connect.max(Knock::AFTER);
                self.extend_silence(token, patience, knock);
            }
        }
    }
}
