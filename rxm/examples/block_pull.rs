//! Pulls large blocks out of another endpoint's memory by remote read, with a time-out, and
//! meets a grant that has been revoked.

use std::time::Duration;

use rxm::{Access, Buffer, Endpoint, Error, ErrorKind, Peer, RemoteKey, Tag};

const BLOCK: usize = 4 << 20;
const BLOCKS: usize = 8;
const KEY: Tag = Tag(1);
const TIMEOUT: Duration = Duration::from_secs(60);

/// Reads one block. However it ends, the buffer is back in our hands.
fn pull(
    endpoint: &mut Endpoint,
    owner: Peer,
    key: RemoteKey,
    block: Buffer,
    timeout: Duration,
) -> (Buffer, Result<(), Error>) {
    let (memory, result) = match endpoint.read(owner, key, block, 0) {
        Err(refused) => (refused.memory, Err(refused.error)),
        Ok(()) => match endpoint.wait(timeout) {
            Ok(done) => (done.memory, done.error.map_or(Ok(()), Err)),
            // The owner may still be filling the buffer. Ending the connection takes it back.
            Err(timed_out) => {
                endpoint.disconnect(owner).expect("the handle is current");
                (
                    endpoint
                        .poll()
                        .expect("a disconnect completes the read")
                        .memory,
                    Err(timed_out),
                )
            }
        },
    };
    (memory.try_into().expect("one buffer went in"), result)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The owner grants its data. From then on its progress thread, or its device, does the work.
    let owner = Endpoint::bind("127.0.0.1:0")?.into_shared()?;
    let mut data = owner.lock().buffer(BLOCKS * BLOCK)?;
    data.chunks_mut(BLOCK)
        .zip(1..)
        .for_each(|(block, number)| block.fill(number));
    let grant = owner.lock().grant(data, .., Access::Read)?;

    let mut puller = Endpoint::bind("127.0.0.1:0")?;
    let to_puller = owner.lock().peer(puller.local_addr())?;
    let to_owner = puller.peer(owner.lock().local_addr())?;
    owner
        .lock()
        .send_copy(to_puller, KEY, &grant.key().to_bytes())?;
    puller.recv(to_owner, KEY, vec![0; RemoteKey::BYTES], 0)?;
    let key = RemoteKey::from_bytes(&puller.wait(TIMEOUT)?.into_buffer()?).ok_or("no key")?;

    let mut block = puller.buffer(BLOCK)?;
    let mut result;
    for index in 0..BLOCKS {
        let part = key
            .slice((index * BLOCK) as u64..)
            .ok_or("the grant is too short")?;
        (block, result) = pull(&mut puller, to_owner, part, block, TIMEOUT);
        result?;
        assert!(block.iter().all(|&byte| usize::from(byte) == index + 1));
    }
    println!("pulled {BLOCKS} blocks of {BLOCK} bytes");

    // An owner that listens but never polls cannot even finish connecting.
    let stuck = Endpoint::bind("127.0.0.1:0")?;
    let to_stuck = puller.peer(stuck.local_addr())?;
    (block, result) = pull(
        &mut puller,
        to_stuck,
        key,
        block,
        Duration::from_millis(100),
    );
    let error = result.expect_err("nobody answers");
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    println!("from a stuck owner: {error}");

    let data = grant.revoke();
    let error = pull(&mut puller, to_owner, key, block, TIMEOUT)
        .1
        .expect_err("the key is dead");
    assert_eq!(error.kind(), ErrorKind::RemoteAccess);
    println!(
        "after the owner took its {} bytes back: {error}",
        data.len()
    );
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
