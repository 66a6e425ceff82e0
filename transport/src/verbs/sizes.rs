//! Every queue and pool size, fitted to the device and the locked-memory limit.

use rxm_verbs::discovery::locked_memory_limit;
use rxm_verbs::{Context, Limits, QpCapacity};

use super::explain;
use super::iwarp::{IWARP_REQUEST, SEND_DEPTH};
use crate::{Config, Error, ErrorKind, ReceiveQueues};

/// Pieces of local memory in one read or write request.
pub(super) const MAX_PIECES: usize = 4;
/// libfabric's depth, for the send queue and for a link's own receives.
const DEPTH: u32 = 128;
/// What the completion queue starts with.
pub(super) const FIRST_COMPLETIONS: u32 = 4095;
/// The depth under a low locked-memory limit.
const LEAN_DEPTH: u32 = 16;
/// What mlx5 pins for a send request that has room for [`INLINE`] bytes.
const REQUEST_BYTES: usize = 512;
/// The most buffers in the shared receive queue, and the most that the send pool grows to freely.
const MAX_BUFFERS: u32 = 1024;
/// The fewest buffers to work with; well above the batch in which receives are posted again.
const MIN_BUFFERS: u32 = 32;
/// The longest packet that is copied into its request, if the device allows as much.
pub(super) const INLINE: u32 = 256;
/// Soft-RoCE paces requests, but sends the whole answer to a read in one go. Many long answers at
/// once keep its kernel busy past every time-out.
const SOFT_ROCE_READ: u32 = 256 << 10;

#[derive(Clone, Debug)]
pub(super) struct Sizes {
    pub(super) max_packet: usize,
    /// The most that the shared receive queue holds, or 0 if there is none.
    pub(super) shared_receives: u32,
    /// What it starts with, and shrinks back to.
    pub(super) first_receives: usize,
    /// The receives of each link when there is no shared queue, or 0.
    pub(super) own_receives: u32,
    /// Past this the send pool grows only for links that hold none of it.
    pub(super) send_buffers: usize,
    /// Bytes in one write request, and in one read request.
    pub(super) max_write: u64,
    pub(super) max_read: u64,
    pub(super) write_pieces: usize,
    pub(super) read_pieces: usize,
    pub(super) max_send_depth: u32,
    /// Whether packets that find no receive are repeated by the processor, ahead of every process.
    /// Enough of those would keep the receiver from ever posting another.
    pub(super) repeats_in_software: bool,
}

impl Sizes {
    pub(super) fn new(config: &Config, context: &Context) -> Result<Self, Error> {
        let limits = context.limits();
        let mut max_message = if limits.iwarp {
            config.max_packet.clamp(IWARP_REQUEST, 1 << 30) as u32
        } else {
            1 << 30
        };
        for port in 1..=limits.ports {
            max_message = context
                .port(port)
                .map_err(explain)?
                .max_message
                .min(max_message);
        }
        if !(1..=max_message as usize).contains(&config.max_packet) {
            let (name, wanted) = (context.name(), config.max_packet);
            let text =
                format_args!("{name} carries packets of 1 to {max_message} bytes, not {wanted}");
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        Ok(Self::fit(config, limits, max_message))
    }

    fn fit(config: &Config, limits: &Limits, max_message: u32) -> Self {
        // iWARP cannot ask a sender to try again, so it needs credits.
        let share = config.receive_queues != ReceiveQueues::PerPeer
            && limits.max_srq_wr >= MIN_BUFFERS
            && !limits.iwarp;
        let limit = locked_memory_limit();
        let buffers = |fraction| buffers_within(limit, fraction, config.max_packet);
        let pieces = |limit: u32| (limit.min(limits.max_sge) as usize).clamp(1, MAX_PIECES);
        let depth = DEPTH.min(limits.max_qp_wr).min(limits.max_cqe / 2);
        Self {
            max_packet: config.max_packet,
            shared_receives: if share {
                buffers(4).min(limits.max_srq_wr).min(limits.max_cqe / 2)
            } else {
                0
            },
            first_receives: buffers(8).clamp(DEPTH / 2, DEPTH) as usize,
            own_receives: if share {
                0
            } else {
                depth_within(limit, 32, config.max_packet).min(depth)
            },
            send_buffers: buffers(8) as usize,
            max_write: max_message.into(),
            max_read: if limits.soft_roce {
                max_message.min(SOFT_ROCE_READ).into()
            } else {
                max_message.into()
            },
            write_pieces: pieces(limits.max_sge),
            read_pieces: pieces(limits.max_sge_rd),
            // A card pins its queues. Software devices keep theirs in the kernel.
            max_send_depth: if limits.soft_roce {
                depth
            } else {
                let most = if limits.iwarp { SEND_DEPTH } else { DEPTH };
                depth_within(limit, 1024, REQUEST_BYTES)
                    .min(depth)
                    .min(most)
            },
            repeats_in_software: limits.soft_roce,
        }
    }

    pub(super) fn queue_pair(&self, send_depth: u32) -> QpCapacity {
        QpCapacity {
            max_send_wr: send_depth,
            max_recv_wr: self.own_receives,
            max_send_sge: self.write_pieces as u32,
            max_recv_sge: self.own_receives.min(1),
            max_inline_data: INLINE,
        }
    }
}

/// The buffers that fit one part in `fraction` of the limit; the rest is for the user's buffers.
fn buffers_within(limit: Option<u64>, fraction: u64, buffer_size: usize) -> u32 {
    let buffers = limit.map_or(u64::MAX, |bytes| bytes / fraction / buffer_size as u64);
    buffers.clamp(MIN_BUFFERS.into(), MAX_BUFFERS.into()) as u32
}

/// The depth of a queue of which `peers` fit the limit.
fn depth_within(limit: Option<u64>, peers: u64, entry_size: usize) -> u32 {
    let entries = limit.map_or(u64::MAX, |bytes| bytes / peers / entry_size as u64);
    1 << entries.clamp(LEAN_DEPTH.into(), DEPTH.into()).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_leave_most_of_a_low_limit_to_the_user() {
        assert_eq!(buffers_within(Some(8 << 20), 4, 16448), 127);
        assert_eq!(buffers_within(Some(0), 4, 16448), MIN_BUFFERS);
        assert_eq!(buffers_within(None, 4, 16448), MAX_BUFFERS);
        let depths = [Some(8 << 20), Some(20 << 20), Some(64 << 20), None];
        let depths = depths.map(|limit| depth_within(limit, 1024, REQUEST_BYTES));
        assert_eq!(depths, [16, 32, 128, 128]);
    }
}
