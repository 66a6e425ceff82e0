//! Completing a receive that is one buffer with room for its whole message, for the endpoints' short cuts.

use std::mem::ManuallyDrop;

use rxm_buffers::{Memory, View};

use super::{CompletionPolicy, MatchState, Receive, Source};
use crate::{Completion, Envelope, Label, Operation, Tag};

impl MatchState {
    /// Completes such a receive, and says whether there was one. If not, the message has yet to be
    /// matched. Without `SEARCH`, only the receive that is next in line is considered.
    #[inline(always)]
    pub fn deliver_expected<const SEARCH: bool>(
        &mut self,
        from: &Source,
        label: Label,
        payload: View<'_>,
    ) -> bool {
        let envelope = Envelope {
            source: from.slot,
            tag: label.tag,
        };
        // A call further down would keep the completion out of registers.
        let may_be_next = self.completions.has_room() && !self.posted.passed_over_accepts(envelope);
        let is_lined_up = match SEARCH {
            true if may_be_next && self.posted.next_accepts(envelope) => true,
            true => self.line_up(from.slot, label.tag, payload.len()),
            false => may_be_next,
        };
        if !is_lined_up {
            return false;
        }
        // Its buffer is all that it owns, and any code to drop it would keep it out of registers.
        let taken = (self.posted).take_next_if(envelope, |it| is_plain(it, payload.len()));
        let mut taken = ManuallyDrop::new(taken);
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
        payload.copy_to(&mut buffer);
        self.completions.push_into::<true>(Completion {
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

    /// Makes room for a completion and puts the message's receive next in line, if that is a plain one.
    #[cold]
    #[inline(never)]
    fn line_up(&mut self, source: u32, tag: Option<Tag>, len: usize) -> bool {
        self.completions.make_room();
        (self.posted).bring_forward_if(Envelope { source, tag }, |it| is_plain(it, len))
    }
}

#[inline]
fn is_plain(receive: &Receive, len: usize) -> bool {
    matches!(&receive.memory, Memory::Buffer(buffer) if len <= buffer.capacity())
        && receive.policy == CompletionPolicy::User
}
