//! The lines that a test and its peers exchange: `verb name=value name=value free text`.

use std::fmt::{self, Debug};
use std::net::SocketAddr;
use std::str::FromStr;

/// A command or an answer. Asking for a field that is missing or malformed fails the test.
#[derive(Clone)]
pub struct Line(pub String);

impl Line {
    /// The first word.
    pub fn verb(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }

    /// The value of a field that may be absent.
    #[track_caller]
    pub fn optional<T: FromStr<Err: Debug>>(&self, name: &str) -> Option<T> {
        let mut fields = self.0.split(' ').filter_map(|word| word.split_once('='));
        let (_, value) = fields.find(|&(key, _)| key == name)?;
        Some(value.parse().expect(&self.0))
    }

    /// The value of a field.
    #[track_caller]
    pub fn get<T: FromStr<Err: Debug>>(&self, name: &str) -> T {
        match self.optional(name) {
            Some(value) => value,
            None => panic!("no {name} in: {self:?}"),
        }
    }

    /// Whether the field is there.
    pub fn has(&self, name: &str) -> bool {
        self.optional::<String>(name).is_some()
    }

    /// A field of numbers with commas between them.
    pub fn list(&self, name: &str) -> Vec<usize> {
        let numbers: String = self.get(name);
        let parse = |number: &str| number.parse().expect(&self.0);
        numbers.split(',').map(parse).collect()
    }

    /// A field in hexadecimal. One that is absent has no bytes.
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        let digits: String = self.optional(name).unwrap_or_default();
        let parse = |at| u8::from_str_radix(&digits[at..at + 2], 16).expect(&self.0);
        (0..digits.len()).step_by(2).map(parse).collect()
    }

    /// Checks that this reports a failure of `kind`, whose text holds `complaint`.
    #[track_caller]
    pub fn assert_failure(&self, kind: &str, complaint: &str) {
        let fits = self.optional::<String>("kind").as_deref() == Some(kind);
        assert!(
            fits && self.0.contains(complaint),
            "expected {kind} with {complaint:?}: {}",
            self.0
        );
    }

    /// The fields `host` and `port`.
    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(self.get("host"), self.get("port"))
    }
}

impl Debug for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{:.300}`", self.0)
    }
}

/// Bytes as [`Line::bytes`] reads them.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
