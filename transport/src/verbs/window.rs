//! Rendezvous windows: memory that one link's peer may reach for a while.
//!
//! Owned memory gets a memory window (MW), which work requests bind and invalidate. Anything else,
//! and all memory on a device without MWs, gets a registration of its own.

use std::ops::Range;

use rxm_buffers::{Memory, Region};
use rxm_verbs::{MemoryWindow, SendRequest, release};

use super::device::remote_rights;
use super::errors::{Done, hand_back};
use super::send_queue::Work;
use super::{Pin, VerbsTransport};
use crate::{
    Access, Error, ErrorKind, Failure, Handler, Link, MAX_RANGES, Ranges, RemoteKey,
    RendezvousWindow, check,
};

/// Unbound MWs past this many go back to the device.
const SPARE_MWS: usize = 1024;

/// An MW and the request that binds it. The two stay in one box, since a window is moved several times.
pub(super) struct Mw {
    window: MemoryWindow,
    bind: SendRequest,
}

enum Opening {
    /// With the registration that it is bound to.
    Mw {
        mw: Box<Mw>,
        _pin: Option<Pin>,
    },
    Registration(Pin),
}

impl Opening {
    fn rkey(&self) -> u32 {
        match self {
            Self::Mw { mw, .. } => mw.window.rkey(),
            Self::Registration(pin) => pin.region().rkey(),
        }
    }
}

type Openings = [Option<Opening>; MAX_RANGES];

pub(super) struct OpenWindow {
    // Declared first, so that access ends before the memory is freed.
    parts: Openings,
    memory: Memory,
    token: u64,
    link: Link,
    /// Its place in its link's list.
    position: usize,
    invalidated: bool,
    /// Whether the peer may write it.
    pub(super) is_sink: bool,
    /// Why the peer may still reach the memory.
    stuck: Option<Box<rxm_verbs::Error>>,
}

impl OpenWindow {
    pub(super) fn describe_bind(&self, part: usize, request: &mut SendRequest) {
        if let Some(Opening::Mw { mw, .. }) = &self.parts[part] {
            *request = mw.bind;
        }
    }

    pub(super) fn describe_invalidate(&self, part: usize, request: &mut SendRequest) {
        if let Some(opening) = &self.parts[part] {
            request.set_invalidate(opening.rkey());
        }
    }

    /// Ends all access at once, with system calls.
    pub(super) fn shut(&mut self) {
        (0..MAX_RANGES).for_each(|part| self.shut_part(part));
    }

    fn shut_part(&mut self, part: usize) {
        if let Err(cause) = release(self.parts[part].take()) {
            self.stuck = Some(Box::new(cause));
        }
    }

    /// Gives up the memory, which has no openings left.
    pub(super) fn into_done(self, result: Result<(), Error>) -> Done {
        let ended = self.stuck.map_or(Ok(()), |cause| Err(*cause));
        hand_back(self.token, result, self.memory, ended)
    }

    fn mws(&self) -> impl Iterator<Item = usize> {
        (0..MAX_RANGES).filter(|&part| matches!(self.parts[part], Some(Opening::Mw { .. })))
    }
}

