//! Numbers with units, as people type them. Case does not matter.
#![forbid(unsafe_code)]

use std::time::Duration;

use parse_size::{ByteSuffix, Config};

/// A number of bytes. Every prefix is a power of 1,024.
pub fn size(text: &str) -> Option<u64> {
    whole(text, Config::new().with_binary())
}

/// A number of things. Every prefix is a power of 1,000.
pub fn count(text: &str) -> Option<u64> {
    whole(text, Config::new().with_byte_suffix(ByteSuffix::Deny))
}

/// A field of eight bits, in decimal or, after `0x`, in hexadecimal.
pub fn byte(text: &str) -> Option<u8> {
    match text.trim().to_lowercase().strip_prefix("0x") {
        Some(digits) => u8::from_str_radix(digits, 16).ok(),
        None => text.trim().parse().ok(),
    }
}

/// A length of time. A bare number is in seconds.
pub fn duration(text: &str) -> Option<Duration> {
    let text = text.trim().replace('_', "").to_lowercase();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&with_leading_digit(&text)).ok(),
    }
}

fn whole(text: &str, config: Config) -> Option<u64> {
    let text = with_leading_digit(text.trim());
    // Without a prefix, `1.5` is more likely a slip than a wish for two.
    let bare = text.trim_end_matches(['b', 'B', ' ']).parse::<f64>();
    if bare.is_ok_and(|number| number.fract() != 0.0) {
        return None;
    }
    config.parse_size(text).ok()
}

/// Neither parser takes `.5`.
fn with_leading_digit(text: &str) -> String {
    let zero = if text.starts_with('.') { "0" } else { "" };
    format!("{zero}{text}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for text in ["4096", "4_096B", "4k", "4K", "4kB", "4 KiB", " 4Ki "] {
            assert_eq!(size(text), Some(4096), "{text}");
        }
        assert_eq!((size("1.5M"), size(".5k")), (Some(3 << 19), Some(512)));
        assert_eq!(size("0"), Some(0));
        for text in [
            "", "k", "-1", "1.5", "1.5B", "4q", "1kbb", "nan", "inf", "1e30", "4é",
        ] {
            assert_eq!(size(text), None, "{text}");
        }
    }

    #[test]
    fn counts() {
        assert_eq!(
            (count("10k"), count("1e6")),
            (Some(10_000), Some(1_000_000))
        );
        assert_eq!((count("1.5"), count("1kB")), (None, None));
    }

    #[test]
    fn bytes() {
        assert_eq!(["106", " 0x6a", "0X6A"].map(byte), [Some(106); 3]);
        assert_eq!(["256", "0x100", "-1", "0x", ""].map(byte), [None; 5]);
    }

    #[test]
    fn times() {
        for (text, micros) in [
            ("0", 0),
            ("50us", 50),
            ("50µs", 50),
            ("1.5ms", 1_500),
            ("500 MS", 500_000),
            (".5s", 500_000),
            ("0.25", 250_000),
            ("2sec", 2_000_000),
            ("2M", 120_000_000),
            ("0.5min", 30_000_000),
            ("1h", 3_600_000_000),
        ] {
            assert_eq!(
                duration(text),
                Some(Duration::from_micros(micros)),
                "{text}"
            );
        }
        for text in ["", "s", "-1", "nan", "inf", "1e300", "1 parsec"] {
            assert_eq!(duration(text), None, "{text}");
        }
    }
}
