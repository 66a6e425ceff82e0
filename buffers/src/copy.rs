//! Copies that are too short to be worth a call.

/// `to.copy_from_slice(from)`, with a word or two moved in line.
///
/// # Panics
/// If the lengths differ.
#[inline(always)]
pub fn copy(from: &[u8], to: &mut [u8]) {
    let len = from.len();
    if (8..=16).contains(&len) && to.len() == len {
        to[..8].copy_from_slice(&from[..8]);
        to[len - 8..].copy_from_slice(&from[len - 8..]);
    } else {
        to.copy_from_slice(from);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_short_length_is_copied_whole() {
        for len in 0..40 {
            let (from, mut to): (Vec<u8>, _) = ((1..=len).collect(), vec![0; len.into()]);
            super::copy(&from, &mut to);
            assert_eq!(to, from);
        }
    }
}
