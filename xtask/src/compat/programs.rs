//! The programs that an earlier revision showed its users, on today's libraries.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::Both;
use crate::manual::{self, Built};
use crate::test::BUILD;
use crate::{artifacts, workspace};

/// Builds and runs those in its Markdown files, its rustdoc and its examples.
pub(super) fn run(Both { old, new }: &Both<Shell>) -> Result<()> {
    let artifacts = artifacts::build(cmd!(new, "cargo test {BUILD...} --workspace --no-run"))?;
    let built = Built::among(&artifacts)?;
    let mut text = String::new();
    for page in manual::files(old, &old.current_dir(), "md")? {
        text += &(old.read_file(page)? + "\n");
    }
    for package in workspace::published(old)? {
        for file in manual::files(old, &package.folder, "rs")? {
            text += &programs_in(&file, &old.read_file(&file)?, package.name == "rxm");
        }
    }
    ensure!(text.contains("```rust"), "found no program");
    let folder = new.create_temp_dir()?;
    let page = folder.path().join("programs.md");
    new.write_file(&page, text)?;
    (built.run_programs(new, &page)).context("a program of the earlier revision fails")
}

/// As Markdown: an example whole, or else the file's documentation. Only the examples of `rxm` run
/// without a device.
fn programs_in(file: &Path, source: &str, examples_run: bool) -> String {
    if file
        .parent()
        .is_some_and(|folder| folder.ends_with("examples"))
    {
        let kind = if examples_run { "rust" } else { "rust,no_run" };
        return format!("````{kind}\n{source}````\n");
    }
    let doc = |line| {
        let line = str::trim_start(line);
        let text = line.strip_prefix("///").or(line.strip_prefix("//!"));
        text.map_or("", |text| text.strip_prefix(' ').unwrap_or(text))
    };
    source.lines().flat_map(|line| [doc(line), "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rustdoc_and_examples_become_blocks() {
        let source = "  /// ```\n  /// f();\n  /// ```\nfn f() {}\n";
        let text = |file: &str| programs_in(file.as_ref(), source, false);
        assert_eq!(text("a/src/f.rs"), "```\nf();\n```\n\n");
        assert!(text("a/examples/f.rs").starts_with("````rust,no_run\n  /// ```"));
    }
}
