//! Endpoints: the object that C holds, from opening to closing.

mod atomic;
mod calls;
mod local;
mod messages;
mod peek;
mod post;
mod remote;

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;

use rxm::SharedKey;

pub(crate) use self::atomic::query_atomic;
use crate::abi::*;
use crate::address_vector::AddressVector;
use crate::counter::Counter;
use crate::domain::Domain;
use crate::event_queue::EventQueue;
use crate::handle::{Handle, Object, Other, no_such_command};
use crate::info::{self, Hints, RECEIVE_DEFAULTS, TRANSMIT_DEFAULTS};
use crate::queue::Queue;
use crate::shared::{Member, Shared};
use crate::state::Port;
use crate::status::*;

pub(crate) struct Endpoint {
    pub(crate) member: Member,
}

impl Endpoint {
    fn with_port<R>(&self, work: impl FnOnce(&mut Port) -> R) -> R {
        self.member
            .domain
            .enter(|state| work(&mut state.ports[self.member.key]))
    }

    /// Reads or replaces the default flags of the side that `flags` names.
    fn default_flags(&self, flags: &mut u64, replace: bool) -> Result<()> {
        self.with_port(|port| {
            let (side, allowed) = match *flags & (FI_SEND | FI_RECV) {
                FI_SEND => (&mut port.routes.transmit, TRANSMIT_DEFAULTS),
                FI_RECV => (&mut port.routes.receive, RECEIVE_DEFAULTS),
                _ => {
                    return Err(
                        INVALID.because("default flags are for either FI_TRANSMIT or FI_RECV")
                    );
                }
            };
            if replace {
                check_flags("FI_SETOPSFLAG", *flags, allowed | FI_SEND | FI_RECV)?;
                side.defaults = *flags & allowed;
            } else {
                *flags = side.defaults;
            }
            Ok(())
        })
    }
}

impl Object for Endpoint {
    type Head = FidEp;
    const CLASS: usize = FI_CLASS_EP;

    fn fid_ops() -> &'static FidOps<Handle<Self>> {
        static OPS: FidOps<Handle<Endpoint>> = Handle::FID_OPS;
        &OPS
    }

    /// It may linger, so it is dropped without the lock.
    fn close(&self) -> Result<()> {
        drop(
            self.member
                .domain
                .enter(|state| state.remove_port(self.member.key)),
        );
        Ok(())
    }

    fn bind(&self, other: Other<'_>, flags: u64) -> Result<()> {
        let Member { domain, key } = &self.member;
        domain.enter(|state| {
            if let Some(queue) = other.get::<Queue>() {
                state.bind_queue(*key, queue.member.key_in(domain)?, flags)
            } else if let Some(counter) = other.get::<Counter>() {
                state.bind_counter(*key, counter.member.key_in(domain)?, flags)
            } else if let Some(vector) = other.get::<AddressVector>() {
                check_flags("binding an address vector", flags, 0)?;
                require(
                    state.ports[*key].table.is_none(),
                    INVALID,
                    "the endpoint already has an address vector",
                )?;
                state.ports[*key].table = Some(vector.member.key_in(domain)?);
                Ok(())
            } else {
                // Without connections, an endpoint has no events.
                require(
                    other.get::<EventQueue>().is_some(),
                    INVALID,
                    "an endpoint takes only queues, counters and an address vector",
                )
            }
        })
    }

    unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result<()> {
        match command {
            FI_ENABLE => self
                .member
                .domain
                .enter(|state| state.enable(self.member.key)),
            FI_GETOPSFLAG | FI_SETOPSFLAG => {
                // SAFETY: the caller's promise; both commands take flags.
                let flags = given(unsafe { argument.cast::<u64>().as_mut() })?;
                self.default_flags(flags, command == FI_SETOPSFLAG)
            }
            _ => Err(no_such_command(command)),
        }
    }
}

pub(crate) unsafe extern "C" fn open(
    domain: &Handle<Domain>,
    info: Option<&Info>,
    out: Out<'_, *mut Fid>,
    context: Context,
) -> c_int {
    status(|| {
        let (info, out) = given(info.zip(out))?;
        // SAFETY: the caller's promise.
        let info = unsafe { Hints::read(Some(info)) }?;
        info::check(&info, &domain.shared.settings)?;
        let key = info.endpoint_key.as_ref().map(|it| it.parsed.clone());
        let inner = listen(&domain.shared, info.source, info.caps, key.clone())?;
        let (data_size, defaults) = (
            info.domain.cq_data_size,
            [info.tx.op_flags, info.rx.op_flags],
        );
        let port = Box::new(Port::new(inner, key, info.caps, data_size, defaults));
        let member = domain.add(|state| state.ports.insert(port));
        Handle::publish(calls::head(context), Endpoint { member }, out);
        Ok(())
    })
}

fn listen(
    domain: &Shared,
    address: Option<SocketAddr>,
    caps: u64,
    key: Option<SharedKey>,
) -> Result<rxm::Endpoint> {
    // The name of an endpoint is its address, so that cannot be a wildcard.
    let mut concrete = domain.address;
    concrete.set_port(address.map_or(0, |address| address.port()));
    let address = address.filter(|address| !address.ip().is_unspecified());
    let builder = domain.settings.builder().domain(&domain.memory);
    let builder = key.into_iter().fold(builder, rxm::Builder::key);
    let builder = builder.count_remote_access(caps & FI_RMA_EVENT != 0);
    let endpoint = builder.bind(address.unwrap_or(concrete))?;
    tracing::info!(
        "listening at {} on {:?}",
        endpoint.local_addr(),
        endpoint.transports()
    );
    Ok(endpoint)
}
