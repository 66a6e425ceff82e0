//! The target's side of reads and writes.

use rxm_buffers::Memory;

use super::Path;
use super::state::{Port, State};
use super::wire::Frame;
use crate::{Access, ErrorKind, Failure, Ranges, RemoteKey, RendezvousWindow};

/// Memory that a link's peer can reach.
pub(super) struct OpenWindow {
    pub(super) id: u32,
    pub(super) token: u64,
    pub(super) memory: Memory,
    invalidated: bool,
    len: usize,
    access: Access,
}

impl OpenWindow {
    fn new(id: u32, token: u64, memory: Memory, len: usize, access: Access) -> Self {
        assert!(
            (1..=memory.len()).contains(&len),
            "cannot open a window on {len} bytes of {memory:?}"
        );
        Self {
            id,
            token,
            memory,
            invalidated: false,
            len,
            access,
        }
    }

    /// Addresses are offsets, so that they are the same in every run.
    fn whole(&self) -> RemoteKey {
        RemoteKey {
            address: 0,
            len: self.len as u64,
            key: 1 << 63 | u64::from(self.id),
        }
    }

    /// One range for each part, as on a device; or one for a longer list, as on a stream.
    fn window(&self) -> RendezvousWindow {
        let parts = self.memory.pieces(0, self.len).scan(0, |end, (_, share)| {
            let start = std::mem::replace(end, *end + share.len() as u64);
            self.whole().slice(start..*end)
        });
        let ranges = Ranges::covering(parts, self.len as u64).unwrap_or(self.whole().into());
        RendezvousWindow {
            id: self.id,
            ranges,
        }
    }
}

impl State {
    pub(super) fn open_window(
        &mut self,
        port: Port,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> Result<RendezvousWindow, Failure> {
        self.serial += 1;
        let opened = OpenWindow::new(self.serial as u32, token, memory, len, access);
        let is_unpinnable = self.rng.u8(..) < self.conditions.unpinnable_rate;
        let is_refused = is_unpinnable || self.allocate().is_err();
        if self.paths.take_if(Path::WindowRefused, is_refused) {
            return Err(Failure::new(ErrorKind::OutOfResources, opened.memory));
        }
        let Some(end) = self.established(port) else {
            return Err(Failure::new(ErrorKind::Disconnected, opened.memory));
        };
        let window = opened.window();
        end.windows.push(opened);
        Ok(window)
    }

    pub(super) fn invalidate(&mut self, port: Port, window: u32) {
        let Some(end) = self.end(port) else { return };
        let opened = (end.windows.iter_mut()).find(|it| it.id == window && !it.invalidated);
        opened
            .expect("only a live window is invalidated")
            .invalidated = true;
        self.launch_soon(port, Frame::Invalidated(window));
    }

    /// Carries out a read or write and replies. Returns what the target's program is to hear.
    pub(super) fn serve(&mut self, port: Port, frame: Frame) -> Option<Frame> {
        let wants_reply = !matches!(
            frame,
            Frame::Write {
                is_answered: false,
                ..
            }
        );
        let (reply, news) = match frame {
            Frame::Read(ranges) => {
                let mut bytes = vec![0; ranges.iter().map(|it| it.len as usize).sum()];
                (
                    self.touch(port, &ranges, Access::Read, &mut bytes)
                        .then_some(bytes),
                    None,
                )
            }
            Frame::Write {
                ranges,
                mut bytes,
                data,
                ..
            } => {
                let allowed = self.touch(port, &ranges, Access::Write, &mut bytes);
                let news = data.map(|data| Frame::Written {
                    data,
                    len: bytes.len(),
                });
                match allowed {
                    true => (Some(Vec::new()), news),
                    false => (None, Some(Frame::Denied)),
                }
            }
            Frame::Torn { ranges, mut bytes } => {
                self.touch(port, &ranges, Access::Write, &mut bytes);
                return None;
            }
            other => return Some(other),
        };
        let refused = reply.is_none();
        if wants_reply && !(refused && self.is_on_iwarp(port)) {
            self.send(port, Frame::Reply(reply));
        }
        if refused && port.is_device() {
            // An access error is the end of a queue pair, and on iWARP the initiator hears only that.
            self.send(port, Frame::Hangup(ErrorKind::Disconnected));
            let end = self.end(port)?;
            end.cut_off();
            // The initiator's device has the error by the time that the target's program hears.
            let at = end.last_arrival;
            self.launch(at, port, Frame::Hangup(ErrorKind::Disconnected));
            return None;
        }
        news
    }

    /// Keeps a random start of a write. A transport shows no part of any other frame.
    pub(super) fn tear(&mut self, frame: Frame) -> Frame {
        let Frame::Write { ranges, bytes, .. } = &frame else {
            return frame;
        };
        let bytes = bytes[..self.rng.usize(..=bytes.len())].to_vec();
        let ranges = ranges.iter().scan(bytes.len() as u64, |left, &range| {
            let len = range.len.min(*left);
            *left -= len;
            Some(RemoteKey { len, ..range })
        });
        let ranges = ranges.collect();
        Frame::Torn { ranges, bytes }
    }

    /// Copies between `bytes` and the ranges, and says whether all of them allowed it.
    fn touch(
        &mut self,
        port: Port,
        ranges: &[RemoteKey],
        access: Access,
        mut bytes: &mut [u8],
    ) -> bool {
        ranges.iter().filter(|range| range.len > 0).all(|&range| {
            let (part, rest) = std::mem::take(&mut bytes).split_at_mut(range.len as usize);
            bytes = rest;
            self.touch_window(port, range, access, part).is_some()
                || self.touch_granted(port, range, access, part)
        })
    }

    fn touch_window(
        &mut self,
        port: Port,
        range: RemoteKey,
        access: Access,
        bytes: &mut [u8],
    ) -> Option<()> {
        let opened = self
            .end(port)?
            .windows
            .iter_mut()
            .find(|it| it.whole().key == range.key)?;
        let offset = opened.whole().offset_of(range)? as usize;
        (opened.access.allows(access) && !opened.invalidated).then(|| match access {
            Access::Read => opened.memory.copy_out(offset, bytes),
            _ => opened.memory.copy_in(offset, bytes),
        })
    }

    fn touch_granted(
        &mut self,
        port: Port,
        mut range: RemoteKey,
        access: Access,
        bytes: &mut [u8],
    ) -> bool {
        if port.link.is_on_further_device() {
            range.key = *self.cables.keys.get(&(port.node, range.key)).unwrap_or(&0);
        }
        let (ours, len) = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: `with_granted` keeps `range.len` bytes alive, and writable for a write.
        let copy = |granted: *mut u8| unsafe {
            match access {
                Access::Read => granted.copy_to_nonoverlapping(ours, len),
                _ => granted.copy_from_nonoverlapping(ours, len),
            }
        };
        let domain = &self.nodes[port.node].host.domain;
        range.len == len as u64 && domain.with_granted(range, access, copy).is_some()
    }
}
