//! Atomic operations on a peer's granted memory. As in libfabric, the target's endpoint does
//! them in software, with one of the processor's atomics for each element.

mod compute;
mod describe;

pub use describe::{Atomic, Element};
use rxm_transport::{MAX_RANGES, Ranges, Transport};
use rxm_wire::HEADER_LEN;
use rxm_wire::atomic::{Action, Request, Response};

use crate::endpoint::Core;
use crate::error::violation;
use crate::matching::{PendingCompletion, check_destination};
use crate::operation::{Awaiting, Posted, Reply, Stage};
use crate::rendezvous::{buffer_list, remote_keys};
use crate::send::{Sender, Step};
use crate::{
    Access, AtomicForm, AtomicOp, Buffer, Endpoint, Error, ErrorKind, Failure, Memory, Operation,
    Options, Peer, RemoteKey,
};

impl<T: Transport> Endpoint<T> {
    /// Applies `atomic` to the elements at the start of `remote`, which is one key or up to four.
    ///
    /// A fetching or comparing form puts the previous values into `result`; a plain one takes
    /// [`Memory::None`]. A plain form needs the right to write, [`Atomic::read`] the right to
    /// read, and all others both. The peer has to be making progress.
    ///
    /// ```
    /// # use rxm::{Access, Atomic, AtomicOp, Element, Endpoint};
    /// # let mut endpoint = Endpoint::bind("127.0.0.1:0")?;
    /// # let peer = endpoint.peer(endpoint.local_addr())?;
    /// let counter = endpoint.grant(40u64.to_ne_bytes().to_vec(), .., Access::ReadWrite)?;
    /// let add = Atomic::fetch(AtomicOp::Sum, &[2u64]);
    /// endpoint.atomic(peer, counter.key(), add, endpoint.buffer(8)?, 0)?;
    ///
    /// let before = endpoint.wait(std::time::Duration::from_secs(60))?.into_buffer()?;
    /// assert_eq!(u64::decode(&before).next(), Some(40));
    /// # Ok::<(), rxm::Error>(())
    /// ```
    pub fn atomic(
        &mut self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        atomic: Atomic<'_>,
        result: impl Into<Memory>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        let (mut result, options) = (result.into(), options.into());
        let prepared = self.core.admit(peer, options.life).and_then(|slot| {
            Ok((
                slot,
                self.prepare_atomic(slot, remote.as_ref(), &atomic, &mut result)?,
            ))
        });
        match prepared {
            Ok((slot, (targets, values))) => {
                let fetches = atomic.action.form != AtomicForm::Plain;
                let operation = if fetches {
                    Operation::FetchAtomic
                } else {
                    Operation::Atomic
                };
                let pending =
                    PendingCompletion::outbound(operation, peer, atomic.len, result, options);
                let stage = Posted::Atomic(atomic.action, targets);
                self.enqueue(slot, stage, pending, Some(values), options);
                Ok(())
            }
            Err(error) => Err(Failure::new(error, result)),
        }
    }

    /// The most bytes that one atomic may cover: half as many for a comparing form.
    pub fn max_atomic_len(&self, form: AtomicForm) -> usize {
        Atomic::max_len(form, self.core.settings.eager_limit)
    }

    fn prepare_atomic(
        &mut self,
        slot: u32,
        keys: &[RemoteKey],
        atomic: &Atomic<'_>,
        result: &mut Memory,
    ) -> Result<(Ranges, Buffer), Error> {
        let invalid = |text| Err(Error::new(ErrorKind::InvalidInput, text));
        atomic.check()?;
        let (len, Action { form, datatype, .. }) = (atomic.len, atomic.action);
        let most = self.max_atomic_len(form);
        if len > most {
            return invalid(format!(
                "this atomic may cover at most {most} bytes, not {len}"
            ));
        }
        let targets = Ranges::of_operation(keys, len)?;
        if targets
            .iter()
            .any(|range| range.len % datatype.size() as u64 != 0)
        {
            return invalid("a remote range ends inside an element".into());
        }
        if form != AtomicForm::Plain {
            check_destination(result)?;
            if result.resize(len) < len {
                return invalid(format!("the result needs room for {len} bytes"));
            }
        }
        Ok((
            targets,
            self.copy_for(slot, &[atomic.operands, atomic.compare])?,
        ))
    }
}

