//! The soft-iWARP module, which Debian's kernel leaves out. It is built from Debian's source package.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::image::Image;
use crate::cache;

/// The module for the guests' kernel. The first call may build it.
pub(super) fn module(sh: &Shell) -> Result<PathBuf> {
    let Image {
        modules, release, ..
    } = Image::get(sh)?;
    let query = cmd!(sh, "modinfo -b {modules} -k {release} -n siw");
    if let Ok(packaged) = query.ignore_stderr().read() {
        return Ok(packaged.into());
    }
    let folder = cache::entry(&format!("siw-{release}"), |it| build(sh, &release, it))?;
    Ok(folder.join("siw.ko"))
}

fn build(sh: &Shell, release: &str, folder: &Path) -> Result<()> {
    eprintln!("xtask: building the soft-iWARP module, once");
    let work = sh.create_dir(folder.join("work"))?;
    let _inside = sh.push_dir(&work);
    let series: Vec<_> = release.split('.').take(2).collect();
    let source = format!("linux-source-{}", series.join("."));
    let headers = format!("linux-headers-{release}");
    let listing = cmd!(sh, "apt-cache depends {headers}").read();
    let listing = listing.context("apt no longer has the cached kernel; delete ~/.cache/rxm")?;
    let download = cmd!(sh, "apt-get download -o APT::Sandbox::User=root");
    (download.args([&source, &headers]))
        .args(build_packages(&listing))
        .read()?;
    for package in sh.read_dir(&work)? {
        cmd!(sh, "dpkg-deb --extract {package} .").read()?;
    }
    let driver = format!("{source}/drivers/infiniband/sw/siw");
    let unpack = cmd!(sh, "tar -xf usr/src/{source}.tar.xz --occurrence {driver}");
    unpack.read()?;

    // The headers' makefile names its other half by the path that it has once installed.
    let makefile = format!("usr/src/{headers}/Makefile");
    let here = format!("{}/usr/src", work.display());
    sh.write_file(
        &makefile,
        sh.read_file(&makefile)?.replace("/usr/src", &here),
    )?;
    let driver = work.join(driver);
    cmd!(sh, "make -s -j2 -C usr/src/{headers} M={driver} modules")
        .args(["CONFIG_RDMA_SIW=m", "CONFIG_DEBUG_INFO_BTF_MODULES="])
        .read()?;
    cmd!(sh, "strip --strip-debug -o ../siw.ko {driver}/siw.ko").read()?;
    Ok(sh.remove_path(&work)?)
}

/// Picks the common headers and the build scripts out of `apt-cache depends`.
fn build_packages(listing: &str) -> impl Iterator<Item = &str> {
    let names = (listing.lines()).filter_map(|line| line.trim().strip_prefix("Depends: "));
    names.filter(|name| name.starts_with("linux-headers-") || name.starts_with("linux-kbuild-"))
}
