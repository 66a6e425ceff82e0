//! The headline rows as an SVG chart: a panel of bars for each, a line of panels per transport.

use super::outcome::Outcome;
use super::rows::{Column, Measure, Transport};
use super::table;

const PANEL_WIDTH: usize = 290;
const PANEL_HEIGHT: usize = 150;
const MARGIN: usize = 16;
const NAME_WIDTH: usize = 84;
const LONGEST_BAR: f64 = 125.0;
const BAR_PITCH: usize = 19;

const BARS: [(Column, &str, &str); 5] = [
    (Column::Rxm, "rxm", "#c2410c"),
    (Column::Provider, "rxm provider", "#f0a070"),
    (Column::Libfabric, "libfabric", "#475569"),
    (Column::Ucx, "UCX", "#8391a5"),
    (Column::Floor, "floor", "#d0d7e0"),
];

/// An emulated latency says little about a card, so verbs show instructions in its place.
fn is_headline(outcome: &Outcome) -> bool {
    let row = &outcome.row;
    let first = match row.transport {
        Transport::Verbs => Measure::Instructions,
        Transport::Ring | Transport::Writes => return false,
        _ => Measure::Latency,
    };
    row.condition.is_none() && [first, Measure::Rate, Measure::Bandwidth].contains(&row.measure)
}

pub(super) fn draw(outcomes: &[Outcome], emulated: bool) -> String {
    let headlines: Vec<&Outcome> = outcomes.iter().filter(|it| is_headline(it)).collect();
    let lines: Vec<_> = (headlines.chunk_by(|a, b| a.row.transport == b.row.transport)).collect();
    let (width, height) = (
        3 * PANEL_WIDTH + 2 * MARGIN,
        lines.len() * PANEL_HEIGHT + MARGIN,
    );
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='#1e293b'>\n\
         <title>rxm beside libfabric, UCX and the machine's floor</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n"
    );
    for (down, line) in lines.iter().enumerate() {
        for (across, outcome) in line.iter().enumerate() {
            let (x, y) = (MARGIN + across * PANEL_WIDTH, MARGIN + down * PANEL_HEIGHT);
            let panel = panel(outcome, emulated);
            svg += &format!("<g transform='translate({x} {y})'>\n{panel}</g>\n");
        }
    }
    svg + "</svg>\n"
}

fn panel(outcome: &Outcome, emulated: bool) -> String {
    let row = &outcome.row;
    let (better, length): (_, fn(f64) -> f64) = match row.measure.lower_is_better() {
        true => ("shorter", |cost| cost),
        false => ("longer", f64::recip),
    };
    let (transport, title) = (table::transport(row, emulated), row.title());
    let mut svg = format!(
        "<text y='12' font-weight='bold'>{transport}: {title}</text>\n\
         <text y='27' font-size='11' fill='#64748b'>{better} is better</text>\n"
    );
    let bar = |&(column, name, colour)| Some((name, colour, outcome.best(&[column])?.median()));
    let bars: Vec<_> = BARS.iter().filter_map(bar).collect();
    let longest = bars.iter().map(|bar| length(bar.2)).fold(0.0, f64::max);
    for (index, (name, colour, cost)) in bars.into_iter().enumerate() {
        let (top, width) = (35 + index * BAR_PITCH, LONGEST_BAR * length(cost) / longest);
        let (baseline, end) = (top + 12, NAME_WIDTH as f64 + width + 5.0);
        let figure = table::figure(row.measure, cost);
        svg += &format!(
            "<text y='{baseline}'>{name}</text>\
             <rect x='{NAME_WIDTH}' y='{top}' width='{width:.1}' height='15' fill='{colour}'/>\
             <text x='{end:.1}' y='{baseline}'>{figure}</text>\n"
        );
    }
    svg
}
