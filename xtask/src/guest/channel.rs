//! What host and guest say to each other. One ordered stream carries output and status, so the
//! status never overtakes the last line, and no byte of a command passes through a shell.

use std::ffi::OsString;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Result, bail};

/// One message: a kind byte, then two byte strings, each after its 32-bit length.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Frame {
    Variable(OsString, OsString),
    Writable(PathBuf),
    Directory(PathBuf),
    Argument(OsString),
    /// Ends the request, and carries the set-up script.
    Start(String),
    /// Input for a remote program; an empty one ends it.
    Stdin(Vec<u8>),
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exit(u8),
}

impl Frame {
    pub(super) fn write(&self, stream: &mut impl Write) -> io::Result<()> {
        let (kind, first, second): (u8, &[u8], &[u8]) = match self {
            Self::Variable(name, value) => (b'v', name.as_bytes(), value.as_bytes()),
            Self::Writable(path) => (b'w', path.as_os_str().as_bytes(), &[]),
            Self::Directory(path) => (b'd', path.as_os_str().as_bytes(), &[]),
            Self::Argument(word) => (b'a', word.as_bytes(), &[]),
            Self::Start(setup) => (b's', setup.as_bytes(), &[]),
            Self::Stdin(bytes) => (b'0', bytes, &[]),
            Self::Stdout(bytes) => (b'1', bytes, &[]),
            Self::Stderr(bytes) => (b'2', bytes, &[]),
            Self::Exit(status) => (b'x', std::slice::from_ref(status), &[]),
        };
        let length = |bytes: &[u8]| (bytes.len() as u32).to_le_bytes();
        stream
            .write_all(&[&[kind][..], &length(first), first, &length(second), second].concat())?;
        stream.flush()
    }

    /// Writes to a stream that several threads share.
    pub(super) fn write_whole(&self, stream: &Mutex<impl Write>) -> io::Result<()> {
        self.write(&mut *stream.lock().expect("no writer panics"))
    }

    pub(super) fn read(stream: &mut impl Read) -> io::Result<Self> {
        let mut kind = [0];
        stream.read_exact(&mut kind)?;
        let (first, second) = (read_string(stream)?, read_string(stream)?);
        let text = OsString::from_vec;
        Ok(match kind[0] {
            b'v' => Self::Variable(text(first), text(second)),
            b'w' => Self::Writable(text(first).into()),
            b'd' => Self::Directory(text(first).into()),
            b'a' => Self::Argument(text(first)),
            b's' => Self::Start(String::from_utf8_lossy(&first).into_owned()),
            b'0' => Self::Stdin(first),
            b'1' => Self::Stdout(first),
            b'2' => Self::Stderr(first),
            b'x' if first.len() == 1 => Self::Exit(first[0]),
            _ => return Err(ErrorKind::InvalidData.into()),
        })
    }
}

fn read_string(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Sends what comes out of `pipe` as frames, until it ends.
pub(super) fn forward(
    mut pipe: impl Read,
    frame: fn(Vec<u8>) -> Frame,
    stream: &Mutex<impl Write>,
) -> io::Result<()> {
    let mut buffer = [0; 16 * 1024];
    loop {
        match pipe.read(&mut buffer)? {
            0 => return Ok(()),
            length => frame(buffer[..length].to_vec()).write_whole(stream)?,
        }
    }
}

/// The host's side. Returns the command's status, or nothing if the guest ended first.
pub(super) fn converse(
    request: &[Frame],
    mut to_guest: impl Write,
    from_guest: impl Read,
    stdout: &mut impl Write,
    stderr: &mut impl Write,
) -> Result<Option<u8>> {
    let mut from_guest = BufReader::new(from_guest);
    // The init script writes a byte once the port is open, then reads the path of the agent.
    if from_guest.read_exact(&mut [0]).is_err() {
        return Ok(None);
    }
    to_guest.write_all(std::env::current_exe()?.as_os_str().as_bytes())?;
    to_guest.write_all(b"\n")?;
    if request
        .iter()
        .any(|frame| frame.write(&mut to_guest).is_err())
    {
        return Ok(None);
    }
    hear(from_guest, stdout, stderr)
}

/// Copies a command's output. Returns its status, or nothing if the stream ended first.
pub(super) fn hear(
    mut from_guest: impl Read,
    stdout: &mut impl Write,
    stderr: &mut impl Write,
) -> Result<Option<u8>> {
    loop {
        match Frame::read(&mut from_guest) {
            Ok(Frame::Stdout(bytes)) => stdout.write_all(&bytes).and_then(|()| stdout.flush())?,
            Ok(Frame::Stderr(bytes)) => stderr.write_all(&bytes)?,
            Ok(Frame::Exit(status)) => return Ok(Some(status)),
            Ok(frame) => bail!("the guest sent {frame:?}"),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
            Err(error) => return Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hear(frames: &[Frame]) -> (Option<u8>, Vec<u8>, Vec<u8>) {
        let mut said = vec![b'\n'];
        frames
            .iter()
            .for_each(|frame| frame.write(&mut said).unwrap());
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let status = converse(&[], io::sink(), &said[..], &mut stdout, &mut stderr);
        (status.unwrap(), stdout, stderr)
    }

    #[test]
    fn output_is_sorted_by_stream_and_kept_byte_for_byte() {
        let heard = hear(&[
            Frame::Stdout(b"a\r\n\0".into()),
            Frame::Stderr(b"\xff".into()),
            Frame::Exit(3),
        ]);
        assert_eq!(heard, (Some(3), b"a\r\n\0".into(), b"\xff".into()));
    }

    #[test]
    fn a_guest_that_ends_early_has_no_status() {
        assert_eq!(hear(&[Frame::Stdout(b"a".into())]).0, None);
    }
}
