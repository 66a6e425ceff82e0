//! The threads that sleep on a domain.

use std::sync::Arc;

use super::counting::Counts;
use super::wakeup::Wakeup;

/// What a sleeper waits for.
#[derive(Clone, Copy)]
pub(crate) enum Watch {
    Entry {
        queue: usize,
    },
    Change {
        counter: usize,
        from: Counts,
    },
    /// Work on any endpoint.
    Work,
}

#[derive(Default)]
pub(crate) struct Sleepers {
    pub(crate) asleep: Vec<(Arc<Wakeup>, Watch)>,
    pub(crate) spare_wakeups: Vec<Arc<Wakeup>>,
}

impl Sleepers {
    #[inline(always)]
    pub(crate) fn wake_all(&mut self) {
        if !self.asleep.is_empty() {
            self.set_all();
        }
    }

    #[cold]
    fn set_all(&mut self) {
        self.asleep.drain(..).for_each(|(wakeup, _)| wakeup.set());
    }

    /// Ends the sleep on `wakeup`, and says whether that had been set.
    pub(crate) fn end_sleep(&mut self, wakeup: &Arc<Wakeup>) -> bool {
        let place = self
            .asleep
            .iter()
            .position(|(other, _)| Arc::ptr_eq(other, wakeup));
        place.map(|place| self.asleep.swap_remove(place)).is_none() && wakeup.clear()
    }
}
