//! `cargo xtask fuzz`: the targets of `fuzz/` under libFuzzer, on the stable compiler.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::{artifacts, install};

/// Has LLVM count the edges and comparisons that libFuzzer steers by.
const INSTRUMENTATION: &str = "--cfg fuzzing -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

/// A minute for one input is a hang, even on a loaded machine.
const LIMITS: [&str; 2] = ["-timeout=60", "-rss_limit_mb=1024"];
/// Long inputs are tried from the start, since a conversation needs them to get anywhere.
const LENGTHS: [&str; 2] = ["-max_len=1024", "-len_control=0"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long each target runs
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Run the targets on this input only, such as one that an earlier run saved
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// The targets to run; all of them if none is named
    #[arg(value_name = "TARGET")]
    targets: Vec<Target>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Target {
    /// Every parser of bytes from a peer or the kernel
    Parsers,
    /// Every parser of text: the command's arguments, the provider's names and settings, and sysfs
    Text,
    /// An endpoint on the simulated transport, whose peer may say anything
    Endpoint,
    /// An endpoint on loopback TCP, whose peer may write anything
    Tcp,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let sh = &crate::shell()?;
    let replay = options
        .replay
        .as_ref()
        .map(std::path::absolute)
        .transpose()?;
    let program = build(sh)?;
    // libFuzzer ends the process without running destructors, so the files are ours to remove.
    let scratch = tempfile::tempdir()?;
    let targets = if options.targets.is_empty() {
        Target::value_variants()
    } else {
        &options.targets
    };
    for target in targets {
        let name = format!("{target:?}").to_lowercase();
        eprintln!("\n==== {name}");
        let corpus = sh.create_dir(format!("target/fuzz/corpus/{name}"))?;
        let seconds = options.seconds.to_string();
        cmd!(
            sh,
            "{program} {LIMITS...} -max_total_time={seconds} -artifact_prefix=target/fuzz/{name}-"
        )
        .args(LENGTHS)
        .arg("-dict=fuzz/words.dict")
        .arg(replay.as_ref().unwrap_or(&corpus))
        .env("RXM_FUZZ_TARGET", &name)
        .env("TMPDIR", scratch.path())
        .quiet()
        .run()
        .with_context(|| format!("{name} found a fault; its input is in target/fuzz"))?;
    }
    Ok(())
}

fn build(sh: &Shell) -> Result<PathBuf> {
    ensure!(
        install::has_program("c++"),
        "libFuzzer is built with a C++ compiler; install g++"
    );
    // Naming the target keeps the flags away from build scripts, which have no libFuzzer.
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    let build = cmd!(
        sh,
        "cargo build --profile checked --package rxm-fuzz --target {host}"
    );
    let built = artifacts::build(build.env("RUSTFLAGS", INSTRUMENTATION))?;
    artifacts::program(&built, "rxm-fuzz")
}
