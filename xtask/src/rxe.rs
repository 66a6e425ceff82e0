//! `cargo xtask rxe`: runs a command where an RDMA device exists.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::guest::{Device, Guest, Pair, agent, cards};
use crate::install;

const DETAILS: &str = "\
The device's addresses are in RXM_TEST_ADDR and RXM_TEST_ADDR6. A guest sees the host's files \
read-only, except TMPDIR and each --writable folder, and has no standard input. It keeps the \
working directory, PATH, and the RXM_*, FI_*, UCX_*, RUST_* and CARGO_* variables.

With --pair the command runs in the first of two guests. `$RXM_TEST_OTHER PROGRAM...` runs a program \
in the second, whose addresses are in RXM_TEST_OTHER_ADDR and RXM_TEST_OTHER_ADDR6. RDMA uses the \
interface v0, which may be taken down. RXM_TEST_CONTROL and RXM_TEST_OTHER_CONTROL are the addresses \
on a second cable. The first guest has no kernel connection manager until it \
runs `modprobe rdma_ucm`.

The status is the command's own, 124 at the time limit, or 125 if the guest failed.

Examples:
  cargo xtask rxe -- ibv_devinfo
  cargo xtask rxe --device siw -- ibv_devinfo
  cargo xtask rxe -- cargo run --release -- bench --transport verbs
  cargo xtask rxe -- cargo test -p rxm-tests --test rxe_processes -- --ignored";

#[derive(clap::Args)]
#[command(after_help = DETAILS)]
pub(crate) struct Options {
    /// Stop the command after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Use a guest even if this host has an RDMA device
    #[arg(long)]
    guest: bool,
    /// Use a guest with this device [default: rxe]
    #[arg(long)]
    device: Option<Device>,
    /// Use a guest whose Soft-RoCE imitates this driver
    #[arg(long, value_name = "DRIVER", value_parser = cards::PROFILES)]
    #[arg(conflicts_with_all = ["device", "pair"])]
    card: Option<String>,
    /// Use two guests that are joined by a cable
    #[arg(long)]
    pair: bool,
    /// Let the guest write to this folder of the host
    #[arg(long, value_name = "FOLDER")]
    writable: Vec<PathBuf>,
    /// The command. `cargo` builds on the host, and runs each program that it built in a guest
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Result<u8> {
    if !(options.guest || options.pair || options.device.is_some() || options.card.is_some())
        && let Some(addresses) = host_addresses(&crate::shell()?)
    {
        let mut command = Command::new("timeout");
        command.args(["--foreground", &options.timeout.to_string()]);
        command.args(&options.command).envs(addresses);
        return status_of(command.envs(install::conda_variable()));
    }
    if options.command[0] == "cargo" {
        return status_of(&mut cargo_with_guest_runner(options)?);
    }
    let limit = Duration::from_secs(options.timeout);
    let device = options.device.unwrap_or(Device::Rxe);
    if options.pair {
        let mut pair = Pair::new(device, limit)?;
        pair.first.writable.clone_from(&options.writable);
        pair.second.writable.clone_from(&options.writable);
        return pair.run(&options.command);
    }
    let mut guest = Guest::with_device(device, limit)?;
    guest.writable.clone_from(&options.writable);
    if let Some(profile) = &options.card {
        guest.imitate(profile)?;
    }
    guest.run(&options.command)
}

fn status_of(command: &mut Command) -> Result<u8> {
    let status = command.status();
    let program = command.get_program().display();
    Ok(agent::status_code(
        status.with_context(|| format!("cannot run {program}"))?,
    ))
}

/// Cargo, told to start whatever it builds through this very job.
fn cargo_with_guest_runner(options: &Options) -> Result<Command> {
    let text = |path: PathBuf| path.display().to_string();
    let mut runner = vec![text(std::env::current_exe()?), "rxe".into()];
    runner.extend(["--guest".into(), format!("--timeout={}", options.timeout)]);
    runner.extend(options.pair.then(|| "--pair".into()));
    runner.extend(options.device.map(|it| format!("--device={}", it.name())));
    runner.extend(options.card.iter().map(|it| format!("--card={it}")));
    for folder in &options.writable {
        runner.push(format!("--writable={}", text(std::path::absolute(folder)?)));
    }
    runner.push("--".into());
    // A JSON array of strings is also a TOML one.
    let setting = format!("target.'cfg(unix)'.runner={}", serde_json::json!(runner));
    let mut cargo = Command::new("cargo");
    cargo
        .args(["--config", &setting])
        .args(&options.command[1..]);
    Ok(cargo)
}

/// The IPv4 address of this host's RDMA device, if it has one.
pub(crate) fn host_address(sh: &Shell) -> Option<String> {
    Some(host_addresses(sh)?.swap_remove(0).1)
}

/// The address variables for the first of this host's RDMA interfaces that is up and has IPv4.
fn host_addresses(sh: &Shell) -> Option<Vec<(&'static str, String)>> {
    let interfaces = rdma_interfaces(Path::new("/sys/class/infiniband"));
    interfaces.iter().find_map(|interface| {
        let address = |family: &str| {
            let show = cmd!(sh, "ip -brief {family} address show up scope global dev");
            let line = show.arg(interface).read().ok()?;
            Some(
                line.split_whitespace()
                    .nth(2)?
                    .split('/')
                    .next()?
                    .to_owned(),
            )
        };
        let mut variables = vec![("RXM_TEST_ADDR", address("-4")?)];
        variables.extend(address("-6").map(|address| ("RXM_TEST_ADDR6", address)));
        Some(variables)
    })
}

/// A RoCE port names its interface beside its first GID; an IPoIB interface hangs off the card.
fn rdma_interfaces(devices: &Path) -> Vec<String> {
    let children = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::new();
    for device in children(devices).map(|entry| entry.path()) {
        let roce = children(&device.join("ports"))
            .filter_map(|port| fs::read_to_string(port.path().join("gid_attrs/ndevs/0")).ok());
        names.extend(roce.map(|name| name.trim().to_owned()));
        let ipoib = children(&device.join("device/net"));
        names.extend(ipoib.map(|entry| entry.file_name().display().to_string()));
    }
    names
}
