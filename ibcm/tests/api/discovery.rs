//! Finding and opening nodes, in a made-up sysfs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use ibcm::{Backend, Error, Options};
use rustix::process::{Uid, geteuid};
use tempfile::TempDir;

struct Tree(TempDir);

impl Tree {
    /// Two devices whose ucm numbers are not those in their names.
    fn new(abi: Option<&str>) -> Self {
        let tree = Self(TempDir::new().unwrap());
        for (device, node) in [("mlx4_0", "ucm40"), ("mlx4_1", "ucm0")] {
            tree.write(&format!("class/infiniband/{device}/ports/1/lid"), "0x1\n");
            tree.write(
                &format!("class/infiniband_cm/{node}/ibdev"),
                &format!("{device}\n"),
            );
            tree.write(&format!("infiniband/{node}"), "");
        }
        abi.inspect(|abi| tree.write("class/infiniband_cm/abi_version", abi));
        tree
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn options(&self, device: &str) -> Options {
        Options::new(device)
            .roots(self.0.path(), self.0.path())
            .backends(&[Backend::Ucm, Backend::Umad])
    }

    fn ucm_failure(&self) -> Error {
        let Err(Error::NoBackend(mut skipped)) = self.options("mlx4_0").open() else {
            panic!("it opened")
        };
        skipped.remove(0).reason
    }
}

#[test]
fn commands_are_written_to_the_node_of_the_named_device() {
    let tree = Tree::new(Some("5\n"));
    let device = tree
        .options("mlx4_0")
        .backends(&[Backend::Umad, Backend::Ucm])
        .open()
        .unwrap();
    assert_eq!(
        (device.backend(), device.skipped()[0].backend),
        (Backend::Ucm, Backend::Umad)
    );
    let _id = device.create_id(0).unwrap();
    let written = fs::read(tree.0.path().join("infiniband/ucm40")).unwrap();
    assert_eq!(written.len(), 24);
    assert_eq!(
        written[..8],
        [[0; 2], [0; 2], 16u16.to_ne_bytes(), 4u16.to_ne_bytes()].concat()
    );
}

#[test]
fn every_back_end_says_why_it_is_unusable() {
    let error = Tree::new(None)
        .options("mlx4_0")
        .open()
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("ucm: this kernel has no ucm")
            && error.contains("umad: the port has no umad"),
        "{error}"
    );
}

#[test]
fn only_abi_4_and_5_are_accepted() {
    assert!(Tree::new(Some("4\n")).options("mlx4_0").open().is_ok());
    for abi in ["3", "6", "five"] {
        assert!(
            matches!(Tree::new(Some(abi)).ucm_failure(), Error::UnsupportedAbi(found) if found == abi)
        );
    }
}

#[test]
fn an_unknown_device_or_port_is_named() {
    let tree = Tree::new(Some("5"));
    assert!(
        matches!(tree.options("mlx4_7").open(), Err(Error::NoDevice { name, .. }) if name == "mlx4_7")
    );
    assert!(matches!(
        tree.options("mlx4_0").port(2).open(),
        Err(Error::NoDevice { port: 2, .. })
    ));
}

#[test]
fn a_node_that_this_user_may_not_open_is_named() {
    let tree = Tree::new(Some("5"));
    let node = tree.0.path().join("infiniband/ucm40");
    fs::set_permissions(tree.0.path(), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(&node, Permissions::from_mode(0o400)).unwrap();
    let unprivileged = || {
        // Root opens anything, so this thread alone stops being root.
        if geteuid().is_root() {
            rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
        }
        tree.ucm_failure()
    };
    let error = std::thread::scope(|scope| scope.spawn(unprivileged).join().unwrap());
    assert!(matches!(error, Error::PermissionDenied(path) if path == node));
}
