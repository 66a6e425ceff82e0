//! The kernel and the initial RAM disk of a guest, made from the distribution's packages.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{cache, install};

const INIT: &str = include_str!("init.sh");

/// Enough to reach the host's files, where the other modules are.
const BOOT_MODULES: &[&str] = &["virtio_pci", "virtio_console", "9pnet_virtio", "9p"];

/// The packages that depend on the current kernel: Debian's, then Ubuntu's.
const KERNEL_METAPACKAGES: &[&str] = &["linux-image-amd64", "linux-image-generic"];

pub(super) struct Image {
    pub(super) kernel: PathBuf,
    pub(super) initrd: PathBuf,
    /// The folder that holds `lib/modules`.
    pub(super) modules: PathBuf,
    pub(super) release: String,
}

impl Image {
    /// The cached image. The first call downloads a kernel, but does not install it.
    pub(super) fn get(sh: &Shell) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "guests need an x86-64 host");
        let missing = install::missing_packages(sh, install::GUEST_PACKAGES)?;
        ensure!(
            missing.is_empty(),
            "a guest needs {}: run `cargo xtask test --install`",
            missing.join(", ")
        );
        let modules = cache::entry("kernel", |folder| unpack_kernel(sh, folder))?;
        let release = release(sh, &modules)?;
        let mut recipe = DefaultHasher::new();
        (INIT, BOOT_MODULES, &release).hash(&mut recipe);
        let initrd = cache::entry(&format!("initrd-{:016x}", recipe.finish()), |folder| {
            build_initrd(sh, &modules, &release, folder)
        })?;
        let packed = modules.join(format!("boot/vmlinuz-{release}"));
        let plain = cache::entry(&format!("vmlinux-{release}"), |folder| {
            Ok(fs::write(
                sh.create_dir(folder)?.join("vmlinux"),
                extract_kernel(sh, &packed)?,
            )?)
        })?;
        Ok(Self {
            kernel: plain.join("vmlinux"),
            initrd: initrd.join("initrd"),
            modules,
            release,
        })
    }
}

fn unpack_kernel(sh: &Shell, folder: &Path) -> Result<()> {
    eprintln!("xtask: fetching a kernel for guests, once");
    let downloads = sh.create_dir(folder.join("downloads"))?;
    if download_kernel(sh, &downloads).is_err() {
        // Lists that are absent or old name no kernel that the archive still has.
        install::update_package_lists(sh)?;
        download_kernel(sh, &downloads)?;
    }
    for package in sh.read_dir(&downloads)? {
        cmd!(sh, "dpkg-deb --extract {package} {folder}").read()?;
    }
    sh.remove_path(downloads)?;
    // Packages and kmod each use one of the two places, depending on their age.
    for (place, other) in [("lib", "usr/lib"), ("usr/lib", "lib")] {
        let link = sh.create_dir(folder.join(place))?.join("modules");
        if !link.exists() && folder.join(other).join("modules").exists() {
            std::os::unix::fs::symlink(folder.join(other).join("modules"), link)?;
        }
    }
    let release = release(sh, folder)?;
    cmd!(sh, "depmod --basedir {folder} {release}").read()?;
    Ok(())
}

/// The ELF file inside a bzImage. QEMU boots that directly, which halves the time of a boot.
fn extract_kernel(sh: &Shell, packed: &Path) -> Result<Vec<u8>> {
    let image = fs::read(packed)?;
    // The offsets are those of the x86 boot protocol. The payload ends with its unpacked size.
    let word = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let find = || {
        let start = (usize::from(*image.get(0x1f1)?) + 1) * 512 + word(0x248)?;
        image.get(start..start + word(0x24c)?.checked_sub(4)?)
    };
    let payload = find().with_context(|| format!("{} is no bzImage", packed.display()))?;
    let tool = if payload.starts_with(b"\xfd7zXZ") {
        "xz"
    } else {
        "zstd"
    };
    let unpack = cmd!(sh, "{tool} --decompress --stdout").stdin(payload);
    Ok(unpack.output()?.stdout)
}

