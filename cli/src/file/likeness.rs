//! Making a new file fit to take an old one's place.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};

use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, XattrFlags};
use rustix::io::Errno;

/// The kernel's limit on a list of attribute names, and on one value.
const MAX_ATTRIBUTE: usize = 64 << 10;

/// Whether a rename over the file's name would replace it for everyone who knows it.
pub(super) fn has_one_name(file: &File) -> bool {
    let status = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
    let is_mounted = status.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
    !is_mounted && file.metadata().is_ok_and(|it| it.nlink() == 1)
}

/// Gives the empty file `new` all that `old` would keep if it were overwritten.
pub(super) fn imitate(old: &File, new: &File) -> io::Result<()> {
    let (wanted, present) = (old.metadata()?, new.metadata()?);
    if (wanted.uid(), wanted.gid()) != (present.uid(), present.gid()) {
        fchown(new, Some(wanted.uid()), Some(wanted.gid()))?;
    }
    copy_attributes(old, new)?;
    if wanted.mode() != new.metadata()?.mode() {
        new.set_permissions(wanted.permissions())?;
    }
    // The kernel now drops the privileges that it would drop from `old`: setuid, unless we are root.
    new.set_len(0)
}

/// Access control lists are among them, and `new` may have inherited one from its folder.
fn copy_attributes(old: &File, new: &File) -> Result<(), Errno> {
    let (wanted, present) = (attributes(old)?, attributes(new)?);
    for (name, _) in &present {
        if wanted.iter().all(|(other, _)| other != name) {
            rustix::fs::fremovexattr(new, &name[..])?;
        }
    }
    for (name, value) in wanted.iter().filter(|each| !present.contains(each)) {
        rustix::fs::fsetxattr(new, &name[..], value, XattrFlags::empty())?;
    }
    Ok(())
}

/// A name and its value.
type Attribute = (Vec<u8>, Vec<u8>);

fn attributes(file: &File) -> Result<Vec<Attribute>, Errno> {
    let (mut names, mut value) = (vec![0_u8; MAX_ATTRIBUTE], vec![0; MAX_ATTRIBUTE]);
    let len = match rustix::fs::flistxattr(file, &mut names[..]) {
        Err(Errno::NOTSUP) => 0,
        len => len?,
    };
    let names = names[..len]
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty());
    let with_value = |name: &[u8]| {
        let len = rustix::fs::fgetxattr(file, name, &mut value[..])?;
        Ok((name.to_vec(), value[..len].to_vec()))
    };
    names.map(with_value).collect()
}
