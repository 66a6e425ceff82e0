//! Long runs of writes, which the socket takes by reference or from the link's own ring.

use std::io::{ErrorKind::ConnectionReset, Read};

use rxm_transport::{ErrorKind, Part, Parts, RemoteKey, Transport};
use rxm_wire::tcp::{Frame, FrameKind};

use crate::contract::parts::{parts_in, scattered, take_parts, target};
use crate::contract::side::{Pair, pattern};
use crate::network;
use crate::tcp::mock::{Mock, framed, listed};

const LEN: usize = 1_000_000;
const SIZES: [usize; 17] = [58_001; 17];

/// Has this thread's `vmsplice` fail, as Podman's filter does.
fn refuse_vmsplice() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
    let step = |code: u32, k: u32, jf: u8| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_vmsplice as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program is valid for the call, which copies it.
    let code = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(code, 0);
}

/// Writes more than the sockets hold to a peer that reads late, until `is_enough`.
fn write_to_a_slow_reader(mut is_enough: impl FnMut(usize) -> bool) {
    let (mut pair, ab, _) = Pair::linked(network());
    let grants = [(); 24].map(|()| target(&pair.b, LEN));
    for round in (0..).take_while(|&round| !is_enough(round)) {
        let source = |token: usize| pattern(round * grants.len() + token, LEN);
        for (token, grant) in grants.iter().enumerate() {
            let (parts, memory) = (scattered(&SIZES, grant.key()), source(token).into());
            let remote = parts_in(grant, &parts, token % 3 > 0);
            (pair.a).write_parts((ab, token as u64), memory, remote);
            pair.a.queue(ab, b"between, if there is room", false);
            pair.a.poll();
        }
        for (token, grant) in grants.iter().enumerate() {
            pair.expect(token as u64, &source(token));
            take_parts(grant, &scattered(&SIZES, grant.key()), &source(token));
        }
    }
}

#[test]
fn a_slow_reader_gets_every_byte() {
    write_to_a_slow_reader(|round| round == 3);
}

/// The sockets hold more than the ring, so the writer comes round to bytes that are still unread.
#[test]
fn in_a_sandbox_a_slow_reader_gets_every_byte_over_many_laps_of_the_ring() {
    refuse_vmsplice();
    let mut with_ring = 0;
    write_to_a_slow_reader(|round| {
        assert!(round < 30, "the link gets no ring");
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        with_ring += usize::from(maps.contains("rxm-staging"));
        with_ring == 4
    });
}

const REMOTE: RemoteKey = RemoteKey {
    address: 0,
    len: LEN as u64,
    key: 1,
};
const WARM_UP: u8 = 8;

impl Mock {
    /// One that has answered enough writes for pages to go by reference. Its socket holds only part of one.
    fn warm() -> Self {
        let mut mock = Self::new(network());
        rustix::net::sockopt::set_socket_recv_buffer_size(&mock.socket, 128 << 10).unwrap();
        let write = Frame {
            ack_wanted: true,
            ..Frame::new(FrameKind::Write(listed(REMOTE)), REMOTE.len)
        };
        for sequence in 0..WARM_UP {
            mock.start_write(sequence.into());
            mock.expect(&framed(write, sequence, &vec![1; LEN]));
            mock.answer(sequence);
            let done = (mock.side).wait(|side| side.log.done.remove(&sequence.into()));
            done.0.unwrap();
        }
        mock
    }

    fn start_write(&mut self, token: u64) {
        let (local, remote, len) = (0, REMOTE.address, LEN);
        let parts = Parts {
            key: REMOTE.key,
            list: &[Part { local, remote, len }],
            is_extended: false,
            by_reference: true,
        };
        (self.side).write_parts((self.link, token), vec![1; LEN].into(), parts);
    }

    fn answer(&mut self, sequence: u8) {
        self.send(&framed(Frame::new(FrameKind::Ack, 0), sequence, &[]));
    }

    /// How many bytes still come, and how the stream ends.
    fn read_the_rest(&mut self) -> (usize, Option<std::io::ErrorKind>) {
        self.socket.set_nonblocking(false).unwrap();
        let mut rest = Vec::new();
        let error = self.socket.read_to_end(&mut rest).err();
        (rest.len(), error.map(|it| it.kind()))
    }
}

#[test]
fn an_answer_before_the_pages_have_arrived_does_not_free_them() {
    let mut mock = Mock::warm();
    mock.start_write(99);
    mock.answer(WARM_UP);
    let (result, _) = mock.side.wait(|side| side.log.done.remove(&99));
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert!(error.to_string().contains("had not arrived"), "{error}");
}

#[test]
fn a_closed_link_sends_no_more_of_the_pages_that_it_hands_back() {
    let mut mock = Mock::warm();
    mock.start_write(99);
    mock.side.transport.close(mock.link);
    let (len, error) = mock.read_the_rest();
    assert!(len < LEN / 2, "{len}");
    assert_eq!(error, Some(ConnectionReset));
}

#[test]
fn a_link_whose_pages_have_all_arrived_ends_in_order() {
    let mut mock = Mock::warm();
    mock.side.transport.close(mock.link);
    assert_eq!(mock.read_the_rest(), (0, None));
}
