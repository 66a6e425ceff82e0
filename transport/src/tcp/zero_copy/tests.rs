use std::io::Read;
use std::net::{TcpListener, TcpStream};

use rustix::event::{PollFd, PollFlags, poll};

use super::*;

/// Our socket, and the peer's.
fn connection(listen_on: &str, dial: &str) -> (OwnedFd, TcpStream) {
    let listener = TcpListener::bind((listen_on, 0)).unwrap();
    let ours = TcpStream::connect((dial, listener.local_addr().unwrap().port())).unwrap();
    ours.set_nonblocking(true).unwrap();
    (ours.into(), listener.accept().unwrap().0)
}

fn chunk(bytes: &[u8], by_reference: bool) -> Chunk {
    let (start, len) = (bytes.as_ptr().cast_mut(), bytes.len());
    Chunk {
        start,
        len,
        by_reference,
    }
}

#[test]
fn our_own_socket_is_recognised_in_every_family_until_it_is_closed() {
    let loopbacks = [
        ("127.0.0.1", "127.0.0.1"),
        ("::1", "::1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
    ];
    for (listen_on, dial) in loopbacks {
        let (socket, peer) = connection(listen_on, dial);
        assert!(owner::is_ours(&socket), "{dial} to {listen_on}");
        peer.shutdown(std::net::Shutdown::Both).unwrap();
        assert!(!owner::is_ours(&socket), "{dial} to {listen_on}");
    }
}

#[test]
fn a_sample_for_this_host_is_copied_and_known_to_have_stayed() {
    for host in ["127.0.0.1", "::1"] {
        let (socket, mut peer) = connection(host, host);
        assert_eq!(egress::has_left_the_host(&socket), None);
        let mut bytes = vec![1; 20_000];
        let parts = [(bytes.as_mut_ptr(), bytes.len())].into_iter();
        // SAFETY: the part is a slice.
        assert_eq!(unsafe { egress::send_sample(parts, &socket) }, Ok(20_000));
        let patience = std::time::Duration::from_secs(60).try_into().ok();
        poll(
            &mut [PollFd::new(&socket, PollFlags::ERR)],
            patience.as_ref(),
        )
        .unwrap();
        assert_eq!(egress::has_left_the_host(&socket), Some(false));
        bytes.fill(2);
        peer.read_exact(&mut bytes).unwrap();
        assert!(bytes.iter().all(|&byte| byte == 1));
    }
}

#[test]
fn pages_go_by_reference_and_headers_by_copy() {
    let (socket, mut peer) = connection("127.0.0.1", "127.0.0.1");
    let mut sender = ZeroCopy::default();
    sender.pipe.note_run(WARM_UP, SplicePipe::new);
    let (mut header, mut pages) = (vec![1; 24], vec![1; LEAST_RUN]);
    let chunks = [chunk(&header, false), chunk(&pages, true)];
    // SAFETY: the chunks are slices.
    let (taken, _) = unsafe { sender.send(&chunks, 0, &socket) }.unwrap();
    header.fill(2);
    pages.fill(2);
    let mut arrived = vec![0; taken];
    peer.read_exact(&mut arrived).unwrap();
    assert_eq!(arrived[..25], [[1; 24].as_slice(), &[2]].concat());
}

#[test]
fn short_parts_and_frequent_headers_are_left_to_be_copied() {
    let bytes = vec![0; 8192];
    let run = |frames: usize, parts: usize, len: usize| {
        let header = [chunk(&bytes[..24], false)];
        let frame = [&header[..], &vec![chunk(&bytes[..len], true); parts]].concat();
        run_length(&frame.repeat(frames))
    };
    assert_eq!(run(1, 128, 4096), Some(128 * 4096));
    assert_eq!(run(8, 4, 8192), Some(32 * 8192));
    assert_eq!(run(1, 15, 8192), None);
    assert_eq!(run(1, 128, 2500), None);
    assert_eq!(run(32, 4, 4096), None);
}
