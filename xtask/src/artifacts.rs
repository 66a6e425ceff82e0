//! What Cargo has built, as its JSON messages tell.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::Cmd;

/// The outcome of compiling one target.
pub(crate) struct Artifact {
    /// The target's name.
    pub(crate) name: String,
    /// Such as `lib`, `bin` or `test`.
    pub(crate) kind: String,
    /// It was built as a test program.
    pub(crate) is_test: bool,
    /// It is of this workspace, and no dependency.
    pub(crate) is_ours: bool,
    pub(crate) source: PathBuf,
    /// Its crate's folder.
    pub(crate) directory: PathBuf,
    pub(crate) executable: Option<PathBuf>,
    files: Vec<PathBuf>,
}

impl Artifact {
    fn parse(message: &Value) -> Option<Self> {
        let path = |field: &Value| field.as_str().map(PathBuf::from);
        let (target, files) = (&message["target"], message["filenames"].as_array()?);
        Some(Self {
            name: target["name"].as_str()?.to_owned(),
            kind: target["kind"][0].as_str()?.to_owned(),
            is_test: message["profile"]["test"].as_bool()?,
            is_ours: message["package_id"].as_str()?.starts_with("path+"),
            source: path(&target["src_path"])?,
            directory: path(&message["manifest_path"])?.with_file_name(""),
            executable: path(&message["executable"]),
            files: files.iter().map(path).collect::<Option<_>>()?,
        })
    }

    /// Its file with this `ending`, such as `rlib`.
    pub(crate) fn file(&self, ending: &str) -> Option<&PathBuf> {
        let fits = |file: &&PathBuf| file.extension().is_some_and(|it| it == ending);
        self.files.iter().find(fits)
    }
}

/// Runs a Cargo command that builds. What was up to date is listed too.
pub(crate) fn build(cargo: Cmd<'_>) -> Result<Vec<Artifact>> {
    let cargo = cargo.arg("--message-format=json-render-diagnostics");
    let mut artifacts = Vec::new();
    for line in cargo.read()?.lines() {
        let message: Value = serde_json::from_str(line)?;
        if message["reason"] == "compiler-artifact" {
            let artifact = Artifact::parse(&message);
            artifacts.push(artifact.context("Cargo described a build in an unknown way")?);
        }
    }
    Ok(artifacts)
}

/// The program called `name`.
pub(crate) fn program(artifacts: &[Artifact], name: &str) -> Result<PathBuf> {
    let mut named = artifacts.iter().filter(|it| it.name == name && !it.is_test);
    let path = named.find_map(|artifact| artifact.executable.clone());
    path.with_context(|| format!("Cargo built no {name}"))
}