fn download_kernel(sh: &Shell, folder: &Path) -> Result<()> {
    let _inside = sh.push_dir(folder);
    let only_hard = "--no-recommends --no-suggests --no-conflicts --no-breaks --no-replaces";
    for metapackage in KERNEL_METAPACKAGES {
        let query = cmd!(
            sh,
            "apt-cache depends --recurse --no-enhances {metapackage}"
        );
        let listing = query.args(only_hard.split(' ')).ignore_stderr().read();
        let packages = kernel_packages(listing.as_deref().unwrap_or_default());
        if !packages.is_empty() {
            let download = cmd!(sh, "apt-get download -o APT::Sandbox::User=root");
            download.args(packages).read()?;
            return Ok(());
        }
    }
    anyhow::bail!("apt knows none of {}", KERNEL_METAPACKAGES.join(", "))
}

/// Picks the packages with one release's image and modules out of `apt-cache depends --recurse`.
fn kernel_packages(listing: &str) -> Vec<&str> {
    let kinds = ["image-", "binary-", "modules-", "modules-extra-"];
    let is_kernel = |name: &&str| {
        kinds.iter().any(|kind| {
            name.strip_prefix("linux-")
                .and_then(|rest| rest.strip_prefix(kind))
                .is_some_and(|release| release.starts_with(|c: char| c.is_ascii_digit()))
        })
    };
    listing.lines().filter(is_kernel).collect()
}

fn release(sh: &Shell, folder: &Path) -> Result<String> {
    let releases = sh.read_dir(folder.join("lib/modules"))?;
    let name = releases.first().and_then(|path| path.file_name());
    Ok(name.context("no kernel modules")?.display().to_string())
}

fn build_initrd(sh: &Shell, modules: &Path, release: &str, folder: &Path) -> Result<()> {
    let root = sh.create_dir(folder.join("root"))?;
    let _inside = sh.push_dir(&root);
    sh.create_dir("host")?;
    sh.copy_file("/bin/busybox", sh.create_dir("bin")?)?;
    sh.write_file("init", INIT)?;
    cmd!(sh, "chmod +x init").read()?;

    let query = cmd!(sh, "modprobe -C /dev/null -d {modules} -S {release}");
    let plan = query
        .args(["--show-depends", "--all"])
        .args(BOOT_MODULES)
        .read()?;
    let mut seen = Vec::new();
    for module in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
        if !seen.contains(&module) {
            // Numbered, because the init script loads them in the order of their names.
            let copy = format!("modules/{:02}.ko", seen.len());
            sh.write_file(copy, read_module(sh, Path::new(module.trim_end()))?)?;
            seen.push(module);
        }
    }

    let files = cmd!(sh, "find .").read()?;
    let archive = cmd!(sh, "cpio --create --format newc --quiet").stdin(files);
    fs::write(folder.join("initrd"), archive.output()?.stdout)?;
    Ok(fs::remove_dir_all(&root)?)
}

fn read_module(sh: &Shell, path: &Path) -> Result<Vec<u8>> {
    let tool = match path.extension().and_then(|extension| extension.to_str()) {
        Some("xz") => "xz",
        Some("zst") => "zstd",
        _ => return Ok(fs::read(path)?),
    };
    Ok(cmd!(sh, "{tool} --decompress --stdout {path}")
        .output()?
        .stdout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ubuntu_splits_its_kernel_over_three_packages() {
        let listing = "linux-image-generic\n  Depends: linux-image-6.8.0-31-generic\n\
            linux-image-6.8.0-31-generic\nlinux-modules-extra-6.8.0-31-generic\nlinux-firmware\n\
            linux-modules-6.8.0-31-generic\nlinux-image-unsigned-6.8.0-31-generic\nkmod\n";
        let expected = [
            "linux-image-6.8.0-31-generic",
            "linux-modules-extra-6.8.0-31-generic",
            "linux-modules-6.8.0-31-generic",
        ];
        assert_eq!(kernel_packages(listing), expected);
    }
}
