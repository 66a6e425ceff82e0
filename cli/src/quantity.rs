//! Numbers with units, as people type and read them.

use std::time::Duration;

pub(crate) fn size(text: &str) -> Result<u64, &'static str> {
    rxm_quantity::size(text).ok_or("a size looks like 8, 4k, 1MiB or 2MB")
}

pub(crate) fn count(text: &str) -> Result<u64, &'static str> {
    let count = rxm_quantity::count(text).filter(|&count| count > 0);
    count.ok_or("a count is at least 1, and looks like 500, 10k or 1M")
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let time = rxm_quantity::duration(text).filter(|time| !time.is_zero());
    time.ok_or("a time is more than 0, and looks like 5, 500ms or 2min")
}

pub(crate) fn byte(text: &str) -> Result<u8, &'static str> {
    rxm_quantity::byte(text).ok_or("it is from 0 to 255, and looks like 106 or 0x6a")
}

/// In the largest binary unit that divides it.
pub(crate) fn show_size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let exact = |&(bits, _): &(u32, &str)| bytes > 0 && bytes.trailing_zeros() >= bits;
    let (bits, unit) = units.into_iter().find(exact).unwrap_or((0, "B"));
    format!("{} {unit}", bytes >> bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_that_is_shown_can_be_typed() {
        for bytes in [0, 8, 1000, 4096, 3 << 19, 1 << 30] {
            assert_eq!(size(&show_size(bytes)), Ok(bytes));
        }
    }

    #[test]
    fn counts_and_times_are_positive() {
        assert_eq!(count("10k"), Ok(10_000));
        assert_eq!(duration("500ms"), Ok(Duration::from_millis(500)));
        assert!(count("0").is_err() && duration("0").is_err());
    }
}
