//! Device discovery, in a folder that is laid out like sysfs and whose files hold anything.

use std::fs;

use rxm_verbs::discovery::Host;

/// Each file, and what it holds unless the input says otherwise.
const FILES: [(&str, &str); 9] = [
    ("infiniband/a/node_type", "1: CA"),
    ("infiniband/a/ports/1/state", "4: ACTIVE"),
    ("infiniband/a/ports/1/link_layer", "Ethernet"),
    ("infiniband/a/ports/1/gids/0", "::ffff:7f00:1"),
    ("infiniband/a/ports/1/gids/1", "fe80::1"),
    ("infiniband/a/ports/1/gid_attrs/types/0", "RoCE v2"),
    ("infiniband/a/ports/1/gid_attrs/ndevs/0", "lo"),
    ("net/lo/type", "32"),
    ("net/lo/address", "fe:80:00:00:00:00:00:00:00:01"),
];

/// The input holds the files' contents, with a zero byte after each.
pub(crate) fn run(bytes: &[u8]) {
    let root = std::env::temp_dir().join(format!("rxm-fuzz-{}", std::process::id()));
    let mut given = bytes.split(|&byte| byte == 0);
    for (name, usual) in FILES {
        let path = root.join(name);
        let contents = given.next().filter(|contents| !contents.is_empty());
        let contents = contents.unwrap_or(usual.as_bytes());
        if fs::read(&path).ok().as_deref() != Some(contents) {
            fs::create_dir_all(path.with_file_name(""))
                .and_then(|()| fs::write(&path, contents))
                .expect("the temporary folder is writable");
        }
    }
    let host = Host::scan_in(&root).expect("interfaces can be listed");
    assert_eq!(host.ports().len(), 1, "a bad file hid the port");
    _ = host.rdma_address([127, 0, 0, 1].into());
}
