//! Counted rows: user-space instructions under callgrind, which the machine's load cannot change.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::contestants::Contestant;
use super::outcome::Series;
use super::process::Process;
use super::rows::Row;

/// Enough for work that is done once in many messages to count at its share.
const STEPS: u32 = 256;
const ROUNDS: usize = 2;

/// Adds to the series, and leaves the last round's profile in `folder` for `callgrind_annotate`.
pub(super) fn measure(
    row: &Row,
    contestant: &Contestant,
    host: &str,
    folder: &Path,
    series: &mut Series,
) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let callgrind = [
        "valgrind",
        "--quiet",
        "--tool=callgrind",
        "--vgdb=no",
        "--read-inline-info=no",
        // Start-up takes minutes in an emulator otherwise. Only there can rxm's contestant ask.
        match cfg!(target_arch = "x86_64") {
            true => "--instr-atstart=no",
            false => "--instr-atstart=yes",
        },
        "--collect-atstart=no",
        "--toggle-collect=*counted_po*",
        "--dump-after=steps",
        "--dump-after=*_contestant::tests::steps*",
        &format!("--callgrind-out-file={}/profile", scratch.path().display()),
    ];
    let mut process = Process::start(contestant, host, &callgrind.map(String::from))?;
    let address = process.hear()?;
    process.say(&format!("lead {address}"))?;
    let (test, size, window) = row.measure.workload();
    let steps = format!("{test} {size} {window} {STEPS}");
    let mut obey = |order: &str| process.say(order).and_then(|()| process.answer());
    if let Some(condition) = contestant.condition {
        obey(condition.order())?;
    }
    // This connects and warms up.
    obey(&steps)?;
    obey("instrument 0 0 0")?;
    let mut profile = String::new();
    for _ in 0..ROUNDS {
        series.allocations.extend(obey(&steps)?.allocations);
        profile = newest_dump(scratch.path())?;
        series.costs.push(total(&profile)? / f64::from(STEPS));
    }
    // callgrind_annotate misreads the calls that were still open at the dump.
    let profile = profile.replace("\ncalls=0 ", "\ncalls=1 ");
    let name = format!("{}.{:?}.callgrind", row.name(), contestant.column);
    Ok(fs::write(folder.join(name.to_lowercase()), profile)?)
}

/// The newest of the profiles, which are numbered.
fn newest_dump(folder: &Path) -> Result<String> {
    let newest = fs::read_dir(folder)?.flatten().map(|it| it.path()).max();
    Ok(fs::read_to_string(
        newest.context("callgrind left no profile")?,
    )?)
}

fn total(profile: &str) -> Result<f64> {
    let total = profile
        .lines()
        .find_map(|line| line.strip_prefix("totals: "));
    let total: f64 = total.context("the profile has no total")?.parse()?;
    ensure!(total > 0.0, "callgrind did not find the counted functions");
    Ok(total)
}
