//! What runs in a new child. It only makes system calls, since other threads may have been in the
//! middle of anything.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::fd::{BorrowedFd, RawFd};

use rustix::fs::{Mode, OFlags};

use super::List;

pub(super) fn disinherit(list: &List) {
    for (&address, &len) in &list.mappings {
        // SAFETY: the range is a live mapping, by the contract of `Withheld::map`.
        unsafe { blank(address..address + len) };
    }
    if !list.devices.is_empty() {
        blank_devices(&list.devices);
    }
    replace_all(&list.descriptors);
}

/// Puts zeroed private pages in the place of a mapping.
///
/// # Safety
/// Its users put up with any contents.
unsafe fn blank(pages: Range<usize>) {
    let address = std::ptr::with_exposed_provenance_mut(pages.start);
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the caller's promise. The range stays readable and writable.
    unsafe { libc::mmap(address, pages.len(), access, flags, -1, 0) };
}

/// Drivers do not say where they map queues and doorbells, so the kernel is asked. It does not tell
/// our mappings of a device from another library's, which a child may not use either.
fn blank_devices(devices: &BTreeSet<RawFd>) {
    let is_open = |inode| {
        devices.iter().any(|&fd| {
            // SAFETY: the descriptors on the list are open.
            let fd = unsafe { BorrowedFd::borrow_raw(fd) };
            rustix::fs::fstat(fd).is_ok_and(|stat| stat.st_ino == inode)
        })
    };
    for_each_mapping(|line| {
        if let Some((pages, _)) = device_mapping(line).filter(|&(_, inode)| is_open(inode)) {
            // SAFETY: only the driver uses these pages, and to it zeros are an empty queue.
            unsafe { blank(pages) };
        }
    });
}

/// Gives `visit` the start of each line of the kernel's list.
fn for_each_mapping(mut visit: impl FnMut(&[u8])) {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let Ok(maps) = rustix::fs::open(c"/proc/self/maps", flags, Mode::empty()) else {
        return;
    };
    let (mut chunk, mut line, mut len) = ([0; 2048], [0; 128], 0);
    while let Ok(read @ 1..) = rustix::io::read(&maps, &mut chunk) {
        for &byte in &chunk[..read] {
            if byte == b'\n' {
                visit(&line[..std::mem::take(&mut len)]);
            } else if let Some(place) = line.get_mut(len) {
                (*place, len) = (byte, len + 1);
            }
        }
    }
}

/// The pages and the inode in a line that names an RDMA device.
fn device_mapping(line: &[u8]) -> Option<(Range<usize>, u64)> {
    let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let inode = fields.nth(3)?.parse().ok()?;
    fields.next()?.strip_prefix("/dev/infiniband/uverbs")?;
    let address = |digits| usize::from_str_radix(digits, 16).ok();
    Some((address(start)?..address(end)?, inode))
}

/// Makes each descriptor a timer that is not set.
fn replace_all(descriptors: &BTreeSet<RawFd>) {
    let Some(&first) = descriptors.first() else {
        return;
    };
    // SAFETY: the descriptors are open and ours, and each is open again at the end, so its owner
    // still closes only its own. No other thread exists to take a number meanwhile. Closing the
    // first makes room for the timer in a process that has none to spare.
    unsafe {
        libc::close(first);
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        let inert = libc::timerfd_create(libc::CLOCK_MONOTONIC, flags);
        for &fd in descriptors.iter().filter(|&&fd| fd != inert) {
            libc::dup3(inert, fd, libc::O_CLOEXEC);
        }
        if inert != first {
            libc::close(inert);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_line_about_a_device_names_pages() {
        let line = b"7f10-7f20 rw-s 00001000 00:05 417        /dev/infiniband/uverbs0";
        assert_eq!(device_mapping(line), Some((0x7f10..0x7f20, 417)));
        assert!((0..line.len() - 1).all(|len| device_mapping(&line[..len]).is_none()));
        let file = b"7f10-7f20 rw-s 00001000 00:05 417        /srv/dev/infiniband/uverbs0";
        assert_eq!(device_mapping(file), None);
    }
}
