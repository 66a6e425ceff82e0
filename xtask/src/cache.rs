//! Downloads and what is made from them, kept in the user's cache folder for all checkouts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Marks a finished entry. An interrupted build leaves none, so the next run starts afresh.
const COMPLETE: &str = ".complete";

fn root() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("no cache folder: set HOME or XDG_CACHE_HOME")?;
    Ok(base.join("rxm"))
}

/// The folder of entry `name`, if it has been built.
pub(crate) fn find(name: &str) -> Option<PathBuf> {
    let folder = root().ok()?.join(name);
    folder.join(COMPLETE).exists().then_some(folder)
}

/// The folder of entry `name`, which `build` creates and fills unless a run has done so before.
pub(crate) fn entry(name: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    entry_in(&root()?, name, build)
}

/// Builds in place under a lock, because conda packages cannot be moved once installed.
fn entry_in(root: &Path, name: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = root.join(name);
    if folder.join(COMPLETE).exists() {
        return Ok(folder);
    }
    fs::create_dir_all(root).with_context(|| format!("cannot create {}", root.display()))?;
    let lock = File::create(root.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !folder.join(COMPLETE).exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        build(&folder).with_context(|| format!("cannot build {}", folder.display()))?;
        File::create(folder.join(COMPLETE))?;
    }
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn concurrent_runs_build_once_and_all_see_the_result() {
        let root = tempfile::tempdir().unwrap();
        let builds = AtomicUsize::new(0);
        let build = |folder: &Path| {
            builds.fetch_add(1, Ordering::SeqCst);
            Ok(fs::create_dir_all(folder.join("made"))?)
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let folder = entry_in(root.path(), "entry", build).unwrap();
                    assert!(folder.join("made").exists());
                });
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn a_failed_build_leaves_nothing_to_the_next() {
        let root = tempfile::tempdir().unwrap();
        let failed = entry_in(root.path(), "entry", |folder| {
            fs::create_dir_all(folder.join("half"))?;
            anyhow::bail!("interrupted")
        });
        assert!(failed.is_err());
        let folder = entry_in(root.path(), "entry", |folder| Ok(fs::create_dir(folder)?));
        assert!(!folder.unwrap().join("half").exists());
    }
}
