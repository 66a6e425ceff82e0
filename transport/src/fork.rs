//! What a forked child must not inherit. See [`rxm_verbs::fork`].

use std::os::fd::OwnedFd;

pub(crate) use rxm_verbs::fork::Withheld;

pub(crate) type Descriptor = Withheld<OwnedFd>;
