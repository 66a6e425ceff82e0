//! Handshakes and control packets that are well formed, and often fit the session.

use rxm_wire::cm::{
    Accept, ConnId, Connect, EndpointId, Flags, FlowControl, Offer, PrivateData, Reject,
    RejectDetail, RejectReason, SessionId,
};
use rxm_wire::{Ack, Control, Hello, WindowRequest};

use crate::forge::message;
use crate::input::Input;
use crate::script::{EAGER_LIMIT, PEER_PORT};

/// What the peer knows of its session with the endpoint.
#[derive(Default)]
pub(crate) struct SessionForger {
    /// The latest offer in a request of the endpoint's.
    theirs: Offer,
    received: u64,
    /// It may have passed for libfabric, which no window binds.
    pub(crate) has_been_plain: bool,
}

impl SessionForger {
    pub(crate) fn count_received(&mut self, len: usize) {
        self.received += len as u64;
    }

    pub(crate) fn overhear_request(&mut self, data: &[u8]) {
        let request = Connect::parse(data).expect("the endpoint sent a malformed request");
        self.theirs = request.offer.unwrap_or_default();
    }

    /// Mostly all that has come, and otherwise any part of it, or anything.
    fn position(&self, input: &mut Input<'_>) -> u64 {
        match input.byte() % 4 {
            0 | 1 => self.received,
            2 => self.received.saturating_sub(input.number()),
            _ => input.number(),
        }
    }

    pub(crate) fn hello(&self, input: &mut Input<'_>) -> Control {
        if !input.flag() {
            return Control::Hello(Hello::default());
        }
        Control::Hello(Hello {
            received: self.position(input),
            sent: input.number(),
            written: input.number(),
            denied: input.number(),
        })
    }

    pub(crate) fn control(&self, input: &mut Input<'_>) -> Control {
        match input.byte() % 8 {
            0 => self.hello(input),
            1..=3 => Control::Ack(Ack {
                received: self.position(input),
                written: input.number(),
                granted: input.number().saturating_mul(64),
                payload_limit: input.number(),
                reclaim: input.flag(),
            }),
            4 | 5 => Control::WindowRequest(WindowRequest {
                spent: input.number(),
                need: input.number(),
                envelope: input.flag().then(|| message(input, 0).envelope),
                whole: input.flag(),
            }),
            6 => Control::Written {
                data: input.number(),
                len: input.number(),
            },
            _ => Control::Goodbye {
                closing: input.flag(),
            },
        }
    }

    /// One of two lives, or the endpoint's own.
    fn endpoint(&self, input: &mut Input<'_>) -> EndpointId {
        let own = self.theirs.endpoint;
        input.pick(&[EndpointId(1), EndpointId(1), EndpointId(u64::MAX), own])
    }

    fn session(&self, input: &mut Input<'_>) -> SessionId {
        input.pick(&[
            SessionId(1),
            self.theirs.session,
            SessionId(2),
            SessionId(0),
        ])
    }

    fn offer(&self, input: &mut Input<'_>) -> Offer {
        Offer {
            flags: Flags::from_bits_truncate(input.byte().into()),
            endpoint: self.endpoint(input),
            session: self.session(input),
            follows: input.number() as u32,
            route: input.number() as u32,
            window: input.number().wrapping_sub(1) as u32,
        }
    }

    /// The private data of an accept, with an offer or without.
    pub(crate) fn accept(&mut self, input: &mut Input<'_>) -> Accept {
        let offer = (!input.byte().is_multiple_of(4)).then(|| self.offer(input));
        self.has_been_plain |= offer.is_none();
        Accept {
            offer,
            flow_control: input.pick(&[FlowControl::Off, FlowControl::On, FlowControl::Legacy]),
            conn_id: ConnId {
                incarnation: input.number() as u32,
                index: input.number() as u32,
            },
            rx_size: input.number() as u32,
        }
    }

    pub(crate) fn request(&mut self, input: &mut Input<'_>) -> Connect {
        let side = self.accept(input);
        Connect {
            port: PEER_PORT,
            flow_control: side.flow_control,
            eager_limit: EAGER_LIMIT as u32,
            rx_size: side.rx_size,
            conn_id: side.conn_id,
            offer: side.offer,
        }
    }

    pub(crate) fn reject(&self, input: &mut Input<'_>) -> PrivateData {
        let (endpoint, session) = (self.endpoint(input), self.session(input));
        let details = [
            RejectDetail::NoSession(endpoint),
            RejectDetail::HasSession(endpoint, session),
            RejectDetail::Closing,
        ];
        let reject = Reject {
            reason: input.pick(&[RejectReason::Refused, RejectReason::AlreadyConnected]),
            detail: Some(input.pick(&details)),
        };
        reject.to_bytes()
    }
}
