//! Throwaway QEMU guests that run the distribution's kernel over the host's own files.
//!
//! A guest sees the host's file system read-only, so it runs what the host has built. It has no
//! network card unless a [`Guest`] adds one. Its first program is xtask itself (the [`agent`]),
//! which takes a command over a virtio port and returns the output and the status.

pub(crate) mod agent;
pub(crate) mod cards;
mod channel;
mod image;
mod pair;
pub(crate) mod remote;
mod siw;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use xshell::Shell;

use crate::install;
use channel::Frame;
use image::Image;
pub(crate) use pair::Pair;

/// The status of a command that ran out of time, as `timeout` reports it.
pub(crate) const TIMED_OUT: u8 = 124;

/// Variables with these prefixes follow a command into the guest.
const INHERITED: &[&str] = &[
    "CARGO_",
    "FI_",
    "LD_LIBRARY_PATH",
    "PROPTEST_",
    "RUST_",
    "RXM_",
    "UCX_",
];

/// Gives the guest the interface `v0`, one end of a veth pair that leads nowhere.
///
/// A device is taken from its clients in the reverse order of their loading. uverbs then waits for
/// our process, so rdma_cm, which reports the removal, has to be loaded after it.
const INTERFACE_SETUP: &str = r#"
modprobe -a veth ib_uverbs rdma_ucm ib_umad
ip -batch - <<END
link add v0 mtu 9000 type veth peer name v1 mtu 9000
address add $RXM_TEST_ADDR/24 dev v0
address add $RXM_TEST_ADDR6/64 dev v0 nodad
link set v0 up
link set v1 up
END
"#;

/// One of the kernel's software RDMA devices.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Device {
    /// Soft-RoCE
    Rxe,
    /// Soft-iWARP
    Siw,
}

impl Device {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rxe => "rxe",
            Self::Siw => "siw",
        }
    }

    /// Builds what a guest needs for it, unless that is cached.
    pub(crate) fn prepare(self, sh: &Shell) -> Result<()> {
        match self {
            Self::Rxe => Image::get(sh).map(drop),
            Self::Siw => siw::module(sh).map(drop),
        }
    }
}

fn inherited_variables() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy();
        INHERITED.iter().any(|prefix| name.starts_with(prefix))
    })
}

/// Lets another thread switch a guest off.
struct Plug {
    pull: mpsc::Sender<()>,
    pulled: mpsc::Receiver<()>,
}

impl Plug {
    fn new() -> Self {
        let (pull, pulled) = mpsc::channel();
        Self { pull, pulled }
    }

    fn puller(&self) -> impl Fn() + use<> {
        let pull = self.pull.clone();
        // It fails only if the guest is off already.
        move || _ = pull.send(())
    }
}

/// A guest to be booted.
pub(crate) struct Guest {
    /// A shell script that runs before the command. `modprobe` finds every module of the kernel.
    pub(crate) setup: String,
    /// The environment of `setup` and the command. Later entries win.
    pub(crate) variables: Vec<(OsString, OsString)>,
    /// The command's working directory.
    pub(crate) directory: PathBuf,
    /// Host folders that the guest may write to, at the same paths.
    pub(crate) writable: Vec<PathBuf>,
    /// More arguments for QEMU, such as a network card.
    pub(crate) qemu_arguments: Vec<OsString>,
    pub(crate) processors: u32,
    /// How long the guest may live, boot included.
    pub(crate) limit: Duration,
}

impl Guest {
    /// A guest with loopback only, in the caller's directory and with its [`INHERITED`] variables.
    pub(crate) fn bare(limit: Duration) -> Result<Self> {
        let mut guest = Self {
            setup: String::new(),
            variables: inherited_variables().collect(),
            directory: std::env::current_dir()?,
            writable: Vec::new(),
            qemu_arguments: Vec::new(),
            processors: 2,
            limit,
        };
        guest.set_variable("PATH", crate::path_with_sbin());
        if let Some((name, prefix)) = install::conda_variable() {
            guest.set_variable(name, prefix);
        }
        Ok(guest)
    }

    /// A guest with a Soft-RoCE device at `RXM_TEST_ADDR` and `RXM_TEST_ADDR6`.
    pub(crate) fn soft_roce(limit: Duration) -> Result<Self> {
        Self::with_device(Device::Rxe, limit)
    }

    /// A guest with `device` at those addresses.
    pub(crate) fn with_device(device: Device, limit: Duration) -> Result<Self> {
        let mut guest = Self::bare(limit)?;
        guest.setup = INTERFACE_SETUP.to_owned();
        guest.add_device(device)?;
        guest.set_variable("RXM_TEST_ADDR", "10.77.0.1");
        guest.set_variable("RXM_TEST_ADDR6", "fd77::1");
        Ok(guest)
    }

    /// Puts the device `rxe0` or `siw0` on the interface `v0`.
    fn add_device(&mut self, device: Device) -> Result<()> {
        let name = device.name();
        let load = match device {
            Device::Rxe => "modprobe rdma_rxe\n",
            Device::Siw => {
                self.set_variable("SIW_MODULE", siw::module(&crate::shell()?)?);
                "modprobe -a libcrc32c ib_uverbs iw_cm\ninsmod \"$SIW_MODULE\"\n"
            }
        };
        self.setup += &format!("{load}rdma link add {name}0 type {name} netdev v0\n");
        Ok(())
    }

