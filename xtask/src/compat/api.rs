//! Compares the public Rust API of two revisions.
//!
//! Two tools are needed. cargo-semver-checks knows which additions break a program, but does not
//! look at types or at what is re-exported from another crate; cargo-public-api does.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::Both;
use crate::{cache, workspace};

const TOOLS: [&str; 2] = ["cargo-public-api@0.52.0", "cargo-semver-checks@0.51.0"];

pub(super) fn compare(trees: &Both<Shell>) -> Result<()> {
    let sh = &trees.new;
    let tools = cache::entry(&TOOLS.join("-"), |root| {
        Ok(cmd!(
            sh,
            "cargo install --locked --debug --root {root} {TOOLS...}"
        )
        .run()?)
    })?;
    let (listing, rules) = (
        tools.join("bin/cargo-public-api"),
        tools.join("bin/cargo-semver-checks"),
    );
    let mut broken = Vec::new();
    for package in workspace::published(&trees.old)? {
        if !package.has_library {
            continue;
        }
        let Both { old, new } = trees.map(|sh| describe(sh, &package.name))?;
        let kept = cmd!(
            sh,
            "{listing} diff --deny removed --deny changed {old} {new}"
        )
        .run();
        let harmless = cmd!(sh, "{rules} semver-checks --release-type minor")
            .args([
                "--baseline-rustdoc".into(),
                old,
                "--current-rustdoc".into(),
                new,
            ])
            .run();
        if kept.and(harmless).is_err() {
            broken.push(package.name);
        }
    }
    ensure!(broken.is_empty(), "changed: {}", broken.join(", "));
    Ok(())
}

/// Writes the API of a package as rustdoc's JSON, an output that is not stable yet.
fn describe(sh: &Shell, package: &str) -> Result<PathBuf> {
    let folder = crate::target_dir(sh).join("api");
    cmd!(
        sh,
        "cargo rustdoc --lib --all-features --package {package} --target-dir {folder}"
    )
    .args(["--", "-Zunstable-options", "--output-format=json"])
    .env("RUSTC_BOOTSTRAP", "1")
    .run()?;
    Ok(folder.join(format!("doc/{}.json", package.replace('-', "_"))))
}
