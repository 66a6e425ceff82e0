//! Holds the Markdown files to the product: their code blocks run, and their links lead somewhere.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::artifacts::{self, Artifact};

/// Running this block's line is what brought us here.
const THIS_VERY_CHECK: &str = "cargo xtask test --install";

/// Checks every page against the `artifacts` of the whole workspace.
pub(crate) fn check(sh: &Shell, artifacts: &[Artifact]) -> Result<()> {
    let built = Built::among(artifacts)?;
    for page in files(sh, &sh.current_dir(), "md")? {
        check_page(sh, &page, &built).with_context(|| page.display().to_string())?;
    }
    Ok(())
}

/// The sources below `folder` that have this `extension`.
pub(crate) fn files(sh: &Shell, folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in sh.read_dir(folder)? {
        let is_hidden = path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
        if path.is_symlink() || is_hidden || path.ends_with("target") {
            continue;
        } else if path.is_dir() {
            found.extend(files(sh, &path, extension)?);
        } else if path.extension().is_some_and(|ending| ending == extension) {
            found.push(path);
        }
    }
    Ok(found)
}

fn check_page(sh: &Shell, path: &Path, built: &Built) -> Result<()> {
    let page = Page::parse(&sh.read_file(path)?)?;
    for link in &page.links {
        ensure!(path.with_file_name(link).exists(), "{link} does not exist");
    }
    if page.has_rust {
        built.run_programs(sh, path)?;
    }
    for script in &page.scripts {
        cmd!(sh, "timeout 900 bash -euxo pipefail -c {script}")
            .env("PATH", &built.path)
            .quiet()
            .run()?;
    }
    Ok(())
}

#[derive(Debug, Default, PartialEq)]
struct Page {
    has_rust: bool,
    scripts: Vec<String>,
    /// The files that it links to, from its own folder.
    links: Vec<String>,
}

impl Page {
    fn parse(text: &str) -> Result<Self> {
        let mut page = Self::default();
        let mut lines = text.lines().map(str::trim_start);
        while let Some(line) = lines.next() {
            let Some(kind) = line.strip_prefix("```") else {
                page.links.extend(local_links(line));
                continue;
            };
            let block = lines.by_ref().take_while(|line| !line.starts_with("```"));
            let block: Vec<_> = block
                .filter(|line| !line.starts_with(THIS_VERY_CHECK))
                .collect();
            match kind.trim_end() {
                "rust" | "rust,no_run" => page.has_rust = true,
                "sh" => page.scripts.push(block.join("\n")),
                "text" => {}
                _ => bail!(
                    "nothing checks a {kind:?} block; use rust, sh, or text for what is no code"
                ),
            }
        }
        Ok(page)
    }
}

fn local_links(line: &str) -> impl Iterator<Item = String> {
    let targets = line.split("](").skip(1);
    let files = targets.filter_map(|rest| rest.split([')', '#']).next());
    files
        .filter(|file| !file.is_empty() && !file.contains(':'))
        .map(str::to_owned)
}

/// What a block may use.
pub(crate) struct Built {
    /// The arguments that let rustdoc find the workspace's libraries, and Tokio.
    libraries: Vec<String>,
    /// A `PATH` that begins with the `rxm` command.
    path: OsString,
}

impl Built {
    /// Runs the Rust blocks of a Markdown file.
    pub(crate) fn run_programs(&self, sh: &Shell, page: &Path) -> Result<()> {
        let test = cmd!(sh, "timeout 600 rustdoc --test --edition 2024 {page}");
        Ok(test.args(&self.libraries).quiet().run()?)
    }

    pub(crate) fn among(artifacts: &[Artifact]) -> Result<Self> {
        let wanted = artifacts
            .iter()
            .filter(|it| it.is_ours || it.name == "tokio");
        let argument = |library: &Artifact| {
            let file = library.file("rlib")?.display();
            Some(format!("--extern={}={file}", library.name))
        };
        let mut libraries: Vec<_> = wanted.filter_map(argument).collect();
        let programs = artifacts::program(artifacts, "rxm")?.with_file_name("");
        libraries.push(format!("-Ldependency={}", programs.join("deps").display()));
        let mut path = programs.into_os_string();
        path.push(":");
        path.push(crate::path_with_sbin());
        Ok(Self { libraries, path })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_and_links_are_told_apart() {
        let text = "See [a](a.md#part), [b](#here) and [c](https://example.org).\n\
            ```sh\nrxm info\ncargo xtask test --install  # CI\n```\n\
            ```text\n[d](no-link)\n```\n```rust\n```\n";
        let expected = Page {
            has_rust: true,
            scripts: vec!["rxm info".into()],
            links: vec!["a.md".into()],
        };
        assert_eq!(Page::parse(text).unwrap(), expected);
        assert_eq!(Page::parse(&text.replace('\n', "\r\n")).unwrap(), expected);
    }

    #[test]
    fn a_block_that_nothing_would_check_is_an_error() {
        for kind in ["", "bash", "rust,ignore"] {
            assert!(Page::parse(&format!("```{kind}\nx\n```")).is_err());
        }
    }
}
