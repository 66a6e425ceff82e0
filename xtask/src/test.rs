//! `cargo xtask test`: every check that CI runs. Nothing is retried.

use std::time::Instant;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::install;
use crate::suites::{self, Place, Suite};

/// All tests share one build: optimised enough for an emulated guest, and quick to compile.
const BUILD: [&str; 3] = ["--all-features", "--profile", "suite"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// First install the packages that are missing (as root, or through sudo)
    #[arg(long)]
    install: bool,
    /// Check only this package
    #[arg(short, long = "package", value_name = "NAME")]
    packages: Vec<String>,
    /// Of the host and rxe suites, run only those with this text in their path
    #[arg(long, value_name = "TEXT")]
    suite: Option<String>,
    /// The steps to run; all of them if none is named
    #[arg(value_name = "STEP")]
    steps: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Step {
    /// rustfmt
    Fmt,
    /// clippy on all targets and features, with warnings denied
    Clippy,
    /// The tests and doctests that plain `cargo test` runs
    Tests,
    /// The ignored tests of each tests/host*.rs, on this host
    Host,
    /// The ignored tests of each tests/rxe*.rs, in a Soft-RoCE guest; of rxe_pair*.rs, in two
    Rxe,
}

impl Options {
    fn wants(&self, step: Step) -> bool {
        self.steps.is_empty() || self.steps.contains(&step)
    }

    fn wants_suite(&self, suite: &Suite) -> bool {
        let step = match suite.place {
            Place::Host => Step::Host,
            Place::SoftRoce | Place::Pair => Step::Rxe,
        };
        self.wants(step) && suite.name.contains(self.suite.as_deref().unwrap_or(""))
    }

    /// Cargo's arguments for the chosen packages.
    fn scope(&self) -> Vec<String> {
        if self.packages.is_empty() {
            return vec!["--workspace".to_owned()];
        }
        let argument = |name| format!("--package={name}");
        self.packages.iter().map(argument).collect()
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let sh = &crate::shell()?;
    let mut report = Report::default();
    if !options.install || report.step("install", || install::everything(sh)).is_some() {
        lint(sh, options, &mut report);
        test(sh, options, &mut report);
    }
    report.finish()
}

fn lint(sh: &Shell, options: &Options, report: &mut Report) {
    if options.wants(Step::Fmt) {
        report.step("fmt", || Ok(cmd!(sh, "cargo fmt --all --check").run()?));
    }
    if options.wants(Step::Clippy) {
        let clippy = cmd!(sh, "cargo clippy --all-targets --all-features").args(options.scope());
        report.step("clippy", || Ok(clippy.args(["--", "-Dwarnings"]).run()?));
    }
}

fn test(sh: &Shell, options: &Options, report: &mut Report) {
    let wants_suites = options.wants(Step::Host) || options.wants(Step::Rxe);
    if !wants_suites && !options.wants(Step::Tests) {
        return;
    }
    let cargo_test = || cmd!(sh, "cargo test {BUILD...}").args(options.scope());
    let Some(suites) = report.step("build", || {
        let build = cargo_test().args(["--no-run", "--message-format=json-render-diagnostics"]);
        let mut suites = suites::discover(sh, &build.read()?)?;
        suites.retain(|suite| options.wants_suite(suite));
        let asked = options.suite.is_some() || (wants_suites && !options.steps.is_empty());
        ensure!(!asked || !suites.is_empty(), "no suite fits the request");
        Ok(suites)
    }) else {
        return;
    };
    if options.wants(Step::Tests) {
        report.step("tests", || Ok(cargo_test().arg("--no-fail-fast").run()?));
    }
    for place in [Place::Host, Place::SoftRoce, Place::Pair] {
        for suite in suites.iter().filter(|suite| suite.place == place) {
            report.step(&suite.name, || suite.run(sh));
        }
    }
    if wants_suites {
        install::warn_without_conda();
    }
}

/// The outcome and time of each step. A failed step does not hide the ones after it.
#[derive(Default)]
struct Report {
    lines: Vec<String>,
    seconds: f64,
    failed: Vec<String>,
}

impl Report {
    fn step<T>(&mut self, name: &str, work: impl FnOnce() -> Result<T>) -> Option<T> {
        eprintln!("\n==== {name}");
        let start = Instant::now();
        let result = work();
        let seconds = start.elapsed().as_secs_f64();
        if let Err(error) = &result {
            eprintln!("xtask: {error:#}");
            self.failed.push(name.to_owned());
        }
        let outcome = if result.is_ok() { "ok" } else { "FAILED" };
        let line = format!("{seconds:7.1} s  {outcome:6}  {name}");
        eprintln!("{line}");
        self.lines.push(line);
        self.seconds += seconds;
        result.ok()
    }

    fn finish(self) -> Result<()> {
        eprintln!(
            "\n{}\n{:7.1} s  in all",
            self.lines.join("\n"),
            self.seconds
        );
        ensure!(self.failed.is_empty(), "failed: {}", self.failed.join(", "));
        Ok(())
    }
}
