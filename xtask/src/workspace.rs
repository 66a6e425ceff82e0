//! The packages that a workspace publishes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) folder: PathBuf,
    /// Rust programs can depend on it.
    pub(crate) has_library: bool,
}

/// Those of the workspace in which `sh` stands.
pub(crate) fn published(sh: &Shell) -> Result<Vec<Package>> {
    let metadata = cmd!(sh, "cargo metadata --no-deps --format-version 1").read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let published = packages.filter(|package| package["publish"].is_null());
    let described: Option<_> = published.map(describe).collect();
    described.context("Cargo described a package in an unknown way")
}

fn describe(package: &Value) -> Option<Package> {
    let mut targets = package["targets"].as_array()?.iter();
    let manifest = Path::new(package["manifest_path"].as_str()?);
    Some(Package {
        name: package["name"].as_str()?.to_owned(),
        version: package["version"].as_str()?.to_owned(),
        folder: manifest.parent()?.to_owned(),
        has_library: targets.any(|target| target["kind"][0] == "lib"),
    })
}
