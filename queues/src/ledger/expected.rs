//! Short cuts for a whole message whose receive is next in line, and is one buffer with room for
//! it. Each says whether that was so; if not, nothing has changed.

use std::mem::ManuallyDrop;

use rxm_buffers::Memory;

use super::{Audience, Ledger, Receive, Source};
use crate::{Completion, Envelope, Label, Operation};

/// The longest payload that is copied without a call.
pub const SHORT: usize = 64;

impl Ledger {
    /// For any message.
    #[inline(always)]
    pub fn deliver_expected(&mut self, from: Source, label: Label, payload: &[u8]) -> bool {
        !self.posted.passed_over_accepts(envelope_of(from, label))
            && self.deliver_fresh(from, label, payload)
    }

    /// For a short message, while no receive has been passed over and the queue need not grow. It
    /// makes no call, so a loop around it can keep all that it needs in registers.
    #[inline(always)]
    pub fn deliver_short(&mut self, from: Source, label: Label, payload: &[u8]) -> bool {
        payload.len() <= SHORT
            && !self.posted.any_passed_over()
            && self.completions.has_room()
            && self.deliver_fresh(from, label, payload)
    }

    #[inline(always)]
    fn deliver_fresh(&mut self, from: Source, label: Label, payload: &[u8]) -> bool {
        let is_plain = |receive: &Receive| match &receive.memory {
            Memory::Buffer(buffer) => {
                payload.len() <= buffer.capacity() && receive.audience == Audience::User
            }
            _ => false,
        };
        // Its buffer is all that it owns, and any code to drop it would keep it out of registers.
        let mut taken = ManuallyDrop::new(
            self.posted
                .take_fresh_if(envelope_of(from, label), is_plain),
        );
        let Some(Receive {
            context,
            source,
            memory: Memory::Buffer(buffer),
            ..
        }) = &mut *taken
        else {
            return false;
        };
        let peer = Some(source.unwrap_or(from.peer));
        let (context, mut buffer) = (*context, ManuallyDrop::new(std::mem::take(buffer)));
        buffer.set_len(payload.len());
        copy(payload, &mut buffer);
        self.completions.push(Completion {
            operation: Operation::Receive,
            context,
            peer,
            life: from.life,
            tag: label.tag,
            data: label.data,
            len: buffer.len(),
            error: None,
            memory: Memory::Buffer(ManuallyDrop::into_inner(buffer)),
            wanted_tag: false,
        });
        true
    }
}

#[inline(always)]
fn envelope_of(from: Source, label: Label) -> Envelope {
    Envelope {
        source: from.slot,
        tag: label.tag,
    }
}

/// `to.copy_from_slice(from)`, in line up to `SHORT` bytes.
#[inline(always)]
fn copy(from: &[u8], to: &mut [u8]) {
    /// Copies the first and the last `N` bytes, which cover a length from `N` to `2 * N`.
    #[inline(always)]
    fn ends<const N: usize>(from: &[u8], to: &mut [u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..last + N].copy_from_slice(&from[last..last + N]);
    }

    match from.len() {
        8..=16 => ends::<8>(from, to),
        17..=32 => ends::<16>(from, to),
        33..=SHORT => ends::<32>(from, to),
        4..=7 => ends::<4>(from, to),
        2..=3 => ends::<2>(from, to),
        1 => to[0] = from[0],
        0 => {}
        _ => to.copy_from_slice(from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_copied_whole() {
        for len in 0..100 {
            let (from, mut to) = (Vec::from_iter(1..=len), vec![0; len.into()]);
            copy(&from, &mut to);
            assert_eq!(to, from);
        }
    }
}
