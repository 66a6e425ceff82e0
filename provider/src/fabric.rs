//! The fabric, which only opens domains and event queues.

use std::ffi::c_int;
use std::sync::Arc;

use crate::abi::*;
use crate::arguments::{Out, array, string};
use crate::counter::Counter;
use crate::domain::open as domain;
use crate::event_queue::{EventQueue, open as eq_open};
use crate::handle::{Handle, Object, Other, erase};
use crate::queue::Queue;
use crate::status::{BUSY, INVALID, Result, given, require, status};

pub(crate) struct Fabric {
    pub(crate) name: String,
    /// Each open domain and event queue holds a clone.
    pub(crate) users: Arc<()>,
}

impl Object for Fabric {
    type Head = FidFabric;
    const CLASS: usize = FI_CLASS_FABRIC;

    fn close(&self) -> Result<()> {
        require(
            Arc::strong_count(&self.users) == 1,
            BUSY,
            "the fabric still has an open domain or event queue",
        )
    }
}

table!(OPS: FabricOps { domain eq_open trywait; passive_ep wait_open });

pub(crate) unsafe extern "C" fn open(
    attributes: Option<&FabricAttr>,
    out: Out<'_, *mut Fid>,
    context: Context,
) -> c_int {
    status(|| {
        let (attributes, out) = given(attributes.zip(out))?;
        // SAFETY: the caller's promise.
        let name = given(unsafe { string(attributes.name) })?;
        let head = FidFabric {
            fid: Handle::<Fabric>::fid(context),
            ops: erase(&OPS),
            api_version: attributes.api_version,
        };
        let (name, users) = (name.to_string_lossy().into_owned(), Arc::default());
        Handle::publish(head, Fabric { name, users }, out);
        Ok(())
    })
}

unsafe extern "C" fn trywait(_: &Handle<Fabric>, objects: *const Other<'_>, count: c_int) -> c_int {
    status(|| {
        let count = usize::try_from(count).map_err(|_| INVALID.because("a count is negative"))?;
        // SAFETY: the caller's promise.
        unsafe { array(objects, count) }?
            .iter()
            .try_for_each(|object| {
                if let Some(queue) = object.get::<Queue>() {
                    queue.try_wait()
                } else if let Some(counter) = object.get::<Counter>() {
                    counter.try_wait()
                } else {
                    let other = || INVALID.because("fi_trywait takes only queues and counters");
                    object.get::<EventQueue>().ok_or_else(other)?.try_wait()
                }
            })
    })
}
