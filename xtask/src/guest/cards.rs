//! The stand-in that makes Soft-RoCE imitate a card's driver. Its source is in `tests/c/cards`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::cache;

pub(crate) const PROFILES: [&str; 6] = ["mlx5", "bnxt_re", "irdma", "mana", "erdma", "cxgb4"];

/// The library to preload, which is compiled once for each state of its source.
pub(super) fn library(sh: &Shell) -> Result<PathBuf> {
    let mut sources = sh.read_dir("tests/c/cards")?;
    let mut recipe = DefaultHasher::new();
    for source in &sources {
        sh.read_binary_file(source)?.hash(&mut recipe);
    }
    sources.retain(|path| path.extension().is_some_and(|it| it == "c"));
    let folder = cache::entry(&format!("cards-{:016x}", recipe.finish()), |folder| {
        let library = sh.create_dir(folder)?.join("cards.so");
        cmd!(
            sh,
            "gcc -O2 -g -Wall -Wextra -Werror -o {library} {sources...}"
        )
        .args("-shared -fPIC -fvisibility=hidden -libverbs -lrdmacm".split(' '))
        .read()
        .context("`cargo xtask test --install` installs what the stand-in needs")?;
        Ok(())
    })?;
    Ok(folder.join("cards.so"))
}
