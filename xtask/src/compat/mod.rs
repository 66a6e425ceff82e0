//! `cargo xtask compat REV`: whatever worked with that revision still works with this checkout.

mod conversation;
mod programs;
mod surface;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::guest::Guest;
use crate::report::Report;

/// A hang guard for the guest.
const LIMIT: Duration = Duration::from_secs(1200);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The commit, tag or branch to stay compatible with
    #[arg(value_name = "REV")]
    revision: String,
    /// The Cargo profile to build both commands and providers with
    #[arg(long, value_name = "NAME", default_value = "suite")]
    profile: String,
}

/// The same thing from the earlier revision and from today's checkout.
pub(crate) struct Both<T> {
    old: T,
    new: T,
}

impl<T> Both<T> {
    fn map<U>(&self, mut change: impl FnMut(&T) -> Result<U>) -> Result<Both<U>> {
        Ok(Both {
            old: change(&self.old)?,
            new: change(&self.new)?,
        })
    }
}

/// What users rely on, one line for each thing.
type Names = BTreeSet<String>;

fn require_kept(Both { old, new }: Both<Names>) -> Result<()> {
    ensure!(!old.is_empty(), "found nothing to compare");
    let gone: String = old
        .difference(&new)
        .flat_map(|name| ["\n  ", name])
        .collect();
    ensure!(gone.is_empty(), "gone or changed:{gone}");
    eprintln!("all {} are kept", old.len());
    Ok(())
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let new = crate::shell()?;
    let old = check_out(&new, &options.revision)?;
    let trees = Both { old, new };
    let mut report = Report::default();
    report.step("programs", || programs::run(&trees));
    let profile = &options.profile;
    let build = || trees.map(|sh| build_command(sh, profile));
    if let Some(commands) = report.step("build", build) {
        report.step("flags", || surface::compare_flags(&trees.new, &commands));
        report.step("JSON keys and conversations", || run_in_guest(&commands));
    }
    report.step("provider settings", || {
        surface::compare_settings(&trees, profile)
    });
    report.finish()
}

/// A shell in a copy of `revision`, which keeps its builds to itself.
fn check_out(sh: &Shell, revision: &str) -> Result<Shell> {
    let name = format!("{revision}^{{commit}}");
    let commit = cmd!(sh, "git rev-parse --verify --quiet --end-of-options {name}").read();
    let commit = commit
        .ok()
        .with_context(|| format!("{revision:?} is no commit"))?;
    let folder = sh.create_dir(crate::target_dir(sh).join("compat").join(&commit))?;
    let archive = cmd!(sh, "git archive {commit}").output()?.stdout;
    let unpack = cmd!(sh, "tar --extract --directory {folder}");
    unpack.stdin(archive).run()?;
    let old = crate::shell()?;
    old.set_var("CARGO_TARGET_DIR", folder.join("target"));
    old.change_dir(folder);
    Ok(old)
}

fn build_command(sh: &Shell, profile: &str) -> Result<PathBuf> {
    cmd!(sh, "cargo build --profile {profile} --package rxm-cli").run()?;
    let folder = if profile == "dev" { "debug" } else { profile };
    Ok(crate::target_dir(sh).join(folder).join("rxm"))
}

/// Only where there is a device do all transports work, and all keys appear.
fn run_in_guest(commands: &Both<PathBuf>) -> Result<()> {
    let xtask = std::env::current_exe()?;
    let command = [
        &xtask,
        Path::new("compat-commands"),
        &commands.old,
        &commands.new,
    ];
    let status = Guest::soft_roce(LIMIT)?.run(&command)?;
    ensure!(status == 0, "the guest ended with status {status}");
    Ok(())
}

/// The part that runs in the guest.
pub(crate) fn compare_commands(old: PathBuf, new: PathBuf) -> Result<()> {
    let (sh, commands) = (&Shell::new()?, &Both { old, new });
    let mut report = Report::default();
    report.step("JSON keys", || surface::compare_json_keys(sh, commands));
    report.step("conversations", || {
        conversation::on_every_transport(sh, commands)
    });
    report.finish()
}
