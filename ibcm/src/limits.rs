//! Bytes of private data in each message. Less may be sent; it arrives padded with zeros.

/// In a REQ; 36 fewer for rdma_cm's services.
pub const REQ: usize = 92;
/// In a REP.
pub const REP: usize = 196;
/// In an RTU.
pub const RTU: usize = 224;
/// In a DREQ.
pub const DREQ: usize = 220;
/// In a DREP.
pub const DREP: usize = 224;
/// In a REJ.
pub const REJ: usize = 148;
/// In an MRA.
pub const MRA: usize = 222;
/// In a LAP.
pub const LAP: usize = 168;
/// In an APR.
pub const APR: usize = 148;
/// In a SIDR_REQ; 36 fewer for rdma_cm's services.
pub const SIDR_REQ: usize = 216;
/// In a SIDR_REP.
pub const SIDR_REP: usize = 136;
/// Additional information in a REJ, APR or SIDR_REP.
pub const INFO: usize = 72;
