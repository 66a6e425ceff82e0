//! The contract, met over any [`Pipe`] of bytes with the framing of libfabric's `tcp` provider.
//!
//! TCP and shared memory differ only in their pipe. Handshakes, packets, reads and writes in
//! software, and the choice of links to look at are all here.

mod answers;
mod connection;
mod gather;
mod inbox;
mod listener;
mod memory;
mod outbox;
mod pages;
mod pause;
mod pipe;
mod progress;
mod proof;
mod retry;
mod schedule;
mod send;
mod serve;
mod share;
mod table;
mod transfer;

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rxm_base::fork::Descriptor;
use rxm_base::wait::epoll_over;
use rxm_buffers::Memory;
use rxm_wire::tcp::HandshakeKind;

use self::connection::{Connection, State};
use self::inbox::{End, Scratch};
use self::listener::Listener;
pub(crate) use self::pages::release as release_pages;
pub(crate) use self::pipe::{Awaiting, Chunk, MAX_RECEIVE, Pipe, Route, Span};
use self::proof::Proving;
use self::retry::Retries;
use self::schedule::Schedule;
use self::share::Budget;
use self::table::Table;
use crate::contract::send_each_now;
use crate::key::{Connector, Terms};
use crate::{
    Access, Config, Domain, Error, ErrorKind, Event, Failure, Handler, Idle, Link, Parts,
    RendezvousWindow, Transfer, Transport, TransportKind, check,
};

/// Something for the next poll to tell.
enum Notification {
    Done(u64, Result<(), Error>, Memory),
    Event(Link, Event<'static>),
    Severed(Link, End),
    /// A paused link can send more.
    Writable(Link),
}

pub(crate) struct Stream<P: Pipe> {
    links: Table<Connection<P>>,
    schedule: Schedule,
    retries: Retries,
    notifications: VecDeque<Notification>,
    scratch: Scratch,
    budget: Budget,
    epoll: Descriptor,
    listener: Listener,
    config: Config,
    domain: Domain,
}

impl<P: Pipe> Stream<P> {
    /// Listens on a socket that is bound to `config.address`, or to a name that stands for it.
    pub(crate) fn listen(
        socket: Descriptor,
        config: &Config,
        domain: Domain,
    ) -> Result<Self, Error> {
        let epoll =
            epoll_over([]).map_err(|cause| Error::system("creating an epoll descriptor", cause))?;
        Ok(Self {
            links: Table::new(P::KIND),
            schedule: Schedule::default(),
            retries: Retries::default(),
            notifications: VecDeque::new(),
            scratch: Scratch::new::<P>(config.max_packet),
            budget: Budget::default(),
            listener: Listener::new(socket, &epoll, config.listens)?,
            epoll,
            config: config.clone(),
            domain,
        })
    }

    fn insert(&mut self, state: State, pipe: P) -> Link {
        self.links
            .insert(|link| Connection::new(link, state, pipe, self.domain.clone(), &self.budget))
    }

    fn established(&mut self, link: Link) -> Option<&mut Connection<P>> {
        self.links
            .get(link)
            .filter(|connection| connection.state == State::Established)
    }

    fn dial(
        &mut self,
        source: Option<SocketAddr>,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error> {
        let request = *check::private_data(data)?.padded();
        let pipe = match source {
            Some(address) => P::connect(
                &Config {
                    address,
                    ..self.config.clone()
                },
                peer,
            ),
            None => P::connect(&self.config, peer),
        }?;
        let proof = Terms::of(&self.config, P::KIND).map(|it| Connector::new(&it, None, request));
        let (connector, first_step) = proof.transpose()?.unzip();
        let link = self.insert(State::Connecting, pipe);
        let connection = self.links.get(link).expect("it was just inserted");
        connection.proving = connector.map(|it| Box::new(Proving::Connector(it)));
        connection.greet(
            HandshakeKind::Request,
            first_step.as_deref().unwrap_or(data),
        );
        // Within one host the pipe is open by now, and the request need not wait for a poll.
        match connection.open() {
            Ok(true) => {
                self.notifications
                    .push_back(Notification::Event(link, Event::Reached));
                self.flush(link);
            }
            Ok(false) => {
                let awaiting = connection.pipe.awaiting();
                if awaiting != Awaiting::Network {
                    self.notifications
                        .push_back(Notification::Event(link, Event::Reached));
                }
                match awaiting {
                    Awaiting::Retry => self.retries.add(link),
                    _ => self.settle(link),
                }
            }
            Err(error) => self.sever(link, error),
        }
        Ok(link)
    }

    /// Answers a request, and says whether it did.
    fn decide(&mut self, link: Link, kind: HandshakeKind, data: &[u8]) -> bool {
        let Some(connection) = self
            .links
            .get(link)
            .filter(|connection| connection.state == State::Deciding)
        else {
            return false;
        };
        let answered = check::private_data(data).and_then(|it| connection.give_answer(kind, &it));
        if let Err(error) = answered {
            self.sever(link, error);
            return false;
        }
        connection.state = State::Established;
        self.flush(link);
        true
    }
}

impl<P: Pipe> Transport for Stream<P> {
    fn local_addr(&self) -> SocketAddr {
        self.config.address
    }

    fn kinds(&self) -> &[TransportKind] {
        const { &[P::KIND] }
    }

    fn domain(&self) -> &Domain {
        &self.domain
    }

    fn source_for(&self, peer: SocketAddr) -> Option<IpAddr> {
        crate::address::source(self.config.address, peer)
    }

    fn stop_listening(&mut self) {
        self.close_listener();
    }

