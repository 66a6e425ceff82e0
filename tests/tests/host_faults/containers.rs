//! Shared memory between containers, between users, and after a kill.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Signal, getegid, geteuid};
use rxm::{Endpoint, ErrorKind, Tag, TransportKind};
use rxm_tests::{Peer, Setup};

use crate::{HANG, SIZES, alone, bind, exchange};

/// Starts an `auto` peer through `wrapper`, which runs as root. `program` stands for the peer's.
fn start_through(wrapper: &[&str], program: impl FnOnce(&Path) -> std::path::PathBuf) -> Peer {
    let plain = Setup::loopback("auto").rxm_command(0);
    let mut command = Command::new(if geteuid().is_root() { "env" } else { "sudo" });
    command
        .args(wrapper)
        .arg(program(plain.get_program().as_ref()));
    Peer::start(command.args(plain.get_args())).unwrap()
}

pub(crate) fn start_as(user: u32) -> Peer {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    let [uid, gid] = ["reuid", "regid"].map(|option| format!("--{option}={user}"));
    start_through(&["setpriv", &uid, &gid, "--clear-groups"], |program| {
        // By another process, so that no fork of ours holds the copy open for writing.
        let copy = folder.path().join("peer");
        let installed = Command::new("install").arg(program).arg(&copy).status();
        assert!(installed.unwrap().success());
        copy
    })
}

#[track_caller]
fn assert_auto_chooses(expected: TransportKind, peer: &mut Peer) {
    let mut endpoint = Endpoint::bind("127.0.0.1:0").unwrap();
    for len in SIZES.into_iter().chain([3 << 20]) {
        exchange(&mut endpoint, peer, len);
    }
    let handle = endpoint.lookup(peer.address).unwrap();
    assert_eq!(endpoint.transport_to(handle), Some(expected));
}

/// The peer cannot even name our process, let alone read its memory.
#[test]
#[ignore = "needs root or sudo"]
fn a_container_with_its_own_pids_and_a_full_dev_shm_shares_memory() {
    let script = format!(
        "mount -t tmpfs -o size=4k none /dev/shm && head -c 4096 /dev/zero >/dev/shm/full && \
         exec setpriv --reuid={} --regid={} --keep-groups \"$@\"",
        geteuid().as_raw(),
        getegid().as_raw()
    );
    let container = ["unshare", "--pid", "--ipc", "--mount-proc", "--kill-child"];
    let wrapper = [&container[..], &["sh", "-c", &script, "sh"]].concat();
    let mut peer = start_through(&wrapper, Path::to_owned);
    assert_auto_chooses(TransportKind::Shm, &mut peer);
}

/// Has the kernel kill this process if this thread calls `process_vm_readv`.
fn forbid_cross_process_reads() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
    let step = |code: u32, k: u32, jf: u8| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_process_vm_readv as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0),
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

#[test]
fn a_filter_that_kills_on_cross_process_reads_only_costs_a_copy() {
    alone(|| {
        let bind_both = || [TransportKind::Shm; 2].map(bind);
        let mut earlier = bind_both();
        transfer(&mut earlier);
        forbid_cross_process_reads();
        transfer(&mut earlier);
        transfer(&mut bind_both());
    });
}

/// The two take turns, so the receiver never keeps up and is lent the bytes.
fn transfer([sender, receiver]: &mut [Endpoint; 2]) {
    let peer = sender.peer(receiver.local_addr()).unwrap();
    let bytes = vec![7; 8 << 20];
    sender.send(peer, Tag(1), bytes.clone(), 0).unwrap();
    (receiver.recv(None, Tag(1), vec![0; bytes.len()], 0)).unwrap();
    let start = std::time::Instant::now();
    let turns = std::iter::repeat_with(|| {
        assert!(start.elapsed() < HANG);
        sender.progress();
        receiver.poll()
    });
    assert!(turns.flatten().next().unwrap().into_buffer().unwrap() == bytes);
}

#[test]
#[ignore = "needs root or sudo"]
fn another_user_is_reached_by_tcp_and_never_by_shared_memory() {
    let mut peer = start_as(65534);
    assert_auto_chooses(TransportKind::Tcp, &mut peer);

    let builder = Endpoint::builder().transport(TransportKind::Shm);
    let builder = builder.connect_timeout(std::time::Duration::from_millis(100));
    let mut insistent = builder.bind("127.0.0.1:0").unwrap();
    let handle = insistent.peer(peer.address).unwrap();
    insistent.send_copy(handle, Tag(1), b"hello").unwrap();
    let error = insistent.wait(HANG).unwrap().error.unwrap();
    assert!(error.to_string().contains("of this user"), "{error}");
}

#[test]
#[ignore = "runs with the other fault tests"]
fn a_killed_peer_leaves_no_segment_and_no_name() {
    alone(|| {
        let has = |file, text: &str| std::fs::read_to_string(file).unwrap().contains(text);
        let mut endpoint = bind(TransportKind::Shm);
        let mut peer = Setup::loopback("shm").rxm();
        let name = format!("/{}\n", peer.address);
        exchange(&mut endpoint, &mut peer, 300_000);
        assert!(has("/proc/self/maps", "/memfd:rxm-link") && has("/proc/net/unix", &name));

        let handle = endpoint.lookup(peer.address).unwrap();
        endpoint.recv(handle, Tag(9), vec![0; 8], 0).unwrap();
        peer.signal(Signal::KILL);
        let error = endpoint.wait(HANG).unwrap().error.unwrap();
        assert_eq!(error.kind(), ErrorKind::Disconnected);
        drop(peer);
        assert!(!has("/proc/self/maps", "/memfd:rxm") && !has("/proc/net/unix", &name));
    });
}
