//! The guest's side: takes a request on standard input and answers on standard output.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use super::channel::{Frame, forward};

/// The name by which QEMU offers the writable folder number `index`.
pub(super) fn mount_tag(index: usize) -> String {
    format!("writable{index}")
}

/// A status as a shell reports it: the exit code, or 128 plus the fatal signal.
pub(crate) fn status_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(crate::FAILED, |code| code as u8)
}

/// Serves the one request of this guest's life.
pub(crate) fn serve() -> Result<()> {
    // It mounts folders and ends every other process, which must not happen to a real machine.
    ensure!(
        std::process::id() == 1,
        "the agent runs only as a guest's first process"
    );
    let status = carry_out_request().unwrap_or_else(|error| {
        let message = format!("xtask: in the guest: {error:#}\n");
        Frame::Stderr(message.into()).write(&mut io::stdout()).ok();
        crate::FAILED
    });
    Frame::Exit(status).write(&mut io::stdout())?;
    // The host ends the guest once it has read everything.
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

fn carry_out_request() -> Result<u8> {
    let sh = Shell::new()?;
    let mut words: Vec<OsString> = Vec::new();
    let mut writable: Vec<PathBuf> = Vec::new();
    let setup = loop {
        match Frame::read(&mut io::stdin())? {
            Frame::Variable(name, value) => sh.set_var(name, value),
            Frame::Writable(folder) => writable.push(folder),
            Frame::Directory(folder) => sh.change_dir(folder),
            Frame::Argument(word) => words.push(word),
            Frame::Start(setup) => break setup,
            frame => bail!("the host sent {frame:?}"),
        }
    };
    for (index, folder) in writable.iter().enumerate() {
        let (tag, options) = (mount_tag(index), "trans=virtio,msize=512000,cache=mmap");
        cmd!(sh, "mount -t 9p -o {options} {tag} {folder}").read()?;
    }
    enable_module_loading(&sh)?;
    let prepared = cmd!(sh, "sh -ec {setup}").ignore_status().output()?;
    ensure!(
        prepared.status.success(),
        "set-up failed: {}",
        String::from_utf8_lossy(&prepared.stderr)
    );
    // `env` gives a program that is missing or cannot be run its usual message and status.
    run(cmd!(sh, "env -- {words...}").into())
}

/// The kernel loads some modules by itself (checksums, queueing disciplines) through a helper,
/// which it starts with an empty environment.
fn enable_module_loading(sh: &Shell) -> Result<()> {
    sh.write_file("/run/modprobe-options", sh.var("MODPROBE_OPTIONS")?)?;
    let helper = "#!/bin/sh\nread -r MODPROBE_OPTIONS </run/modprobe-options\n\
                  export MODPROBE_OPTIONS\nexec modprobe \"$@\"\n";
    sh.write_file("/run/modprobe", helper)?;
    fs::set_permissions("/run/modprobe", fs::Permissions::from_mode(0o755))?;
    Ok(fs::write("/proc/sys/kernel/modprobe", "/run/modprobe")?)
}

fn run(mut command: Command) -> Result<u8> {
    command.stdin(Stdio::null());
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let stdout = child.stdout.take().context("no standard output")?;
    let stderr = child.stderr.take().context("no standard error")?;
    let output = Mutex::new(io::stdout());
    std::thread::scope(|scope| {
        scope.spawn(|| forward(stdout, Frame::Stdout, &output));
        scope.spawn(|| forward(stderr, Frame::Stderr, &output));
        let status = child.wait()?;
        // What the command left running in this guest would hold the pipes open.
        let mut end_the_rest = Command::new("/bin/sh");
        end_the_rest.args(["-c", "kill -KILL -1"]).output()?;
        Ok(status_code(status))
    })
}
