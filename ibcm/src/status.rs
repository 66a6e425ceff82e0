//! Status codes. They are open sets, since a peer may send any value.

use std::fmt;

macro_rules! codes {
    ($(#[$doc:meta])* $name:ident($int:ty) { $($code:ident = $value:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub $int);

        impl $name {
            $(#[doc = concat!("Code ", $value, ": ", $text, ".")] pub const $code: Self = Self($value);)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($value => f.write_str($text),)*
                    other => write!(f, "code {other}"),
                }
            }
        }
    };
}

codes! {
    /// Why a REJ refuses a connection.
    RejectReason(u16) {
        NO_QP = 1 "no queue pair available",
        NO_EEC = 2 "no end-to-end context available",
        NO_RESOURCES = 3 "no resources",
        TIMEOUT = 4 "the sender gave up",
        UNSUPPORTED = 5 "unsupported request",
        INVALID_COMM_ID = 6 "invalid communication id",
        INVALID_COMM_INSTANCE = 7 "invalid communication instance",
        INVALID_SERVICE_ID = 8 "nothing listens on that service id",
        INVALID_TRANSPORT = 9 "invalid transport type",
        STALE_CONNECTION = 10 "stale connection",
        NO_RDC = 11 "no such reliable datagram channel",
        INVALID_GID = 12 "invalid GID",
        INVALID_LID = 13 "invalid LID",
        INVALID_SL = 14 "invalid service level",
        INVALID_TRAFFIC_CLASS = 15 "invalid traffic class",
        INVALID_HOP_LIMIT = 16 "invalid hop limit",
        INVALID_RATE = 17 "invalid packet rate",
        INVALID_ALT_GID = 18 "invalid alternate GID",
        INVALID_ALT_LID = 19 "invalid alternate LID",
        INVALID_ALT_SL = 20 "invalid alternate service level",
        INVALID_ALT_TRAFFIC_CLASS = 21 "invalid alternate traffic class",
        INVALID_ALT_HOP_LIMIT = 22 "invalid alternate hop limit",
        INVALID_ALT_RATE = 23 "invalid alternate packet rate",
        PORT_AND_CM_REDIRECT = 24 "redirected to another port and connection manager",
        PORT_REDIRECT = 25 "redirected to another port",
        INVALID_MTU = 26 "invalid path MTU",
        INSUFFICIENT_RESPONDER_RESOURCES = 27 "too few responder resources",
        CONSUMER = 28 "refused by the application",
        INVALID_RNR_RETRY = 29 "invalid RNR retry count",
        DUPLICATE_COMM_ID = 30 "duplicate communication id",
        INVALID_CLASS_VERSION = 31 "invalid class version",
        INVALID_FLOW_LABEL = 32 "invalid flow label",
        INVALID_ALT_FLOW_LABEL = 33 "invalid alternate flow label",
        VENDOR_OPTION = 35 "unsupported vendor option",
    }
}

codes! {
    /// An APR's answer to a proposed alternate path.
    AprStatus(u8) {
        SUCCESS = 0 "path loaded",
        INVALID_COMM_ID = 1 "invalid communication id",
        UNSUPPORTED = 2 "alternate paths unsupported",
        REJECTED = 3 "path rejected",
        REDIRECT = 4 "redirected",
        IS_CURRENT = 5 "the path is the current one",
        INVALID_QPN = 6 "invalid queue-pair number",
        INVALID_LID = 7 "invalid LID",
        INVALID_GID = 8 "invalid GID",
        INVALID_FLOW_LABEL = 9 "invalid flow label",
        INVALID_TRAFFIC_CLASS = 10 "invalid traffic class",
        INVALID_HOP_LIMIT = 11 "invalid hop limit",
        INVALID_RATE = 12 "invalid packet rate",
        INVALID_SL = 13 "invalid service level",
    }
}

codes! {
    /// A SIDR_REP's answer to a service look-up.
    SidrStatus(u8) {
        SUCCESS = 0 "resolved",
        UNSUPPORTED = 1 "nothing listens on that service id",
        REJECTED = 2 "refused by the application",
        NO_QP = 3 "no queue pair available",
        REDIRECT = 4 "redirected",
        INVALID_VERSION = 5 "invalid class version",
    }
}

codes! {
    /// Why a message went unanswered, as a work-completion status.
    SendStatus(u32) {
        RESPONSE_TIMEOUT = 20 "no answer after every retry",
        UNREACHABLE = 21 "the message could not be sent to the peer",
    }
}
