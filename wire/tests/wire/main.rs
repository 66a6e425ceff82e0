//! Every codec against literal little-endian bytes, and against random input.

#![cfg(target_endian = "little")]

mod cm;
mod packets;
mod properties;
mod tcp;

/// Bytes from hexadecimal digits. `00*8` repeats a byte.
fn hex(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for word in text.split_whitespace() {
        let (digits, times) = word.split_once('*').unwrap_or((word, "1"));
        let pairs = (0..digits.len()).step_by(2);
        let once: Vec<u8> = pairs
            .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
            .collect();
        bytes.extend(once.repeat(times.parse().unwrap()));
    }
    bytes
}

/// What `emit` writes into a dirty buffer, having checked that it writes nothing further.
fn emitted(emit: impl FnOnce(&mut [u8]) -> usize) -> Vec<u8> {
    let mut bytes = vec![0xdd; 2048];
    let len = emit(&mut bytes);
    assert!(bytes[len..].iter().all(|&byte| byte == 0xdd));
    bytes.truncate(len);
    bytes
}

fn invalid(field: &'static str, value: u64) -> rxm_wire::Error {
    rxm_wire::Error::Invalid { field, value }
}

fn range(addr: u64, len: u64, key: u64) -> rxm_wire::RemoteBuffer {
    rxm_wire::RemoteBuffer { addr, len, key }
}
