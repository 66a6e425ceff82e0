//! Where received bytes go. A file gets its name only once it is whole and on the disk.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::{file_fault, interrupt, is_standard_stream};
use crate::fault::Result;

pub(super) struct Destination {
    file: File,
    /// As the user gave it.
    name: PathBuf,
    /// The name that the file will take. A pipe or a device is written in place, and has none.
    target: Option<PathBuf>,
}

impl Destination {
    /// Fails now for anything that is sure to fail at the end.
    pub(super) fn open(name: &Path) -> Result<Self> {
        let (file, target) = open(name).map_err(|cause| file_fault("write", name, cause))?;
        let name = name.to_owned();
        Ok(Self { file, name, target })
    }

    /// Whether this is where standard output goes, so that nothing else may be printed there.
    pub(super) fn is_standard_output(&self) -> bool {
        let identity = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        identity(self.file.as_fd()) == identity(rustix::stdio::stdout())
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all(bytes);
        written.map_err(|cause| file_fault("write", &self.name, cause))
    }

    pub(super) fn commit(self) -> Result<()> {
        let published = self.target.as_ref().map(|path| publish(&self.file, path));
        let outcome = published.unwrap_or(Ok(()));
        outcome.map_err(|cause| file_fault("write", &self.name, cause))
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        _ = interrupt::temporary().take().map(fs::remove_file);
    }
}

fn open(name: &Path) -> io::Result<(File, Option<PathBuf>)> {
    if is_standard_stream(name) {
        return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), None));
    }
    let existing = match fs::metadata(name) {
        Ok(metadata) if metadata.is_file() => Some(metadata),
        Ok(_) => return Ok((File::options().write(true).open(name)?, None)),
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
        Err(_) if name.as_os_str().as_bytes().ends_with(b"/") => return Err(Errno::ISDIR.into()),
        Err(_) => None,
    };
    let target = follow_links(std::path::absolute(name)?);
    if existing.is_some() {
        rustix::fs::access(&target, Access::WRITE_OK)?;
    }
    let file = unnamed_file(folder_of(&target)).or_else(|_| hidden_file(&target))?;
    if let Some(existing) = existing {
        // Some file systems have no permissions to keep.
        _ = file.set_permissions(existing.permissions());
    }
    Ok((file, Some(target)))
}

/// A symbolic link stays, and what it points at is replaced. `metadata` has ruled out a loop.
fn follow_links(mut path: PathBuf) -> PathBuf {
    while let Ok(next) = fs::read_link(&path) {
        path = folder_of(&path).join(next);
    }
    path
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A file that vanishes with the process, however that ends.
fn unnamed_file(folder: &Path) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666))?.into();
    fs::metadata(path_in_proc(&file))?;
    Ok(file)
}

fn path_in_proc(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// For file systems without unnamed files, such as NFS.
fn hidden_file(target: &Path) -> io::Result<File> {
    let (path, mut temporary) = (hidden_name(target), interrupt::temporary());
    let file = File::create_new(&path)?;
    *temporary = Some(path);
    Ok(file)
}

fn hidden_name(target: &Path) -> PathBuf {
    let random = RandomState::new().hash_one(std::process::id());
    folder_of(target).join(format!(".rxm-{random:016x}.part"))
}

fn publish(file: &File, target: &Path) -> io::Result<()> {
    file.sync_all()?;
    let mut temporary = interrupt::temporary();
    if temporary.is_none() {
        // A link cannot replace a file, so it is made under another name first.
        let (from, to) = (path_in_proc(file), hidden_name(target));
        rustix::fs::linkat(CWD, from, CWD, &to, AtFlags::SYMLINK_FOLLOW)?;
        *temporary = Some(to);
    }
    if let Some(path) = &*temporary {
        fs::rename(path, target)?;
    }
    *temporary = None;
    // Not every folder can be opened or synced, and the file is in place either way.
    _ = File::open(folder_of(target)).and_then(|folder| folder.sync_all());
    Ok(())
}
