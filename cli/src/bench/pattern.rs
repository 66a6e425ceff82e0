//! Bytes that depend on their message and their place in it, so that stale or moved ones show.

/// Which words of a message carry the pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coverage {
    Whole,
    /// One in each page, and the last. Touching them all would time the check and not the link.
    Sampled,
}

const WORD: usize = 8;
const PAGE: usize = 4096;

impl Coverage {
    /// The offsets of the covered words in `len` bytes. A last, shorter word is not among them.
    #[inline]
    fn offsets(self, len: usize) -> impl Iterator<Item = usize> {
        let (stride, end) = (
            if self == Self::Whole { WORD } else { PAGE },
            len / WORD * WORD,
        );
        let last = end.checked_sub(WORD);
        (0..last.unwrap_or(0)).step_by(stride).chain(last)
    }

    #[inline]
    pub(super) fn fill(self, bytes: &mut [u8], message: u64) {
        for at in self.offsets(bytes.len()) {
            bytes[at..at + WORD].copy_from_slice(&word(message, at));
        }
        let (_, rest) = bytes.as_chunks_mut::<WORD>();
        let wanted = rest.iter_mut().zip(word(message, 1));
        wanted.for_each(|(byte, value)| *byte = value);
    }

    #[inline]
    pub(super) fn holds(self, bytes: &[u8], len: usize, message: u64) -> bool {
        let (_, rest) = bytes.as_chunks::<WORD>();
        bytes.len() == len
            && (self.offsets(len)).all(|at| bytes[at..at + WORD] == word(message, at))
            && rest.iter().zip(word(message, 1)).all(|(a, b)| *a == b)
    }
}

#[inline]
fn word(message: u64, at: usize) -> [u8; WORD] {
    let seed = message.wrapping_add((at as u64) << 32).wrapping_add(1);
    seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_byte_shows_in_a_whole_check() {
        for len in [1, 7, 8, 9, 16, 100] {
            let mut bytes = vec![0; len];
            Coverage::Whole.fill(&mut bytes, 5);
            assert!(Coverage::Whole.holds(&bytes, len, 5));
            for at in 0..len {
                let mut changed = bytes.clone();
                changed[at] ^= 1;
                assert!(!Coverage::Whole.holds(&changed, len, 5), "{at} of {len}");
            }
        }
    }

    #[test]
    fn a_sample_shows_a_stale_page_a_short_message_and_another_message() {
        let (sampled, len) = (Coverage::Sampled, 3 * PAGE + 1);
        let mut bytes = vec![0; len];
        sampled.fill(&mut bytes, 5);
        assert!(sampled.holds(&bytes, len, 5));
        assert!(!sampled.holds(&bytes, len, 6) && !sampled.holds(&bytes[..PAGE], len, 5));
        bytes[PAGE..2 * PAGE].fill(0);
        assert!(!sampled.holds(&bytes, len, 5));
    }
}
