//! Building the C programs in `tests/c`.

use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// An installation of libfabric.
#[derive(Clone, Debug)]
pub struct Libfabric {
    /// None for the distribution's.
    prefix: Option<PathBuf>,
}

impl Libfabric {
    /// The distribution's, then conda-forge's if `cargo xtask test --install` could install it.
    pub fn all() -> Vec<Self> {
        let conda = std::env::var_os("RXM_CONDA_PREFIX").map(PathBuf::from);
        let mut all = vec![Self { prefix: None }];
        all.extend(conda.map(|prefix| Self {
            prefix: Some(prefix),
        }));
        all
    }

    /// A build of version 1.5 with the verbs provider. No distribution has one.
    pub fn version_1_5() -> Self {
        let prefix = std::env::var_os("RXM_LIBFABRIC_1_5").filter(|prefix| !prefix.is_empty());
        let prefix = prefix.expect("RXM_LIBFABRIC_1_5 names the prefix of libfabric 1.5.4");
        Self {
            prefix: Some(prefix.into()),
        }
    }

    /// One of the programs that come with it.
    pub fn program(&self, name: &str) -> PathBuf {
        let inside = |prefix: &PathBuf| prefix.join("bin").join(name);
        self.prefix.as_ref().map_or(name.into(), inside)
    }

    /// [Compiles](compile) the program in `tests/c/<name>` against this installation.
    pub fn compile(&self, name: &str) -> PathBuf {
        let mut flags = Vec::new();
        if let Some(prefix) = &self.prefix {
            let prefix = prefix.display();
            flags.extend([format!("-I{prefix}/include"), format!("-L{prefix}/lib")]);
            flags.extend(["-Xlinker".into(), format!("-rpath={prefix}/lib")]);
        }
        flags.push("-lfabric".into());
        compile(name, &flags)
    }
}

/// Compiles the folder `tests/c/<name>` into a program, unless that was done with the same sources
/// and flags. A guest finds what the host has compiled, and otherwise compiles into its `TMPDIR`.
pub fn compile(name: &str, flags: &[String]) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("c").join(name);
    let entries = fs::read_dir(&folder).expect("a folder of C sources");
    let mut sources: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    sources.sort();
    let mut recipe = DefaultHasher::new();
    flags.hash(&mut recipe);
    for source in &sources {
        fs::read(source).unwrap().hash(&mut recipe);
    }
    let file = OsString::from(format!("c-{name}-{:016x}", recipe.finish()));
    let places = [crate::setup::build_folder(), std::env::temp_dir()];
    for place in places {
        let program = place.join(&file);
        if program.exists() {
            return program;
        }
        // Renamed when whole, since tests run side by side.
        if let Ok(scratch) = tempfile::tempdir_in(&place) {
            let unfinished = scratch.path().join(&file);
            run_compiler(&sources, flags, &unfinished);
            fs::rename(unfinished, &program).unwrap();
            return program;
        }
    }
    panic!("neither the build folder nor TMPDIR is writable");
}

fn run_compiler(sources: &[PathBuf], flags: &[String], program: &Path) {
    let is_c = |path: &&PathBuf| path.extension().is_some_and(|extension| extension == "c");
    let mut gcc = Command::new("gcc");
    gcc.args(["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-o"])
        .arg(program);
    gcc.args(sources.iter().filter(is_c)).args(flags);
    let status = gcc.status();
    assert!(
        status.as_ref().is_ok_and(|status| status.success()),
        "{gcc:?}: {status:?}; `cargo xtask test --install` installs what it needs"
    );
}