    /// Preloads the stand-in for cards. A program may choose another `profile` for itself.
    pub(crate) fn imitate(&mut self, profile: &str) -> Result<()> {
        self.set_variable("LD_PRELOAD", cards::library(&crate::shell()?)?);
        self.set_variable("RXM_CARD", profile);
        Ok(())
    }

    pub(crate) fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    /// Runs `command` with this process's standard output and error, and returns its status.
    pub(crate) fn run(&self, command: &[impl AsRef<OsStr>]) -> Result<u8> {
        self.run_until(command, Plug::new())
    }

    /// Copies the output as it comes, and returns the status or [`TIMED_OUT`].
    fn run_until(&self, command: &[impl AsRef<OsStr>], plug: Plug) -> Result<u8> {
        let (stdout, stderr) = (&mut io::stdout(), &mut io::stderr());
        let image = Image::get(&crate::shell()?)?;
        let request = self.request(&image, command)?;
        let log = tempfile::NamedTempFile::new()?;
        let mut qemu = self.boot(&image, log.path())?;
        let to_guest = qemu.stdin.take().context("QEMU has no input")?;
        let from_guest = qemu.stdout.take().context("QEMU has no output")?;

        let limit = self.limit;
        let finish = plug.puller();
        let watchdog = std::thread::spawn(move || {
            let expired = plug.pulled.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
            qemu.kill().and_then(|()| qemu.wait()).map(|_| expired)
        });
        let status = channel::converse(&request, to_guest, from_guest, stdout, stderr);
        finish();
        let expired = watchdog.join().expect("the watchdog does not panic")?;

        let log = String::from_utf8_lossy(&fs::read(log.path())?).into_owned();
        match status? {
            Some(status) => Ok(status),
            None if expired => {
                writeln!(stderr, "{log}xtask: guest stopped at its limit, {limit:?}")?;
                Ok(TIMED_OUT)
            }
            None => bail!("the guest ended before its command did. Its console:\n{log}"),
        }
    }

    fn request(&self, image: &Image, command: &[impl AsRef<OsStr>]) -> Result<Vec<Frame>> {
        let modprobe = format!("-C /dev/null -d \"{}\"", image.modules.display());
        let variables = self.variables.iter().cloned();
        let mut request = vec![Frame::Variable("MODPROBE_OPTIONS".into(), modprobe.into())];
        request.extend(variables.map(|(name, value)| Frame::Variable(name, value)));
        for folder in &self.writable {
            let folder = fs::canonicalize(folder)
                .with_context(|| format!("cannot share {}", folder.display()))?;
            request.push(Frame::Writable(folder));
        }
        request.push(Frame::Directory(self.directory.clone()));
        request.extend(command.iter().map(|word| Frame::Argument(word.into())));
        request.push(Frame::Start(self.setup.clone()));
        Ok(request)
    }

    /// Starts QEMU with the agent's port on its standard input and output, and the rest in `log`.
    fn boot(&self, image: &Image, log: &Path) -> Result<Child> {
        let mut qemu = Command::new("setpriv");
        // No guest outlives xtask, however that ends.
        qemu.args(["--pdeathsig", "KILL", "qemu-system-x86_64"]);
        if has_kvm() {
            qemu.args(["-accel", "kvm"]);
        }
        // String copies and five-level paging are slow to emulate.
        qemu.args("-accel tcg,thread=multi -cpu max,-erms,-fsrm,-la57 -m 6G".split(' '))
            .args(["-smp", &self.processors.to_string()])
            .args("-nodefaults -display none -no-reboot -serial chardev:console".split(' '))
            .args("-chardev stdio,id=agent,signal=off -device virtio-serial-pci".split(' '))
            .args(["-device", "virtserialport,chardev=agent", "-chardev"])
            .arg(format!("file,id=console,append=on,path={}", escape(log)))
            .args(share("host", Path::new("/"), "on"))
            .arg("-kernel")
            .arg(&image.kernel)
            .arg("-initrd")
            .arg(&image.initrd)
            // On a busy host the kernel's test of its timer would fail, and it would panic.
            .arg("-append")
            .arg("console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests")
            .args(&self.qemu_arguments);
        for (index, folder) in self.writable.iter().enumerate() {
            qemu.args(share(&agent::mount_tag(index), folder, "off"));
        }
        qemu.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::options().append(true).open(log)?)
            .spawn()
            .context("cannot start QEMU through setpriv")
    }
}

fn has_kvm() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpu.split_whitespace()
        .any(|flag| matches!(flag, "vmx" | "svm"))
        && File::options().write(true).open("/dev/kvm").is_ok()
}

fn share(tag: &str, folder: &Path, read_only: &str) -> [String; 2] {
    let options = format!(
        "local,mount_tag={tag},security_model=none,multidevs=remap,readonly={read_only},path={}",
        escape(folder)
    );
    ["-virtfs".to_owned(), options]
}

/// QEMU separates options with commas, and reads a doubled one as text.
fn escape(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}