    fn connect(
        &mut self,
        _kind: TransportKind,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error> {
        self.dial(None, peer, data)
    }

    fn connect_from(
        &mut self,
        own: crate::Listener,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error> {
        self.dial(Some(own.address), peer, data)
    }

    fn accept(&mut self, link: Link, data: &[u8]) {
        if self.decide(link, HandshakeKind::Accept, data) {
            self.notifications
                .push_back(Notification::Event(link, Event::Established { data: &[] }));
        }
    }

    fn reject(&mut self, link: Link, data: &[u8]) {
        self.decide(link, HandshakeKind::Reject, data);
        self.close(link);
    }

    fn close(&mut self, link: Link) {
        for (token, memory) in self
            .remove(link)
            .into_iter()
            .flat_map(Connection::into_memory)
        {
            self.notifications.push_back(Notification::Done(
                token,
                Err(ErrorKind::Disconnected.into()),
                memory,
            ));
        }
    }

    fn reset(&mut self, link: Link) {
        if let Some(connection) = self.links.get(link) {
            connection.pipe.reset();
        }
        self.close(link);
    }

    fn fail_fast(&mut self, link: Link) {
        if let Some(connection) = self.links.get(link) {
            connection.pipe.fail_fast();
            self.schedule.hurry_upkeep();
        }
    }

    fn pause(&mut self, link: Link, paused: bool) -> bool {
        self.set_paused(link, paused)
    }

    #[inline(always)]
    fn reserve(&mut self, link: Link, len: usize, joinable: bool) -> Option<&mut [u8]> {
        if !(self.links.get(link)?.outbox.can_join(len) && joinable) {
            return self.reserve_frame(link, len, joinable);
        }
        Some(self.links.get(link)?.outbox.join_packet(len))
    }

    #[inline(always)]
    fn send_now(&mut self, link: Link, head: &[u8], payload: &[u8]) -> bool {
        let Some(connection) = self.links.get(link).filter(|_| !P::IS_SOCKET) else {
            return false;
        };
        // A link that is not polled, or has stalled, has books to settle in a flush.
        let sent = connection.attention.polled
            && !connection.stalled
            && connection.is_clear()
            && connection.pipe.send_packet(head, payload);
        if sent {
            connection.mark_used();
        }
        sent
    }

    fn send_in_place(
        &mut self,
        link: Link,
        packets: &[[&[u8]; 2]],
        unread: Option<Range<u64>>,
    ) -> usize {
        if P::IS_SOCKET {
            let connection = self.established(link);
            return connection.map_or(0, |it| it.send_in_place(packets, unread));
        }
        self.flush(link);
        send_each_now(self, link, packets)
    }

    #[inline]
    fn flush(&mut self, link: Link) -> bool {
        self.flush_link(link)
    }

    fn is_clear_for(&mut self, link: Link, len: usize) -> bool {
        self.flush(link)
            && self.links.get(link).is_some_and(|connection| {
                connection.outbox.is_empty()
                    && connection.takes_transfer()
                    && connection.pipe.takes(len)
            })
    }

    fn drain(&mut self, link: Link) -> bool {
        if let Some(connection) = self.established(link) {
            connection.begin_draining();
        }
        self.flush(link)
            && self
                .links
                .get(link)
                .is_some_and(|connection| connection.pipe.has_delivered())
    }

    fn read(&mut self, link: Link, transfer: Transfer) {
        self.submit(link, transfer, Access::Read, None);
    }

    fn write(&mut self, link: Link, transfer: Transfer, data: Option<u32>) {
        self.submit(link, transfer, Access::Write, data);
    }

    fn transfer_parts(
        &mut self,
        link: Link,
        purpose: (u64, Access),
        memory: Memory,
        remote: Parts<'_>,
    ) -> Result<(), Memory> {
        self.submit_parts(link, purpose, memory, remote)
    }

    fn max_window_parts(&self, _link: Link) -> usize {
        usize::MAX
    }

    fn open_window(
        &mut self,
        link: Link,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> Result<RendezvousWindow, Failure> {
        self.add_window(link, token, memory, len, access)
    }

    fn invalidate(&mut self, link: Link, window: u32) {
        self.invalidate_window(link, window);
    }

    #[inline]
    fn poll(&mut self, now: Duration, housekeeping: bool, handler: &mut impl Handler) {
        if !self.notifications.is_empty() {
            self.report(handler);
        }
        // A link that ends leaves the list, and its successor then waits for the next poll.
        let mut next = 0;
        while let Some(&link) = self.schedule.polled.get(next) {
            next += 1;
            self.visit(link, handler);
        }
        match self.schedule.countdown.checked_sub(1) {
            Some(left) if !housekeeping => self.schedule.countdown = left,
            _ => self.consult(now, housekeeping, handler),
        }
    }

    #[inline(always)]
    fn fast_poll(&mut self, handler: &mut impl Handler) -> bool {
        if self.schedule.countdown == 0 || !self.notifications.is_empty() {
            return false;
        }
        let served = |&link| {
            let connection = self.links.get(link);
            connection.is_none_or(|it| it.serve_briefly(&mut self.scratch, handler))
        };
        let sufficed = match P::IS_SOCKET {
            true => self.schedule.polled.is_empty(),
            false => self.schedule.polled.iter().all(served),
        };
        self.schedule.countdown -= u32::from(sufficed);
        sufficed
    }

    fn arm(&mut self) -> Idle {
        self.prepare_to_sleep()
    }

    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        std::iter::once(self.epoll.as_fd())
    }
}

impl<P: Pipe> Drop for Stream<P> {
    fn drop(&mut self) {
        self.links
            .values()
            .for_each(|connection| connection.pipe.shut());
        self.listener.close(&self.epoll);
    }
}
