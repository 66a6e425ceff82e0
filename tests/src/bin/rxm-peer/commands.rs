//! Carrying out the commands that both endpoints know.

use std::collections::HashMap;

use rxm::{Access, Buffer, Error, Grant, Label, Memory, Peer, RemoteKey, Select, Tag, Untagged};
use rxm_tests::{Line, hex, pattern};

use crate::endpoint::{Endpoint, either};
use crate::report;

const MULTI_RECEIVE_MINIMUM: usize = 64;

pub(crate) struct State {
    pub(crate) endpoint: Endpoint,
    pub(crate) paused: bool,
    peers: Vec<Peer>,
    grants: HashMap<u64, Grant>,
    multi_receives: Vec<u64>,
    /// Claims and discards whose message has yet to come.
    peeking: Vec<Line>,
}

impl State {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            paused: false,
            peers: Vec::new(),
            grants: HashMap::new(),
            multi_receives: Vec::new(),
            peeking: Vec::new(),
        }
    }

    /// Makes progress, and says whether anything completed.
    pub(crate) fn advance(&mut self) -> bool {
        let mut busy = false;
        while let Some(completion) = either!(self.endpoint, poll()) {
            let is_part = self.multi_receives.contains(&completion.context);
            report::completion(&completion, is_part, &self.peers);
            busy = true;
        }
        // A message that waits unmatched wakes nobody, so it does not sleep while it peeks.
        for command in std::mem::take(&mut self.peeking) {
            self.obey(&command);
            busy = true;
        }
        busy
    }

    pub(crate) fn obey(&mut self, command: &Line) {
        let id = command.optional("id").unwrap_or(0);
        if let Err(error) = self.start(command, id) {
            report::failure(id, &error, &Memory::None);
        }
    }

    fn start(&mut self, command: &Line, id: u64) -> Result<(), Error> {
        match command.verb() {
            "peer" => self
                .peers
                .push(either!(self.endpoint, peer(command.address()))?),
            "pause" => self.paused = true,
            "resume" => self.paused = false,
            "sync" => println!("done id={id}"),
            "send" | "inject" => self.send(command, id)?,
            "recv" | "multi" => self.receive(command, id)?,
            "claim" | "discard" => self.peek(command, id)?,
            "read" | "write" if !command.has("data") => self.transfer(command, id)?,
            "grant" => self.grant(command, id)?,
            "inspect" => self.inspect(command, id)?,
            _ => self.start_extra(command, id)?,
        }
        Ok(())
    }

    pub(crate) fn peer(&self, command: &Line) -> Peer {
        self.peers[command.get::<usize>("peer")]
    }

    /// One buffer or a list, holding the pattern if the command has a seed.
    pub(crate) fn memory(&mut self, command: &Line) -> Result<Memory, Error> {
        let seed = command.optional("seed");
        if let [len] = command.list("len")[..] {
            let mut buffer = either!(self.endpoint, buffer(len))?;
            if let Some(seed) = seed {
                pattern::fill(&mut buffer, seed);
            }
            return Ok(buffer.into());
        }
        let part = |len| Buffer::from(vec![0; len]);
        let mut list = Memory::List(command.list("len").into_iter().map(part).collect());
        if let Some(seed) = seed {
            list.copy_in(0, &pattern::bytes(seed, list.len()));
        }
        Ok(list)
    }

    fn send(&mut self, command: &Line, id: u64) -> Result<(), Error> {
        let label = Label::new(command.optional("tag").map(Tag), command.optional("data"));
        let (peer, memory) = (self.peer(command), self.memory(command)?);
        if command.verb() == "inject" {
            let bytes = memory.as_slice().expect("one part");
            return either!(self.endpoint, send_copy_with(peer, label, bytes, id));
        }
        Ok(either!(self.endpoint, send(peer, label, memory, id))?)
    }

    fn receive(&mut self, command: &Line, id: u64) -> Result<(), Error> {
        let source = command.has("peer").then(|| self.peer(command));
        if command.verb() == "multi" {
            self.multi_receives.push(id);
            let buffer = either!(self.endpoint, buffer(command.get("len")))?;
            let (select, minimum) = (select(command), MULTI_RECEIVE_MINIMUM);
            return Ok(either!(
                self.endpoint,
                recv_multi(source, select, buffer, minimum, id)
            )?);
        }
        let memory = self.memory(command)?;
        Ok(either!(
            self.endpoint,
            recv(source, select(command), memory, id)
        )?)
    }

    fn peek(&mut self, command: &Line, id: u64) -> Result<(), Error> {
        match either!(self.endpoint, claim(None, select(command)))? {
            None => self.peeking.push(command.clone()),
            Some(claim) if command.verb() == "discard" => {
                either!(self.endpoint, discard(&claim))?;
                println!("done id={id}");
            }
            Some(claim) => {
                let memory = self.memory(command)?;
                either!(self.endpoint, recv_claimed(&claim, memory, id))?;
            }
        }
        Ok(())
    }

    fn transfer(&mut self, command: &Line, id: u64) -> Result<(), Error> {
        let (peer, remote, memory) = (self.peer(command), remote(command), self.memory(command)?);
        if command.verb() == "read" {
            return Ok(either!(self.endpoint, read(peer, remote, memory, id))?);
        }
        Ok(either!(self.endpoint, write(peer, remote, memory, id))?)
    }

    fn grant(&mut self, command: &Line, id: u64) -> Result<(), Error> {
        let memory = if command.has("bytes") {
            command.bytes("bytes").into()
        } else {
            self.memory(command)?
        };
        let access = if command.has("read_only") {
            Access::Read
        } else {
            Access::ReadWrite
        };
        let grant = either!(self.endpoint, grant(memory, .., access))?;
        let RemoteKey { address, key, .. } = grant.key();
        println!("done id={id} address={address} key={key}");
        self.grants.insert(id, grant);
        Ok(())
    }

    fn inspect(&self, command: &Line, id: u64) -> Result<(), Error> {
        let grant = &self.grants[&command.get("grant")];
        let mut bytes = vec![0; grant.key().len as usize];
        grant.load(0, &mut bytes)?;
        let shown = if command.has("show") {
            hex(&bytes)
        } else {
            String::new()
        };
        println!(
            "done id={id} digest={} bytes={shown}",
            pattern::digest(&bytes)
        );
        Ok(())
    }
}

fn select(command: &Line) -> Select {
    match command.optional("tag") {
        Some(tag) => Tag(tag).ignoring(command.optional("ignore").unwrap_or(0)),
        None => Untagged.into(),
    }
}

pub(crate) fn remote(command: &Line) -> RemoteKey {
    RemoteKey {
        address: command.get("address"),
        len: command.list("len").iter().sum::<usize>() as u64,
        key: command.get("key"),
    }
}
