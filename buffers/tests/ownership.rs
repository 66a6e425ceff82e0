//! Adopting, splitting and giving back memory.

use std::sync::Arc;

use rxm_buffers::{Buffer, Memory, SharedBuffer};

#[test]
fn an_adopted_vec_comes_back_without_a_copy() {
    let bytes = b"abcdef".to_vec();
    let address = bytes.as_ptr();
    let mut back = Buffer::from(bytes);
    let mut front = back.split_to(2);
    front[0] = b'A';
    front.unsplit(back).unwrap();
    front.set_len(4);
    let bytes = front.into_vec();
    assert_eq!((bytes.as_ptr(), &bytes[..]), (address, &b"Abcd"[..]));
}

#[test]
fn a_split_buffer_is_copied_out_and_reclaimed_only_when_alone() {
    let mut back = Buffer::from(b"abcdef".to_vec());
    let front = back.split_to(2);
    assert!(!back.reclaim());
    assert_eq!(front.into_vec(), b"ab");
    assert!(back.reclaim());
    assert_eq!(&back[..], b"abcdef");
}

#[test]
fn only_neighbours_are_joined() {
    let mut last = Buffer::new(9).unwrap();
    let mut first = last.split_to(3);
    let _middle = last.split_to(3);
    assert!(first.unsplit(last).is_err());
    assert!(first.unsplit(Buffer::new(3).unwrap()).is_err());
}

#[test]
fn a_mapping_comes_back() {
    let mut buffer = Buffer::from_map(memmap2::MmapMut::map_anon(4096).unwrap());
    buffer[7] = 7;
    assert_eq!(buffer.into_map().unwrap()[7], 7);
    assert!(Buffer::from(vec![1]).into_map().is_err());
}

#[test]
fn shared_bytes_thaw_only_when_alone_and_writable() {
    let shared = Buffer::from(b"abc".to_vec()).freeze();
    let tail = shared.slice(1..3);
    assert_eq!(&tail[..], b"bc");
    let shared = shared.thaw().unwrap_err();
    drop(tail);
    assert_eq!(&shared.thaw().unwrap()[..], b"abc");

    let text = SharedBuffer::new(String::from("abc")).thaw().unwrap_err();
    let text = text.into_owner::<Vec<u8>>().unwrap_err();
    assert_eq!(text.into_owner::<String>().unwrap(), "abc");
}

#[test]
fn attachments_end_with_the_memory_and_the_first_one_stays() {
    let witness = Arc::new(());
    let memory = Memory::from(vec![0u8; 8]);
    let block = memory.regions()[0].block().unwrap();
    assert_eq!(*block.attach(1, 10u32), 10);
    assert_eq!(*block.attach(1, 11u32), 10);
    assert_eq!(*block.attach(2, 20u32), 20);
    block.attach(1, witness.clone());
    assert_eq!(block.attachment::<u32>(3), None);
    assert_eq!(Arc::strong_count(&witness), 2);
    let _bytes = Buffer::try_from(memory).unwrap().into_vec();
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[test]
fn others_can_read_a_shareable_buffer_but_not_write_or_shrink_it() {
    let mut buffer = Buffer::shareable(4096).unwrap();
    buffer[1] = 9;
    let memory = Memory::from(buffer);
    let fd = memory.regions()[0].block().unwrap().memfd().unwrap();
    let mut seen = [0; 2];
    rustix::io::pread(fd, &mut seen, 0).unwrap();
    assert_eq!(seen, [0, 9]);
    assert!(rustix::io::pwrite(fd, b"x", 0).is_err());
    assert!(rustix::fs::ftruncate(fd, 0).is_err());
}

#[test]
fn an_impossible_size_is_an_error() {
    assert!(Buffer::new(usize::MAX / 2).is_err());
}

#[test]
fn buffers_compare_by_the_bytes_within_their_length() {
    let mut buffer = Buffer::from(b"hello there".to_vec());
    buffer.set_len(5);
    assert_eq!(buffer, b"hello");
    assert_ne!(buffer, b"hello there");
    assert_eq!(buffer.freeze(), Buffer::from(b"hello".to_vec()));
}

#[test]
fn only_raw_parts_are_borrowed() {
    let mut bytes = [0; 4];
    // SAFETY: `bytes` outlives the buffer, and nothing else touches it.
    let raw = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), 4, None) };
    let owned = || vec![Buffer::default(), Buffer::from(vec![1])];
    assert!(!Memory::from(owned()).is_borrowed());
    assert!(Memory::from(owned().into_iter().chain([raw]).collect::<Vec<_>>()).is_borrowed());
}
