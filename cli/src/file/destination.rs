//! Where received bytes go. A file is created or replaced only once all of them are here.
//!
//! As with `cp`, a replaced file keeps its owner, mode, attributes and other names. A rename
//! replaces it in one step, so that is used wherever it gives the same result.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use super::{file_fault, interrupt, is_standard_stream, likeness};
use crate::fault::Result;

pub(super) struct Destination {
    file: File,
    /// As the user gave it.
    name: PathBuf,
    commit: Commit,
}

/// What is left to do once the file is whole.
enum Commit {
    /// Nothing: it is a pipe or a device.
    Nothing,
    /// It takes this name.
    Rename(PathBuf),
    /// It is copied over this file, which a rename cannot replace.
    Overwrite(File),
}

impl Destination {
    /// Fails now for anything that is sure to fail at the end.
    pub(super) fn open(name: &Path) -> Result<Self> {
        let (file, commit) = open(name).map_err(|cause| file_fault("write", name, cause))?;
        let name = name.to_owned();
        Ok(Self { file, name, commit })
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
        let outcome = match &self.commit {
            Commit::Nothing => Ok(()),
            Commit::Rename(target) => publish(&self.file, target),
            Commit::Overwrite(old) => overwrite(old, &self.file),
        };
        outcome.map_err(|cause| file_fault("write", &self.name, cause))
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        remove_hidden_file();
    }
}

fn remove_hidden_file() {
    _ = interrupt::temporary().take().map(fs::remove_file);
}

fn open(name: &Path) -> io::Result<(File, Commit)> {
    if is_standard_stream(name) {
        return Ok((
            io::stdout().as_fd().try_clone_to_owned()?.into(),
            Commit::Nothing,
        ));
    }
    let target = || std::path::absolute(name).map(follow_links);
    match File::options().write(true).open(name) {
        Ok(old) if old.metadata()?.is_file() => replacement(old, target()?),
        Ok(device) => Ok((device, Commit::Nothing)),
        // A running program cannot be overwritten, but its name can be taken.
        Err(busy) if busy.kind() == io::ErrorKind::ExecutableFileBusy => {
            let file = likeness_of(&File::open(name)?, &target()?).ok_or(busy)?;
            Ok((file, Commit::Rename(target()?)))
        }
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
        Err(_) if name.as_os_str().as_bytes().ends_with(b"/") => Err(Errno::ISDIR.into()),
        Err(_) => Ok((
            new_file(folder_of(&target()?), 0o666)?,
            Commit::Rename(target()?),
        )),
    }
}

fn replacement(old: File, target: PathBuf) -> io::Result<(File, Commit)> {
    if let Some(file) = likeness_of(&old, &target) {
        return Ok((file, Commit::Rename(target)));
    }
    let file =
        new_file(folder_of(&target), 0o600).or_else(|_| new_file(&std::env::temp_dir(), 0o600))?;
    Ok((file, Commit::Overwrite(old)))
}

/// An empty file that can take the place of `old`, whose name is `target`.
fn likeness_of(old: &File, target: &Path) -> Option<File> {
    likeness::has_one_name(old).then_some(())?;
    let file = new_file(folder_of(target), 0o600).ok()?;
    let imitated = likeness::imitate(old, &file);
    imitated
        .inspect_err(|_| remove_hidden_file())
        .ok()
        .map(|()| file)
}

fn new_file(folder: &Path, mode: u32) -> io::Result<File> {
    unnamed_file(folder, mode).or_else(|_| hidden_file(folder, mode))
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
fn unnamed_file(folder: &Path, mode: u32) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(mode))?.into();
    fs::metadata(path_in_proc(&file))?;
    Ok(file)
}

fn path_in_proc(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// For file systems without unnamed files, such as NFS.
fn hidden_file(folder: &Path, mode: u32) -> io::Result<File> {
    let (path, mut temporary) = (hidden_name(folder), interrupt::temporary());
    let file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(&path)?;
    *temporary = Some(path);
    Ok(file)
}

fn hidden_name(folder: &Path) -> PathBuf {
    let random = RandomState::new().hash_one(std::process::id());
    folder.join(format!(".rxm-{random:016x}.part"))
}

fn publish(file: &File, target: &Path) -> io::Result<()> {
    file.sync_all()?;
    let mut temporary = interrupt::temporary();
    if temporary.is_none() {
        // A link cannot replace a file, so it is made under another name first.
        let (from, to) = (path_in_proc(file), hidden_name(folder_of(target)));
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

fn overwrite(mut old: &File, mut new: &File) -> io::Result<()> {
    let _no_signal = interrupt::temporary();
    let len = new.stream_position()?;
    // A full disk should show while the old bytes are still there. Not every file system can tell.
    if let Err(full @ (Errno::NOSPC | Errno::DQUOT)) =
        rustix::fs::fallocate(old, FallocateFlags::KEEP_SIZE, 0, len)
    {
        return Err(full.into());
    }
    new.rewind()?;
    io::copy(&mut new, &mut old)?;
    old.set_len(len)?;
    old.sync_all()
}