impl<T: Transport> Sender<'_, T> {
    pub(crate) fn send_atomic(&mut self, index: u32, action: Action, targets: Ranges) -> Step {
        let conn_id = self.conn_id();
        let op = self.peer.op(index);
        let targets = buffer_list(&targets, action.datatype.size() as u64);
        let request = Request {
            conn_id,
            msg_id: op.id(index),
            action,
            targets,
        };
        let len = Request::HEADER_LEN + op.operands().len();
        let sent = self.may_ask()
            && self.emit(len, false, |state, out| {
                let at = request.emit_header(out);
                state.op(index).operands().copy_out(0, &mut out[at..]);
            });
        if sent {
            self.peer.session.resend.excuse(len);
            self.await_answer(index, Awaiting::AtomicResponse(action))
        } else {
            Step::Blocked
        }
    }
}

impl Core {
    pub(crate) fn on_atomic_request(
        &mut self,
        slot: u32,
        request: &Request,
        payload: &[u8],
    ) -> Result<(), Error> {
        // A read names its length with no operands to back it, and the answer must fit a packet.
        let room = HEADER_LEN + self.settings.eager_limit - Response::HEADER_LEN;
        if request.target_len() > room as u64 {
            return Err(violation("an atomic covers more than a packet holds"));
        }
        let mut previous = self.matching.pool.take(request.target_len() as usize);
        let status = self.apply_atomic(request, payload, &mut previous);
        if status != 0 || request.action.form == AtomicForm::Plain {
            previous.set_len(0);
        }
        let state = &mut self.peers[slot];
        let response = Response {
            conn_id: state.terms.conn_id(),
            msg_id: request.msg_id,
            action: request.action,
            status,
            result_len: previous.len() as u32,
        };
        state.ops.answer(Reply::Atomic(response, previous))
    }

    /// Returns the response's status.
    fn apply_atomic(&mut self, request: &Request, payload: &[u8], previous: &mut [u8]) -> i32 {
        let Action {
            form,
            datatype,
            operation,
        } = request.action;
        if !Atomic::is_supported(form, datatype, operation) {
            return Response::UNSUPPORTED;
        }
        let mut targets = [RemoteKey::default(); MAX_RANGES];
        for (target, key) in targets.iter_mut().zip(remote_keys(&request.targets)) {
            *target = RemoteKey {
                len: key.len * datatype.size() as u64,
                ..key
            };
        }
        let access = match (form, operation) {
            (AtomicForm::Plain, _) => Access::Write,
            (_, AtomicOp::Read) => Access::Read,
            _ => Access::ReadWrite,
        };
        let (operands, compare) = request.split_payload(payload);
        let (targets, size) = (&targets[..request.targets.len()], datatype.size());
        let change = |at: usize, element: &mut [u8]| {
            let [operand, compare] =
                [operands, compare].map(|all| all.get(at..at + size).unwrap_or_default());
            compute::apply(datatype, operation, element, operand, compare);
        };
        if !self
            .domain
            .apply_atomic(targets, access, size, previous, change)
        {
            return Response::DENIED;
        }
        self.count_atomic(targets, access);
        0
    }

    pub(crate) fn on_atomic_response(
        &mut self,
        slot: u32,
        response: Response,
        values: &[u8],
    ) -> Result<(), Error> {
        let state = &mut self.peers[slot];
        let Some((index, Stage::Awaiting(Awaiting::AtomicResponse(action)))) =
            state.ops.named(response.msg_id)
        else {
            return Err(violation("it answered an atomic that was not sent"));
        };
        let op = &state.ops[index];
        let fetched = match action.form {
            AtomicForm::Plain => 0,
            AtomicForm::Fetch | AtomicForm::Compare => op.len(),
        };
        self.note_answer(slot, index);
        let state = &mut self.peers[slot];
        if response.status != 0 {
            state.fail(index, &refusal(response.status), &mut self.matching);
        } else if values.len() == fetched {
            state.op(index).user_memory().copy_in(0, values);
            state.finish(index, &mut self.matching);
        } else {
            return Err(violation("an atomic's result has the wrong length"));
        }
        state.session.answered();
        Ok(())
    }
}

fn refusal(status: i32) -> Error {
    match status {
        Response::DENIED => ErrorKind::RemoteAccess.into(),
        Response::UNSUPPORTED => {
            Error::new(ErrorKind::Unsupported, "the target cannot do this atomic")
        }
        _ => Error::new(
            ErrorKind::RemoteAccess,
            format_args!("the target failed the atomic with status {status}"),
        ),
    }
}
