//! `rxm keygen`, and the options with which the other commands take a key.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use clap::ValueEnum;
use clap::builder::{PathBufValueParser, TypedValueParser};
use rxm::{Endpoint, ErrorKind, PeerEvent, SharedKey};

use crate::fault::{Fault, Result, Status};
use crate::output;

const ONLY_OWNER: u32 = 0o600;
/// The most refusals that are printed, so that strangers cannot fill a log.
const MAX_REFUSALS: u64 = 100;

const DETAILS: &str = "\
Whoever has the key can talk to the endpoints that use it, so copy it by a safe way, such as scp.

Example:
  rxm keygen job.key
  rxm recv :7471 -o copy.bin --key-file job.key      on one host
  rxm send node2:7471 data.bin --key-file job.key    on the other";

#[derive(clap::Args)]
#[command(after_help = DETAILS)]
pub(crate) struct Options {
    /// A new file, which only its owner can read [default: standard output]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    output: Option<PathBuf>,
}

pub(crate) fn generate(options: &Options) -> Result<()> {
    let text = SharedKey::generate_text()?;
    let path = options.file.as_deref().or(options.output.as_deref());
    match path.filter(|&path| path != Path::new("-")) {
        Some(path) => create(path, &text).map_err(|cause| {
            let text = format_args!("cannot create {}: {cause}", path.display());
            Fault::new(Status::File, text)
        }),
        None => {
            // The key is good even where a mode cannot be set.
            _ = protect_standard_output();
            output::line(text)
        }
    }
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    let mut options = File::options();
    options.write(true).create_new(true).mode(ONLY_OWNER);
    let written = writeln!(options.open(path)?, "{text}");
    written.inspect_err(|_| _ = std::fs::remove_file(path))
}

/// A shell makes the file of `> FILE` readable by everyone.
fn protect_standard_output() -> io::Result<()> {
    let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    match file.metadata()? {
        it if it.is_file() && it.len() == 0 => {
            file.set_permissions(Permissions::from_mode(ONLY_OWNER))
        }
        _ => Ok(()),
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Encryption {
    /// TCP, and not verbs
    Tcp,
    /// Nothing, unless the peer asks for it
    #[value(aliases = ["no", "none"])]
    Off,
    /// All that leaves this host, so verbs are not used
    Required,
}

/// A path and what it held. It is read once, since it may be a pipe.
#[derive(Clone)]
struct KeyFile(PathBuf, std::result::Result<SharedKey, rxm::Error>);

impl KeyFile {
    fn read(path: PathBuf) -> Self {
        let key = SharedKey::read(&path);
        Self(path, key)
    }
}

#[derive(Clone, clap::Args)]
pub(crate) struct Keying {
    /// Talk only to a peer that has the key in this file; see `rxm keygen`
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().map(KeyFile::read))]
    key_file: Option<KeyFile>,
    /// What is encrypted, if there is a key [default: tcp]
    #[arg(long, value_enum, ignore_case = true, requires = "key_file")]
    encryption: Option<Encryption>,
}

impl Keying {
    pub(crate) fn has_key(&self) -> bool {
        self.key_file.is_some()
    }

    /// The arguments that give another process the same options.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = String> {
        let file = self.key_file.as_ref().map(|it| it.0.display());
        let encryption = self.encryption.and_then(|it| it.to_possible_value());
        let encryption = encryption.map(|it| format!("--encryption={}", it.get_name()));
        let file = file.map(|it| format!("--key-file={it}"));
        file.into_iter().chain(encryption)
    }

    pub(crate) fn apply(&self, builder: rxm::Builder) -> Result<rxm::Builder> {
        let key = self.key_file.clone().map(|it| it.1).transpose();
        let key = key.map_err(|error| match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::Unsupported => error.into(),
            _ => Fault::new(Status::File, error),
        })?;
        Ok(builder.key(key).encryption(match self.encryption {
            None | Some(Encryption::Tcp) => rxm::Encryption::Tcp,
            Some(Encryption::Off) => rxm::Encryption::Off,
            Some(Encryption::Required) => rxm::Encryption::Required,
        }))
    }
}

/// Takes a listener's peer events, and says who was refused for their key.
pub(crate) fn report_refusals(endpoint: &mut Endpoint) {
    static REFUSALS: AtomicU64 = AtomicU64::new(0);
    while let Some(event) = endpoint.next_event() {
        if let PeerEvent::Refused { address, error, .. } = event
            && REFUSALS.fetch_add(1, Ordering::Relaxed) < MAX_REFUSALS
        {
            _ = writeln!(io::stderr(), "rxm: refused {}: {error}", address.ip());
        }
    }
}
