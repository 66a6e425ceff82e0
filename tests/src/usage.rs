//! What a process holds and has used.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::Pid;

/// The kernel's figures for one process.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Open descriptors.
    pub descriptors: usize,
    /// Mappings of shared memory and of devices.
    pub shared_mappings: usize,
    /// Resident bytes, with all of what it shares, but without its program and libraries.
    pub resident: usize,
    /// The time that its threads have spent on a CPU, which other load does not add to.
    pub cpu: Duration,
}

impl Usage {
    /// The figures of the process with this id.
    pub fn of(process: Pid) -> Self {
        let path = |name: &str| format!("/proc/{}/{name}", process.as_raw_pid());
        let read = |name: &str| fs::read_to_string(path(name)).expect(name);
        let entries = |name| fs::read_dir(path(name)).expect(name).flatten();
        let first_number = |text: &str| text.split_whitespace().next()?.parse::<u64>().ok();
        let status = read("status");
        let kib = |name| first_number(status.split_once(name).expect(name).1).expect(name);
        let is_shared = |line: &&str| {
            line.split(' ')
                .nth(1)
                .is_some_and(|rights| rights.ends_with('s'))
        };
        let nanoseconds = |thread: fs::DirEntry| {
            first_number(&fs::read_to_string(thread.path().join("schedstat")).ok()?)
        };
        let cpu = entries("task")
            .filter_map(nanoseconds)
            .reduce(|sum, more| sum + more);
        Self {
            descriptors: entries("fd").count(),
            shared_mappings: read("maps").lines().filter(is_shared).count(),
            resident: (kib("RssAnon:") + kib("RssShmem:")) as usize * 1024,
            cpu: Duration::from_nanos(cpu.expect("the kernel keeps schedstat")),
        }
    }
}

/// A global allocator that knows how much is allocated, to the byte.
pub struct CountingHeap(AtomicUsize);

impl CountingHeap {
    /// One that has counted nothing.
    #[expect(
        clippy::new_without_default,
        reason = "it only ever stands in a static"
    )]
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// The bytes that are allocated now.
    pub fn in_use(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promises are the same for both allocators.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: as in `alloc`, which got this memory from there.
        unsafe { System.dealloc(start, layout) }
    }
}
