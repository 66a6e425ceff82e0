//! The send pool, which grows with a burst and shrinks after it.

use std::time::Duration;

use rxm_buffers::{SlabPool, Slot};

use super::VerbsDevice;
use super::shrink::CALM;
use super::sizes::Sizes;
use crate::Error;

/// The registered slots that packets are written in.
pub(super) struct SendPool {
    slots: SlabPool,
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
        let mut slots = SlabPool::new(sizes.max_packet);
        device.grow(&mut slots, Self::FIRST)?;
        Ok(Self {
            slots,
            soft_limit: sizes.send_slots,
            parked: None,
            due: None,
        })
    }

    /// A slot, if one is free or the pool can grow within its soft limit.
    pub(super) fn take(&mut self, device: &VerbsDevice) -> Option<Slot> {
        if let Some(parked) = self.parked.take_if(|_| self.slots.available() == 0) {
            self.slots.absorb(parked);
        }
        let size = self.slots.capacity();
        if self.slots.available() == 0 && size < self.soft_limit {
            let step = size.min(Self::LARGEST_STEP).min(self.soft_limit - size);
            if self.grow(step, device).is_err() {
                self.soft_limit = size;
            }
        }
        self.slots.take()
    }

    pub(super) fn rescue(&mut self, device: &VerbsDevice) -> Option<Slot> {
        self.grow(Self::RESCUE_STEP, device).ok()?;
        self.slots.take()
    }

    fn grow(&mut self, slots: usize, device: &VerbsDevice) -> Result<(), Error> {
        self.due = Some(crate::clock::coarse_now() + CALM);
        device.grow(&mut self.slots, slots)
    }

    /// Gives up the memory for good.
    pub(super) fn leak(&mut self) {
        let empty = SlabPool::new(self.slot_size());
        std::mem::forget(std::mem::replace(&mut self.slots, empty));
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.due
    }

    /// Frees what has been parked since the last call, or else parks the growth if it is idle.
    #[cold]
    pub(super) fn shrink(&mut self, now: Duration) {
        if self.parked.take().is_none() {
            self.parked = self.slots.split_off_growth();
        }
        let has_grown = self.parked.is_some() || self.slots.capacity() > Self::FIRST;
        self.due = has_grown.then_some(now + CALM);
    }

    #[inline]
    pub(super) fn has_free(&self) -> bool {
        self.slots.available() > 0
    }

    #[inline]
    pub(super) fn take_free(&mut self) -> Option<Slot> {
        self.slots.take()
    }

    #[inline]
    pub(super) fn slot_size(&self) -> usize {
        self.slots.slot_size()
    }

    #[inline]
    pub(super) fn give(&mut self, slot: Slot) {
        self.slots.give(slot);
    }
}
