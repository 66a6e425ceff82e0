//! Event queues. Without connections to report, they hold the ends of asynchronous inserts and
//! whatever the program writes.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::abi::{self, *};
use crate::arguments::{array, copy_bytes, room, timeout};
use crate::fabric::Fabric;
use crate::handle::{Handle, Object};
use crate::sleep::{self, WaitObject};
use crate::state::Wakeup;
use crate::status::*;
use crate::strerror::strerror;

enum Event {
    Plain(u32, Vec<u8>),
    Failed(EqEntry, c_int),
}

/// What an event queue shares with the objects that are bound to it.
pub(crate) struct Events {
    queue: Mutex<VecDeque<Event>>,
    /// Rings for as long as the queue is not empty.
    wakeup: Wakeup,
}

impl Events {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Event>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, event: Event) {
        let mut queue = self.lock();
        queue.push_back(event);
        self.wakeup.set();
    }

    pub(crate) fn report(&self, kind: u32, entry: EqEntry) {
        let bytes = [
            &entry.fid.to_ne_bytes()[..],
            &entry.context.to_ne_bytes(),
            &entry.data.to_ne_bytes(),
        ];
        self.push(Event::Plain(kind, bytes.concat()));
    }

    pub(crate) fn report_error(&self, entry: EqEntry, error: Errno) {
        self.push(Event::Failed(entry, error.number()));
    }

    /// Shows the oldest event to `take`, and removes it if that succeeds, unless this is a peek.
    fn read(&self, flags: u64, take: impl FnOnce(&Event) -> Result<usize>) -> Result<usize> {
        let mut queue = self.lock();
        let len = take(queue.front().ok_or(AGAIN)?)?;
        if flags & FI_PEEK == 0 {
            queue.pop_front();
        }
        if queue.is_empty() {
            self.wakeup.clear();
        }
        Ok(len)
    }
}

pub(crate) struct EventQueue {
    pub(crate) events: Arc<Events>,
    wait_object: WaitObject,
    api_version: u32,
    _fabric: Arc<()>,
}

impl EventQueue {
    pub(crate) fn try_wait(&self) -> Result<()> {
        self.wait_object.check()?;
        self.events.lock().is_empty().then_some(()).ok_or(AGAIN)
    }
}

impl Object for EventQueue {
    type Head = FidWithOps;
    const CLASS: usize = FI_CLASS_EQ;

    fn fid_ops() -> &'static FidOps<Handle<Self>> {
        static OPS: FidOps<Handle<EventQueue>> = Handle::FID_OPS;
        &OPS
    }

    fn close(&self) -> Result<()> {
        require(
            Arc::strong_count(&self.events) == 1,
            BUSY,
            "the event queue is still bound to an address vector",
        )
    }

    unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result<()> {
        let descriptor = || Ok(self.events.wakeup.raw());
        // SAFETY: the caller's promise.
        unsafe { self.wait_object.control(command, argument, descriptor) }
    }
}

static OPS: EqOps<Handle<EventQueue>> = table!(EqOps { read readerr write sread strerror });

pub(crate) extern "C" fn open(
    fabric: &Handle<Fabric>,
    attributes: Option<&EqAttr>,
    out: Out<'_, *mut Fid>,
    context: Context,
) -> c_int {
    status(|| {
        let (attributes, out) = given(attributes.zip(out))?;
        check_flags("fi_eq_open", attributes.flags, FI_WRITE | FI_AFFINITY)?;
        let queue = EventQueue {
            wait_object: WaitObject::new(attributes.wait_obj)?,
            events: Arc::new(Events {
                queue: Mutex::default(),
                wakeup: Wakeup::new()?,
            }),
            api_version: fabric.head.api_version,
            _fabric: fabric.users.clone(),
        };
        Handle::publish(Handle::<EventQueue>::head(&OPS, context), queue, out);
        Ok(())
    })
}

unsafe extern "C" fn read(
    queue: &Handle<EventQueue>,
    kind: Out<'_, u32>,
    to: *mut u8,
    len: usize,
    flags: u64,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe { sread(queue, kind, to, len, 0, flags) }
}

unsafe extern "C" fn sread(
    queue: &Handle<EventQueue>,
    kind: Out<'_, u32>,
    to: *mut u8,
    len: usize,
    milliseconds: c_int,
    flags: u64,
) -> isize {
    count(|| {
        // SAFETY: the caller's promise.
        let (kind, to) = (given(kind)?, unsafe { room(to, len) }?);
        let start = Instant::now();
        loop {
            let outcome = queue.events.read(flags, |event| match event {
                Event::Failed(..) => Err(ERROR_WAITS),
                Event::Plain(_, bytes) if bytes.len() > to.len() => {
                    Err(TOO_SMALL.because("the event is longer than the buffer"))
                }
                Event::Plain(found, bytes) => {
                    kind.write(*found);
                    Ok(copy_bytes(bytes, to))
                }
            });
            let left = timeout(milliseconds).checked_sub(start.elapsed());
            let left = left.filter(|_| outcome == Err(AGAIN));
            if left.is_none_or(|left| sleep::on([queue.events.wakeup.as_fd()], left)) {
                return outcome;
            }
        }
    })
}

unsafe extern "C" fn readerr(queue: &Handle<EventQueue>, to: *mut EqErrEntry, flags: u64) -> isize {
    count(|| {
        require(
            !to.is_null(),
            INVALID,
            "the place for the error entry is null",
        )?;
        queue.events.read(flags, |event| {
            let Event::Failed(entry, error) = event else {
                return Err(AGAIN);
            };
            // SAFETY: the caller's promise. Before API 1.5 the entry ended before its last field.
            unsafe {
                ((*to).fid, (*to).context, (*to).data) = (entry.fid, entry.context, entry.data);
                ((*to).err, (*to).prov_errno) = (*error, *error);
                let has_size = queue.api_version >= abi::version(1, 5);
                if !has_size || std::mem::take(&mut (*to).err_data_size) == 0 {
                    (*to).err_data = 0;
                }
            }
            Ok(size_of::<EqErrEntry>())
        })
    })
}

unsafe extern "C" fn write(
    queue: &Handle<EventQueue>,
    kind: u32,
    bytes: *const u8,
    len: usize,
    _flags: u64,
) -> isize {
    count(|| {
        // SAFETY: the caller's promise.
        queue
            .events
            .push(Event::Plain(kind, unsafe { array(bytes, len) }?.into()));
        Ok(len)
    })
}
