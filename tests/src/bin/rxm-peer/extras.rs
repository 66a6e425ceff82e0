//! Carrying out the commands that only rxm knows.

use rxm::{Atomic, AtomicForm, AtomicOp, Datatype, Endpoint, Error, Memory, Peer};
use rxm_tests::Line;

use crate::commands::{State, remote};
use crate::report::field;

impl State {
    pub(crate) fn start_extra(&mut self, command: &Line, id: u64) -> Result<(), Error> {
        match command.verb() {
            "write" => self.write_with_data(command, id)?,
            "atomic" => self.atomic(command, id)?,
            "transport" => report_connection(id, self.peer(command), self.endpoint.rxm()),
            _ => panic!("unknown command: {command:?}"),
        }
        Ok(())
    }

    fn write_with_data(&mut self, command: &Line, id: u64) -> Result<(), Error> {
        let (peer, remote, memory) = (self.peer(command), remote(command), self.memory(command)?);
        let data = command.get::<u32>("data");
        let endpoint = self.endpoint.rxm();
        Ok(endpoint.write_with_data(peer, remote, memory, data, id)?)
    }

    fn atomic(&mut self, command: &Line, id: u64) -> Result<(), Error> {
        let (form, result) = match (command.has("compare"), command.has("fetch")) {
            (true, _) => (AtomicForm::Compare, self.memory(command)?),
            (_, true) => (AtomicForm::Fetch, self.memory(command)?),
            _ => (AtomicForm::Plain, Memory::None),
        };
        let datatype = Datatype::try_from(command.get::<u8>("datatype")).expect("a datatype");
        let operation = AtomicOp::try_from(command.get::<u8>("operation")).expect("an operation");
        let (operands, compare) = (command.bytes("operand"), command.bytes("compare"));
        let operands = if operation == AtomicOp::Read {
            &[]
        } else {
            &operands[..]
        };
        let count = command.get("count");
        let atomic = Atomic::untyped(form, datatype, operation, count, operands, &compare);
        let (peer, endpoint) = (self.peer(command), self.endpoint.rxm());
        Ok(endpoint.atomic(peer, remote(command), atomic, result, id)?)
    }
}

fn report_connection(id: u64, peer: Peer, endpoint: &Endpoint) {
    let name = endpoint
        .transport_to(peer)
        .map_or("none", |kind| kind.name());
    let statistics = endpoint.peer_statistics(peer).expect("a named peer");
    let (connections, credits) = (statistics.connections, field("credits", statistics.credits));
    println!("done id={id} name={name} connections={connections}{credits}");
}
