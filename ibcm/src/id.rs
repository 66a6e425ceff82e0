//! A listener, or one end of a connection.

use rxm_verbs::QueuePair;

use crate::{
    AprStatus, Attributes, Call, Device, Handle, Mra, Notification, Path, QpAttr, QpState,
    RejectReason, Rep, Req, Result, ServiceId, SidrRep, SidrReq,
};

/// A listener, one end of a connection, or one end of a service look-up.
///
/// | Connector | Acceptor |
/// |---|---|
/// | | [`listen`](Self::listen) |
/// | [`send_req`](Self::send_req) | `ReqReceived`: [`connect_qp`](Self::connect_qp), [`send_rep`](Self::send_rep) |
/// | `RepReceived`: [`connect_qp`](Self::connect_qp), [`send_rtu`](Self::send_rtu) | `RtuReceived` |
///
/// Either side then ends it with [`send_dreq`](Self::send_dreq), and the other answers with
/// [`send_drep`](Self::send_drep). Dropping an id refuses or disconnects as its state needs, discards
/// its unread events, and never waits for an event or a peer.
#[derive(Debug)]
pub struct Id {
    device: Device,
    handle: Handle,
}

impl Id {
    pub(crate) fn new(device: Device, handle: Handle) -> Self {
        Self { device, handle }
    }

    /// What events call this id.
    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// The value that its events carry.
    pub fn context(&self) -> u64 {
        self.device.with(|inner| inner.contexts[&self.handle])
    }

    /// Changes the value that its events carry, unread ones included.
    pub fn set_context(&self, context: u64) {
        self.device
            .with(|inner| inner.contexts.insert(self.handle, context));
    }

    /// Its service and communication ids.
    pub fn attributes(&self) -> Result<Attributes> {
        self.device
            .drive(|inner| inner.driver.attributes(self.handle))
    }

    /// Listens on `service`, or on an unused id for [`ServiceId::ASSIGN`]. Returns the id in use.
    pub fn listen(&self, service: ServiceId) -> Result<ServiceId> {
        self.listen_masked(service, u64::MAX)
    }

    /// Listens on every service id that equals `service` in the bits of `mask`; 0 means all bits.
    pub fn listen_masked(&self, service: ServiceId, mask: u64) -> Result<ServiceId> {
        let (service, mask) = service.listening(mask)?;
        self.device
            .drive(|inner| inner.driver.listen(self.handle, service, mask))
    }

    /// Requests a connection.
    pub fn send_req(&self, req: &Req, private_data: &[u8]) -> Result<()> {
        self.send(Call::Req(req), private_data)
    }

    /// Accepts a request.
    pub fn send_rep(&self, rep: &Rep, private_data: &[u8]) -> Result<()> {
        self.send(Call::Rep(rep), private_data)
    }

    /// Confirms a reply, which establishes the connection. No event follows on this side.
    pub fn send_rtu(&self, private_data: &[u8]) -> Result<()> {
        self.send(Call::Rtu, private_data)
    }

    /// Asks to disconnect.
    pub fn send_dreq(&self, private_data: &[u8]) -> Result<()> {
        self.send(Call::Dreq, private_data)
    }

    /// Confirms a disconnection.
    pub fn send_drep(&self, private_data: &[u8]) -> Result<()> {
        self.send(Call::Drep, private_data)
    }

    /// Refuses a request or reply, or abandons this side's own.
    pub fn send_rej(&self, reason: RejectReason, info: &[u8], private_data: &[u8]) -> Result<()> {
        self.send(Call::Rej(reason, info), private_data)
    }

    /// Asks for more time to answer a REQ, REP or LAP.
    pub fn send_mra(&self, mra: Mra, private_data: &[u8]) -> Result<()> {
        self.send(Call::Mra(mra), private_data)
    }

    /// Proposes an alternate path for an established connection.
    pub fn send_lap(&self, path: &Path, private_data: &[u8]) -> Result<()> {
        self.send(Call::Lap(path), private_data)
    }

    /// Answers a proposed alternate path.
    pub fn send_apr(&self, status: AprStatus, info: &[u8], private_data: &[u8]) -> Result<()> {
        self.send(Call::Apr(status, info), private_data)
    }

    /// Looks up a datagram service.
    pub fn send_sidr_req(&self, req: &SidrReq, private_data: &[u8]) -> Result<()> {
        self.send(Call::SidrReq(req), private_data)
    }

    /// Answers a look-up.
    pub fn send_sidr_rep(&self, rep: &SidrRep, info: &[u8], private_data: &[u8]) -> Result<()> {
        self.send(Call::SidrRep(rep, info), private_data)
    }

    fn send(&self, call: Call<'_>, private_data: &[u8]) -> Result<()> {
        call.check(private_data)?;
        self.device
            .drive(|inner| inner.driver.send(self.handle, call, private_data))
    }

    /// Passes on one of the queue pair's asynchronous events.
    pub fn notify(&self, notification: Notification) -> Result<()> {
        self.device
            .drive(|inner| inner.driver.notify(self.handle, notification))
    }

    /// The attributes that take this connection's queue pair to `target`. Those for INIT are known
    /// once a REQ is sent, the others once the peer's REQ or REP has arrived.
    pub fn qp_attr(&self, target: QpState) -> Result<QpAttr> {
        self.device
            .drive(|inner| inner.driver.qp_attr(self.handle, target))
    }

    /// Takes `queue_pair` through INIT and RTR to RTS, with the read depths that the peer named.
    pub fn connect_qp(&self, queue_pair: &QueuePair) -> Result<()> {
        let states = [QpState::Init, QpState::Rtr, QpState::Rts];
        states
            .into_iter()
            .try_for_each(|state| self.qp_attr(state)?.apply(queue_pair))
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        if self.device.is_inherited() {
            return;
        }
        let destroyed = self.device.with(|inner| {
            inner.contexts.remove(&self.handle);
            inner.driver.destroy_id(self.handle)
        });
        if let Err(error) = destroyed {
            tracing::warn!(%error, "could not destroy a CM id");
        }
    }
}
