//! Timed rows: every contestant's two processes stay alive, and the pairs take short turns.

use std::time::Duration;

use anyhow::{Context, Result};

use super::contestants::Contestant;
use super::outcome::Series;
use super::process::{Answer, Process};
use super::rows::{Measure, Row};

/// How much to measure.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    /// How often the processes are started afresh, since each start lays memory out differently.
    pub(super) lives: usize,
    /// The turns that each pair takes in one life.
    pub(super) rounds: usize,
    pub(super) turn: Duration,
}

struct Pair {
    sides: [Process; 2],
    measure: Measure,
    /// The messages in one turn.
    count: u64,
}

impl Pair {
    fn start(contestant: &Contestant, row: &Row, host: &str) -> Result<Self> {
        let (measure, [one, other]) = (row.measure, two_cpus()?);
        // A service has several threads, so its two sides share both CPUs.
        let lists = match row.api {
            Some(_) => [(); 2].map(|()| format!("{one},{other}")),
            None => [one, other].map(|cpu| cpu.to_string()),
        };
        let pinned = |cpus: String| ["taskset".into(), "--cpu-list".into(), cpus];
        let [first, second] = lists.map(|cpus| Process::start(contestant, host, &pinned(cpus)));
        let (mut leader, mut follower) = (first?, second?);
        let addresses = [leader.hear()?, follower.hear()?];
        leader.say(&format!("lead {}", addresses[1]))?;
        follower.say(&format!("follow {}", addresses[0]))?;
        let mut pair = Self {
            sides: [leader, follower],
            measure,
            count: measure.workload().2,
        };
        if let Some(condition) = contestant.condition {
            pair.obey(condition.order())?;
        }
        Ok(pair)
    }

    fn obey(&mut self, order: &str) -> Result<Answer> {
        let [leader, follower] = &mut self.sides;
        follower.say(order)?;
        leader.say(order)?;
        let (mut answer, other) = (leader.answer()?, follower.answer()?);
        answer.allocations = answer
            .allocations
            .zip(other.allocations)
            .map(|(a, b)| a + b);
        Ok(answer)
    }

    fn take_turn(&mut self) -> Result<Answer> {
        let (test, size, window) = self.measure.workload();
        self.obey(&format!("{test} {size} {window} {}", self.count))
    }

    /// Connects, warms up, and finds the count that fills a turn.
    fn calibrate(&mut self, turn: Duration) -> Result<()> {
        self.take_turn()?;
        let mut long_enough = 0;
        // Twice, so that one interruption does not pass for a full turn.
        while long_enough < 2 {
            let share = turn.div_duration_f64(self.take_turn()?.time);
            self.count *= share.clamp(1.0, 32.0).round() as u64;
            long_enough += usize::from(share < 1.5);
        }
        Ok(())
    }

    fn record_turn(&mut self, series: &mut Series) -> Result<()> {
        let answer = self.take_turn()?;
        let one_way = if self.measure == Measure::Latency {
            2
        } else {
            1
        };
        let messages = (self.count * one_way) as f64;
        series.costs.push(answer.time.as_secs_f64() / messages);
        series.allocations.extend(answer.allocations);
        Ok(())
    }
}

/// Adds to each contestant's series.
pub(super) fn measure(
    row: &Row,
    contestants: &[Contestant],
    host: &str,
    effort: Effort,
    series: &mut [Series],
) -> Result<()> {
    for _ in 0..effort.lives {
        let mut pairs = Vec::new();
        for contestant in contestants {
            let mut pair = Pair::start(contestant, row, host)?;
            pair.calibrate(effort.turn)?;
            pairs.push(pair);
        }
        for round in 0..effort.rounds {
            // A different pair goes first each time.
            for index in (0..pairs.len()).cycle().skip(round).take(pairs.len()) {
                pairs[index].record_turn(&mut series[index])?;
            }
        }
    }
    Ok(())
}

/// The first two that this process may use, so `taskset` on xtask chooses them.
fn two_cpus() -> Result<[usize; 2]> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut lines = status.lines();
    let list = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    list.and_then(first_two).context("timing needs two CPUs")
}

fn first_two(list: &str) -> Option<[usize; 2]> {
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    let mut cpus = ranges.flatten();
    Some([cpus.next()?, cpus.next()?])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_two_cpus_come_from_any_list() {
        assert_eq!(super::first_two("\t0-63"), Some([0, 1]));
        assert_eq!(super::first_two("3,8-9"), Some([3, 8]));
        assert_eq!(super::first_two("5"), None);
    }
}
