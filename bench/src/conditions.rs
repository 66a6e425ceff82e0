//! Orders that change what later tests run under.

use std::time::Duration;

use anyhow::Result;
use rxm::{Access, Atomic, AtomicOp, Builder, Counter, Operation, Tag, TransportKind};

use crate::orders::Order;
use crate::tests::Player;

const NEVER_SENT: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

impl Player {
    /// Says whether the order named a condition.
    pub(crate) fn set_condition(&mut self, order: &Order) -> Result<bool> {
        match &order.test[..] {
            "foreign" => self.foreign = true,
            "posted" => self.post_idle_receives(order.count)?,
            "peers" => self.gather_idle_peers(order.count, &self.idle_peers()?)?,
            "features" => self.use_features()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn post_idle_receives(&mut self, count: u64) -> Result<()> {
        for tag in NEVER_SENT..NEVER_SENT + count {
            let buffer = self.endpoint.buffer(8)?;
            self.endpoint.recv(None, Tag(tag), buffer, 0)?;
        }
        Ok(())
    }

    fn idle_peers(&self) -> Result<Builder> {
        let builder = crate::builder()?.transport(self.kind);
        Ok(match self.kind {
            // Each would open the device anew otherwise.
            TransportKind::Verbs => builder.domain(self.endpoint.domain()),
            _ => builder,
        })
    }

    /// Uses everything that the main job does not, on an endpoint whose peer is itself, and
    /// leaves in place all that can stay.
    fn use_features(&mut self) -> Result<()> {
        let (endpoint, peer) = (&mut self.endpoint, self.peer);
        for operation in [Operation::Read, Operation::Write, Operation::FetchAtomic] {
            endpoint.count(operation, &Counter::new());
        }
        endpoint.descriptor()?;
        let grant = endpoint.grant(endpoint.buffer(4096)?, .., Access::ReadWrite)?;
        endpoint.write(peer, grant.key(), endpoint.buffer(8)?, 0)?;
        endpoint.read(peer, grant.key(), endpoint.buffer(8)?, 0)?;
        let add = Atomic::fetch(AtomicOp::Sum, &[1u64]);
        endpoint.atomic(peer, grant.key(), add, endpoint.buffer(8)?, 0)?;
        for _ in 0..3 {
            endpoint.wait(PATIENCE)?.ok()?;
        }
        self.kept.push(Box::new(grant));
        Ok(())
    }
}
