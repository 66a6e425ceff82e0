//! `fork` and `exec` while connected.

use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use rxm::{Endpoint, ErrorKind, Tag};
use rxm_tests::pattern;

use crate::{FOR_EVER, HANG, SIZES, TRANSPORTS, alone, bind, exchange, next, setup};

/// A forked process, which is killed when this is dropped.
struct Child(Option<Pid>);

impl Child {
    /// The child gets its copy of `inherited`, and the parent keeps its own.
    fn fork<T>(inherited: T, life: impl FnOnce(T)) -> (Self, T) {
        // SAFETY: the test is alone in its process, and no other thread holds a lock that the
        // child takes, unless that is the very thing under test.
        if let Some(child) = Pid::from_raw(unsafe { libc::fork() }) {
            return (Self(Some(child)), inherited);
        }
        // SAFETY: this only sets a timer, which ends a child that hangs.
        unsafe { libc::alarm(2 * HANG.as_secs() as u32) };
        let failed = catch_unwind(AssertUnwindSafe(|| life(inherited))).is_err();
        // SAFETY: it ends the process, which must not return to the test harness.
        unsafe { libc::_exit(failed.into()) }
    }

    #[track_caller]
    fn assert_succeeds(mut self) {
        let (_, status) = waitpid(self.0.take(), WaitOptions::empty())
            .unwrap()
            .unwrap();
        assert_eq!(status.exit_status(), Some(0), "{status:?}");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(child) = self.0 {
            kill_process(child, Signal::KILL).unwrap();
            waitpid(self.0, WaitOptions::empty()).unwrap();
        }
    }
}

#[test]
fn whatever_a_child_does_with_the_endpoint_the_parent_carries_on() {
    let uses: [fn(Endpoint, rxm::Peer); 3] = [
        |endpoint, _| drop(endpoint),
        |endpoint, _| drop(endpoint.close(Duration::from_millis(20))),
        |mut endpoint, peer| {
            endpoint.send_copy(peer, Tag(1), b"from the child").unwrap();
            while endpoint.wait(Duration::from_millis(20)).is_ok() {}
            endpoint.disconnect(peer).unwrap();
        },
    ];
    alone(|| {
        for (transport, child_use) in TRANSPORTS
            .into_iter()
            .flat_map(|one| uses.map(|other| (one, other)))
        {
            let (mut endpoint, mut peer) = (bind(transport), setup(transport, FOR_EVER).rxm());
            exchange(&mut endpoint, &mut peer, 8);
            let handle = endpoint.peer(peer.address).unwrap();
            let unread = peer.post_for(endpoint.local_addr(), "send tag=2 seed=9 len=100");
            peer.done(unread);

            let (child, mut endpoint) =
                Child::fork(endpoint, |endpoint| child_use(endpoint, handle));
            child.assert_succeeds();
            endpoint.recv(handle, Tag(2), vec![0; 100], 0).unwrap();
            assert_eq!(
                next(&mut endpoint).into_buffer().unwrap()[..],
                pattern::bytes(9, 100)
            );
            SIZES
                .into_iter()
                .for_each(|len| exchange(&mut endpoint, &mut peer, len));
            assert_eq!(endpoint.statistics().connections, 1);
            exchange(&mut endpoint, &mut setup(transport, FOR_EVER).rxm(), 8);
        }
    });
}

#[test]
fn a_child_can_drop_a_shared_endpoint_that_was_locked_at_the_fork() {
    alone(|| {
        let shared = bind(TRANSPORTS[0]).into_shared().unwrap();
        // As when the progress thread has the lock: nobody in the child will ever release it.
        std::mem::forget(shared.lock());
        let (child, shared) = Child::fork(shared, drop);
        std::mem::forget(shared);
        child.assert_succeeds();
    });
}

#[test]
fn a_child_does_not_keep_its_dead_parent_alive_or_its_address_taken() {
    alone(|| {
        for (transport, execs) in TRANSPORTS
            .into_iter()
            .flat_map(|one| [(one, false), (one, true)])
        {
            let mut survivor = bind(transport);
            let address = survivor.local_addr();
            // The child lives until the writing end is dropped, after the last check.
            let (parent, _leash) = Child::fork(io::pipe().unwrap(), |(mut leash, writer)| {
                drop(writer);
                let mut endpoint = bind(transport);
                let survivor = endpoint.peer(address).unwrap();
                endpoint.send(survivor, Tag(1), vec![0], 0).unwrap();
                next(&mut endpoint);
                let _child = match execs {
                    true => Err(Command::new("cat")
                        .stdin(leash)
                        .stdout(Stdio::null())
                        .spawn()
                        .unwrap()),
                    false => Ok(Child::fork((), |()| drop(leash.read(&mut [0])))),
                };
                endpoint.send(survivor, Tag(1), vec![0], 0).unwrap();
                while endpoint.wait(HANG).is_ok() {}
            });
            let [_, peer] = [(); 2].map(|()| {
                survivor.recv(None, Tag(1), vec![0], 0).unwrap();
                next(&mut survivor).peer.unwrap()
            });
            let parent_address = survivor.peer_addr(peer).unwrap();
            survivor.recv(peer, Tag(2), vec![0], 0).unwrap();
            drop(parent);

            let error = survivor.wait(HANG).unwrap().error.unwrap();
            assert_eq!(error.kind(), ErrorKind::Disconnected);
            let mut successor = setup(transport, FOR_EVER)
                .rxm_on_port(parent_address.port())
                .unwrap();
            exchange(&mut survivor, &mut successor, 8);
        }
    });
}

#[test]
fn a_new_endpoint_in_a_child_talks_to_the_parent_and_to_its_peers() {
    alone(|| {
        for transport in TRANSPORTS {
            let (mut endpoint, mut peer) = (bind(transport), setup(transport, FOR_EVER).rxm());
            exchange(&mut endpoint, &mut peer, SIZES[2]);
            let addresses = [endpoint.local_addr(), peer.address];
            let len = SIZES[2];
            let peers_receive = peer.post(&format!("recv tag=3 len={len}"));
            let (child, mut endpoint) = Child::fork(endpoint, |_inherited| {
                let mut own = bind(transport);
                for address in addresses {
                    let to = own.peer(address).unwrap();
                    own.send(to, Tag(3), pattern::bytes(3, len), 0).unwrap();
                    next(&mut own);
                }
            });
            endpoint.recv(None, Tag(3), vec![0; len], 0).unwrap();
            assert!(next(&mut endpoint).into_buffer().unwrap()[..] == pattern::bytes(3, len));
            assert_eq!(
                peer.done(peers_receive).get::<u64>("digest"),
                pattern::expected(3, len)
            );
            child.assert_succeeds();
            exchange(&mut endpoint, &mut peer, len);
        }
    });
}
