//! Turning completions into answers.

use rxm::{Completion, Error, Memory, Operation, Peer};
use rxm_tests::{hex, pattern};

pub(crate) fn failure(id: u64, error: &Error, memory: &Memory) {
    let room = match memory {
        Memory::Buffer(buffer) => buffer.capacity(),
        other => other.len(),
    };
    println!("failed id={id} kind={:?} room={room} {error}", error.kind());
}

/// `is_part` says that its context is a multi-receive's. `peers` are those that commands named.
pub(crate) fn completion(completion: &Completion, is_part: bool, peers: &[Peer]) {
    let (id, memory) = (completion.context, &completion.memory);
    if let Some(error) = &completion.error {
        return failure(id, error, memory);
    }
    match completion.operation {
        Operation::Receive => {
            let verb = if is_part { "part" } else { "done" };
            println!("{verb} id={id} {}", message(completion, peers));
        }
        Operation::Read => println!("done id={id} digest={}", digest(memory)),
        Operation::FetchAtomic => println!("done id={id} bytes={}", hex(&contents(memory))),
        Operation::Written => println!("written id=0{}", field("data", completion.data)),
        _ => println!("done id={id}"),
    }
}

fn message(completion: &Completion, peers: &[Peer]) -> String {
    let source = peers.iter().position(|&peer| Some(peer) == completion.peer);
    format!(
        "len={} digest={}{}{}{}",
        completion.len,
        digest(&completion.memory),
        field("tag", completion.tag.map(|tag| tag.0)),
        field("data", completion.data),
        field("peer", source.map(|index| index as u64)),
    )
}

pub(crate) fn field(name: &str, value: Option<u64>) -> String {
    value
        .map(|value| format!(" {name}={value}"))
        .unwrap_or_default()
}

fn digest(memory: &Memory) -> u64 {
    match memory.as_slice() {
        Some(bytes) => pattern::digest(bytes),
        None => pattern::digest(&contents(memory)),
    }
}

fn contents(memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0; memory.len()];
    memory.copy_out(0, &mut bytes);
    bytes
}
