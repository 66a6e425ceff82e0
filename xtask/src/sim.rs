//! `cargo xtask sim`: the simulator, optimised but with every assertion on.

use std::ffi::OsString;

use anyhow::Result;
use xshell::cmd;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// The simulator's own arguments
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let sh = crate::shell()?;
    let simulator = cmd!(sh, "cargo run --profile checked --package rxm-sim --");
    Ok(simulator.args(&options.arguments).quiet().run()?)
}
