//! The `rxm` command: measures a link, moves a file, and says which transport an address gets.
//!
//! The product is the program. There is no Rust API.
#![forbid(unsafe_code)]

mod address;
mod bench;
mod check;
mod fault;
mod file;
#[cfg(feature = "__fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod greeting;
mod info;
mod key;
mod messenger;
mod network;
mod output;
mod ping;
mod quantity;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::fault::Result;

const DETAILS: &str = "\
Examples:
  rxm bench                          latency, message rate and bandwidth on this host
  rxm recv :7471 -o copy.bin         wait for a file, on every IPv4 address
  rxm send node2:7471 data.bin       send it from another host
  rxm ping '[2001:db8::2]:7471'      see whether a peer can be reached, and how
  rxm info                           interfaces, RDMA devices, and what each address gets
  rxm check                          test each RDMA device

Exit status:
  0 success                      4 the peer failed or went away
  1 any other failure            5 a local file cannot be read or written
  2 wrong arguments              6 the transport is not available here, or the address is in use
  3 the peer cannot be reached   7 the bytes that arrived are wrong";

/// Tagged messaging over RDMA verbs, shared memory and TCP
#[derive(Parser)]
#[command(name = "rxm", version, after_help = DETAILS)]
enum Command {
    /// Measure latency, message rate and bandwidth
    Bench(bench::Options),
    /// Send a file to `rxm recv`
    Send(file::send::Options),
    /// Receive one file from `rxm send`
    #[command(alias = "receive")]
    Recv(file::receive::Options),
    /// Say whether a peer can be reached, and over which transport
    Ping(ping::Options),
    /// List interfaces and RDMA devices, and the transport that each address gets
    Info(info::Options),
    /// Try every kind of operation on each RDMA device, and say what works
    Check(check::Options),
    /// Make a key that keeps strangers out
    Keygen(key::Options),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(rxm completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Bench(options) => bench::run(&options),
        Command::Send(options) => file::send::run(&options),
        Command::Recv(options) => file::receive::run(&options),
        Command::Ping(options) => ping::run(&options),
        Command::Info(options) => info::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Keygen(options) => key::generate(&options),
        Command::Completions { shell } => print_completions(shell),
    };
    outcome.map_or_else(
        |fault| {
            _ = writeln!(std::io::stderr(), "rxm: {fault}");
            ExitCode::from(fault.status as u8)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "rxm", &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end())
}