impl VerbsTransport {
    pub(super) fn add_window(
        &mut self,
        link: Link,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> Result<RendezvousWindow, Failure> {
        let opened = self
            .seal(link)
            .ok_or(Error::from(ErrorKind::Disconnected))
            .and_then(|sq| Ok((sq, self.open_parts(&memory, len, access)?)));
        let (sq, (parts, ranges)) = match opened {
            Ok(opened) => opened,
            Err(error) => return Err(Failure::new(error, memory)),
        };
        let window = self.windows.vacant_key();
        let position = self.connections.get(link).map_or(0, |connection| {
            connection.windows.push(window);
            connection.windows.len() - 1
        });
        let opened = OpenWindow {
            parts,
            memory,
            token,
            link,
            position,
            invalidated: false,
            is_sink: access != Access::Read,
            stuck: None,
        };
        self.send_queues[sq]
            .backlog
            .extend(opened.mws().map(|part| Work::Bind { window, part }));
        self.windows.insert(opened);
        Ok(RendezvousWindow {
            id: window as u32,
            ranges,
        })
    }

    fn open_parts(
        &mut self,
        memory: &Memory,
        len: usize,
        access: Access,
    ) -> Result<(Openings, Ranges), Error> {
        check::window(memory, len, access)?;
        let (mut parts, mut ranges) = (Openings::default(), [RemoteKey::default(); MAX_RANGES]);
        for (index, (region, part)) in memory.pieces(0, len).take(MAX_RANGES).enumerate() {
            let (address, len) = (
                (region.as_ptr().addr() + part.start) as u64,
                part.len() as u64,
            );
            let opening = match self.mw_over(region, &part, access) {
                Some(mw) => mw,
                None => {
                    // SAFETY: the window takes the checked memory, and drops this before it.
                    Opening::Registration(unsafe {
                        self.device.open_for_message(region, part, access)
                    }?)
                }
            };
            ranges[index] = RemoteKey {
                address,
                len,
                key: opening.rkey().into(),
            };
            parts[index] = Some(opening);
        }
        let ranges = Ranges::covering(ranges, len as u64).ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidInput,
                "a rendezvous window covers at most four parts",
            )
        })?;
        Ok((parts, ranges))
    }

    fn mw_over(&mut self, region: &Region, part: &Range<usize>, access: Access) -> Option<Opening> {
        let block = region
            .block()
            .filter(|_| self.wiring.has_windows && part.len() <= MemoryWindow::MAX_LEN)
            .filter(|block| self.device.can_bind_windows(block))?;
        let registration = self.device.whole(block)?;
        let mut mw = self.spare_mws.pop().or_else(|| {
            let window = MemoryWindow::new(self.device.protection_domain()).ok()?;
            let bind = SendRequest::default();
            Some(Box::new(Mw { window, bind }))
        })?;
        let address = (region.as_ptr().addr() + part.start) as u64;
        mw.bind.set_bind(
            &mut mw.window,
            registration.region(),
            address,
            part.len() as u64,
            remote_rights(access),
        );
        Some(Opening::Mw {
            mw,
            _pin: registration.into_pin(),
        })
    }

    pub(super) fn invalidate_window(&mut self, link: Link, window: usize) {
        let Some(opened) = self
            .windows
            .get_mut(window)
            .filter(|opened| opened.link == link && !opened.invalidated)
        else {
            return;
        };
        opened.invalidated = true;
        let Some(sq) = self
            .connections
            .for_sending(link, &mut self.send_queues)
            .map(|connection| connection.sq)
        else {
            return;
        };
        for part in 0..MAX_RANGES {
            if matches!(opened.parts[part], Some(Opening::Registration(_))) {
                opened.shut_part(part);
            }
        }
        if opened.mws().next().is_none() {
            let (token, result, memory) = self.retire_window(window, Ok(()));
            return self.finish(token, result, memory);
        }
        self.send_queues[sq]
            .backlog
            .extend(opened.mws().map(|part| Work::Invalidate { window, part }));
        self.pump(sq);
    }

    pub(super) fn mw_invalidated(
        &mut self,
        window: usize,
        part: usize,
        handler: &mut impl Handler,
    ) {
        let opened = &mut self.windows[window];
        if let Some(Opening::Mw { mw, .. }) = opened.parts[part].take()
            && self.spare_mws.len() < SPARE_MWS
        {
            self.spare_mws.push(mw);
        }
        if opened.mws().next().is_none() {
            let (token, result, memory) = self.retire_window(window, Ok(()));
            handler.done(token, result, memory);
        }
    }

    fn retire_window(&mut self, window: usize, result: Result<(), Error>) -> Done {
        let opened = self.windows.remove(window);
        if let Some(connection) = self.connections.get(opened.link) {
            connection.windows.swap_remove(opened.position);
            if let Some(&moved) = connection.windows.get(opened.position) {
                self.windows[moved].position = opened.position;
            }
        }
        opened.into_done(result)
    }

    /// Hands back a window of a link that has been removed. One that had been invalidated has
    /// served its purpose, so it succeeds.
    pub(super) fn abandon_window(&mut self, window: usize, error: &Error) {
        let result = if self.windows[window].invalidated {
            Ok(())
        } else {
            Err(error.clone())
        };
        let (token, result, memory) = self.retire_window(window, result);
        self.finish(token, result, memory);
    }
}
