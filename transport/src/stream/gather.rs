//! Sending many payloads, and the headers between them, in one call to a socket.

use arrayvec::ArrayVec;

use super::memory::LinkMemory;
use super::outbox::Payload;
use super::pipe::{Chunk, Pipe};
use crate::Access;

/// The most runs of bytes in one call.
const MAX_PARTS: usize = 256;

/// Offers the pipe about `most` bytes of the `queue` from `sent` on, with its `payloads` in their
/// places. Returns how many bytes it took and how many it was offered, unless the first payload is
/// gone.
pub(super) fn send_many<'a>(
    (queue, mut sent): (&[u8], usize),
    payloads: impl Iterator<Item = &'a Payload> + Clone,
    most: usize,
    pipe: &mut impl Pipe,
    memory: &LinkMemory,
) -> Option<(usize, usize)> {
    let first = payloads.clone().next()?.place;
    memory.with_many(first, Access::Read, |find| {
        let (mut parts, mut offered) = (ArrayVec::<_, MAX_PARTS>::new(), 0);
        let spans = payloads.map_while(|it| Some((it, find(it.place).filter(|_| !it.revoked)?)));
        let mut writes = memory.unanswered_up_to(first);
        'full: for (payload, span) in spans {
            let head = &queue[std::mem::replace(&mut sent, payload.before)..payload.before];
            writes = writes.and(memory.unanswered_up_to(payload.place));
            let head = std::iter::once(((head.as_ptr().cast_mut(), head.len()), false));
            let all = head.chain(span.parts().map(|part| (part, payload.by_reference)));
            for ((start, len), by_reference) in all.filter(|((_, len), _)| *len > 0) {
                let len = len.min(most - offered);
                parts.push(Chunk {
                    start,
                    len,
                    by_reference,
                });
                offered += len;
                if parts.is_full() || offered == most {
                    break 'full;
                }
            }
        }
        // SAFETY: each part is of `queue`, or of a span that `with_many` keeps readable.
        (offered > 0).then(|| (unsafe { pipe.send_parts(&parts, writes) }, offered))
    })?
}
