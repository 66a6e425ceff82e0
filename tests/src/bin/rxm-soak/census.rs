//! What settled workers hold, and what they have done.

use std::fmt;

use rxm_tests::{Line, Usage};

use crate::conductor::VETERAN;

/// Room for a connection that lost a tie-break and is still closing, with each other worker.
const SPARE_DESCRIPTORS: usize = 5;
/// Room for those connections, and for the buffers that a neighbour has lent lately.
const SPARE_MAPPINGS: usize = 64;
/// The endpoint keeps up to 16 MiB of spare buffers, and queues that grew under load.
const SPARE_HEAP: usize = 20 << 20;

const TOTALS: [&str; 6] = [
    "messages",
    "bytes",
    "remote_operations",
    "failed_operations",
    "connections",
    "resets",
];

#[derive(Clone, Copy, Debug)]
struct Holdings {
    usage: Usage,
    heap: usize,
}

#[derive(Default)]
pub(crate) struct Census {
    /// What the veteran held before any traffic, and at the latest count.
    veteran: Option<[Holdings; 2]>,
    totals: [u64; TOTALS.len()],
}

impl Census {
    pub(crate) fn total(&self, name: &str) -> u64 {
        let index = TOTALS.iter().position(|&total| total == name);
        self.totals[index.expect("one of the totals")]
    }

    /// Adds a worker's report. All workers are alike, so none may hold much more than the
    /// veteran did at first.
    pub(crate) fn take(&mut self, worker: usize, report: &Line, usage: Usage) {
        for (total, name) in self.totals.iter_mut().zip(TOTALS) {
            *total += report.get::<u64>(name);
        }
        let now = Holdings {
            usage,
            heap: report.get("heap"),
        };
        if worker == VETERAN {
            self.veteran.get_or_insert([now; 2])[1] = now;
        }
        if let Some([first, _]) = self.veteran {
            let leaks = usage.descriptors > first.usage.descriptors + SPARE_DESCRIPTORS
                || usage.shared_mappings > first.usage.shared_mappings + SPARE_MAPPINGS
                || now.heap > first.heap + SPARE_HEAP;
            assert!(
                !leaks,
                "leak: worker {worker} holds {now:?}, up from {first:?}"
            );
        }
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (total, name) in self.totals.iter().zip(TOTALS) {
            write!(f, "{total} {}, ", name.replace('_', " "))?;
        }
        let [first, last] = self.veteran.expect("there was a count");
        write!(
            f,
            "and the oldest worker went from {} to {} descriptors and from {} to {} KiB of heap",
            first.usage.descriptors,
            last.usage.descriptors,
            first.heap >> 10,
            last.heap >> 10,
        )
    }
}
