//! The results as a Markdown table.

use super::outcome::{Outcome, Spread};
use super::rows::{Basis, Column, Goal, Measure, Row, Transport};

pub(super) const HEADING: &str = "\
| Transport | Measure | rxm | Provider | libfabric | UCX | Floor | rxm's ratio | Target | Provider ÷ libfabric |
|---|---|--:|--:|--:|--:|--:|---|---|---|";

pub(super) fn line(outcome: &Outcome, emulated: bool) -> String {
    use Column::{Floor, Libfabric, Provider, Ring, Rxm, Tokio, Ucx};
    let row = &outcome.row;
    let shown = |column| Some(figure(row.measure, outcome.best(&[column])?.median()));
    let mut cells = vec![transport(row, emulated).into(), row.title()];
    cells.extend([Rxm, Provider, Libfabric, Ucx, Floor].map(|it| shown(it).unwrap_or_default()));
    let basis = match row.basis {
        Basis::BestPeer => "the best peer".into(),
        Basis::BestPeerAboveFloor => "the best peer, above the floor".into(),
        Basis::Only(Floor) => "the floor".into(),
        Basis::Only(Ring) => format!("the ring's {}", shown(Ring).unwrap_or_default()),
        Basis::Only(Tokio) => format!("Tokio's {}", shown(Tokio).unwrap_or_default()),
        Basis::Only(other) => format!("{} without", shown(other).unwrap_or_default()),
    };
    let ours = compare(outcome, Rxm, row.basis, row.goal);
    cells.extend(ours.map_or_else(Default::default, |(ratio, verdict)| {
        [format!("{ratio} of {basis}"), verdict]
    }));
    let provider = compare(outcome, Provider, Basis::Only(Libfabric), row.provider_goal);
    cells.push(provider.map_or_else(String::new, |(ratio, verdict)| {
        format!("{ratio} {verdict}").trim_end().into()
    }));
    format!("| {} |", cells.join(" | "))
}

pub(super) fn transport(row: &Row, emulated: bool) -> &'static str {
    match row.transport {
        Transport::Shm => "shared memory",
        Transport::Tcp => "TCP",
        Transport::Ring if emulated => "ring endpoint (Soft-RoCE)",
        Transport::Ring => "ring endpoint",
        Transport::Verbs | Transport::Writes if !emulated => "verbs",
        Transport::Verbs | Transport::Writes if row.measure == Measure::Instructions => {
            "verbs (Soft-RoCE)"
        }
        Transport::Verbs | Transport::Writes => "verbs (emulated)",
    }
}

/// The ratio with its spread, and the goal with its verdict.
fn compare(
    outcome: &Outcome,
    column: Column,
    basis: Basis,
    goal: Goal,
) -> Option<(String, String)> {
    let ratio = outcome.ratio(column, basis)?;
    let shown = match outcome.row.measure {
        Measure::Instructions => format!("{:.2}×", ratio.median),
        _ => with_spread(ratio),
    };
    let wanted = match goal {
        Goal::Median(most) if outcome.row.measure.lower_is_better() => format!("≤ {most}"),
        Goal::Median(least) => format!("≥ {least}"),
        Goal::WithinSpread | Goal::None => "no worse".into(),
    };
    let verdict = match outcome.meets(goal, ratio) {
        Some(true) => format!("{wanted}: met"),
        Some(false) => format!("{wanted}: **missed**"),
        None => String::new(),
    };
    Some((shown, verdict))
}

pub(super) fn with_spread(ratio: Spread) -> String {
    let [low, median, high] = [ratio.low, ratio.median, ratio.high].map(|ratio| match ratio {
        ..10.0 => format!("{ratio:.2}"),
        _ => format!("{ratio:.1}"),
    });
    format!("{median}× ({low}–{high})")
}

/// One message's `cost`, in seconds or instructions, as the measure is usually given.
pub(super) fn figure(measure: Measure, cost: f64) -> String {
    let (value, units): (f64, &[&str]) = match measure {
        Measure::Instructions => return format!("{cost:.0}"),
        Measure::Latency | Measure::RoundTrip => (cost * 1e9, &[" ns", " µs", " ms"]),
        Measure::Rate | Measure::InjectRate | Measure::Requests(_) => {
            (cost.recip(), &["/s", " k/s", " M/s"])
        }
        Measure::Bandwidth => (
            measure.workload().1 as f64 / cost / 1e6,
            &[" MB/s", " GB/s"],
        ),
    };
    let step = ((value.log10() / 3.0) as usize).min(units.len() - 1);
    let value = value / 1000f64.powi(step as i32);
    let decimals = 2usize.saturating_sub(value.log10() as usize);
    format!("{value:.decimals$}{}", units[step])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits_and_a_fitting_unit() {
        assert_eq!(figure(Measure::Latency, 123.4e-9), "123 ns");
        assert_eq!(figure(Measure::Latency, 5.678e-6), "5.68 µs");
        assert_eq!(figure(Measure::Rate, 25e-9), "40.0 M/s");
        assert_eq!(figure(Measure::Bandwidth, 1e-4), "10.5 GB/s");
        assert_eq!(figure(Measure::Instructions, 2950.4), "2950");
    }
}
