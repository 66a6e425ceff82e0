//! Completion queues.

mod error_entry;

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::ptr;
use std::sync::OnceLock;

use self::error_entry::readerr;
use crate::abi::*;
use crate::arguments::timeout;
use crate::domain::Domain;
use crate::handle::{Handle, Object};
use crate::info::ERROR_TEXT_SIZE;
use crate::shared::Member;
use crate::sleep::WaitObject;
use crate::state::{Backlog, Outlet, Reader, State, Wakeup};
use crate::status::*;
use crate::strerror::strerror;

pub(crate) struct Queue {
    pub(crate) member: Member,
    entry_size: usize,
    wait_object: WaitObject,
    /// Outside the state, since a signal comes from another thread in every threading model.
    signal: OnceLock<Wakeup>,
    /// The latest error's text, for a program that has no room of its own. It never moves, because
    /// a program that reuses its entry hands it back as if it were such room.
    text: Box<UnsafeCell<[u8; ERROR_TEXT_SIZE]>>,
}

impl Queue {
    pub(crate) fn outlet(&self) -> Outlet {
        Outlet::Queue(self.member.key)
    }

    fn signal(&self) -> Result<&Wakeup> {
        match self.signal.get() {
            Some(wakeup) => Ok(wakeup),
            None => Wakeup::new().map(|wakeup| self.signal.get_or_init(|| wakeup)),
        }
    }

    pub(crate) fn try_wait(&self) -> Result<()> {
        self.wait_object.check()?;
        let (signal, key) = (self.signal()?, self.member.key);
        if signal.clear() {
            return Err(AGAIN);
        }
        self.member
            .domain
            .try_wait(self.outlet(), Some(signal), |state| {
                !state.queues[key].is_empty()
            })
    }
}

impl Object for Queue {
    type Head = FidWithOps;
    const CLASS: usize = FI_CLASS_CQ;

    fn fid_ops() -> &'static FidOps<Handle<Self>> {
        static OPS: FidOps<Handle<Queue>> = Handle::FID_OPS;
        &OPS
    }

    fn close(&self) -> Result<()> {
        self.member
            .domain
            .enter(|state| state.remove(self.outlet()))
    }

    unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result<()> {
        let descriptor = || {
            self.member
                .domain
                .descriptor(self.outlet(), Some(self.signal()?))
        };
        // SAFETY: the caller's promise.
        unsafe { self.wait_object.control(command, argument, descriptor) }
    }
}

static OPS: CqOps<Handle<Queue>> =
    table!(CqOps { read readfrom readerr sread sreadfrom signal strerror });

/// A queue grows as needed, so its size is ignored. So is a threshold, which is only a hint.
pub(crate) extern "C" fn open(
    domain: &Handle<Domain>,
    attributes: Option<&mut CqAttr>,
    out: Out<'_, *mut Fid>,
    context: Context,
) -> c_int {
    status(|| {
        let (attributes, out) = given(attributes.zip(out))?;
        check_flags("fi_cq_open", attributes.flags, FI_AFFINITY)?;
        require(
            attributes.wait_cond <= FI_CQ_COND_THRESHOLD,
            INVALID,
            "there is no such wait condition",
        )?;
        if attributes.format == FI_CQ_FORMAT_UNSPEC {
            attributes.format = FI_CQ_FORMAT_CONTEXT;
        }
        let queue = Queue {
            entry_size: entry_size(attributes.format)?,
            wait_object: WaitObject::new(attributes.wait_obj)?,
            signal: OnceLock::new(),
            text: Box::new(UnsafeCell::new([0; ERROR_TEXT_SIZE])),
            member: domain.add(|state| state.queues.insert(Backlog::default())),
        };
        Handle::publish(Handle::<Queue>::head(&OPS, context), queue, out);
        Ok(())
    })
}

fn entry_size(format: u32) -> Result<usize> {
    match format {
        FI_CQ_FORMAT_CONTEXT => Ok(offset_of!(CqEntry, flags)),
        FI_CQ_FORMAT_MSG => Ok(offset_of!(CqEntry, buf)),
        FI_CQ_FORMAT_DATA => Ok(offset_of!(CqEntry, tag)),
        FI_CQ_FORMAT_TAGGED => Ok(size_of::<CqEntry>()),
        _ => Err(INVALID.because("there is no such format of completions")),
    }
}

/// It is generic so that each caller gets a closure of its own, which the compiler then inlines.
///
/// # Safety
/// As for [`Reader::new`].
#[inline(always)]
unsafe fn read_now(
    queue: &Queue,
    entries: *mut u8,
    room: usize,
    sources: impl FnOnce() -> *mut u64,
) -> isize {
    // SAFETY: the caller's promise.
    let reader = match unsafe { Reader::new(entries, sources(), room, queue.entry_size) } {
        Ok(reader) => reader,
        Err(error) => return error.negated(),
    };
    let (domain, key) = (&*queue.member.domain, queue.member.key);
    contain(
        OUR_FAULT.negated(),
        #[inline(always)]
        move || {
            let outcome = domain.enter(
                #[inline(always)]
                move |state| state.read(key, reader),
            );
            domain.note_read(outcome >= 0);
            outcome
        },
    )
}

unsafe extern "C" fn read(queue: &Handle<Queue>, entries: *mut u8, room: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe { read_now(queue, entries, room, ptr::null_mut) }
}

unsafe extern "C" fn readfrom(
    queue: &Handle<Queue>,
    entries: *mut u8,
    room: usize,
    sources: *mut u64,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe { read_now(queue, entries, room, || sources) }
}

unsafe extern "C" fn sread(
    queue: &Handle<Queue>,
    entries: *mut u8,
    room: usize,
    condition: *const c_void,
    milliseconds: c_int,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        sreadfrom(
            queue,
            entries,
            room,
            ptr::null_mut(),
            condition,
            milliseconds,
        )
    }
}

unsafe extern "C" fn sreadfrom(
    queue: &Handle<Queue>,
    entries: *mut u8,
    room: usize,
    sources: *mut u64,
    _condition: *const c_void,
    milliseconds: c_int,
) -> isize {
    let Member { domain, key } = &queue.member;
    let read = |state: &mut State| {
        // SAFETY: the caller's promise.
        let reader = unsafe { Reader::new(entries, sources, room, queue.entry_size) };
        let outcome = reader.map_or_else(Errno::negated, |reader| state.read(*key, reader));
        (outcome != AGAIN.negated()).then_some(outcome)
    };
    // `fi_cq(3)` gives a signal the result of a time-out.
    let block = || match domain.block(
        queue.outlet(),
        timeout(milliseconds),
        Some(queue.signal()?),
        read,
    ) {
        Ok(None) | Err(INTERRUPTED) => Err(AGAIN),
        Ok(Some(outcome)) => Ok(outcome),
        Err(error) => Err(error),
    };
    contain(Err(OUR_FAULT), block).unwrap_or_else(Errno::negated)
}

extern "C" fn signal(queue: &Handle<Queue>) -> c_int {
    status(|| queue.signal().map(Wakeup::set))
}
