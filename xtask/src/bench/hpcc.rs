//! `hpcc`'s ping-pong figures under Open MPI: do the provider's gains reach a program of others?

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::outcome::Spread;
use super::table::with_spread;

pub(super) const ROUNDS: usize = 9;

const EXAMPLE: &str = "/usr/share/doc/hpcc/examples/_hpccinf.txt";
const MPIRUN: &str = "300 mpirun.openmpi --allow-run-as-root -np 2 --mca oob_tcp_if_include lo \
    --mca pml cm --mca mtl ofi --mca btl self";

/// A provider, and the transport if it is ours. Open MPI 4.1 starts on neither libfabric's `shm`
/// nor its plain `tcp`.
const CONTESTANTS: [(&str, Option<&str>); 3] = [
    ("tcp;ofi_rxm", None),
    ("rxmrs", Some("tcp")),
    ("rxmrs", Some("shm")),
];

/// One run's averages.
#[derive(Clone, Copy, Debug, PartialEq)]
struct PingPong {
    microseconds: f64,
    gigabytes_per_second: f64,
}

/// Prints a table. `peers` is the prefix of the libfabric to use in place of the system's.
pub(super) fn run(sh: &Shell, folder: &Path, peers: Option<&Path>, rounds: usize) -> Result<()> {
    let example = sh.read_file(EXAMPLE);
    let input = small_input(&example.context("hpcc is missing; try `cargo xtask test --install`")?);
    let sh = sh.clone();
    let scratch = sh.create_temp_dir()?;
    sh.change_dir(scratch.path());
    sh.write_file("hpccinf.txt", input)?;
    sh.set_var("FI_PROVIDER_PATH", folder.with_file_name("provider"));
    sh.set_var("FI_RXMRS_IFACE", "lo");
    sh.set_var("FI_TCP_IFACE", "lo");
    let library = peers.map(|prefix| prefix.join("lib/libfabric.so.1"));

    let mut runs = CONTESTANTS.map(|_| Vec::new());
    for round in 0..rounds {
        // A different one goes first each time.
        for index in (0..runs.len()).cycle().skip(round).take(runs.len()) {
            let (provider, transport) = CONTESTANTS[index];
            let outcome = run_once(&sh, provider, transport, library.as_deref());
            runs[index].push(outcome.with_context(|| format!("hpcc on {provider}"))?);
        }
    }
    print_table(&runs);
    Ok(())
}

/// The example on two ranks, with a matrix so small that the other tests are soon over.
fn small_input(example: &str) -> String {
    let lines = example
        .lines()
        .map(|line| match line.split_whitespace().nth(1) {
            Some("Ps") => "1 Ps\n".to_owned(),
            Some("Ns") => "100 Ns\n".to_owned(),
            _ => format!("{line}\n"),
        });
    lines.collect()
}

fn run_once(
    sh: &Shell,
    provider: &str,
    transport: Option<&str>,
    library: Option<&Path>,
) -> Result<PingPong> {
    sh.remove_path("hpccoutf.txt")?;
    let preload = library.map(|file| ["-x".into(), format!("LD_PRELOAD={}", file.display())]);
    cmd!(sh, "timeout")
        .args(MPIRUN.split_whitespace())
        .args(["--mca", "mtl_ofi_provider_include", provider])
        .args(preload.into_iter().flatten())
        .arg("hpcc")
        .envs(transport.map(|name| ("FI_RXMRS_TRANSPORT", name)))
        .quiet()
        .run()?;
    parse(&sh.read_file("hpccoutf.txt")?)
}

fn parse(report: &str) -> Result<PingPong> {
    let number = |name: &str| {
        let mut lines = report.lines();
        let text = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        let number = text.and_then(|text| text.parse::<f64>().ok());
        number.with_context(|| format!("the report has no {name}"))
    };
    ensure!(number("Success")? == 1.0, "its own checks failed");
    Ok(PingPong {
        microseconds: number("AvgPingPongLatency_usec")?,
        gigabytes_per_second: number("AvgPingPongBandwidth_GBytes")?,
    })
}

/// Each figure of ours is divided, round by round, by that of libfabric's provider.
fn print_table(runs: &[Vec<PingPong>; CONTESTANTS.len()]) {
    let latencies = runs
        .each_ref()
        .map(|runs| Vec::from_iter(runs.iter().map(|it| it.microseconds)));
    let bandwidths = runs
        .each_ref()
        .map(|runs| Vec::from_iter(runs.iter().map(|it| it.gigabytes_per_second)));
    let median = |figures: &[f64]| Spread::of(figures.iter().copied()).median;
    let ratio = |ours: &[f64], theirs: &[f64]| {
        with_spread(Spread::of(ours.iter().zip(theirs).map(|(a, b)| a / b)))
    };
    println!(
        "| Provider | Latency | ÷ libfabric | Bandwidth | ÷ libfabric |\n|---|--:|---|--:|---|"
    );
    for (index, (provider, transport)) in CONTESTANTS.into_iter().enumerate() {
        let (latency, bandwidth) = (&latencies[index], &bandwidths[index]);
        let ratios = transport.map(|_| {
            [
                ratio(latency, &latencies[0]),
                ratio(bandwidth, &bandwidths[0]),
            ]
        });
        let [sooner, wider] = ratios.unwrap_or_default();
        let on = transport.map_or(String::new(), |name| format!(" on {name}"));
        let (latency, bandwidth) = (median(latency), median(bandwidth));
        println!(
            "| `{provider}`{on} | {latency:.2} µs | {sooner} | {bandwidth:.2} GB/s | {wider} |"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_successful_report_gives_figures() {
        let figures = "AvgPingPongLatency_usec=0.5\nAvgPingPongBandwidth_GBytes=9.25\n";
        let expected = PingPong {
            microseconds: 0.5,
            gigabytes_per_second: 9.25,
        };
        assert_eq!(parse(&format!("Success=1\n{figures}")).unwrap(), expected);
        assert!(parse(&format!("Success=0\n{figures}")).is_err());
        assert!(parse("Success=1\n").is_err());
    }
}
