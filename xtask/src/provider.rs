//! `cargo xtask provider`: the libfabric provider, under the name that libfabric looks for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The Cargo profile to build with
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: String,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let folder = build(&crate::shell()?, &options.profile)?;
    println!("export FI_PROVIDER_PATH={}", folder.display());
    Ok(())
}

/// Builds the provider, and returns the folder that `FI_PROVIDER_PATH` must name.
pub(crate) fn build(sh: &Shell, profile: &str) -> Result<PathBuf> {
    let built = compile(sh, profile)?;
    let target = built.ancestors().nth(2).context("no target folder")?;
    let folder = target.join("provider");
    install(&built, &folder)?;
    Ok(folder)
}

/// Builds the library, and returns it under Cargo's name for it.
pub(crate) fn compile(sh: &Shell, profile: &str) -> Result<PathBuf> {
    // Cargo optimises across crates only if the shared library is all that it builds.
    let messages = cmd!(
        sh,
        "cargo rustc --package rxm-provider --lib --crate-type cdylib"
    )
    .args(["--profile", profile])
    .arg("--message-format=json-render-diagnostics")
    .read()?;
    let built = messages.lines().rev().find_map(shared_library);
    built.context("Cargo built no shared library")
}

/// Copies the library into `folder`, under the name that libfabric looks for.
pub(crate) fn install(built: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    // Writing over a library would crash the programs that have it loaded.
    let unfinished = folder.join("unfinished");
    fs::copy(built, &unfinished)?;
    fs::rename(unfinished, folder.join("librxmrs-fi.so"))?;
    Ok(())
}

fn shared_library(message: &str) -> Option<PathBuf> {
    let message: Value = serde_json::from_str(message).ok()?;
    let file = message["filenames"][0].as_str()?;
    file.ends_with("librxmrs_fi.so").then(|| file.into())
}
