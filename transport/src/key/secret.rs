//! The key itself, and the files that hold one.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::noise;
use crate::{Error, ErrorKind};

/// Whoever has seen one handshake can try keys at leisure, so a short one protects nothing.
const MIN_LEN: usize = 16;
/// Anything longer is the wrong file, or a device without end.
const MAX_LEN: usize = 4096;

/// A secret that endpoints prove to each other before anything else. Nothing prints it.
///
/// Text means the same whatever its white space, line endings and byte-order mark. Other bytes
/// count as they are, apart from a final line ending.
#[derive(Clone)]
pub struct SharedKey(Arc<[u8; 32]>);

impl SharedKey {
    /// The key that `secret` stands for: 16 to 4,096 bytes that nobody can guess.
    ///
    /// It fails with [`Unsupported`](ErrorKind::Unsupported) in a build without the `key` feature.
    pub fn new(secret: impl AsRef<[u8]>) -> Result<Self, Error> {
        Ok(Self(Arc::new(noise::derive(&essence(secret.as_ref())?)?)))
    }

    /// The key in a file, such as one from `rxm keygen`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (path, mut secret) = (path.as_ref(), Vec::new());
        let subject = match path.to_str().is_some_and(is_generated) {
            true => "the key file, whose name looks like a key itself".into(),
            false => format!("the key file {path:?}"),
        };
        File::open(path)
            .and_then(|file| file.take(MAX_LEN as u64 + 1).read_to_end(&mut secret))
            .map_err(|cause| Error::system(format_args!("reading {subject}"), cause))?;
        Self::new(secret).map_err(|error| error.about(subject))
    }

    /// The text of a new key, for [`new`](Self::new) or a file: 256 random bits in hexadecimal.
    pub fn generate_text() -> Result<String, Error> {
        Ok(noise::random()?.map(|byte| format!("{byte:02x}")).concat())
    }

    pub(super) fn bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Debug for SharedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedKey(..)")
    }
}

fn is_generated(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// What is left of a secret without all that an editor or a shell may add.
fn essence(secret: &[u8]) -> Result<Vec<u8>, Error> {
    let (len, essence) = match as_text(secret) {
        Some(text) => (
            text.trim().len(),
            text.split_whitespace().collect::<String>().into(),
        ),
        None => {
            let last = secret.iter().rposition(|byte| !b"\r\n".contains(byte));
            (secret.len(), secret[..last.map_or(0, |it| it + 1)].into())
        }
    };
    let problem = match len {
        _ if secret.len() > MAX_LEN => format!("a key has at most {MAX_LEN} bytes"),
        ..MIN_LEN => format!("a key needs at least {MIN_LEN} bytes, and this has {len}"),
        _ => return Ok(essence),
    };
    let text = format_args!("{problem}; `rxm keygen` makes one");
    Err(Error::new(ErrorKind::InvalidInput, text))
}

fn as_text(bytes: &[u8]) -> Option<String> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        // Most random bytes are valid UTF-16 too.
        let is_plain = |text: &String| text.chars().skip(1).all(|it| it <= 'ÿ');
        String::from_utf16(&units).ok().filter(is_plain)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).ok()?.into(),
    };
    // A C program may count the zero that ends its string.
    let text = text.trim_start_matches('\u{feff}');
    let text = text.strip_suffix('\0').unwrap_or(text);
    let is_binary = text.contains(|it: char| it.is_control() && !it.is_whitespace());
    (!is_binary).then(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "00112233445566778899aabbccddeeff";

    #[test]
    fn text_means_the_same_however_it_was_saved() {
        let marked = format!("\u{feff}{TEXT}\r\n");
        let wide = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
        let mut forms: Vec<Vec<u8>> = vec![wide(u16::to_le_bytes), wide(u16::to_be_bytes)];
        forms.push(marked.clone().into());
        forms.push(format!("{}\r\n{}", &TEXT[..9], &TEXT[9..]).into());
        for end in ["", "\n", "\r\n", "\r", "\n\n", " \t\n", "\u{a0}", "\0"] {
            forms.extend([format!("{TEXT}{end}"), format!("\n {TEXT}{end}")].map(Vec::from));
        }
        for form in forms {
            assert_eq!(essence(&form).unwrap(), TEXT.as_bytes(), "{form:?}");
        }
    }

    #[test]
    fn other_bytes_lose_only_a_final_line_ending() {
        let bytes = *b" \xff\x01\n 456789abcd\t ";
        for end in [&b""[..], b"\n", b"\r\n"] {
            assert_eq!(essence(&[&bytes, end].concat()).unwrap(), bytes);
        }
        assert_eq!(essence(b"\xff123456789abcde\n").unwrap().len(), 15);
        assert_eq!(essence(&[0; 16]).unwrap(), [0; 16]);
    }

    #[test]
    fn a_key_of_the_wrong_length_is_refused_and_not_shown() {
        let (blank, long) = (" \n".repeat(20), "hunter2".repeat(600));
        for (secret, why) in [
            ("", "has 0"),
            (&blank, "has 0"),
            ("hunter2hunter2!\r\n", "has 15"),
            (&long, "at most 4096"),
        ] {
            let error = essence(secret.as_bytes()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            let text = error.to_string();
            assert!(text.contains(why) && !text.contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn a_key_given_in_place_of_its_file_is_not_shown() {
        let error = SharedKey::read(TEXT.repeat(2)).unwrap_err().to_string();
        assert!(error.contains("looks like a key") && !error.contains(TEXT));
    }
}
