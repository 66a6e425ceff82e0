//! `cargo xtask faults`: the same faults for rxm and for libfabric, and a table of what came of them.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::{install, soak};

/// A hang guard for the guest.
const LIMIT: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// The benchmark's own arguments
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let (sh, program) = (crate::shell()?, soak::build("rxm-faults")?);
    if options.arguments.contains(&"--verbs".into()) {
        let command = [&[program.into()], &options.arguments[..]].concat();
        let status = soak::guest_without_a_network(LIMIT)?.run(&command)?;
        ensure!(status == 0, "the benchmark ended with status {status}");
        return Ok(());
    }
    let benchmark = cmd!(sh, "{program}").args(&options.arguments);
    Ok(benchmark.envs(install::conda_variable()).quiet().run()?)
}
