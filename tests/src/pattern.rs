//! Test bytes that differ with the seed and the position, and a digest that depends on order.
//!
//! `c/peer/pattern.c` computes the same.

const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

fn word(seed: u64, index: usize) -> [u8; 8] {
    let start = seed.wrapping_mul(ODD);
    let product = start.wrapping_add(index as u64).wrapping_mul(ODD);
    (product ^ product >> 32).to_le_bytes()
}

/// Overwrites `bytes` with the pattern of `seed`.
pub fn fill(bytes: &mut [u8], seed: u64) {
    let (words, tail) = bytes.as_chunks_mut();
    for (index, place) in words.iter_mut().enumerate() {
        *place = word(seed, index);
    }
    tail.copy_from_slice(&word(seed, words.len())[..tail.len()]);
}

/// The first `len` bytes of the pattern of `seed`.
pub fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fill(&mut bytes, seed);
    bytes
}

/// A summary of `bytes` that changes with any one of them.
pub fn digest(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks();
    digest_of(bytes.len(), words.iter().copied(), tail)
}

/// The [`digest`] of [`bytes`], without the memory for them.
pub fn expected(seed: u64, len: usize) -> u64 {
    let words = (0..len / 8).map(|index| word(seed, index));
    digest_of(len, words, &word(seed, len / 8)[..len % 8])
}

fn digest_of(len: usize, words: impl Iterator<Item = [u8; 8]>, tail: &[u8]) -> u64 {
    let absorb =
        |state: u64, word| (state.rotate_left(23) ^ u64::from_le_bytes(word)).wrapping_mul(ODD);
    let mut last = [0; 8];
    last[..tail.len()].copy_from_slice(tail);
    absorb(words.fold(len as u64, absorb), last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_notices_any_changed_byte_and_any_other_seed_or_length() {
        for len in 1..40 {
            let right = expected(7, len);
            assert_eq!(digest(&bytes(7, len)), right);
            assert_ne!(expected(8, len), right);
            assert_ne!(expected(7, len - 1), right);
            for index in 0..len {
                let mut changed = bytes(7, len);
                changed[index] ^= 0x80;
                assert_ne!(digest(&changed), right);
            }
        }
    }
}
