//! Checks the workspace on the oldest Rust that it supports, and for other machines.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{cache, install};

const OLDEST_RUST: &str = env!("CARGO_PKG_RUST_VERSION");
const ARM: &str = "aarch64-unknown-linux-gnu";
const WITHOUT_STD: &str = "thumbv7em-none-eabi";

/// Installs that compiler beside the user's own: from conda-forge with micromamba, else by rustup.
pub(crate) fn install(sh: &Shell) -> Result<()> {
    if !install::has_program("micromamba") {
        let add = cmd!(
            sh,
            "rustup toolchain install {OLDEST_RUST} --no-self-update"
        );
        let parts = ["--profile=minimal", "--component=rust-src", "--target", ARM];
        // A distribution's Rust comes without rustup, and every other step can still run.
        if let Err(error) = add.args(parts).run() {
            eprintln!("xtask: going on without Rust {OLDEST_RUST}: {error}");
        }
        return Ok(());
    }
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    let parts = ["", "-src", &format!("-std-{host}"), &format!("-std-{ARM}")];
    let packages = parts.map(|part| format!("rust{part}={OLDEST_RUST}"));
    cache::entry(&cache_entry(), |prefix| {
        // The only dependency left out is a C compiler, and the system has one.
        let create = install::conda_create(sh, prefix).arg("--no-deps");
        Ok(create.args(packages).run()?)
    })
    .map(drop)
}

fn cache_entry() -> String {
    format!("rust-{OLDEST_RUST}")
}

fn toolchain(sh: &Shell) -> Result<PathBuf> {
    if let Some(prefix) = cache::find(&cache_entry()) {
        return Ok(prefix);
    }
    let sysroot = cmd!(sh, "rustup run {OLDEST_RUST} rustc --print sysroot").read();
    Ok(sysroot
        .with_context(|| {
            format!("Rust {OLDEST_RUST} is missing; --install gets it with micromamba or rustup")
        })?
        .into())
}

/// Why [`check`] cannot run, if it cannot.
pub(crate) fn obstacle(sh: &Shell) -> Option<anyhow::Error> {
    toolchain(sh).err()
}

pub(crate) fn check(sh: &Shell) -> Result<()> {
    let programs = toolchain(sh)?.join("bin");
    let cargo = programs.join("cargo");
    let _compiler = sh.push_env("RUSTC", programs.join("rustc"));
    let _apart = sh.push_env("CARGO_TARGET_DIR", crate::target_dir(sh).join("portable"));
    cmd!(
        sh,
        "{cargo} check --workspace --all-features --target {ARM}"
    )
    // Only `ring` has C, and a check links nothing, so no cross compiler has to be there.
    .envs(["CC", "AR"].map(|tool| (format!("{tool}_{ARM}"), "true")))
    .run()?;
    let without_c = ["--no-default-features", "--edges=no-dev", "--prefix=none"];
    let tree = cmd!(sh, "{cargo} tree -p rxm-cli -p rxm-provider {without_c...}").read()?;
    let needs_c = tree.lines().any(|line| line.starts_with("cc "));
    ensure!(!needs_c, "a build without default features compiles C");
    // conda-forge has no `core` for a bare target, so it is built from source.
    cmd!(
        sh,
        "{cargo} build --package rxm-wire -Zbuild-std=core --target {WITHOUT_STD}"
    )
    .env("RUSTC_BOOTSTRAP", "1")
    .run()?;
    Ok(())
}
