//! Numbers with units, as people type and read them.

use std::time::Duration;

/// Splits `1.5k` into 1.5 and `k`.
fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let value: f64 = number.trim_end().parse().ok()?;
    (value >= 0.0).then(|| (value, text[number.len()..].to_owned()))
}

fn scaled(value: f64, base: f64, prefix: &str) -> Option<u64> {
    let power = ["", "k", "m", "g", "t"].iter().position(|p| *p == prefix)?;
    let product = value * base.powi(power as i32);
    let whole = power > 0 || product.fract() == 0.0;
    (whole && product < u64::MAX as f64).then_some(product.round() as u64)
}

/// As in `dd`, `4k` and `4KiB` are 4,096 bytes, and `4kB` is 4,000.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    let bytes = split(text).and_then(|(value, unit)| {
        let binary = unit.strip_suffix("ib").or(unit.strip_suffix('i'));
        match (binary, unit.strip_suffix('b')) {
            (None, Some(prefix)) => scaled(value, 1000.0, prefix),
            _ => scaled(value, 1024.0, binary.unwrap_or(&unit)),
        }
    });
    bytes.ok_or_else(|| "a size looks like 8, 4k, 1MiB or 2MB".into())
}

/// `10k` is 10,000.
pub(crate) fn count(text: &str) -> Result<u64, String> {
    let count = split(text).and_then(|(value, unit)| scaled(value, 1000.0, &unit));
    let count = count.filter(|&count| count > 0);
    count.ok_or_else(|| "a count is at least 1, and looks like 500, 10k or 1M".into())
}

/// A bare number means seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let time = split(text).and_then(|(value, unit)| {
        let seconds = match unit.as_str() {
            "ms" => 0.001,
            "" | "s" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        Duration::try_from_secs_f64(value * seconds).ok()
    });
    let time = time.filter(|time| !time.is_zero());
    time.ok_or_else(|| "a time is more than 0, and looks like 5, 500ms or 2min".into())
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
    fn sizes() {
        let spellings = [
            ("0", 0),
            ("8B", 8),
            ("4k", 4096),
            ("4 KiB", 4096),
            ("4kB", 4000),
            ("1Mi", 1 << 20),
            ("1.5M", 3 << 19),
            ("1_000", 1000),
        ];
        for (text, bytes) in spellings {
            assert_eq!(size(text), Ok(bytes), "{text}");
            assert_eq!(size(&show_size(bytes)), Ok(bytes));
        }
        for text in ["", "k", "-1", "1.5", "4q", "nan", "inf", "1e30", "4é"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn counts_and_times() {
        assert_eq!((count("10k"), count("1e6")), (Ok(10_000), Ok(1_000_000)));
        assert_eq!(duration("500ms"), Ok(Duration::from_millis(500)));
        assert_eq!(duration("2"), Ok(Duration::from_secs(2)));
        assert!(count("0").is_err() && duration("0").is_err() && duration("1e300").is_err());
    }
}
