//! Buffers of every shape, with contents and an identity that can be checked.

use std::sync::LazyLock;

use fastrand::Rng;
use rxm::{Buffer, Memory};

use crate::node::{EAGER_LIMIT, SEGMENT_LIMIT};

pub(crate) const MAX_LEN: usize = 2048;
const PATTERNS: usize = 4093;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PATTERNS + MAX_LEN];
    Rng::with_seed(0).fill(&mut noise);
    noise
});

/// The first `len` bytes of the contents with this number.
pub(crate) fn pattern(number: usize, len: usize) -> &'static [u8] {
    &NOISE[number % PATTERNS..][..len]
}

/// Favours the lengths around each threshold.
pub(crate) fn random_len(rng: &mut Rng) -> usize {
    match rng.u8(..10) {
        0 => 0,
        1..=4 => rng.usize(1..32),
        5 => EAGER_LIMIT * rng.usize(1..=SEGMENT_LIMIT / EAGER_LIMIT) + rng.usize(..3) - 1,
        6 | 7 => rng.usize(..=SEGMENT_LIMIT),
        _ => rng.usize(SEGMENT_LIMIT..=MAX_LEN),
    }
}

/// One buffer, or a list that may have empty parts and more parts than a packet can name.
pub(crate) fn writable(rng: &mut Rng, bytes: Vec<u8>) -> Memory {
    let mut rest = Buffer::from(bytes);
    if rng.u8(..4) > 0 {
        return rest.into();
    }
    let mut parts: Vec<_> = (0..rng.u8(..6))
        .map(|_| rest.split_to(rng.usize(..=rest.len() / 2)))
        .collect();
    parts.push(rest);
    parts.into()
}

pub(crate) fn readable(rng: &mut Rng, bytes: &[u8]) -> Memory {
    match rng.u8(..8) {
        0 if bytes.is_empty() => Memory::None,
        1 => Buffer::from(bytes.to_vec()).freeze().into(),
        _ => writable(rng, bytes.to_vec()),
    }
}

/// Tells some memory from all other that is alive.
pub(crate) fn identity(memory: &Memory) -> usize {
    let mix = |sum: usize, address: usize| sum.wrapping_mul(1_000_003).wrapping_add(address);
    memory
        .regions()
        .iter()
        .map(|region| region.as_ptr().addr())
        .fold(0, mix)
}

pub(crate) fn holds(memory: &Memory, expected: &[u8]) -> bool {
    memory
        .as_slice()
        .map(|bytes| bytes == expected)
        .unwrap_or_else(|| {
            let mut bytes = vec![0; memory.len()];
            memory.copy_out(0, &mut bytes);
            bytes == expected
        })
}
