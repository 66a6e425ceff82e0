//! `cargo xtask faults`: the same faults for rxm and for libfabric, and a table of what came of them.

use std::ffi::OsString;

use anyhow::Result;
use xshell::cmd;

use crate::{install, soak};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// The benchmark's own arguments
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let (sh, program) = (crate::shell()?, soak::build("rxm-faults")?);
    let benchmark = cmd!(sh, "{program}").args(&options.arguments);
    Ok(benchmark.envs(install::conda_variable()).quiet().run()?)
}
