//! Moving one file.
//!
//! After the greeting the sender streams chunks, and then either the end with the total length,
//! or why it gave up. The receiver says one thing: that the file is safe, or why it is not.

mod bar;
mod destination;
mod interrupt;
mod likeness;
pub(crate) mod receive;
pub(crate) mod send;
mod source;

use std::path::Path;
use std::time::Duration;

use rxm::{Endpoint, Peer, Select, Tag};

use crate::fault::{Fault, Status};
use crate::greeting::{MAX_TEXT, Purpose};

const PURPOSE: Purpose = Purpose {
    words: "file 1",
    listener: "rxm recv",
};

/// The expected length is in the remote data. It only sizes the progress bar: a file in `/proc`
/// has a length of zero.
const LENGTH: Tag = Tag(0);
const CHUNK: Tag = Tag(1);
/// The length of all chunks together is in the remote data.
const END: Tag = Tag(2);
/// From either side, with the reason as text.
const FAILED: Tag = Tag(3);
const SAFE: Tag = Tag(4);
const ANY_STEP: Select = Tag(0).ignoring(7);

/// Each side holds [`WINDOW`] chunks, which even the usual 8 MiB of lockable memory allows.
const CHUNK_LEN: usize = 512 << 10;
const WINDOW: usize = 4;

/// How long a last word may take to leave.
const FAREWELL: Duration = Duration::from_secs(10);

fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn file_fault(doing: &str, path: &Path, cause: impl Into<std::io::Error>) -> Fault {
    let text = format_args!("cannot {doing} {path:?}: {}", cause.into());
    Fault::new(Status::File, text)
}

/// Tells the peer why this side gives up, if it is still there to be told.
fn give_up(mut endpoint: Endpoint, peer: Peer, fault: Fault) -> Fault {
    if fault.status != Status::PeerFailed && endpoint.transport_to(peer).is_some() {
        let text = fault.to_string();
        _ = endpoint.send_copy(peer, FAILED, &text.as_bytes()[..text.len().min(MAX_TEXT)]);
        _ = endpoint.close(FAREWELL);
    }
    fault
}
