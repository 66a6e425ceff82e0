//! Where sent bytes come from.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::SystemTime;

use super::is_standard_stream;

pub(super) struct Source {
    file: File,
    /// What it was when it was opened. A pipe or a device has none.
    version: Option<Version>,
}

/// Tells the states of a file's contents apart. The time of the last change of status is left out,
/// since a rename moves it too.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    len: u64,
    modified: SystemTime,
}

impl Source {
    pub(super) fn open(name: &Path) -> io::Result<Self> {
        let file: File = match is_standard_stream(name) {
            true => io::stdin().as_fd().try_clone_to_owned()?.into(),
            false => File::open(name)?,
        };
        if file.metadata()?.is_dir() {
            let text = "it is a folder; send one with `tar c FOLDER | rxm send ADDR -`";
            return Err(io::Error::other(text));
        }
        let version = version_of(&file)?;
        Ok(Self { file, version })
    }

    pub(super) fn len(&self) -> Option<u64> {
        self.version.map(|version| version.len)
    }

    /// Fails if the file has changed, since the copy would then be of no state that it ever had.
    pub(super) fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read(to)?;
        if self.version.is_some() && version_of(&self.file)? != self.version {
            return Err(io::Error::other("it changed while it was being sent"));
        }
        Ok(len)
    }
}

impl AsFd for Source {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn version_of(file: &File) -> io::Result<Option<Version>> {
    let metadata = file.metadata()?;
    let (len, modified) = (metadata.len(), metadata.modified()?);
    Ok(metadata.is_file().then_some(Version { len, modified }))
}
