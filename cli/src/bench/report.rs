//! Printing what was measured.

use std::time::Duration;

use serde_json::json;

use super::plan::{Test, Trial};
use crate::fault::Result;
use crate::output;
use crate::quantity::show_size;

pub(super) struct Measurement {
    pub(super) trial: Trial,
    pub(super) transport: &'static str,
    pub(super) count: u64,
    pub(super) time: Duration,
}

pub(super) fn print_heading() -> Result<()> {
    print_row(["test", "transport", "size", "result", ""])
}

fn print_row([test, transport, size, value, unit]: [&str; 5]) -> Result<()> {
    let row = format!("{test:10} {transport:10} {size:>9} {value:>12} {unit}");
    output::line(row.trim_end())
}

impl Measurement {
    /// The figure, its JSON key and its unit.
    fn figure(&self) -> (f64, &'static str, &'static str) {
        let per_second = self.count as f64 / self.time.as_secs_f64();
        match self.trial.test {
            Test::Latency => (1e6 / per_second / 2.0, "latency_us", "µs one way"),
            Test::Rate => (per_second, "messages_per_s", "messages/s"),
            Test::Atomic => (per_second, "messages_per_s", "operations/s"),
            Test::Bandwidth | Test::Read | Test::Write => {
                let megabytes = self.trial.size as f64 / 1e6;
                (per_second * megabytes, "mb_per_s", "MB/s")
            }
        }
    }

    pub(super) fn print(&self, json: bool) -> Result<()> {
        let (value, key, unit) = self.figure();
        let (test, transport, size) = (self.trial.test.name(), self.transport, self.trial.size);
        if json {
            let object = json!({"test": test, "transport": transport, "size": size, key: value});
            return output::line(object);
        }
        let decimals = if value < 1000.0 { 2 } else { 0 };
        let (size, value) = (show_size(size as u64), format!("{value:.decimals$}"));
        print_row([&test, transport, &size, &value, unit])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latency_is_one_way_and_a_megabyte_is_a_million_bytes() {
        let figure = |test| {
            let measurement = Measurement {
                trial: Trial { test, size: 4000 },
                transport: "tcp",
                count: 1000,
                time: Duration::from_secs(2),
            };
            measurement.figure().0
        };
        let tests = [Test::Latency, Test::Rate, Test::Bandwidth];
        assert_eq!(tests.map(figure), [1000.0, 500.0, 2.0]);
    }
}
