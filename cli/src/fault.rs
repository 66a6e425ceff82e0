//! Why the command failed: a sentence for a person, and an exit status for a script.

use std::fmt;

use rxm::ErrorKind;

pub(crate) type Result<T> = std::result::Result<T, Fault>;

/// The exit statuses. Scripts rely on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Other = 1,
    Usage = 2,
    Unreachable = 3,
    PeerFailed = 4,
    File = 5,
    Unavailable = 6,
    WrongBytes = 7,
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) status: Status,
    text: String,
}

impl Fault {
    pub(crate) fn new(status: Status, text: impl fmt::Display) -> Self {
        let text = text.to_string();
        Self { status, text }
    }

    /// A peer that has answered before and cannot be reached now has gone away.
    pub(crate) fn after_greeting(mut self) -> Self {
        if self.status == Status::Unreachable {
            self.status = Status::PeerFailed;
        }
        self
    }

    /// The same fault, with `subject` in front of its text.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(self.status, format_args!("{subject}: {self}"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<rxm::Error> for Fault {
    #[cold]
    fn from(error: rxm::Error) -> Self {
        use ErrorKind::*;
        let status = match error.kind() {
            InvalidInput => Status::Usage,
            Refused | Unreachable | TimedOut => Status::Unreachable,
            Disconnected | Protocol | LimitExceeded | Truncated | RemoteAccess | UnknownPeer => {
                Status::PeerFailed
            }
            Unavailable | Unsupported | AddressInUse | OutOfResources => Status::Unavailable,
            _ => Status::Other,
        };
        Self::new(status, error)
    }
}

impl From<rxm::Failure> for Fault {
    #[cold]
    fn from(failure: rxm::Failure) -> Self {
        failure.error.into()
    }
}

impl From<rxm_verbs::Error> for Fault {
    fn from(error: rxm_verbs::Error) -> Self {
        Self::new(Status::Unavailable, error)
    }
}
