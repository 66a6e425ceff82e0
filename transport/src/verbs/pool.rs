//! The send pool, which grows with a burst and shrinks after it.

use std::time::Duration;

use rxm_buffers::{SlabBuffer, SlabPool};

use super::VerbsDevice;
use super::shrink::CALM;
use super::sizes::Sizes;
use crate::Error;

/// The registered buffers that packets are written in.
pub(super) struct SendPool {
    buffers: SlabPool,
    soft_limit: usize,
    /// What it has grown by, set aside to see whether it is still needed.
    parked: Option<SlabPool>,
    /// When to take the next step towards freeing that.
    due: Option<Duration>,
}

impl SendPool {
    const FIRST: usize = 16;
    const LARGEST_STEP: usize = 128;
    /// Past the soft limit the pool grows only so that no link is starved by a stalled one.
    const RESCUE_STEP: usize = 4;

    pub(super) fn new(device: &VerbsDevice, sizes: &Sizes) -> Result<Self, Error> {
        let mut buffers = SlabPool::new(sizes.max_packet);
        device.grow(&mut buffers, Self::FIRST)?;
        Ok(Self {
            buffers,
            soft_limit: sizes.send_buffers,
            parked: None,
            due: None,
        })
    }

    /// A buffer, if one is free or the pool can grow within its soft limit.
    pub(super) fn take(&mut self, device: &VerbsDevice) -> Option<SlabBuffer> {
        if let Some(parked) = self.parked.take_if(|_| self.buffers.available() == 0) {
            self.buffers.absorb(parked);
        }
        let size = self.buffers.capacity();
        if self.buffers.available() == 0 && size < self.soft_limit {
            let step = size.min(Self::LARGEST_STEP).min(self.soft_limit - size);
            if self.grow(step, device).is_err() {
                self.soft_limit = size;
            }
        }
        self.buffers.take()
    }

    pub(super) fn rescue(&mut self, device: &VerbsDevice) -> Option<SlabBuffer> {
        self.grow(Self::RESCUE_STEP, device).ok()?;
        self.buffers.take()
    }

    fn grow(&mut self, count: usize, device: &VerbsDevice) -> Result<(), Error> {
        self.due = Some(rxm_base::clock::coarse_now() + CALM);
        device.grow(&mut self.buffers, count)
    }

    /// Gives up the memory for good.
    pub(super) fn leak(&mut self) {
        let empty = SlabPool::new(self.buffer_size());
        std::mem::forget(std::mem::replace(&mut self.buffers, empty));
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.due
    }

    /// Frees what has been parked since the last call, or else parks the growth if it is idle.
    #[cold]
    pub(super) fn shrink(&mut self, now: Duration) {
        if self.parked.take().is_none() {
            self.parked = self.buffers.split_off_growth();
        }
        let has_grown = self.parked.is_some() || self.buffers.capacity() > Self::FIRST;
        self.due = has_grown.then_some(now + CALM);
    }

    #[inline]
    pub(super) fn has_free(&self) -> bool {
        self.buffers.available() > 0
    }

    #[inline]
    pub(super) fn take_free(&mut self) -> Option<SlabBuffer> {
        self.buffers.take()
    }

    #[inline]
    pub(super) fn buffer_size(&self) -> usize {
        self.buffers.buffer_size()
    }

    #[inline]
    pub(super) fn give(&mut self, buffer: SlabBuffer) {
        self.buffers.give(buffer);
    }
}
